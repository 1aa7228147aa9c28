"""Recover what a dataset lacks: calibrate its cameras, and survey its workspace for depth."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.calibrate import calibrate_source
from anyview.calibration.recovery.dataset import PreparedDataset, has_calibration
from anyview.calibration.recovery.looks import appearances_in, fingers_in
from anyview.calibration.recovery.rig import RecoveredRig, Reference
from anyview.calibration.search import settle_joints
from anyview.calibration.summary import episodes_in_words, summary_lines
from anyview.cameras.calibration import Calibration, CameraResult, JointOffsets
from anyview.cameras.storage import as_document
from anyview.depth.monocular import MonocularDepth
from anyview.depth.registry import SOURCES, thinned
from anyview.depth.source import PosedImage
from anyview.depth.survey import survey
from anyview.episode import keys
from anyview.episode.corrections import hand_link
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.store.episodes import EpisodeSource

log = logging.getLogger(__name__)

_LEAST_TRUSTED = 0.5  # Of the episodes. With fewer, leaving the rest out costs more than the camera's pose is worth.
_MOST_REFERENCES = 8  # A camera's places that a checkpoint can tell apart live.
_HAND_FRAMES = 256
_TRIAL_FRAMES = 8  # On which a monocular model is tried.


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What is wanted of a dataset."""

    poses: Sequence[str]
    """The cameras that should have intrinsics and poses."""
    depth: Sequence[str] = ()
    """Those of them whose depth should be estimated, if they stand still."""
    source: str | None = None
    """Of that depth. By default `stereo` for several cameras, and else `plane`."""
    table_height: float | None = None
    insist: bool = False
    """Use a camera however few of its episodes are trusted, and raise an error where calibration does."""


def lacks_something(dataset: EpisodeSource, needs: Needs) -> bool:
    return bool(needs.depth) or not all(has_calibration(dataset, name) for name in needs.poses)


def recover(
    source: Source, needs: Needs, known: RecoveredRig | None = None, workers: int | None = None, device: str = "cpu"
) -> RecoveredRig:
    """Find what can be found, and say in `findings` what could not. A `known` rig's robot and workspace are kept."""
    digest, findings = source.stored.digest(), list[str]()
    kept = known.calibration.cameras if known is not None and known.dataset == digest else {}
    calibration = _calibrate(source, needs, known, kept, workers, findings)
    posed = [x for x in needs.poses if x in calibration.cameras and _is_usable(source, x, calibration, needs, findings)]
    references = tuple(x for name in posed for x in _references(source, name, calibration.cameras[name]))
    rig = RecoveredRig(
        calibration, digest, tuple(posed), hand=_reported_hand(source, calibration), references=references
    )
    rig = _with_depth(PreparedDataset(source, rig), needs, known, findings, device)
    view = PreparedDataset(source, rig)
    looks: dict[str, Any] = {"appearances": appearances_in(view, needs.poses), "fingers": fingers_in(view, needs.poses)}
    return replace(rig, findings=tuple(findings), **looks)


def _calibrate(
    source: Source,
    needs: Needs,
    known: RecoveredRig | None,
    kept: dict[str, CameraResult],
    workers: int | None,
    findings: list[str],
) -> Calibration:
    stored = [x for x in needs.poses if has_calibration(source.stored, x)]
    before = source.applied or (None if known is None else known.calibration)
    cameras = dict(kept if source.applied is None else source.applied.cameras)
    offsets = None if before is None else before.joint_offsets
    lacking = [x for x in needs.poses if x not in stored and x not in cameras]
    found = Calibration()
    try:
        if lacking:
            log.info("Calibrating %s from the arm's motion.", ", ".join(lacking))
            settled = offsets if source.applied is None else None
            if settled is None and (stored or before) and source.robot is not None:  # The other poses fix the zeros.
                settled = JointOffsets(np.zeros(len(source.robot.joints)), np.full(len(source.robot.joints), np.nan))
            found = calibrate_source(source, lacking, workers, offsets=settled)
            findings += summary_lines(as_document(found))
        else:
            settle_joints(source)
    except AnyviewError as error:
        if needs.insist:
            raise
        findings.append(f"Calibration failed. {error}")
        return Calibration()
    if before is None:
        return replace(found, robot=source.robot, joint_map=source.joint_map)
    robot = before.robot if before.robot is not None and before.robot.placed else source.robot
    return replace(before, cameras=cameras | found.cameras, robot=robot, skipped=found.skipped)


def _is_usable(source: Source, name: str, calibration: Calibration, needs: Needs, findings: list[str]) -> bool:
    result = calibration.cameras[name]
    if not any(x.estimate.trusted and x.estimate.lens is not None for x in result.groups):
        return False
    trusted = len(source) - len(result.untrusted())
    if trusted >= _LEAST_TRUSTED * len(source) or (needs.insist and trusted):
        return True
    findings.append(
        f"{name} has a trusted pose in only {trusted} of {len(source)} episodes, so its poses are not used. "
        "Name a --geometry to train on those episodes alone."
    )
    return False


def _reported_hand(source: Source, calibration: Calibration) -> str | None:
    """The link that holds the recorded end effector, unless there is none or `calibrate` took it from the model."""
    robot, motion = calibration.robot, source.stored_motion
    if robot is None or motion.base_from_ee is None or motion.joint_positions is None:
        return None
    rows = evenly(len(motion), _HAND_FRAMES)
    is_models = np.allclose(robot.base_from_ee(motion.joint_positions[rows]), motion.base_from_ee[rows], atol=1e-4)
    return None if is_models and calibration.joint_map is not None else hand_link(motion.take(rows), robot)


def _references(source: Source, name: str, result: CameraResult) -> list[Reference]:
    """The last picture from each of the camera's latest places."""
    trusted = (group for group in result.groups if group.estimate.trusted)
    ends = sorted((max((int(x.episode), x.frames[-1]) for x in group.segments) for group in trusted), reverse=True)
    return [Reference(name, e, t, source.pictures(e, name, [t]).rgb[0]) for e, t in ends[:_MOST_REFERENCES]]


def _with_depth(
    view: PreparedDataset, needs: Needs, known: RecoveredRig | None, findings: list[str], device: str
) -> RecoveredRig:
    rig, robot = view.rig, view.rig.calibration.robot
    cameras = [x for x in needs.depth if has_calibration(view, x) and view.mounts[x] == "static"]
    if not (episodes := sorted(set(range(len(view))) - set(view.untrusted(cameras)))) or not cameras:
        return rig
    if robot is None or keys.JOINT_POSITIONS not in view.columns or not any(x.shapes for x in robot.links):
        why = view.source.no_robot or "Name the robot with --robot."
        findings.append(f"Depth cannot be estimated without the joints and the robot's shapes. {why}")
        if needs.source is not None:
            raise AnyviewError(findings[-1])
        return rig
    _require_finite(view, cameras, episodes)
    name = needs.source or ("stereo" if len(cameras) > 1 else "plane")
    if name == "stereo" and len(cameras) < 2 and known is None:
        raise AnyviewError(
            f"--depth stereo needs two fixed cameras with trusted poses, and there is only {cameras[0]}."
        )
    name = str(Path(name).resolve()) if name not in SOURCES and Path(name).is_dir() else name

    def images(row: int) -> list[PosedImage]:
        episode = int(view.episode_of(np.array(row)))
        return list(map(thinned, view.posed_images(cameras, episode, [row - view.bounds[episode]])[0].values()))

    how = {"plane": "the working plane", "stereo": "the working plane and triangulation"}.get(name, name)
    findings.append(f"The depth of {', '.join(cameras)} is estimated from the arm's model and {how}.")
    if (workspace := None if known is None else known.workspace) is None:
        rows = list(map(view.rows, episodes))
        found = survey(robot, view.columns[keys.JOINT_POSITIONS], rows, images, needs.table_height)
        workspace = found.workspace
        findings.append(f"The table's height is {workspace.height:.3f} m: {found.evidence.value}.")
    rig = replace(rig, estimated=tuple(cameras), depth=name, workspace=workspace)
    if name not in SOURCES and isinstance(model := rig.depth_source(device), MonocularDepth):
        tried = [x for i in evenly(len(episodes), _TRIAL_FRAMES) for x in images(view.rows(episodes[i]).start)]
        if (fitting := sum(model.fit(image)[1] for image in tried)) < len(tried) / 2:
            raise AnyviewError(
                f"The depth of {name} agrees with the arm and the table in only {fitting} of {len(tried)} pictures, "
                "at any scale. Try another model, or leave --depth out."
            )
    return rig


def _require_finite(view: PreparedDataset, cameras: list[str], episodes: list[int]) -> None:
    wanted = [keys.JOINT_POSITIONS, *(key(x) for x in cameras for key in (keys.intrinsics, keys.extrinsics))]
    for key in wanted:
        if bad := [x for x in episodes if not np.isfinite(view.columns[key][view.rows(x)]).all()]:
            raise AnyviewError(f"{key} has NaN or infinite values in {episodes_in_words(bad)}.")
