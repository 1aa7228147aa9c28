"""What a policy gets of a source: its frames with what they lack recovered, and the pictures made of them."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.calibration.recovery.preparation import to_estimate
from anyview.calibration.recovery.recover import Needs, lacks_something, recover
from anyview.encoders.defaults import COMPACT_IMAGE_SIZE, compact_views, for_each_arm, shrunk
from anyview.encoders.geometries import GeometryConfig, Picture
from anyview.episode import keys
from anyview.episode.batch import grippers_of, view_of
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.runtime.recorded import prepared_view
from anyview.store.episodes import EpisodeSource

if TYPE_CHECKING:  # Importing it loads LeRobot.
    from anyview.runtime.policy import Policy

log = logging.getLogger(__name__)


def as_trained_on(source: Source, episode: int, policy: Policy | None) -> EpisodeSource:
    """The source as `train` would prepare it, or as `policy` reads it. The user's calibration files go before both."""
    if policy is not None:
        if source.dataset is None or source.given:
            raise AnyviewError("With --checkpoint, give a LeRobot dataset and no --calibration. `import` makes one.")
        view = prepared_view(Path(source.path), policy=policy)
        posed = [x for x in policy.config.cameras if keys.extrinsics(x) in policy.config.observation_keys]
        if episode in view.untrusted(posed):
            raise AnyviewError(f"Episode {episode} has no trusted calibration, so the policy gets none of it.")
        return view
    if source.given or source.robot is None:
        return source
    cameras = list(source.mounts)
    needs = Needs(poses=cameras, depth=to_estimate(source.stored, cameras, None))
    if not lacks_something(source.stored, needs):
        return source
    rig = recover(source, needs)
    for sentence in rig.findings:
        log.info("%s", sentence)
    return PreparedDataset(source, rig)


def policy_pictures(batch: Mapping[str, torch.Tensor], policy: Policy | None) -> dict[str, Picture]:
    """The pictures that go into `policy`, or else into the default one if the batch has what its geometry reads."""
    if policy is not None:
        return policy.model.pictures(batch) if hasattr(policy.model, "pictures") else {}  # Stock ones take the colour.
    views = {name: view_of(batch, name) for name in keys.cameras_in(batch)}
    flat = [name for name, view in views.items() if view.depth is None or view.camera is None]
    if (gripper := grippers_of(batch)) is None or len(flat) == len(views):
        return {}
    arms = gripper.shape[-2]
    geometry = GeometryConfig(
        without_depth=flat, virtual_cameras=for_each_arm(compact_views(), arms), arms=arms
    ).build()
    return geometry({name: x.resize(shrunk(x.size, COMPACT_IMAGE_SIZE)) for name, x in views.items()}, gripper)
