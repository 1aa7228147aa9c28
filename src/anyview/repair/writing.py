"""Write a calibration into its source or a copy, so that the poses, the robot's state and the pictures agree."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.pooling import Group
from anyview.calibration.result import Calibration, CameraResult
from anyview.calibration.storage import as_document
from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.errors import AnyviewError
from anyview.importers.conversion import Conversion
from anyview.importers.npz import rewrite_npz
from anyview.importers.settings import ImportSettings
from anyview.importers.source import MOTION_KEYS, Source, is_in_place
from anyview.store import repairs
from anyview.store.dataset import Dataset

Columns = dict[str, np.ndarray]
_MOST_IGNORED = 0.005  # Metres by which distortion that is left in the pictures may misplace the hand.


def require_in_place(path: Path) -> None:
    if not is_in_place(path):
        raise AnyviewError(
            f"Poses are written to a LeRobot v3 dataset or an .npz file, and {path} is neither. "
            "Run `anyview import` first, and calibrate the result."
        )


def require_writable(source: Source, apply: bool, out: str | Path | None) -> None:
    if apply and out is not None:
        raise AnyviewError("--apply changes the source and --out writes a copy. Choose one.")
    if out is not None and source.dataset is None:
        raise AnyviewError("--out copies a dataset. For an .npz file, use --apply.")
    for camera in (name for name, given in source.given.items() if apply and given.changes_pictures):
        raise AnyviewError(
            f"Camera {camera!r} needs its pictures undistorted, aligned or rescaled, which --apply could not undo. "
            "Write a corrected copy with --out, or pass --rectified if the driver has done that."
        )


def untrusted_episodes(source: Source, found: Calibration) -> dict[str, list[int]]:
    """For each camera that gets poses, the episodes whose poses are not to be trained on."""
    from_files: dict[str, list[int]] = {name: [] for name, given in source.given.items() if given.poses}
    return from_files | {name: camera.untrusted() for name, camera in found.cameras.items()}


def write_calibration(source: Source, found: Calibration, out: Path | None, workers: int | None) -> None:
    """Write into `source`, which is opened as it was recorded, or into a copy at `out`."""
    if out is None:
        found = _for_pictures_as_stored(source, found)
    fitted = _motion_columns(source, found) | _fitted_intrinsics(source, found) | _carried_poses(source, found)
    columns = _given_columns(source) | fitted
    columns |= _pose_columns(source, found, source.columns | fitted)
    record: dict[str, Any] = as_document(found) | {
        "untrusted": untrusted_episodes(source, found),
        "fitted": sorted(fitted),
    }
    if source.dataset is None:
        if not columns or any(record["untrusted"].values()):
            reason = next((entry["reason"] for entry in record["cameras"] if entry["reason"]), "")
            raise AnyviewError(f"Nothing is written, since the pose is not trusted. {reason}")
        rewrite_npz(source.path, columns)
        return
    dataset = source.dataset
    if out is not None:
        record["untrusted"] = {x: dataset.untrusted([x]) for x in source.mounts} | record["untrusted"]
        dataset = _copy(source, found, out, workers)
    as_recorded = {key: source.columns.get(key) for key in source.fitted_keys}
    repairs.apply_columns(dataset, as_recorded | columns, record, None if source.joint_map is None else source.robot)


def _for_pictures_as_stored(source: Source, found: Calibration) -> Calibration:
    """Depth keeps its scale, so each camera slides along its line of sight until the hand is in place."""
    cameras, hands = {}, source.whole_motion.gripper
    for name, camera in found.cameras.items():
        scale, groups = 1.0 if camera.depth_scale is None else camera.depth_scale.value, []
        for group in camera.groups:
            if group.estimate.trusted and (pose := group.estimate.pose) is not None and camera.mount == "static":
                piece = group.pieces[0]
                rays = hands()[source.rows(piece.episode)][piece.frames] - pose[:3, 3]
                _require_little_distortion(name, group, rays @ pose[:3, :3])
                pose = pose.copy()
                pose[:3, 3] += (1 - scale) * rays.mean(0)
                group = replace(group, estimate=replace(group.estimate, pose=pose))
            groups.append(group)
        cameras[name] = replace(camera, groups=groups, depth_scale=None)
    return replace(found, cameras=cameras)


def _require_little_distortion(camera: str, group: Group, hands: np.ndarray) -> None:
    """`hands` are (n 3) places of the hand in the camera's frame."""
    lens = group.estimate.lens
    if lens is None or not lens.distorts or lens.size is None:
        return
    ideal = hands @ lens.intrinsics[:2].T / hands[:, 2:]
    shown = (hands[:, 2] > 0) & (ideal >= 0).all(1) & (ideal < lens.size[::-1]).all(1)
    pixels = np.linalg.norm(lens.project(hands[:, :2] / hands[:, 2:]) - ideal, axis=1)
    if (metres := (pixels * hands[:, 2] / lens.intrinsics[0, 0])[shown].max(initial=0)) > _MOST_IGNORED:
        raise AnyviewError(
            f"Nothing is written: the lens of camera {camera!r} misplaces the hand by up to {1000 * metres:.0f} mm, "
            "and --apply leaves pictures alone. Write an undistorted copy with --out. `anyview train` needs neither."
        )


def _given_columns(source: Source) -> Columns:
    """What the user's files say, and the matrices that were stored in another shape."""
    names = [keys.intrinsics(name) for name, given in source.given.items() if given.lens]
    names += [keys.extrinsics(name) for name, given in source.given.items() if given.poses]
    return {key: source.columns[key] for key in (*names, *source.reshaped)}


def _motion_columns(source: Source, found: Calibration) -> Columns:
    """The joints and the hand with the true zeros. The state and the action stay as they are."""
    if source.joint_map is None and not found.moves_joints:
        return {}
    motion = source.stored_motion
    if source.joint_map is not None:
        motion = replace(motion, base_from_ee=source.whole_motion.base_from_ee)
    columns = zip(MOTION_KEYS, vars(found.true_motion(motion)).values(), strict=True)
    return {key: values for key, values in columns if values is not None}


def _fitted_intrinsics(source: Source, found: Calibration) -> Columns:
    """Frames with no trusted fit take the camera's first trusted lens. Their pose is what marks them."""
    columns = {}
    for name, camera in found.cameras.items():
        lenses = [(x, x.estimate.lens) for x in camera.groups if x.estimate.trusted and x.estimate.lens is not None]
        if lenses and keys.intrinsics(name) not in source.columns:
            columns[keys.intrinsics(name)] = column = np.tile(lenses[0][1].intrinsics, (source.bounds[-1], 1, 1))
            for group, lens in lenses:
                for piece in group.pieces:
                    column[source.rows(piece.episode)][piece.frames] = lens.intrinsics
    return columns


def _carried_poses(source: Source, found: Calibration) -> Columns:
    """Where the true zeros move the hand, a wrist camera's stored poses go with it."""
    hands, wrists = source.whole_motion.base_from_ee, [x for x, mount in source.mounts.items() if mount == "wrist"]
    if hands is None or not found.moves_joints:
        return {}
    shifts = found.true_motion(source.whole_motion).base_from_ee @ np.linalg.inv(hands)
    return {key: shifts @ source.columns[key] for key in map(keys.extrinsics, wrists) if key in source.columns}


def _pose_columns(source: Source, found: Calibration, stored: Columns) -> Columns:
    """A frame with no trusted pose keeps its stored one, or gets NaN."""
    columns = {}
    for name, camera in found.cameras.items():
        if camera.mount == "static" or any(group.estimate.trusted for group in camera.groups):
            motions = (source.whole_motion.take(source.rows(episode)) for episode in range(len(source)))
            poses = np.concatenate([found.base_from_camera(name, *pair) for pair in enumerate(motions)])
            columns[keys.extrinsics(name)] = np.where(np.isnan(poses), stored.get(keys.extrinsics(name), poses), poses)
    return columns


def _copy(source: Source, found: Calibration, out: Path, workers: int | None) -> Dataset:
    """Import the source with the fitted distortion and depth scale undone. The copy is left marked as unfinished."""
    settings = ImportSettings(**vars(source.settings))
    conversion = Conversion(source.path, settings if source.joint_map is None else replace(settings, robot=None))
    preparation, cameras = conversion.preparation, found.cameras
    undistorted = {
        name: camera
        for name, camera in cameras.items()
        if keys.intrinsics(name) not in source.columns
        and any(x.estimate.trusted and x.estimate.lens is not None and x.estimate.lens.distorts for x in camera.groups)
    }
    scales = {name: x.depth_scale.value for name, x in cameras.items() if x.depth_scale and x.depth_scale.value != 1}
    preparation.retouch, preparation.offsets = partial(_retouched, undistorted, scales), None
    preparation.unchanged -= {*map(keys.rgb, undistorted), *map(keys.depth, [*undistorted, *scales])}
    with conversion.writer(out) as writer:
        repairs.note(out, {"untrusted": {}}, complete=False)
        for skipped in conversion.fill(writer, workers):
            raise AnyviewError(f"The copy is not whole: {skipped['reason']} `anyview import` leaves that out.")
    return Dataset(out, unfinished=True)


def _retouched(
    undistorted: dict[str, CameraResult], scales: dict[str, float], part: Episode, episode: str, start: int
) -> Episode:
    """`part` has the frames of an episode from `start` on."""
    cameras = {}
    for name, footage in part.cameras.items():
        rgb, depth = footage.rgb, None if footage.depth is None else footage.depth / scales.get(name, 1.0)
        if name in undistorted:
            undistort = partial(_undistorted, undistorted[name], int(episode), start)
            rgb, depth = undistort(rgb), None if depth is None else undistort(depth)
        cameras[name] = replace(footage, rgb=rgb, depth=depth)
    return replace(part, cameras=cameras)


def _undistorted(camera: CameraResult, episode: int, start: int, pictures: np.ndarray) -> np.ndarray:
    pictures = pictures.copy()
    for group in (x for x in camera.groups if x.estimate.trusted):
        for piece in (x for x in group.pieces if x.episode == episode):
            own = pictures[max(piece.frames.start - start, 0) : max(piece.frames.stop - start, 0)]
            if len(own) and group.estimate.lens is not None:
                own[:] = group.estimate.lens.undistort(own)
    return pictures
