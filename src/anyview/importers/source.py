"""Whatever a command's SOURCE names, with the calibration and the robot that the user gives for it."""

import logging
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from anyview.cameras.calibration import Calibration, JointOffsets
from anyview.cameras.camera import CameraCalibration
from anyview.cameras.files import mounts_with, offsets_with, read_cameras
from anyview.cameras.settings import SourceSettings
from anyview.cameras.storage import Document, from_document, load_calibration
from anyview.episode import keys
from anyview.episode.episode import Footage
from anyview.episode.kinematics import completed, holds_together
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.importers.conversion import Conversion
from anyview.importers.episodes import LoneEpisode, ReaderEpisodes
from anyview.importers.lerobot import is_current
from anyview.importers.npz import as_matrices, read_npz
from anyview.importers.settings import ImportSettings
from anyview.robots.catalogue import CATALOGUE, load_robot, names_for
from anyview.robots.hypotheses import hypotheses_for
from anyview.robots.joint_map import Hypothesis, JointMap
from anyview.robots.mobile import MOVING_BASE, has_moving_base
from anyview.robots.model import Pose, Robot
from anyview.robots.registry import read_robot
from anyview.store import layout, repairs
from anyview.store.dataset import Dataset
from anyview.store.episodes import EpisodeSource
from anyview.workers import quietly

log = logging.getLogger(__name__)

_BY_IMPORT = "`anyview import` takes them from other keys."


class Source(EpisodeSource):
    """Stored episodes of any format, seen through the user's calibration files and a robot's model.

    Its pictures come out undistorted, with the depth on the colour grid. It can be sent to a worker process.
    """

    is_one_of_several = False
    """Whether it shows one arm alone of a robot that has more."""

    def __init__(
        self,
        path: str | Path | Dataset | ReaderEpisodes,
        settings: SourceSettings | None = None,
        robot: Robot | None = None,
        episodes: int | None = None,
        as_recorded: bool = False,
    ) -> None:
        """Open a source.

        Args:
            path: A folder or a file, or episodes that are open already. A worker opens a dataset from its files.
            settings: The calibration files and the robot that the user gives.
            robot: Goes before the one that the settings name, and that before the source's own.
            episodes: How many the caller needs, which spares reading the rest of another format.
            as_recorded: Have the joints and intrinsics that `calibrate` wrote give way to what was there before.
        """
        self.settings, opened = settings or SourceSettings(), isinstance(path, EpisodeSource)
        self.stored = stored = path if isinstance(path, EpisodeSource) else _open(Path(path), self.settings, episodes)
        self.dataset = stored if isinstance(stored, Dataset) else None
        conversion = stored.conversion if isinstance(stored, ReaderEpisodes) else None
        self.path = (
            self.dataset.root if self.dataset is not None else conversion.path if conversion else Path(str(path))
        )
        self.in_place = conversion is None
        """Whether a repair can be written into it."""
        self.columns, self.bounds, mounts = dict(stored.columns), stored.bounds, stored.mounts
        self.fps, self.notes, self.robot_type = stored.fps, stored.notes, stored.robot_type
        self.drives = has_moving_base(self.robot_type, [*self.names(keys.STATE), *self.names(keys.ACTION)])
        """Whether the robot's base moves."""
        if self.drives and not opened:
            log.warning("%s", MOVING_BASE)
        record = {} if self.dataset is None else layout.read_repair(self.path)
        self.fitted_keys: list[str] = record.get("fitted", [])
        """The columns that `calibrate` has filled in or corrected, other than by finding a camera's pose."""
        self.applied: Calibration | None = None
        """What `calibrate` wrote into the dataset. The columns have its joint map and zeros; a live robot does not."""
        self._as_recorded = as_recorded
        if as_recorded:
            self._restore_fitted()
        elif "mounts" in record:
            self.applied = self._read_applied(record, self.path / layout.REPAIR)
            mounts = mounts | {name: mount for name, mount in self.applied.mounts.items() if name in mounts}
        self.reshaped = self._reshape_matrices(mounts)
        """The keys of matrices that a dataset stores flat, or as 3×4 poses."""
        if not mounts:
            raise AnyviewError(f"{self.path} has no camera: no feature is named {keys.rgb('<camera>')}.")
        if conversion is None:
            self.given = read_cameras(self.settings, list(mounts), self.notes.in_true_metres)
        else:  # It has applied the lenses.
            self.given = {
                name: CameraCalibration(None, x.poses, x.mount) for name, x in conversion.preparation.given.items()
            }
        self.mounts = mounts_with(mounts, self.given, self.settings)
        self._given_robot = robot
        self.no_robot: str | None = None
        """Why the dataset's `robot_type` gave no robot, if it did not."""
        self.hypotheses = self._hypotheses()
        """The ways in which the joints may be read. The first is in use until the pictures decide."""
        self.robot: Robot | None = None
        self.joint_map: JointMap | None = None
        if self.hypotheses:
            self._use(self.hypotheses[0])
        self.used: dict[str, tuple[float, ...]] = {}
        """The poses that `use_pose` was given, flat."""
        for name, given in self.given.items():
            given = given.in_frames_of(name, self.robot, self.stored_motion)
            self.given[name] = given = given.fitted(name, *self._stored(0, name, [0]))
            if given.lens is not None:
                self.columns[keys.intrinsics(name)] = np.tile(given.lens.intrinsics, (self.bounds[-1], 1, 1))
            if given.pose is not None:
                self.use_pose(name, given.pose)

    def __reduce__(self) -> tuple[object, ...]:
        """A worker process opens it for itself, once."""
        stored = self.stored if isinstance(self.stored, ReaderEpisodes) else self.path
        chosen = None if self.robot is None else (self.robot.name, self.joint_map, tuple(self.robot.bases.items()))
        return _opened, (stored, self.settings, self._given_robot, tuple(self.used.items()), chosen, self._as_recorded)

    @property
    def given_offsets(self) -> JointOffsets | None:
        """The joint zeros with which the poses in the user's files were fitted."""
        return offsets_with(self.given, self.robot)

    def use_hypothesis(self, hypothesis: Hypothesis) -> None:
        """Settle how the joints are read."""
        self.hypotheses = [hypothesis]
        self._use(hypothesis)

    def drop_robot(self) -> None:
        """Go on with no model, and without the joints that were read for one."""
        if self.joint_map is not None:
            del self.columns[keys.JOINT_POSITIONS]
        self.hypotheses, self.robot, self.joint_map = [], None, None
        self._forget_motion()

    def column(self, key: str, episode: int) -> np.ndarray | None:
        return self.columns[key][self.rows(episode)] if key in self.columns else None

    def use_pose(self, camera: str, holder_from_camera: np.ndarray) -> None:
        """Use one pose for a camera, in place of what is stored."""
        self.used[camera] = tuple(holder_from_camera.ravel().tolist())
        holder = np.tile(np.eye(4), (self.bounds[-1], 1, 1))
        if self.mounts[camera] == "wrist" and (holder := self.carrier_of(camera).base_from_ee) is None:  # type: ignore[assignment]
            raise AnyviewError(f"Camera {camera!r} is on the wrist, so {self.path} needs {keys.EE_POSE} or --robot.")
        self.columns[keys.extrinsics(camera)] = holder @ holder_from_camera

    @cached_property
    def stored_motion(self) -> Motion:
        return Motion.from_columns(self.columns)

    @cached_property
    def whole_motion(self) -> Motion:
        """Every frame's, with what the robot's model adds."""
        return completed(self.stored_motion, self.robot)

    def carrier_of(self, camera: str) -> Motion:
        """Return every frame's motion, with the hand that carries this wrist camera as the end effector."""
        return self.whole_motion.carrying(camera, self.robot)

    def require_motion(self) -> None:
        if self.whole_motion.base_from_ee is None and self.whole_motion.joint_origins is None:
            raise AnyviewError(
                f"{self.path} does not say where the arm is. It needs {keys.EE_POSE}, joint origins, or "
                f"its joints and a robot that --robot names. {self.no_robot or _BY_IMPORT}"
            )
        for key in (key for key in keys.MOTION if key in self.columns and not np.isfinite(self.columns[key]).all()):
            raise AnyviewError(f"{key} has NaN or infinite values.")
        if keys.EE_POSE in self.columns and not np.linalg.det(self.columns[keys.EE_POSE]).all():
            raise AnyviewError(f"{keys.EE_POSE} is all zero, or otherwise no pose, in some frames.")

    def pictures(self, episode: int, camera: str, frames: Sequence[int], colour: bool = True) -> Footage:
        """Read some frames of one camera, with their calibration.

        Without `colour`, the images are left black and not decoded.
        """
        rgb, depth = self.colour_and_depth(episode, camera, frames, colour)
        calibration = (self.column(key(camera), episode) for key in (keys.intrinsics, keys.extrinsics))
        intrinsics, poses = (None if x is None else x[list(frames)] for x in calibration)
        return Footage(rgb, depth, intrinsics, poses, self.mounts[camera])

    def colour_and_depth(
        self, episode: int, camera: str, frames: Sequence[int], colour: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        rgb, depth = self.given.get(camera, CameraCalibration()).rectify(
            *self._stored(episode, camera, frames, colour), colour
        )
        return rgb, depth

    def images(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        camera = next(name for name in self.mounts if key in (keys.rgb(name), keys.depth(name)))
        rgb, depth = self.colour_and_depth(episode, camera, frames, colour=key == keys.rgb(camera))
        return rgb if depth is None or key == keys.rgb(camera) else depth

    def size(self, camera: str) -> tuple[int, int]:
        return self.stored.size(camera)

    def has_depth(self, camera: str) -> bool:
        return self.stored.has_depth(camera)

    def names(self, key: str) -> Sequence[str]:
        return self.stored.names(key)

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return self.stored.task_and_lab(episode)

    def _stored(
        self, episode: int, camera: str, frames: Sequence[int], colour: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        depth = self.stored.images(keys.depth(camera), episode, frames) if self.has_depth(camera) else None
        if colour:
            return self.stored.images(keys.rgb(camera), episode, frames), depth
        return np.broadcast_to(np.uint8(0), (len(frames), *self.size(camera), 3)), depth

    def _restore_fitted(self) -> None:
        originals = repairs.read_originals(self.dataset) if self.dataset is not None and self.fitted_keys else {}
        for key in originals.keys() & self.fitted_keys:
            self.columns[key] = originals[key]
            if not len(originals[key]):
                del self.columns[key]

    @staticmethod
    def _read_applied(record: Document, path: Path) -> Calibration:
        """The robot's model is kept only where the joints were read from the state, or a base was placed."""
        return load_calibration(path) if record.get("joint_map") or record.get("bases") else from_document(record, path)

    def _reshape_matrices(self, cameras: Iterable[str]) -> list[str]:
        sides = {keys.EE_POSE: 4} | {
            key(x): side for x in cameras for key, side in [(keys.intrinsics, 3), (keys.extrinsics, 4)]
        }
        odd = [
            key for key, side in sides.items() if key in self.columns and self.columns[key].shape[1:] != (side, side)
        ]
        self.columns |= {key: as_matrices(key, self.columns[key], sides[key]) for key in odd}
        return odd

    def _use(self, hypothesis: Hypothesis) -> None:
        self.robot, self.joint_map = hypothesis.robot, hypothesis.joint_map
        if self.joint_map is not None:
            self.columns[keys.JOINT_POSITIONS] = self.joint_map(self.columns[keys.STATE]).astype(np.float32)
        self._forget_motion()

    def _forget_motion(self) -> None:
        for stale in ("stored_motion", "whole_motion"):
            vars(self).pop(stale, None)

    def _hypotheses(self) -> list[Hypothesis]:
        """From the robot that is given, or else the dataset's own shapes, or else its `robot_type`."""
        joints = self.columns.get(keys.JOINT_POSITIONS)
        if self._given_robot is not None:
            return [] if joints is None else [Hypothesis(self._given_robot.moved_by(joints))]
        if self.settings.robot is not None:
            return self._readings(self.settings.robot)
        own = (self.applied and self.applied.robot) or self.notes.robot
        stored = [] if own is None or joints is None else [Hypothesis(own.moved_by(joints))]
        if stored and any(link.shapes for link in stored[0].robot.links):
            return stored
        robot_type, found = self.robot_type, list[Hypothesis]()
        for name in names_for(robot_type):
            try:
                found += self._readings(name)
            except AnyviewError as error:
                self.no_robot = self.no_robot or str(error)
        if joints is not None:  # Of two hands, it is the one whose fingers are recorded.
            found = [x for x in found if len(load_robot(x.robot.name).joints) == joints.shape[1]] or found
        if keys.EE_POSE in self.columns:
            found = [x for x in found if self._agrees_with_hand(x)]
        choices = f"--robot takes {', '.join(CATALOGUE)} or a file."
        unknown = f"Its robot_type, {robot_type!r}, names no robot that fits it. {choices}"
        self.no_robot = None if found or stored or isinstance(self.stored, LoneEpisode) else self.no_robot or unknown
        return found or stored

    def _readings(self, name: str | Path) -> list[Hypothesis]:
        robot = read_robot(name)
        if self.applied is not None and self.applied.robot is not None:
            robot = robot.with_bases(self.applied.robot.bases)
        if keys.JOINT_POSITIONS in self.columns:
            return [Hypothesis(robot.moved_by(self.columns[keys.JOINT_POSITIONS]))]
        if self.columns.get(keys.STATE, np.empty(0)).ndim != 2:
            raise AnyviewError(
                f"--robot needs the joints' positions, but {self.path} has neither {keys.JOINT_POSITIONS} nor "
                f"{keys.STATE}. {_BY_IMPORT}"
            )
        return hypotheses_for(name, robot, self.names(keys.STATE), self.columns[keys.STATE])

    def _agrees_with_hand(self, hypothesis: Hypothesis) -> bool:
        joint_map = hypothesis.joint_map
        joints = self.columns[keys.JOINT_POSITIONS] if joint_map is None else joint_map(self.columns[keys.STATE])
        return holds_together(Motion(self.columns[keys.EE_POSE], joints), hypothesis.robot)


def is_in_place(path: Path) -> bool:
    """Whether a source is read, and can be repaired, where it is."""
    return is_current(path) or (path.is_file() and (path.suffix == ".npz" or zipfile.is_zipfile(path)))


def _open(path: Path, settings: SourceSettings, episodes: int | None) -> EpisodeSource:
    if not path.exists():
        raise AnyviewError(f"{path} does not exist. Name a dataset's folder or file; `anyview import` takes hub ids.")
    if is_in_place(path):
        return Dataset(path, unfinished=True) if path.is_dir() else LoneEpisode(read_npz(path))
    wanted, info = replace(ImportSettings(**vars(settings)), episodes=episodes), path / layout.INFO
    if info.is_file() and keys.JOINT_POSITIONS not in read_json(info).get("features", ()):
        wanted = replace(wanted, robot=None)  # LeRobot's state has no known unit until the pictures decide.
    return ReaderEpisodes(Conversion(path, wanted))


@lru_cache(maxsize=1)
def _opened(
    stored: Path | ReaderEpisodes,
    settings: SourceSettings,
    robot: Robot | None,
    poses: tuple[tuple[str, tuple[float, ...]], ...],
    chosen: tuple[str, JointMap | None, tuple[tuple[str, Pose], ...]] | None,
    as_recorded: bool,
) -> Source:
    with quietly():
        source = Source(stored, settings, robot, as_recorded=as_recorded)
    if chosen is None:
        source.drop_robot()
    else:
        alike = next(x for x in source.hypotheses if x.robot.name == chosen[0])
        source.use_hypothesis(replace(alike, robot=alike.robot.with_bases(dict(chosen[2])), joint_map=chosen[1]))
    for camera, pose in poses:
        source.use_pose(camera, np.reshape(pose, (4, 4)))
    return source
