"""What an import does to every episode, whatever its format: cameras, calibration, kinematics and size."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from anyview.cameras.camera import MILLIMETRE, CameraCalibration
from anyview.cameras.files import mounts_with, offsets_with, read_cameras
from anyview.cameras.lens import rescaled, resize
from anyview.episode import keys
from anyview.episode.corrections import with_offsets
from anyview.episode.episode import Episode, Footage
from anyview.episode.kinematics import all_hands
from anyview.episode.motion import Motion
from anyview.episode.validation import require_metres
from anyview.errors import AnyviewError, require_choice
from anyview.importers.joints import read_joints
from anyview.importers.reader import Reader
from anyview.importers.settings import ImportSettings
from anyview.robots.fingertips import recorded_part
from anyview.robots.model import Robot
from anyview.robots.registry import read_robot

log = logging.getLogger(__name__)


class Preparation:
    """Prepares episodes, by what it decides once from a `sample` of their frames. An ambiguous pose is left out."""

    def __init__(self, sample: Episode, reader: Reader, settings: ImportSettings) -> None:
        self.settings = settings
        for name in settings.cameras:
            require_choice("camera", name, sample.cameras)
        mounts = {name: mount for name, mount in sample.mounts.items() if reader.keeps(name)}
        files = read_cameras(settings, list(mounts), reader.in_true_metres)
        self.knows_depth_unit = any(given.depth_unit not in (None, MILLIMETRE) for given in files.values())
        self.given = {
            name: self._fitted(name, replace(given, lens=None) if reader.applies_lenses else given, sample)
            for name, given in files.items()
        }
        self.mounts = mounts_with(mounts, self.given, settings)
        model = None if settings.robot is None else read_robot(settings.robot)
        self._joints = read_joints(sample, reader.names, model, settings)
        robot = reader.robot if model is None else self._cut(model, sample)
        self.robot = None if robot is None else robot.without_meshes()
        joints = sample.joint_positions if self._joints is None else self._joints(sample)
        moved = None if robot is None or joints is None else robot.first_joints(joints.shape[1])
        self._moved = None if moved is None else moved.without_meshes()
        self.given = {
            name: x.in_frames_of(name, moved, Motion(sample.base_from_ee, joints)) for name, x in self.given.items()
        }
        self.offsets = offsets_with(self.given, self.robot)
        self.retouch: Callable[[Episode, str, int], Episode] | None = None
        """A last step for a run of frames, which is told the episode's name and the run's first frame."""
        self.names = dict(reader.names)
        if self._joints is not None and self._joints.names:
            self.names[keys.JOINT_POSITIONS] = self._joints.names

        self._keys: set[str] = set()
        self.unchanged: set[str] = set()
        """The keys of the pictures that come out as they went in."""
        for name, ready in self(sample).cameras.items():
            same_size = ready.rgb.shape == sample.cameras[name].rgb.shape
            if same_size and not self.given.get(name, CameraCalibration()).changes_pictures:
                self.unchanged |= {keys.rgb(name), keys.depth(name)}

    def each_part(self, name: str, parts: Iterable[Episode]) -> Iterator[Episode]:
        """Prepare one episode's runs of frames."""
        start = 0
        for part in map(self, parts):
            yield part if self.retouch is None else self.retouch(part, name, start)
            start += len(part)

    def __call__(self, episode: Episode) -> Episode:
        require_sound(episode)
        joints, hand = episode.joint_positions if self._joints is None else self._joints(episode), episode.base_from_ee
        if hand is None and self.robot is not None and joints is not None:
            hand = self.robot.first_joints(joints.shape[1]).base_from_ee(joints)
        motion = replace(episode.motion, base_from_ee=hand, joint_positions=joints)
        motion = replace(motion, base_from_hands=all_hands(motion, self._moved))
        if self.offsets is not None:
            motion = with_offsets(motion, self.robot, self.offsets.values)
        if lacking := self.mounts.keys() - episode.cameras.keys():
            raise AnyviewError(f"It lacks camera {min(lacking)!r}, which the first episode has.")
        ready = Episode(
            {name: self._footage(name, episode.cameras[name], motion) for name in self.mounts},
            episode.action,
            episode.state,
            motion.base_from_ee,
            motion.joint_positions,
            episode.task if self.settings.task is None else self.settings.task,
            self.settings.lab or episode.lab,
            motion.joint_origins,
            motion.base_from_hands,
        )
        own = ready.columns().keys() - {keys.extrinsics(name) for name, x in self.given.items() if x.poses}
        self._keys = self._keys or own
        for key in sorted(self._keys ^ own):
            raise AnyviewError(f"It {'lacks' if key in self._keys else 'has'} {key}, unlike the first episode.")
        return ready

    def _footage(self, name: str, footage: Footage, motion: Motion) -> Footage:
        given, size = self.given.get(name, CameraCalibration()), footage.rgb.shape[1:3]
        if given.lens is not None and given.lens.size != size:
            raise AnyviewError(f"Camera {name!r} has pictures of size {size}, not {given.lens.size} as at first.")
        hands = None
        if (
            given.poses
            and self.mounts[name] == "wrist"
            and (hands := motion.carrying(name, self._moved).base_from_ee) is None
        ):
            raise AnyviewError(f"Camera {name!r} is on the wrist, so the source needs {keys.EE_POSE} or --robot.")
        ready = given.apply(replace(footage, mount=self.mounts[name]), hands)
        if ready.depth is not None:
            require_metres(name, ready.depth)
            if ready.depth.shape[1:] != size:
                raise AnyviewError(
                    f"Camera {name!r}: depth and colour differ in size. Give both lenses with --calibration."
                )
        if (wanted := self.settings.size) is None or wanted == size:
            return ready
        rgb, depth = (x if x is None else np.stack([resize(y, wanted) for y in x]) for x in (ready.rgb, ready.depth))
        intrinsics = None if ready.intrinsics is None else rescaled(ready.intrinsics, size, wanted)
        return replace(ready, rgb=rgb, depth=depth, intrinsics=intrinsics)  # type: ignore[arg-type]

    def _fitted(self, name: str, given: CameraCalibration, sample: Episode) -> CameraCalibration:
        first = sample.take([0]).cameras[name]
        given = given.fitted(name, first.rgb, first.depth)
        if given.lens is None or not given.lens.distorts:
            return given
        if self.settings.undistort:
            log.info("Camera %r is undistorted and stored as PNG. --no-undistort leaves its pictures alone.", name)
            return given
        log.warning("Camera %r: its distortion, of up to %.1f pixels, is ignored.", name, given.lens.largest_shift())
        return replace(given, lens=replace(given.lens, distortion=None))

    def _cut(self, model: Robot, sample: Episode) -> Robot:
        """The part of the model that the recorded joints move."""
        joints = sample.joint_positions if self._joints is None else self._joints(sample)
        assert joints is not None
        robot = recorded_part(model, len(model.moved_by(joints).joints), self.settings.end_effector)
        if sample.base_from_ee is None:
            log.info("The end effector is link %r. --end-effector names another.", robot.end_effector)
        return robot


def require_sound(episode: Episode) -> None:
    for key, values in episode.columns().items():
        if key in (keys.ACTION, keys.STATE, keys.JOINT_POSITIONS, keys.EE_POSE) and not np.isfinite(values).all():
            raise AnyviewError(f"Its {key} has NaN or infinite values.")
