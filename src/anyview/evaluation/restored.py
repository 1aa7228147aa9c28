"""The views that `eval` restores."""

import logging

from anyview.cameras.settings import Reading, SourceSettings
from anyview.evaluation.evaluate import fixed_views
from anyview.policies.config import HostConfig
from anyview.runtime.restore import TrainedView
from anyview.runtime.settings import Restoring
from anyview.runtime.trained import fixed_cameras, trained_views
from anyview.sim.settings import SimSettings
from anyview.store.dataset import Dataset

log = logging.getLogger(__name__)


def simulated_views(
    config: HostConfig, task: str, settings: SimSettings, restoring: Restoring
) -> dict[str, TrainedView]:
    """Return the views to restore. The training camera is by default the simulator's `fixed` one."""
    if not restoring.restore_view:
        return {}
    if restoring.dataset is None and not restoring.trained_camera:
        log.info("Restoring the `fixed` camera's view. If the policy learned from another, give its --dataset.")
        return fixed_views(config, task, settings)
    dataset = None if restoring.dataset is None else Dataset(restoring.dataset)
    fixed = fixed_cameras(config, dataset, {}, SourceSettings())
    return trained_views(config, fixed, dataset, restoring.trained_camera, Reading())
