"""Whatever a command's SOURCE names, with the calibration and the robot that the user gives for it."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from anyview.calibration.robots import completed
from anyview.calibration.settings import SourceSettings
from anyview.calibration.sightings import Sightings, shrink
from anyview.episode import keys
from anyview.episode.episode import Episode, Footage, Mount
from anyview.episode.motion import Motion
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError, require_choice, require_range
from anyview.importers.given import Given, read_given
from anyview.importers.npz import as_matrices, read_npz
from anyview.importers.robots import read_robot
from anyview.store.dataset import Dataset

_FRAMES_A_READ = 32
_MOTION_KEYS = (keys.EE_POSE, keys.JOINT_POSITIONS, keys.JOINT_ORIGINS)


class Source:
    """A LeRobot dataset or an `.npz` file. Its pictures come out undistorted, with the depth on the colour grid."""

    def __init__(self, path: str | Path, settings: SourceSettings | None = None, robot: Robot | None = None) -> None:
        """`robot` goes before the one that the settings name, and that before the dataset's own."""
        self.path, self.settings = Path(path), settings or SourceSettings()
        if not self.path.exists():
            raise AnyviewError(f"{path} does not exist. Name a LeRobot dataset's folder or an .npz file.")
        self.dataset = Dataset(path, unfinished=True) if self.path.is_dir() else None
        if self.dataset is None:
            recording = read_npz(self.path)
            self._arrays, self.bounds, mounts = recording.columns(), np.array([0, len(recording)]), recording.mounts
            self.columns = {key: x for key, x in self._arrays.items() if not key.startswith(keys.rgb(""))}
        else:
            self.columns, self.bounds, mounts = dict(self.dataset.columns), self.dataset.bounds, self.dataset.mounts
        self.reshaped = self._reshape_matrices(mounts)
        """The keys of matrices that a dataset stores flat, or as 3×4 poses."""
        if not mounts:
            raise AnyviewError(f"{path} has no camera: no feature is named {keys.rgb('<camera>')}.")
        self.given: dict[str, Given] = read_given(self.settings, list(mounts))
        for name in self.settings.wrist:
            require_choice("camera", name, mounts)
        wrists = {*self.settings.wrist, *(name for name, given in self.given.items() if given.mount == "wrist")}
        self.mounts: dict[str, Mount] = {name: "wrist" if name in wrists else mount for name, mount in mounts.items()}
        self.robot = self._robot(robot)
        self._given_robot = robot
        self._used: dict[str, tuple[float, ...]] = {}
        for name, given in self.given.items():
            self.given[name] = given = given.fitted(name, *self._stored(0, name, [0]))
            if given.lens is not None:
                self.columns[keys.intrinsics(name)] = np.tile(given.lens.intrinsics, (self.bounds[-1], 1, 1))
            if len(given.poses) == 1:
                self.use_pose(name, *given.poses.values())

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __reduce__(self) -> tuple[object, ...]:
        """A worker process opens it for itself, once."""
        return _opened, (self.path, self.settings, self._given_robot, tuple(self._used.items()))

    def rows(self, episode: int) -> slice:
        require_range("The episode", episode, 0, len(self) - 1)
        return slice(int(self.bounds[episode]), int(self.bounds[episode + 1]))

    def length(self, episode: int) -> int:
        return self.rows(episode).stop - self.rows(episode).start

    def has_depth(self, camera: str) -> bool:
        return keys.depth(camera) in self._arrays if self.dataset is None else self.dataset.has_depth(camera)

    def column(self, key: str, episode: int) -> np.ndarray | None:
        return self.columns[key][self.rows(episode)] if key in self.columns else None

    def use_pose(self, camera: str, holder_from_camera: np.ndarray) -> None:
        """In place of what is stored."""
        self._used[camera] = tuple(holder_from_camera.ravel().tolist())
        holder = np.tile(np.eye(4), (self.bounds[-1], 1, 1))
        if self.mounts[camera] == "wrist" and (holder := self.whole_motion.base_from_ee) is None:  # type: ignore[assignment]
            raise AnyviewError(f"Camera {camera!r} is on the wrist, so {self.path} needs {keys.EE_POSE} or --robot.")
        self.columns[keys.extrinsics(camera)] = holder @ holder_from_camera

    @cached_property
    def stored_motion(self) -> Motion:
        return Motion(*(self.columns.get(key) for key in _MOTION_KEYS))

    @cached_property
    def whole_motion(self) -> Motion:
        """Every frame's, with what the robot's model adds."""
        return completed(self.stored_motion, self.robot)

    def require_motion(self) -> None:
        if self.whole_motion.base_from_ee is None and self.whole_motion.joint_origins is None:
            raise AnyviewError(
                f"{self.path} does not say where the arm is. It needs {keys.EE_POSE}, joint origins, or "
                f"{keys.JOINT_POSITIONS} with --robot."
            )
        for key in (key for key in _MOTION_KEYS if key in self.columns and not np.isfinite(self.columns[key]).all()):
            raise AnyviewError(f"{key} has NaN or infinite values.")
        if keys.EE_POSE in self.columns and not np.linalg.det(self.columns[keys.EE_POSE]).all():
            raise AnyviewError(f"{keys.EE_POSE} is all zero, or otherwise no pose, in some frames.")

    def pictures(self, episode: int, camera: str, frames: Sequence[int], colour: bool = True) -> Footage:
        """Without `colour`, the images are left black and not decoded."""
        rgb, depth = self._stored(episode, camera, frames, colour)
        if camera in self.given:
            rgb, depth = self.given[camera].pinhole(rgb, depth, colour)
        calibration = (self.column(key(camera), episode) for key in (keys.intrinsics, keys.extrinsics))
        intrinsics, poses = (None if x is None else x[list(frames)] for x in calibration)
        return Footage(rgb, depth, intrinsics, poses, self.mounts[camera])

    def episode(self, episode: int, frames: Sequence[int] | None = None) -> Episode:
        frames = range(self.length(episode)) if frames is None else frames
        numbers = {key: values[self.rows(episode)][list(frames)] for key, values in self.columns.items()}
        cameras = {name: self.pictures(episode, name, frames) for name in self.mounts}
        numbers |= {keys.rgb(name): footage.rgb for name, footage in cameras.items()}
        whole = replace(Episode.from_columns(numbers, self.mounts), cameras=cameras)
        if self.dataset is None:
            return whole
        task = self.dataset.tasks[int(numbers[keys.TASK_INDEX][0, 0])]
        return replace(whole, task=task, lab=self.dataset.notes.lab_of(episode))

    def sightings(self, episode: int, camera: str, frames: Sequence[int] | None = None) -> Sightings:
        """Depth is shrunk as it is read, so a long episode fits in memory."""
        frames, depths = list(range(self.length(episode)) if frames is None else frames), []
        for start in range(0, len(frames), _FRAMES_A_READ):
            footage = self.pictures(episode, camera, frames[start : start + _FRAMES_A_READ], colour=False)
            assert footage.depth is not None
            depth, intrinsics = shrink(footage.depth, self.columns[keys.intrinsics(camera)][self.rows(episode).start])
            depths.append(depth)
        return Sightings(np.concatenate(depths), intrinsics, self.whole_motion.take(self.rows(episode)).take(frames))

    def _reshape_matrices(self, cameras: Iterable[str]) -> list[str]:
        sides = {keys.EE_POSE: 4} | {
            key(x): side for x in cameras for key, side in [(keys.intrinsics, 3), (keys.extrinsics, 4)]
        }
        odd = [
            key for key, side in sides.items() if key in self.columns and self.columns[key].shape[1:] != (side, side)
        ]
        self.columns |= {key: as_matrices(key, self.columns[key], sides[key]) for key in odd}
        return odd

    def _stored(
        self, episode: int, camera: str, frames: Sequence[int], colour: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        def read(key: str) -> np.ndarray:
            return (
                self._arrays[key][list(frames)] if self.dataset is None else self.dataset.images(key, episode, frames)
            )

        depth = read(keys.depth(camera)) if self.has_depth(camera) else None
        if colour or self.dataset is None:
            return read(keys.rgb(camera)), depth
        return np.broadcast_to(np.uint8(0), (len(frames), *self.dataset.streams[keys.rgb(camera)].shape)), depth

    def _robot(self, robot: Robot | None) -> Robot | None:
        if robot is None and self.settings.robot is not None:
            robot = read_robot(self.settings.robot)
        robot = robot or (None if self.dataset is None else self.dataset.notes.robot)
        joints = self.columns.get(keys.JOINT_POSITIONS)
        if joints is None and self.settings.robot is not None:
            raise AnyviewError(f"--robot needs the joints' positions, but {self.path} lacks {keys.JOINT_POSITIONS}.")
        if not robot or joints is None:
            return None
        if joints.ndim != 2 or joints.shape[1] > len(robot.joints):
            raise AnyviewError(
                f"Robot {robot.name!r} has {len(robot.joints)} joints, but a frame has {joints.shape[1:]}."
            )
        return robot.first_joints(joints.shape[1])


@lru_cache(maxsize=1)
def _opened(
    path: Path, settings: SourceSettings, robot: Robot | None, poses: tuple[tuple[str, tuple[float, ...]], ...]
) -> Source:
    logging.getLogger("anyview").setLevel(logging.ERROR)  # The first process has said it all.
    source = Source(path, settings, robot)
    for camera, pose in poses:
        source.use_pose(camera, np.reshape(pose, (4, 4)))
    return source
