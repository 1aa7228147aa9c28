"""Recover a source's cameras from the arm's own motion, and write them if asked."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.check.diagnose import diagnose
from anyview.calibration.check.findings import findings_of
from anyview.calibration.corners import calibrate_corners
from anyview.calibration.search import calibrate_source as calibrate_source
from anyview.calibration.swapping import finish_swaps, undo_swaps
from anyview.calibration.writing import require_in_place, require_writable, untrusted_episodes, write_calibration
from anyview.cameras.calibration import Calibration
from anyview.cameras.settings import SourceSettings
from anyview.cameras.storage import as_document, metres_and_degrees
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.poses import pose_error
from anyview.importers.corners import holds_corners
from anyview.importers.npz import rewrite_npz
from anyview.importers.source import Source
from anyview.robots.model import Robot
from anyview.store import repairs


@dataclass(frozen=True, eq=False)
class Calibrated:
    result: dict[str, Any]
    """Ready for JSON."""
    source: Source | None
    """As mended. None for a file of corners."""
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
    """Find each camera's poses and lens, the joints' zeros and the latency. A stored pose is kept only if it is right.

    Args:
        source: A dataset, a file of another format, or a file of a board's corners.
        settings: Calibration files, the robot's name and the wrist cameras.
        robot: A model, which goes before the one that the settings name.
        marker: The side in metres of the printed marker, to be used in place of the arm.
        apply: Write what is trusted into the source.
        out: Write a corrected copy of a dataset there instead.
        workers: How many processes to use. By default, one a core.

    Returns:
        The fields of `calibrate --json`.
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
        finish_swaps(Path(source))
    opened = Source(source, settings, robot, as_recorded=True)
    require_writable(opened, apply, out)
    diagnosed = diagnose(opened, workers, marker, calibrating=True)
    found, mended = diagnosed.solution.found, diagnosed.solution.source
    if not found.cameras and not (opened.given and writes):
        reasons = [f"Camera {camera!r} cannot be calibrated. {why}" for camera, why in found.skipped.items()]
        raise AnyviewError(" ".join([*reasons, opened.no_robot or ""]).strip())

    result = as_document(found)
    for entry in result["cameras"]:
        entry["change"] = metres_and_degrees(_change(mended, found, entry["name"], *entry["spans"][0][:2]))
    if writes:
        write_calibration(diagnosed.solution, None if out is None else Path(out), workers)
    written = str(out) if out is not None else str(source) if apply else None
    result |= {"findings": findings_of(diagnosed), "untrusted": untrusted_episodes(opened, found), "written": written}
    return Calibrated(result | {"seconds": time.perf_counter() - start}, mended, found)


def undo_calibration(source: str | Path) -> dict[str, Any]:
    """Put back the calibration that the source had before the first `apply`."""
    require_in_place(Path(source))
    opened = Source(source)
    if opened.dataset is None:
        return {"restored": rewrite_npz(opened.path, None)}
    return {"restored": undo_swaps(opened.path) + repairs.undo(opened.dataset)}


def _change(source: Source, found: Calibration, camera: str, episode: int, frame: int) -> tuple[float, float] | None:
    """How far the stored pose is from the one that was found, in this frame."""
    stored, group = source.column(keys.extrinsics(camera), episode), found.cameras[camera].group_at(episode, frame)
    if stored is None or group is None or group.estimate.pose is None or not np.isfinite(stored[frame]).all():
        return None
    row = source.rows(episode).start + frame
    motion, pose = source.whole_motion.take([row]), group.estimate.pose
    if found.cameras[camera].mount == "wrist" and (hands := source.carrier_of(camera).base_from_ee) is not None:
        pose = hands[row] @ pose
    return pose_error(stored[frame], pose, motion.gripper()[0])
