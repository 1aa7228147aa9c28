"""Recover a source's cameras from the arm's own motion, and write them if asked."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.lens import Lens
from anyview.calibration.methods.registry import assign_methods
from anyview.calibration.pooling import Group
from anyview.calibration.result import Calibration, JointOffsets
from anyview.calibration.robots import holds_together
from anyview.calibration.sanity import require_intrinsics, require_poses
from anyview.calibration.settings import SourceSettings
from anyview.calibration.storage import as_document, metres_and_degrees
from anyview.calibration.twists import pose_error
from anyview.episode import keys
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError, require_choice
from anyview.importers.corners import holds_corners
from anyview.importers.npz import rewrite_npz
from anyview.importers.source import Source
from anyview.repair.corners import calibrate_corners
from anyview.repair.readings import settle_joints, settle_readings
from anyview.repair.writing import require_in_place, require_writable, untrusted_episodes, write_calibration
from anyview.store import repairs


@dataclass(frozen=True, eq=False)
class Calibrated:
    result: dict[str, Any]
    """Ready for JSON."""
    source: Source | None
    """None for a file of corners."""
    calibration: Calibration


def calibrate(
    source: str | Path,
    settings: SourceSettings | None = None,
    *,
    robot: Robot | None = None,
    marker: float | None = None,
    apply: bool = False,
    out: str | Path | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Find each camera's poses and lens, the joints' zeros and the latency. Stored poses are never believed.

    `marker` is the side in metres of the printed marker, to be used in place of the arm. `apply` writes what is
    trusted into the source, and `out` writes a corrected copy of a dataset instead.
    """
    return run_calibration(source, settings, robot, marker, apply, out, workers).result


def run_calibration(
    source: str | Path,
    settings: SourceSettings | None,
    robot: Robot | None,
    marker: float | None,
    apply: bool,
    out: str | Path | None,
    workers: int | None,
) -> Calibrated:
    """Do what `calibrate` does, and keep what a page needs."""
    start, writes = time.perf_counter(), apply or out is not None
    if holds_corners(Path(source)):
        if writes or marker is not None:
            raise AnyviewError(
                f"{source} has corners and no pictures, so it takes none of --apply, --out and --marker."
            )
        found = calibrate_corners(Path(source), settings or SourceSettings(), robot)
        untrusted = {name: camera.untrusted() for name, camera in found.cameras.items()}
        result = as_document(found) | {"untrusted": untrusted, "written": None}
        return Calibrated(result | {"seconds": time.perf_counter() - start}, None, found)
    if writes:
        require_in_place(Path(source))
    opened = Source(source, settings, robot, as_recorded=True)
    require_writable(opened, apply, out)
    found = calibrate_source(opened, workers=workers, marker=marker)
    if not found.cameras and not (opened.given and writes):
        reasons = [f"Camera {camera!r} cannot be calibrated. {why}" for camera, why in found.skipped.items()]
        raise AnyviewError(" ".join([*reasons, opened.no_robot or ""]).strip())
    settle_readings(opened, found)

    result = as_document(found)
    for entry in result["cameras"]:
        entry["change"] = metres_and_degrees(_change(opened, found, entry["name"], *entry["spans"][0][:2]))
    if writes:
        write_calibration(opened, found, None if out is None else Path(out), workers)
    written = str(out) if out is not None else str(source) if apply else None
    result |= {"untrusted": untrusted_episodes(opened, found), "written": written}
    return Calibrated(result | {"seconds": time.perf_counter() - start}, opened, found)


def undo_calibration(source: str | Path) -> dict[str, Any]:
    """Put back the calibration that the source had before the first `apply`."""
    require_in_place(Path(source))
    opened = Source(source)
    return {"restored": rewrite_npz(opened.path, None) if opened.dataset is None else repairs.undo(opened.dataset)}


def calibrate_source(
    source: Source,
    cameras: Sequence[str] | None = None,
    workers: int | None = None,
    marker: float | None = None,
    offsets: JointOffsets | None = None,
) -> Calibration:
    """Calibrate these cameras, or all, each by the first method for which it has the inputs. Nothing is written.

    `offsets` are joint zeros that are known already, and are not fitted again.
    """
    for camera in cameras or ():
        require_choice("camera", camera, source.mounts)
    settle_joints(source)
    chosen, skipped = assign_methods(source, list(cameras or source.mounts), marker)
    result = Calibration(joint_offsets=offsets or source.given_offsets, skipped=skipped)
    for method, own in chosen.items():
        require_sound(source, own)
        found = method.solve(source, own, result.joint_offsets, workers)
        result.cameras |= found.cameras
        result.joint_offsets = result.joint_offsets or found.joint_offsets
        result.inseparable += found.inseparable
    result.robot, result.joint_map = source.robot, source.joint_map
    for camera, group in result.groups():
        group.estimate = replace(group.estimate, lens=group.estimate.lens or _stored_lens(source, camera, group))
    return result


def require_sound(source: Source, cameras: Sequence[str]) -> None:
    """Refuse a robot's state or intrinsics that no method could work with."""
    source.require_motion()
    for camera in (x for x in cameras if keys.intrinsics(x) in source.columns):
        require_intrinsics(camera, source.columns[keys.intrinsics(camera)], source.size(camera))
    if keys.EE_POSE in source.columns:
        require_poses(f"The values of {keys.EE_POSE}", source.columns[keys.EE_POSE])
    if not holds_together(source.stored_motion, source.robot):
        raise AnyviewError(
            f"{keys.EE_POSE} does not follow the joints, so a unit, the joints' order or the robot's base differs. "
            "Run `anyview check`."
        )


def _stored_lens(source: Source, camera: str, group: Group) -> Lens | None:
    """The lens that the user gave, or else the intrinsics that the source has for a group's first frame."""
    if camera in source.given and source.given[camera].lens is not None:
        return source.given[camera].lens
    if (intrinsics := source.column(keys.intrinsics(camera), group.pieces[0].episode)) is None:
        return None
    return Lens(intrinsics[group.pieces[0].frames.start].astype(float), source.size(camera))


def _change(source: Source, found: Calibration, camera: str, episode: int, frame: int) -> tuple[float, float] | None:
    """How far the stored pose is from the one that was found, in this frame."""
    stored, group = source.column(keys.extrinsics(camera), episode), found.cameras[camera].group_at(episode, frame)
    if stored is None or group is None or group.estimate.pose is None or not np.isfinite(stored[frame]).all():
        return None
    row = source.rows(episode).start + frame
    motion, pose = source.whole_motion.take([row]), group.estimate.pose
    if found.cameras[camera].mount == "wrist" and motion.base_from_ee is not None:
        pose = motion.base_from_ee[0] @ pose
    return pose_error(stored[frame], pose, motion.gripper()[0])
