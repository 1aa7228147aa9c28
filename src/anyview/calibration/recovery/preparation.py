"""Open a dataset with what it lacks recovered."""

import logging
from collections.abc import Sequence
from pathlib import Path

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.calibration.recovery.recover import Needs, lacks_something, recover
from anyview.calibration.recovery.repaired import RepairedDataset
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.cameras.settings import SourceSettings
from anyview.episode import keys
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis
from anyview.robots.model import Robot
from anyview.robots.registry import has_several_arms
from anyview.store import layout
from anyview.store.dataset import Dataset
from anyview.store.episodes import EpisodeSource

log = logging.getLogger(__name__)

NO_DEPTH = "none"


def to_estimate(dataset: EpisodeSource, cameras: Sequence[str], depth: str | None) -> list[str]:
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
    if not needs.poses:
        return stored
    lacks_hands = keys.EE_POSES not in stored.columns and has_several_arms(
        robot or stored.notes.robot, stored.robot_type
    )
    if not (lacks_something(stored, needs) or lacks_hands or known or _is_corrected(stored)):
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
