"""Frames of one camera, with the arm's joints around them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from anyview.cameras.lens import resize
from anyview.episode import keys
from anyview.episode.motion import Frames
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis
from anyview.robots.mesh import RobotMesh, robot_mesh
from anyview.robots.model import Robot

_ROUGH_FACES = 250
_JUMP = 0.25  # Radians from one frame to the next.
_HAND = 0.06  # In arm lengths.
_PLAY = np.radians(0.5)  # How far a joint must turn back before its gears bear on their other side.
_LOOK_BACK = 30  # Frames.


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A robot's recorded joints, with a row for each frame of a whole recording."""

    robot: Robot
    joints: np.ndarray
    bounds: np.ndarray
    """Each episode's first row, and then the number of rows."""
    fps: float | None
    """None for stills, between which the arm's way is unknown."""

    @cached_property
    def mesh(self) -> RobotMesh:
        return robot_mesh(self.robot)

    @cached_property
    def rough_mesh(self) -> RobotMesh:
        """For small pictures."""
        return robot_mesh(self.robot, _ROUGH_FACES)

    @cached_property
    def size(self) -> float:
        """The arm's length in metres, by which everything that depends on its scale is set."""
        return float(sum(np.linalg.norm(link.pose.position) for link in self.robot.chain()[1:]))

    @cached_property
    def arm(self) -> np.ndarray:
        """The numbers of the joints that have a zero to fit: those that turn, and are not fingers."""
        return np.array([joint for own in self.robot.arm_joints() for joint in own], int)

    @cached_property
    def rolls(self) -> list[int]:
        """The number of each arm's last joint."""
        return [own[-1] for own in self.robot.arm_joints()]

    @cached_property
    def middle(self) -> np.ndarray:
        return self.joints.mean(0)

    def at(self, rows: np.ndarray, latency: float | np.ndarray) -> np.ndarray:
        """The joints that pictures show which are `latency` frames late."""
        episodes = np.searchsorted(self.bounds, rows, side="right") - 1
        times = np.clip(rows - latency, self.bounds[episodes], self.bounds[episodes + 1] - 1)
        before, after = np.floor(times).astype(int), np.ceil(times).astype(int)
        return self.joints[before] + (times - before)[..., None] * (self.joints[after] - self.joints[before])

    def landmarks(self, rows: np.ndarray, latency: float = 0.0) -> np.ndarray:
        """(t n) metres that say how the arm stands: their distance is about how far the hand's points are apart."""
        hands = self.robot.base_from_hands(self.at(rows, latency))[..., :3, :]
        marks = np.concatenate([hands[..., 3], *(_HAND * self.size * hands[..., i] for i in (0, 2))], axis=2)
        return marks.reshape(len(rows), -1)

    def speed(self, rows: np.ndarray, latency: float) -> np.ndarray:
        """How far each joint moves in a frame, at that time."""
        return self.at(rows, latency - 0.5) - self.at(rows, latency + 0.5)

    def heading(self, rows: np.ndarray, latency: float) -> np.ndarray:
        """Return the way in which each joint last turned, from -1 to 1. Its backlash lies on that side."""
        past = self.at(rows, latency + np.arange(_LOOK_BACK)[::-1, None])
        link = past[0]
        for motor in past:
            link = link.clip(motor - _PLAY / 2, motor + _PLAY / 2)
        return (past[-1] - link) / (_PLAY / 2) * (self.fps is not None)


@dataclass(frozen=True, eq=False)
class Clip:
    """Some frames in which a camera stood still."""

    rgb: np.ndarray
    """(t h w 3)."""
    rows: np.ndarray
    """Each frame's row in the trajectory."""
    scenes: np.ndarray
    """A number for each frame. Those that share one share their background."""
    _scaled: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[1], self.rgb.shape[2]

    def scaled(self, width: int) -> np.ndarray:
        """The frames in YCrCb, at most this wide."""
        width = min(width, self.size[1])
        if width not in self._scaled:
            size = round(width * self.size[0] / self.size[1]), width
            self._scaled[width] = np.stack([cv2.cvtColor(resize(x, size), cv2.COLOR_RGB2YCrCb) for x in self.rgb])
        return self._scaled[width]

    def take(self, frames: Frames) -> Clip:
        return Clip(self.rgb[frames], self.rows[frames], self.scenes[frames])

    @classmethod
    def join(cls, clips: Sequence[Clip]) -> Clip:
        return cls(*(np.concatenate(x) for x in zip(*((y.rgb, y.rows, y.scenes) for y in clips), strict=True)))


def trajectory_of(recording: Source, hypothesis: Hypothesis, offsets: np.ndarray | float = 0.0) -> Trajectory:
    """The joints under this reading. Frames between which the arm jumps are stills, whatever rate is stated."""
    joint_map, columns = hypothesis.joint_map, recording.columns
    joints = columns[keys.JOINT_POSITIONS].astype(float) if joint_map is None else joint_map(columns[keys.STATE])
    bounds = np.cumsum([0, *map(recording.length, range(len(recording)))])
    jumps = len(joints) < 2 or np.median(np.abs(np.diff(joints, axis=0)).max(1)) > _JUMP
    return Trajectory(hypothesis.robot, joints + offsets, bounds, None if jumps else recording.fps)
