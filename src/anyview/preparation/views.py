"""A dataset's frames exactly as a policy gets them."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from anyview.calibration.settings import SourceSettings
from anyview.control.recovered import RecoveredRig
from anyview.episode import keys
from anyview.episode.robot import Robot
from anyview.errors import require_choice
from anyview.importers.source import Source
from anyview.preparation.dataset import PreparedDataset, with_cameras
from anyview.preparation.recovery import Needs, lacks_something, recover
from anyview.preparation.repaired import RepairedDataset
from anyview.robots.joint_map import Hypothesis
from anyview.store import layout
from anyview.store.dataset import Dataset

if TYPE_CHECKING:  # Importing it loads LeRobot.
    from anyview.policies.runner import Policy

log = logging.getLogger(__name__)

NO_DEPTH = "none"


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


def to_estimate(dataset: Dataset, cameras: Sequence[str], depth: str | None) -> list[str]:
    """The cameras whose depth `--depth` asks for. By default, the fixed ones that measure none."""
    fixed = [] if depth == NO_DEPTH else [name for name in cameras if dataset.mounts[name] == "static"]
    return [name for name in fixed if depth is not None or not dataset.has_depth(name)]


def prepare(
    stored: Dataset,
    needs: Needs,
    robot: str | Path | Robot | None = None,
    known: RecoveredRig | None = None,
    workers: int | None = None,
    device: str = "cpu",
) -> Dataset:
    """A `PreparedDataset`, or the dataset itself if it has all that is needed and a live robot would too."""
    if not needs.poses or not (lacks_something(stored, needs) or known or _is_corrected(stored)):
        return stored
    source = open_source(stored, robot, known)
    workers = workers if known is None else 1  # Another process could not name the checkpoint's robot.
    rig = recover(source, needs, known, workers, device)
    for sentence in rig.findings:
        log.info("%s", sentence)
    return PreparedDataset(source, rig, device)


def open_source(dataset: Dataset, robot: str | Path | Robot | None = None, known: RecoveredRig | None = None) -> Source:
    """Open a dataset with the robot that is named, or with that of a `known` rig and its way to read the joints."""
    model = None if known is None else known.calibration.robot
    robot = model or robot
    named = None if robot is None or isinstance(robot, Robot) else Path(robot)
    source = Source(dataset, SourceSettings(robot=named), robot if isinstance(robot, Robot) else None)
    if isinstance(dataset, RepairedDataset) and dataset.repairs.calibration is not None:
        source.applied = dataset.repairs.calibration
    joint_map = None if known is None else known.calibration.joint_map
    if model is not None and source.applied is None and (joint_map or keys.JOINT_POSITIONS in source.columns):
        source.use_hypothesis(Hypothesis(model, joint_map))
    return source


def _is_corrected(dataset: Dataset) -> bool:
    """Whether `calibrate` changed the robot's numbers or the pictures. Live ones need the same corrections."""
    if isinstance(dataset, RepairedDataset) and dataset.repairs.calibration is not None:
        return True
    record = layout.read_repair(dataset.root)
    scales = [term["value"] for term in record.get("depth_scale", {}).values() if term is not None]
    return bool(record.get("fitted")) or any(scale != 1 for scale in scales)
