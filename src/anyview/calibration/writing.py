"""Write a calibration into its source or a copy, so that the poses, the robot's state and the pictures agree."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.mends import MendedSource, Mends, carried_poses
from anyview.calibration.solving import Solution
from anyview.calibration.swapping import require_swappable, swap_streams
from anyview.cameras.calibration import CLEARLY, Calibration, CameraResult
from anyview.cameras.storage import as_document
from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError
from anyview.geometry.poses import pose_error
from anyview.geometry.projection import in_camera_frame, in_picture, project
from anyview.importers.conversion import Conversion
from anyview.importers.npz import rewrite_npz
from anyview.importers.settings import ImportSettings
from anyview.importers.source import Source, is_in_place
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
    """Return, for each camera that gets poses, the episodes whose poses are not to be trained on."""
    from_files: dict[str, list[int]] = {name: [] for name, given in source.given.items() if given.poses}
    return from_files | {name: camera.untrusted() for name, camera in found.cameras.items()}


def way_to_write(solution: Solution, rescales: bool = False) -> str | None:
    """Say which of "--apply", "--out" and "import" would write a solution. Only a copy `rescales` the depth."""
    source = solution.source
    if not source.in_place:
        return None if rescales else "import"
    if rescales or any(x.changes_pictures for x in source.given.values()) or any(_distortions(source, solution.found)):
        return None if source.dataset is None else "--out"
    return "--apply"


def solution_columns(solution: Solution) -> tuple[Columns, list[str]]:
    """Return the columns that a solution changes, and the keys of those that were fitted other than as a pose."""
    source, found = solution.source, solution.found
    fitted = _motion_columns(source, found) | _fitted_intrinsics(source, found) | _carried_poses(source, found)
    return _given_columns(source) | fitted | _pose_columns(solution, source.columns | fitted), sorted(fitted)


def write_calibration(solution: Solution, out: Path | None, workers: int | None) -> None:
    """Write into the solution's source, which is opened as it was recorded, or into a copy at `out`."""
    source, found = solution.source, solution.found
    untrusted = untrusted_episodes(source, found)
    _require_something(source, found, untrusted)
    if out is None:
        for complaint in _distortions(source, found):
            raise AnyviewError(complaint)
        found = replace(found, cameras={name: replace(x, depth_scale=None) for name, x in found.cameras.items()})
    columns, fitted = solution_columns(solution)
    record: dict[str, Any] = as_document(found) | {"untrusted": untrusted, "fitted": fitted}
    if source.dataset is None:
        rewrite_npz(source.path, columns)
        return
    dataset = source.dataset
    if out is None:
        require_swappable(dataset.root, source.mends.swaps)
    else:
        record["untrusted"] = {x: dataset.untrusted([x]) for x in source.mounts} | untrusted
        dataset = _copy(source, found, out, workers)
    as_recorded = {key: source.original.columns.get(key) for key in source.fitted_keys}
    fitted_robot = source.robot if source.joint_map is not None or record["bases"] else None
    repairs.apply_columns(dataset, as_recorded | columns, record, fitted_robot)
    if out is None and source.mends.swaps:
        swap_streams(dataset.root, source.mends.swaps)


def _require_something(source: Source, found: Calibration, untrusted: dict[str, list[int]]) -> None:
    """Refuse to write where nothing is trusted. An `.npz` file has no way to mark a part as untrusted."""
    trusted = any(group.estimate.trusted for _, group in found.groups())
    given = any(x.poses for x in source.given.values()) or (source.given and not found.cameras)
    if not (trusted or given) or (source.dataset is None and any(untrusted.values())):
        reasons = {name: x.estimate.reason for name, x in reversed(list(found.groups())) if x.estimate.reason}
        said = " ".join(f"Camera {name!r}: {reason}" for name, reason in sorted(reasons.items()))
        raise AnyviewError(f"Nothing is written, since the pose is not trusted. {said}")


def _distortions(source: Source, found: Calibration) -> Iterator[str]:
    """Describe each fitted lens that would misplace the hand, were the pictures left as they are."""
    for name, group in found.groups():
        lens, pose = group.estimate.lens, group.estimate.pose
        if not group.estimate.trusted or pose is None or found.cameras[name].mount != "static":
            continue
        if lens is None or not lens.distorts or lens.size is None:
            continue
        hands = source.whole_motion.gripper()[source.rows(group.segments[0].episode)][group.segments[0].frames]
        ideal, depths = project(hands := in_camera_frame(hands, pose), lens.intrinsics)
        shown = in_picture(ideal, depths, lens.size)
        pixels = np.linalg.norm(lens.project(hands[:, :2] / hands[:, 2:]) - ideal, axis=1)
        if (metres := (pixels * hands[:, 2] / lens.intrinsics[0, 0])[shown].max(initial=0)) > _MOST_IGNORED:
            yield (
                f"Nothing is written: the lens of camera {name!r} misplaces the hand by up to {1000 * metres:.0f} mm, "
                "and --apply leaves pictures alone. Write an undistorted copy with --out. "
                "`anyview train` needs neither."
            )


def _given_columns(source: MendedSource) -> Columns:
    """What the user's files say, the matrices that were stored in another shape, and lenses that went with a swap."""
    names = [keys.intrinsics(name) for name, given in source.given.items() if given.lens]
    names += [keys.extrinsics(name) for name, given in source.given.items() if given.poses]
    names += [keys.intrinsics(name) for name, _ in source.mends.swaps if keys.intrinsics(name) in source.columns]
    return {key: source.columns[key] for key in (*names, *source.reshaped)}


def _motion_columns(source: Source, found: Calibration) -> Columns:
    """The joints and the hand with the true zeros. The state and the action stay as they are."""
    motion, whole = source.stored_motion, source.whole_motion
    lacks_hands = motion.base_from_hands is None and whole.base_from_hands is not None
    if source.joint_map is None and not (found.moves_joints or found.episode_offsets or lacks_hands):
        return {}
    motion = replace(motion, base_from_hands=whole.base_from_hands)
    if source.joint_map is not None:
        motion = replace(motion, base_from_ee=whole.base_from_ee)
    return found.true_motion(motion).columns()


def _fitted_intrinsics(source: MendedSource, found: Calibration) -> Columns:
    """Frames with no trusted fit take the camera's first trusted lens. Their pose is what marks them."""
    columns = {keys.intrinsics(name): source.columns[keys.intrinsics(name)] for name, _ in source.mends.focals}
    for name, camera in found.cameras.items():
        lenses = [(x, x.estimate.lens) for x in camera.groups if x.estimate.trusted and x.estimate.lens is not None]
        if lenses and keys.intrinsics(name) not in source.columns:
            columns[keys.intrinsics(name)] = column = np.tile(lenses[0][1].intrinsics, (source.bounds[-1], 1, 1))
            for group, lens in lenses:
                for segment in group.segments:
                    column[source.rows(segment.episode)][segment.frames] = lens.intrinsics
    return columns


def _carried_poses(source: MendedSource, found: Calibration) -> Columns:
    """Where the true zeros move the hand, a wrist camera's stored poses go with it."""
    moved = found.moves_joints or found.episode_offsets
    return carried_poses(source, found.true_motion(source.whole_motion)) if moved else {}


def _pose_columns(solution: Solution, stored: Columns) -> Columns:
    """A frame with no trusted pose keeps its stored one, or gets NaN. So does one whose own may be better."""
    source, found, columns = solution.source, solution.found, {}
    for name, camera in found.cameras.items():
        if camera.mount == "static" or any(group.estimate.trusted for group in camera.groups):
            motions = (source.whole_motion.take(source.rows(episode)) for episode in range(len(source)))
            poses = np.concatenate([found.base_from_camera(name, *pair) for pair in enumerate(motions)])
            if (before := stored.get(keys.extrinsics(name))) is not None:
                for rows in _unrefuted(solution, name, poses, before):
                    poses[rows] = before[rows]
                poses = np.where(np.isnan(poses), before, poses)
            columns[keys.extrinsics(name)] = poses
    return columns


def _unrefuted(solution: Solution, camera: str, poses: np.ndarray, stored: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each segment whose stored poses are within the found ones' errors, and not shown to be wrong."""
    source, hands = solution.source, solution.source.whole_motion.gripper()
    for group in (x for x in solution.found.cameras[camera].groups if x.estimate.trusted):
        allowed = CLEARLY * np.array(group.estimate.uncertainty)
        for segment in group.segments:
            rows = source.rows(segment.episode).start + np.array(segment.frames)
            own, ends = solution.explained.get((camera, segment.episode)), rows[evenly(len(rows), 3)]
            if (own is None or own.keeps_pose) and np.isfinite(stored[rows]).all():
                errors = [pose_error(stored[x], poses[x], hands[x]) for x in ends]
                if np.less(errors, allowed).all():
                    yield rows


def _copy(source: MendedSource, found: Calibration, out: Path, workers: int | None) -> Dataset:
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
    scales, swaps = source.mends.depth_scales, source.mends.swaps
    preparation.retouch, preparation.offsets = partial(_retouched, undistorted, source.mends), None
    swapped = {name for name, _ in swaps}
    preparation.unchanged -= {*map(keys.rgb, [*undistorted, *swapped])}
    preparation.unchanged -= {*map(keys.depth, [*undistorted, *swapped, *(name for name, _ in scales)])}
    with conversion.writer(out) as writer:
        repairs.note(out, {"untrusted": {}}, complete=False)
        for skipped in conversion.fill(writer, workers):
            raise AnyviewError(f"The copy is not whole: {skipped['reason']} `anyview import` leaves that out.")
    return Dataset(out, unfinished=True)


def _retouched(undistorted: dict[str, CameraResult], mends: Mends, part: Episode, episode: str, start: int) -> Episode:
    """`part` has the frames of an episode from `start` on."""
    cameras = {}
    for name, footage in part.cameras.items():
        own, scale = part.cameras[mends.swaps.get(shot := (name, int(episode)), name)], mends.depth_scales.get(shot, 1)
        rgb, depth = own.rgb, None if own.depth is None else own.depth / scale
        if name in undistorted:
            undistort = partial(undistorted[name].undistort, int(episode), range(start, start + len(part)))
            rgb, depth = undistort(rgb), None if depth is None else undistort(depth)
        cameras[name] = replace(footage, rgb=rgb, depth=depth)
    return replace(part, cameras=cameras)
