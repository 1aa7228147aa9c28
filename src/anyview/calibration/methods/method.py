"""What a calibration method is, and what it sees of a source."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Protocol

import numpy as np

from anyview.cameras.calibration import Calibration, JointOffsets
from anyview.episode import keys
from anyview.episode.episode import Footage, Mount
from anyview.episode.motion import Motion
from anyview.geometry.poses import is_pose
from anyview.robots.joint_map import Hypothesis
from anyview.robots.model import Robot

Shot = tuple[str, int]
"""A camera and an episode."""


class Input(Enum):
    """What a method may need. Each value tells the user how to supply it."""

    INTRINSICS = "It has no intrinsics. Give them with --calibration; `anyview lens` measures them."
    DEPTH = "It has no depth. Record the printed marker and pass --marker, or give --calibration."
    HAND_POSE = f"The hand's pose is not known. The source needs {keys.EE_POSE}, or --robot."
    MODEL = "Calibration from colour needs the joints and the robot's shapes. Name the robot with --robot."


class Recording(Protocol):
    """A source of episodes. It can be sent to a worker process."""

    @property
    def robot(self) -> Robot | None: ...

    @property
    def mounts(self) -> Mapping[str, Mount]:
        """As far as the source says. A camera that nothing marks is listed as static."""

    @property
    def columns(self) -> Mapping[str, np.ndarray]:
        """The numbers under their dataset keys, with a row a frame."""

    @property
    def whole_motion(self) -> Motion:
        """The robot's state in every frame, as recorded."""

    @property
    def fps(self) -> float | None:
        """None for stills."""

    @property
    def hypotheses(self) -> Sequence[Hypothesis]:
        """The ways in which the joints may be read. `robot` and `whole_motion` follow the first."""

    def use_hypothesis(self, hypothesis: Hypothesis) -> None: ...

    def __len__(self) -> int:
        """The number of episodes."""

    def length(self, episode: int) -> int: ...

    def rows(self, episode: int) -> slice: ...

    def has_depth(self, camera: str) -> bool: ...

    def pictures(self, episode: int, camera: str, frames: Sequence[int], colour: bool = True) -> Footage:
        """These frames, undistorted if the user gave a lens."""


class Method(Protocol):
    """One way to find cameras."""

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """The kinds of camera that it takes."""

    def lacks(self, recording: Recording, camera: str) -> list[Input]:
        """What it would need for this camera that the recording does not have."""

    def solve(
        self, recording: Recording, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        """Calibrate these cameras together, since they see one robot.

        `offsets` are the zeros that an earlier method has settled, if any. They are to be used, not fitted again.
        """


def missing(recording: Recording, camera: str, *inputs: Input) -> list[Input]:
    """Those of `inputs` that the recording does not have for this camera."""
    robot, motion = recording.robot, recording.whole_motion
    has = {
        Input.INTRINSICS: keys.intrinsics(camera) in recording.columns,
        Input.DEPTH: recording.has_depth(camera),
        Input.HAND_POSE: motion.base_from_ee is not None,
        Input.MODEL: robot is not None and motion.joint_positions is not None and any(x.shapes for x in robot.links),
    }
    return [x for x in inputs if not has[x]]


def stored_pose(recording: Recording, shot: Shot) -> np.ndarray | None:
    """Return the stored pose, if it is one and the same all through the episode and has intrinsics to go with it."""
    (camera, episode), columns = shot, recording.columns
    if keys.extrinsics(camera) not in columns or keys.intrinsics(camera) not in columns:
        return None
    poses = columns[keys.extrinsics(camera)][recording.rows(episode)].astype(float)
    steady = np.isfinite(poses).all() and np.ptp(poses, axis=0).max() < 1e-3
    return poses[0] if steady and is_pose(poses[0]) and poses[0, :3, 3].any() else None


def stored_poses(recording: Recording, shot: Shot) -> list[np.ndarray]:
    """Return the poses worth trying before a search: the shot's stored one, and then the other fixed cameras'."""
    others = (x for x, mount in recording.mounts.items() if x != shot[0] and mount == "static")
    return [pose for x in (shot[0], *others) if (pose := stored_pose(recording, (x, shot[1]))) is not None]
