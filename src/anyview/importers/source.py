"""Whatever a command's SOURCE names, with the calibration and the robot that the user gives for it."""

import logging
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from anyview.calibration.robots import completed
from anyview.calibration.settings import SourceSettings
from anyview.calibration.sightings import Sightings, shrink
from anyview.episode import keys
from anyview.episode.episode import Footage
from anyview.episode.motion import Motion
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError
from anyview.importers.conversion import Conversion
from anyview.importers.given import Given, mounts_with, read_given
from anyview.importers.lerobot import is_current
from anyview.importers.npz import as_matrices, read_npz
from anyview.importers.robots import read_robot
from anyview.importers.settings import ImportSettings
from anyview.store.dataset import Dataset
from anyview.store.episodes import Episodes

_FRAMES_A_READ = 32
_ANY_RATE = 1  # For a format that states none. Nothing that reads a source uses it.
_EPISODES_FOR_WORKERS = 8
_MOTION_KEYS = (keys.EE_POSE, keys.JOINT_POSITIONS, keys.JOINT_ORIGINS)


class Source(Episodes):
    """Its pictures come out undistorted, with the depth on the colour grid.

    A LeRobot v3 dataset or an `.npz` file is read where it is. Any other format is imported into a temporary folder.
    """

    def __init__(
        self,
        path: str | Path,
        settings: SourceSettings | None = None,
        robot: Robot | None = None,
        episodes: int | None = None,
    ) -> None:
        """`robot` goes before the one that the settings name, and that before the dataset's own.

        A caller that needs only the first so many `episodes` spares the import of the rest.
        """
        self.path, self.settings = Path(path), settings or SourceSettings()
        if not self.path.exists():
            raise AnyviewError(
                f"{path} does not exist. Name a dataset's folder or file; `anyview import` takes hub ids."
            )
        self.in_place = is_in_place(self.path)
        imported = None if self.in_place else self._import(episodes)
        root = self.path if self.in_place else Path(self._scratch.name)
        self.dataset = Dataset(root, unfinished=True) if root.is_dir() else None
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
        self.given: dict[str, Given] = read_given(self.settings, list(mounts)) if imported is None else imported
        self.mounts = mounts_with(mounts, self.given, self.settings)
        self.robot = self._robot(robot)
        self._given_robot = robot
        self.used: dict[str, tuple[float, ...]] = {}
        """The poses that `use_pose` was given, flat."""
        for name, given in self.given.items():
            self.given[name] = given = given.fitted(name, *self._stored(0, name, [0]))
            if given.lens is not None:
                self.columns[keys.intrinsics(name)] = np.tile(given.lens.intrinsics, (self.bounds[-1], 1, 1))
            if len(given.poses) == 1:
                self.use_pose(name, *given.poses.values())

    def __reduce__(self) -> tuple[object, ...]:
        """A worker process opens it for itself, once."""
        path, settings = self.path, self.settings
        if not self.in_place:
            path, settings = Path(self._scratch.name), SourceSettings(robot=settings.robot)
        return _opened, (path, settings, self._given_robot, tuple(self.used.items()))

    def has_depth(self, camera: str) -> bool:
        return keys.depth(camera) in self._arrays if self.dataset is None else self.dataset.has_depth(camera)

    def column(self, key: str, episode: int) -> np.ndarray | None:
        return self.columns[key][self.rows(episode)] if key in self.columns else None

    def use_pose(self, camera: str, holder_from_camera: np.ndarray) -> None:
        """In place of what is stored."""
        self.used[camera] = tuple(holder_from_camera.ravel().tolist())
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
                f"{keys.JOINT_POSITIONS} with --robot. `anyview import` takes them from other keys."
            )
        for key in (key for key in _MOTION_KEYS if key in self.columns and not np.isfinite(self.columns[key]).all()):
            raise AnyviewError(f"{key} has NaN or infinite values.")
        if keys.EE_POSE in self.columns and not np.linalg.det(self.columns[keys.EE_POSE]).all():
            raise AnyviewError(f"{keys.EE_POSE} is all zero, or otherwise no pose, in some frames.")

    def pictures(self, episode: int, camera: str, frames: Sequence[int], colour: bool = True) -> Footage:
        """Without `colour`, the images are left black and not decoded."""
        rgb, depth = self.colour_and_depth(episode, camera, frames, colour)
        calibration = (self.column(key(camera), episode) for key in (keys.intrinsics, keys.extrinsics))
        intrinsics, poses = (None if x is None else x[list(frames)] for x in calibration)
        return Footage(rgb, depth, intrinsics, poses, self.mounts[camera])

    def colour_and_depth(
        self, episode: int, camera: str, frames: Sequence[int], colour: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        rgb, depth = self.given.get(camera, Given()).pinhole(*self._stored(episode, camera, frames, colour), colour)
        return rgb, depth

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return ("", None) if self.dataset is None else self.dataset.task_and_lab(episode)

    def sightings(self, episode: int, camera: str, frames: Sequence[int] | None = None) -> Sightings:
        """Depth is shrunk as it is read, so a long episode fits in memory."""
        frames, depths = list(range(self.length(episode)) if frames is None else frames), []
        for start in range(0, len(frames), _FRAMES_A_READ):
            footage = self.pictures(episode, camera, frames[start : start + _FRAMES_A_READ], colour=False)
            assert footage.depth is not None
            depth, intrinsics = shrink(footage.depth, self.columns[keys.intrinsics(camera)][self.rows(episode).start])
            depths.append(depth)
        return Sightings(np.concatenate(depths), intrinsics, self.whole_motion.take(self.rows(episode)).take(frames))

    def _import(self, episodes: int | None) -> dict[str, Given]:
        """Returns what is left to do with the calibration files. The import has applied their lenses."""
        self._scratch = TemporaryDirectory(prefix="anyview-")
        conversion = Conversion(self.path, replace(ImportSettings(**vars(self.settings)), episodes=episodes))
        with conversion.writer(Path(self._scratch.name), fps=_ANY_RATE) as writer:
            conversion.fill(writer, None if len(conversion.names) >= _EPISODES_FOR_WORKERS else 1)
        return {name: Given(poses=x.poses, mount=x.mount) for name, x in conversion.preparation.given.items()}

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
            raise AnyviewError(
                f"--robot needs the joints' positions, but {self.path} lacks {keys.JOINT_POSITIONS}. "
                "`anyview import` with --robot and --joint-unit takes them from the state."
            )
        return None if robot is None or joints is None else robot.moved_by(joints)


def is_in_place(path: Path) -> bool:
    """Whether a source is read, and can be repaired, where it is."""
    return is_current(path) or (path.is_file() and (path.suffix == ".npz" or zipfile.is_zipfile(path)))


@lru_cache(maxsize=1)
def _opened(
    path: Path, settings: SourceSettings, robot: Robot | None, poses: tuple[tuple[str, tuple[float, ...]], ...]
) -> Source:
    logging.getLogger("anyview").setLevel(logging.ERROR)  # The first process has said it all.
    source = Source(path, settings, robot)
    for camera, pose in poses:
        source.use_pose(camera, np.reshape(pose, (4, 4)))
    return source
