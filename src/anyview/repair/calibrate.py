"""Recover a source's camera poses from the arm's own motion, and write them if asked."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.formats.entry import CAMERAS_VERSION
from anyview.calibration.lens import Lens
from anyview.calibration.methods.registry import assign_methods
from anyview.calibration.pooling import Group
from anyview.calibration.result import Calibration
from anyview.calibration.robots import holds_together
from anyview.calibration.sanity import require_intrinsics, require_poses
from anyview.calibration.settings import SourceSettings
from anyview.calibration.twists import pose_error
from anyview.episode import keys
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError, require_choice
from anyview.importers.conversion import Conversion
from anyview.importers.npz import rewrite_npz
from anyview.importers.settings import ImportSettings
from anyview.importers.source import Source, is_in_place
from anyview.repair.readings import settle_readings
from anyview.store import repairs
from anyview.store.dataset import Dataset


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
    """Each camera's poses, with their evidence. Stored poses are never believed.

    `marker` is the side in metres of the printed marker, to be used in place of depth. `apply` writes the trusted
    poses into the source, and `out` writes a corrected copy of a dataset instead.
    """
    if apply or out is not None:
        _require_in_place(Path(source))
    start, opened = time.perf_counter(), Source(source, settings, robot)
    _require_writable(opened, apply, out)
    found = calibrate_source(opened, workers=workers, marker=marker)
    groups, skipped = {name: camera.groups for name, camera in found.cameras.items()}, found.skipped
    if not groups and not (opened.given and (apply or out)):
        raise AnyviewError(
            " ".join(f"Camera {camera!r} cannot be calibrated. {why}" for camera, why in skipped.items())
        )
    settle_readings(opened, found)

    cameras = [_describe(opened, camera, group) for camera, own in groups.items() for group in own]
    cameras.sort(key=lambda entry: (entry["name"], entry["spans"][0]))
    untrusted = {
        camera: sorted(
            {x.episode for group in groups.get(camera, []) if not group.estimate.trusted for x in group.pieces}
        )
        for camera in [*groups, *(name for name, given in opened.given.items() if given.poses)]
    }
    record = {"format_version": CAMERAS_VERSION, "cameras": cameras, "untrusted": untrusted}
    if apply or out is not None:
        _write(opened, _corrected(opened, groups), record, out, workers)
    written = str(out) if out is not None else str(source) if apply else None
    return record | {"skipped": skipped, "written": written, "seconds": time.perf_counter() - start}


def undo_calibration(source: str | Path) -> dict[str, Any]:
    """Put back the calibration that the source had before the first `apply`."""
    _require_in_place(Path(source))
    opened = Source(source)
    return {"restored": rewrite_npz(opened.path, None) if opened.dataset is None else repairs.undo(opened.dataset)}


def calibrate_source(
    source: Source, cameras: Sequence[str] | None = None, workers: int | None = None, marker: float | None = None
) -> Calibration:
    """Calibrate these cameras, or all, each by the first method for which it has the inputs. Nothing is written."""
    for camera in cameras or ():
        require_choice("camera", camera, source.mounts)
    chosen, skipped = assign_methods(source, list(cameras or source.mounts), marker)
    result = Calibration(skipped=skipped)
    for method, own in chosen.items():
        _require_sound(source, own)
        found = method.solve(source, own, result.joint_offsets, workers)
        result.cameras |= found.cameras
        result.joint_offsets = result.joint_offsets or found.joint_offsets
        result.inseparable += found.inseparable
    result.robot, result.joint_map = source.robot, getattr(source, "joint_map", None)
    for camera, group in result.groups():
        group.estimate = replace(group.estimate, lens=group.estimate.lens or _stored_lens(source, camera, group))
    return result


def _require_sound(source: Source, cameras: Sequence[str]) -> None:
    source.require_motion()
    for camera in (x for x in cameras if keys.intrinsics(x) in source.columns):
        size = source.pictures(0, camera, [0], colour=False).rgb.shape[1:3]
        require_intrinsics(camera, source.columns[keys.intrinsics(camera)], size)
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
    return Lens(intrinsics[group.pieces[0].frames.start].astype(float), _size(source, camera))


@lru_cache(maxsize=1)
def _size(source: Source, camera: str) -> tuple[int, int]:
    return source.pictures(0, camera, [0], colour=False).rgb.shape[1:3]


def _describe(source: Source, camera: str, group: Group) -> dict[str, Any]:
    estimate, first, on_wrist = group.estimate, group.pieces[0], source.mounts[camera] == "wrist"
    row, pose = source.rows(first.episode).start + first.frames.start, estimate.pose
    change, stored = None, source.columns.get(keys.extrinsics(camera))
    if pose is not None and stored is not None and np.isfinite(stored[row]).all():
        in_base = _in_base(source, camera, pose, slice(row, row + 1))[0]
        change = pose_error(stored[row], in_base, source.whole_motion.gripper()[row])
    lens = source.given[camera].lens if camera in source.given else None
    return {
        "name": camera,
        "episodes": sorted({piece.episode for piece in group.pieces}),
        "base_from_camera": None if on_wrist or pose is None else pose.tolist(),
        "ee_from_camera": pose.tolist() if on_wrist and pose is not None else None,
        "trusted": estimate.trusted,
        "reason": estimate.reason,
        "basis": group.basis,
        "residual": estimate.residual,
        "agreement": estimate.agreement,
        "uncertainty": _named(estimate.uncertainty),
        "change": _named(change),
        "spans": [[piece.episode, piece.frames.start, piece.frames.stop] for piece in group.pieces],
    } | ({} if lens is None else lens.describe())


def _named(amounts: tuple[float, float] | None) -> dict[str, float] | None:
    return None if amounts is None else dict(zip(("metres", "degrees"), amounts, strict=True))


def _in_base(source: Source, camera: str, pose: np.ndarray, rows: slice) -> np.ndarray:
    hands = source.whole_motion.base_from_ee
    return hands[rows] @ pose if source.mounts[camera] == "wrist" and hands is not None else pose[None]


def _corrected(source: Source, groups: dict[str, list[Group]]) -> dict[str, np.ndarray]:
    """The columns to write. An untrusted piece keeps its stored pose, or gets NaN where there is none."""
    columns = {
        keys.intrinsics(x): source.columns[keys.intrinsics(x)] for x, given in source.given.items() if given.lens
    }
    columns |= {
        keys.extrinsics(x): source.columns[keys.extrinsics(x)] for x, given in source.given.items() if given.poses
    }
    columns |= {key: source.columns[key] for key in source.reshaped}
    for camera, own in groups.items():
        poses = np.array(source.columns.get(keys.extrinsics(camera), np.full((source.bounds[-1], 4, 4), np.nan)))
        for group in (x for x in own if x.estimate.trusted):
            assert group.estimate.pose is not None
            for piece in group.pieces:
                first = source.rows(piece.episode).start
                rows = slice(first + piece.frames.start, first + piece.frames.stop)
                poses[rows] = _in_base(source, camera, group.estimate.pose, rows)
            columns[keys.extrinsics(camera)] = poses
    return columns


def _require_in_place(path: Path) -> None:
    if not is_in_place(path):
        raise AnyviewError(
            f"Poses are written to a LeRobot v3 dataset or an .npz file, and {path} is neither. "
            "Run `anyview import` first, and calibrate the result."
        )


def _require_writable(source: Source, apply: bool, out: str | Path | None) -> None:
    if apply and out is not None:
        raise AnyviewError("--apply changes the source and --out writes a copy. Choose one.")
    if out is not None and source.dataset is None:
        raise AnyviewError("--out copies a dataset. For an .npz file, use --apply.")
    for camera in (name for name, given in source.given.items() if apply and given.changes_pictures):
        raise AnyviewError(
            f"Camera {camera!r} needs its pictures undistorted or aligned, which --apply could not undo. "
            "Write a corrected copy with --out, or pass --rectified if the driver has done that."
        )


def _write(
    source: Source, columns: dict[str, np.ndarray], record: dict[str, Any], out: str | Path | None, workers: int | None
) -> None:
    dataset = source.dataset
    if dataset is None:
        if not columns or any(record["untrusted"].values()):
            raise AnyviewError(f"Nothing is written, since the pose is not trusted. {_first_reason(record)}")
        rewrite_npz(source.path, columns)
    elif out is None:
        repairs.apply_columns(dataset, columns, record)
    else:
        conversion = Conversion(source.path, ImportSettings(**vars(source.settings)))
        with conversion.writer(Path(out)) as writer:
            repairs.note(Path(out), {"untrusted": {}}, complete=False)
            for skipped in conversion.fill(writer, workers):
                raise AnyviewError(f"The copy is not whole: {skipped['reason']} `anyview import` leaves that out.")
        record = record | {"untrusted": {x: dataset.untrusted([x]) for x in source.mounts} | record["untrusted"]}
        repairs.apply_columns(Dataset(out, unfinished=True), columns, record)


def _first_reason(record: dict[str, Any]) -> str:
    return next((entry["reason"] for entry in record["cameras"] if entry["reason"]), "")
