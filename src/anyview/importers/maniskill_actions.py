"""The actions of ManiSkill's Panda controllers, in metres and radians.

Most are scaled to ±1, and most deltas add to where the arm is, whereas anyview's add to the last command. So each
action is first turned into the target that the controller aimed at, and the targets are then written in our terms.
"""

import re
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid
from anyview.geometry.poses import steady_rotvec
from anyview.robots.panda import ARM_JOINTS, PANDA

_STEP = 0.1  # Metres or radians, for an action of 1.


@dataclass(frozen=True)
class ControlMode:
    name: str
    of_joints: bool
    delta: bool
    from_target: bool
    """Whether a delta adds to the last target, and not to where the arm is."""
    width: int

    @property
    def space(self) -> ActionSpace:
        """The nearest of anyview's."""
        if self.of_joints:
            return "joint_delta" if self.delta else "joint_absolute"
        return "ee_delta" if self.delta else "ee_absolute"

    def require_reaches(self, space: ActionSpace) -> None:
        if space.startswith("joint") and not self.of_joints:
            raise AnyviewError(f"Control mode {self.name} commands no joints. Use --actions ee_delta or ee_absolute.")

    def convert(self, actions: np.ndarray, joint_positions: np.ndarray, space: ActionSpace) -> np.ndarray:
        """Convert a trajectory's actions to one of anyview's spaces.

        `joint_positions` are those at which each action was taken.
        """
        self.require_reaches(space)
        if actions.shape[1:] != (self.width,):
            raise AnyviewError(f"An action of {self.name} is {self.width} numbers, but these are {actions.shape[1:]}.")
        moves, closing = actions[:, :-1].astype(float), -actions[:, -1].clip(-1, 1)
        if space.startswith("joint"):
            targets = self._joints(moves, joint_positions)
            start = joint_positions[:1, :ARM_JOINTS]
            return np.c_[np.diff(targets, axis=0, prepend=start) if space == "joint_delta" else targets, closing]
        targets = np.concatenate([PANDA.base_from_ee(joint_positions[:1]), self._poses(moves, joint_positions)])
        turns, positions = Rotation.from_matrix(targets[:, :3, :3]), targets[:, :3, 3]
        if space == "ee_absolute":
            return np.c_[positions[1:], steady_rotvec(turns[1:]), closing]
        return np.c_[np.diff(positions, axis=0), (turns[1:] * turns[:-1].inv()).as_rotvec(), closing]

    def _joints(self, moves: np.ndarray, joint_positions: np.ndarray) -> np.ndarray:
        if not self.delta:
            return moves
        arm, steps = joint_positions[:, :ARM_JOINTS], _STEP * moves.clip(-1, 1)
        return arm[0] + steps.cumsum(0) if self.from_target else arm + steps

    def _poses(self, moves: np.ndarray, joint_positions: np.ndarray) -> np.ndarray:
        if self.of_joints:
            return PANDA.base_from_ee(np.c_[self._joints(moves, joint_positions), joint_positions[:, ARM_JOINTS:]])
        if not self.delta:
            return rigid(Rotation.from_euler("XYZ", moves[:, 3:]).as_matrix(), moves[:, :3])
        # A turn is cut to unit length, and then scaled by the controller's lower bound, which turns its sign.
        angles = np.pad(moves, ((0, 0), (0, 6 - moves.shape[1])))[:, 3:]
        turns = Rotation.from_euler("XYZ", -_STEP * angles / np.linalg.norm(angles, axis=1, keepdims=True).clip(min=1))
        shifts, hand = _STEP * moves[:, :3].clip(-1, 1), PANDA.base_from_ee(joint_positions)
        if self.from_target:
            turns = Rotation.concatenate(list(accumulate(turns, lambda before, turn: turn * before)))
            shifts, hand = shifts.cumsum(0), hand[0]
        return rigid((turns * Rotation.from_matrix(hand[..., :3, :3])).as_matrix(), hand[..., :3, 3] + shifts)


def control_mode(name: str) -> ControlMode | None:
    """Parse a control mode's name. None for the modes that command velocities."""
    if (match := re.fullmatch(r"pd_(joint|ee)_(target_)?(delta_)?(pose?)", name)) is None:
        return None
    joints = match[1] == "joint"
    return ControlMode(name, joints, bool(match[3]), bool(match[2]), 8 if joints else 7 if match[4] == "pose" else 4)
