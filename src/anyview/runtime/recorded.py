"""A dataset's frames exactly as a policy gets them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from anyview.calibration.recovery.dataset import with_cameras
from anyview.calibration.recovery.preparation import prepare, to_estimate
from anyview.calibration.recovery.recover import Needs
from anyview.episode import keys
from anyview.errors import require_choice
from anyview.robots.model import Robot
from anyview.store.dataset import Dataset

if TYPE_CHECKING:  # Importing it loads LeRobot.
    from anyview.runtime.policy import Policy


def prepared_view(
    path: str | Path,
    *,
    cameras: Sequence[str] | None = None,
    robot: str | Path | Robot | None = None,
    depth: str | None = None,
    table_height: float | None = None,
    policy: Policy | None = None,
    rename: Mapping[str, str] | None = None,
    workers: int | None = None,
) -> Dataset:
    """Open a LeRobot dataset with the calibration and depth that it lacks recovered, as `train` would recover them.

    With a `policy`, the view has what that one reads, under its own cameras' names, and uses its checkpoint's robot
    and workspace. `rename` then maps a camera of the policy to the dataset's camera that feeds it.
    """
    stored = Dataset(path)
    if policy is None:
        for name in cameras or ():
            require_choice("camera", name, stored.mounts)
        chosen = list(cameras or stored.mounts)
        needs = Needs(poses=chosen, depth=to_estimate(stored, chosen, depth), source=depth, table_height=table_height)
        return prepare(stored, needs, robot, workers=workers)

    known, reads = policy.rig, policy.config.observation_keys
    fed_by = {name: (rename or {}).get(name, name) for name in policy.config.cameras}
    for name in fed_by.values():
        require_choice("camera", name, stored.mounts)
    posed, estimated = ((), ()) if known is None else (known.posed, known.estimated)
    deep = {own: other for own, other in fed_by.items() if keys.depth(own) in reads}
    needs = Needs(
        poses=list(dict.fromkeys(x for own, x in fed_by.items() if keys.extrinsics(own) in reads or own in posed)),
        depth=list(dict.fromkeys(x for own, x in deep.items() if own in estimated or not stored.has_depth(x))),
        source=depth if known is None else known.depth,
        table_height=table_height,
        insist=True,
    )
    return with_cameras(prepare(stored, needs, robot, known, workers, policy.config.device or "cpu"), fed_by)
