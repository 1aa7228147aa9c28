"""What the robot knows of its own pose in each frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Frames = np.ndarray | slice | Sequence[int]
_HAND = 0.15  # Metres. A turn of the hand counts as much as the shift of a point this far out.


@dataclass(frozen=True, eq=False)
class Motion:
    """At least one of the three is known."""

    base_from_ee: np.ndarray | None = None
    joint_positions: np.ndarray | None = None
    joint_origins: np.ndarray | None = None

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
        """(t n) metres that say how the arm stands."""
        turn = [] if self.base_from_ee is None else [_HAND * self.base_from_ee[:, :3, i] for i in (0, 2)]
        return np.concatenate([self.gripper(), *turn], axis=1)

    def travel(self) -> float:
        """About how far apart the two most different poses are, in metres."""
        return float(np.linalg.norm(np.ptp(self.landmarks(), axis=0)))
