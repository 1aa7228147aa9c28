"""What the robot knows of its own pose in each frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyview.episode import keys
from anyview.robots.model import Robot

Frames = np.ndarray | slice | Sequence[int]
_HAND = 0.15  # Metres. A turn of the hand counts as much as the shift of a point this far out.


@dataclass(frozen=True, eq=False)
class Motion:
    """The robot's state, with a row a frame. At least one of the first three fields is known."""

    base_from_ee: np.ndarray | None = None
    joint_positions: np.ndarray | None = None
    joint_origins: np.ndarray | None = None
    base_from_hands: np.ndarray | None = None
    """(t arms 4 4), where the robot has several."""

    @classmethod
    def from_columns(cls, columns: Mapping[str, np.ndarray]) -> Motion:
        return cls(*map(columns.get, keys.MOTION))

    def columns(self) -> dict[str, np.ndarray]:
        """Return the arrays that are present, under their dataset keys."""
        return {key: x for key, x in zip(keys.MOTION, vars(self).values(), strict=True) if x is not None}

    def carrying(self, camera: str, robot: Robot | None) -> Motion:
        """Return the motion with the hand that carries a wrist camera as its end effector."""
        if robot is None or not robot.arms:
            return self
        if robot.each_arm()[arm := robot.arm_carrying(camera)].end_effector == robot.end_effector:
            return self
        if (hands := self.base_from_hands) is None and self.joint_positions is not None and robot.placed:
            hands = robot.base_from_hands(self.joint_positions)
        return replace(self, base_from_ee=None if hands is None else hands[:, arm])

    def __len__(self) -> int:
        return len(next(x for x in vars(self).values() if x is not None))

    def take(self, frames: Frames) -> Motion:
        return Motion(*(None if x is None else x[frames] for x in vars(self).values()))

    @classmethod
    def join(cls, parts: list[Motion]) -> Motion:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if column[0] is None else np.concatenate(column) for column in columns))

    def gripper(self) -> np.ndarray:
        """(t 3): the end effector, or else the last joint."""
        if self.base_from_ee is not None:
            return self.base_from_ee[:, :3, 3]
        assert self.joint_origins is not None
        return self.joint_origins[:, -1]

    def landmarks(self) -> np.ndarray:
        """Return (t n) metres that say how the arms stand."""
        if self.base_from_hands is not None:
            return np.concatenate([Motion(x).landmarks() for x in self.base_from_hands.swapaxes(0, 1)], axis=1)
        turn = [] if self.base_from_ee is None else [_HAND * self.base_from_ee[:, :3, i] for i in (0, 2)]
        return np.concatenate([self.gripper(), *turn], axis=1)

    def travel(self) -> float:
        """About how far apart the two most different poses are, in metres."""
        return float(np.linalg.norm(np.ptp(self.landmarks(), axis=0)))
