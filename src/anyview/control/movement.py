"""The calibration movement: a short loop that shows the hand to the camera in several poses."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from anyview.control.drive import Drive
from anyview.episode import keys
from anyview.episode.robot import Robot

# Shifts and rotation vectors in base axes, from where the hand starts. It tilts as well as turns: a camera that sees
# only the upright sides of the hand cannot tell its own height.
_CORNERS = np.array(
    [
        [0.05, 0, -0.1, 0, 0.5, 0],
        [0.1, 0.12, -0.1, 0.3, 0.3, 0.4],
        [0.1, -0.12, -0.1, -0.3, -0.2, -0.4],
    ]
)
_LOWEST_START = 0.15  # Metres above the base, from which the loop may go down.
_SPEED, _LONGEST_STEP = 0.4, 0.02  # Metres a second, and metres.
_STEPS_A_LOOK = 3
_SETTLING = 1


class Movement:
    """It keeps within 10 cm forward and 12 cm to each side, and ends where it began. The gripper stays as it is.

    It goes 10 cm down and tilts only at the start of an episode and from well above the base. Otherwise it goes 10 cm
    up and stays level, since it may hold something.
    """

    def __init__(
        self, drive: Drive, robot: Robot, start: Mapping[str, np.ndarray], still: np.ndarray, fresh: bool
    ) -> None:
        self._drive, self._robot, self._still = drive, robot, still
        joints = start[keys.JOINT_POSITIONS].copy()
        hand = np.array(start.get(keys.EE_POSE, robot.base_from_ee(joints)))
        self._start = {keys.JOINT_POSITIONS: joints, keys.EE_POSE: hand}
        self._step = min(_LONGEST_STEP, _SPEED / drive.spec.rate)
        down = fresh and hand[2, 3] > _LOWEST_START
        self._at, self._returning = np.zeros(6), False
        self._ahead = self._through(_CORNERS if down else _CORNERS * [1, 1, -1, 0, 0, 1])

    @property
    def finished(self) -> bool:
        return not len(self._ahead)

    def turn_back(self) -> None:
        if not self._returning and not self.finished:
            self._ahead, self._returning = self._through(_CORNERS[:0]), True

    def chunk(self, steps: int) -> np.ndarray:
        """On the way out, a long chunk moves only at its start, so that the camera gets its looks."""
        count = steps if self._returning else min(steps, _STEPS_A_LOOK)
        path = np.concatenate([self._at[None], self._ahead[:count]])
        path = np.pad(path, [(0, steps + 1 - len(path)), (0, 0)], mode="edge")
        actions = self._drive.along(path, self._still, self._start, self._robot)
        self._at, self._ahead = path[-1], self._ahead[count:]
        return actions

    def _through(self, corners: np.ndarray) -> np.ndarray:
        """Straight legs in equal steps, from here and back to the start."""
        points = [self._at, *corners, np.zeros(6)]
        legs = [
            np.linspace(a, b, 1 + int(np.ceil(np.linalg.norm((b - a)[:3]) / self._step)))[1:]
            for a, b in pairwise(points)
        ]
        return np.concatenate([*legs, np.zeros((_SETTLING, 6))])
