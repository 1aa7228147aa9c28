"""The actions that anyview gives by itself, in the policy's own action space."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError

LAST_ACTION = "last_action"
"""The key under which an observation may hold the last command that the robot ran."""

_HAND = 0.15  # Metres that a radian counts as.
_IK_STEPS, _IK_DAMPING, _IK_PROBE = 8, 1e-4 * np.eye(6), 1e-5
_FURTHEST_JOINT = 0.7  # Radians from where the movement began.
_SAME_JOINT = 0.15  # Radians by which a joint may lag its command.


@dataclass(frozen=True, eq=False)
class Gauge:
    """Tells an action's entry from one number of the observation."""

    key: str
    index: int
    table: np.ndarray | None = None
    """(2 n): readings, and the command that went with each. With None, the reading is the command."""

    def read(self, observation: Mapping[str, np.ndarray]) -> float:
        reading = observation[self.key][self.index]
        return float(reading if self.table is None else self.table[1, np.abs(self.table[0] - reading).argmin()])


@dataclass(frozen=True, eq=False)
class Drive:
    spec: ActionSpec
    size: int
    """The entries of an action."""
    gauges: Mapping[int, Gauge] = field(default_factory=dict)

    @property
    def arm(self) -> list[int]:
        return [entry for entry in range(self.size) if entry not in self.spec.gripper]

    @property
    def relative(self) -> bool:
        return self.spec.space.endswith("delta")

    def still(self, observation: Mapping[str, np.ndarray], sent: np.ndarray | None) -> np.ndarray:
        """The action that keeps the arm where it is and the gripper as tight as it is. `sent` is the last one given.

        A gripper that is told its own position lets go, so it keeps its last command wherever that is known.
        """
        action = np.array(observation.get(LAST_ACTION, np.full(self.size, np.nan) if sent is None else sent), float)
        if LAST_ACTION not in observation:
            for entry, gauge in self.gauges.items():
                if gauge.key in observation and (sent is None or entry in self.arm):
                    action[entry] = gauge.read(observation)
            if self.spec.space == "ee_absolute" and keys.EE_POSE in observation and len(self.arm) == 6:
                pose = observation[keys.EE_POSE]
                action[self.arm] = [*pose[:3, 3], *_rotvec(Rotation.from_matrix(pose[:3, :3]), action[self.arm[3:]])]
        if self.relative:
            action[self.arm] = 0
        if np.isnan(action).any():
            raise AnyviewError(
                f"The arm must hold still, but nothing tells entries {np.flatnonzero(np.isnan(action)).tolist()} of "
                f"that action. Send the robot's last command as {LAST_ACTION!r}, or give the training --dataset."
            )
        return action

    def along(
        self, offsets: np.ndarray, still: np.ndarray, start: Mapping[str, np.ndarray], robot: Robot
    ) -> np.ndarray:
        """The actions that take the hand from the first of `offsets` through the others.

        An offset is a shift and a rotation vector in base axes, from where the hand was in the observation `start`.
        """
        actions, turns = np.tile(still, (len(offsets) - 1, 1)), Rotation.from_rotvec(offsets[:, 3:])
        if self.spec.space == "ee_absolute":
            here = still[self.arm]
            turned = _rotvec(turns[1:] * Rotation.from_rotvec(here[3:]), here[3:])
            actions[:, self.arm] = np.c_[here[:3] + offsets[1:, :3], turned]
        elif self.spec.space == "ee_delta":
            moves = np.diff(offsets[:, :3], axis=0), (turns[1:] * turns[:-1].inv()).as_rotvec()
            if self.spec.frame == "ee":
                hand = turns[:-1] * Rotation.from_matrix(start[keys.EE_POSE][:3, :3])
                moves = hand.inv().apply(moves[0]), hand.inv().apply(moves[1])
            actions[:, self.arm] = np.concatenate(moves, axis=1)
        else:
            joints = start[keys.JOINT_POSITIONS].astype(float)
            changes = _joint_changes(robot, joints, len(self.arm), offsets)
            actions[:, self.arm] += (
                np.diff(changes, axis=0) if self.relative else changes[1:] * self._unit(still, joints)
            )
        return actions

    def _unit(self, still: np.ndarray, joints: np.ndarray) -> float:
        """A radian in the units of a joint's command, which must agree with where the joints are."""
        for unit in (1.0, np.degrees(1.0)):
            if np.allclose(still[self.arm] / unit, joints[: len(self.arm)], atol=_SAME_JOINT):
                return float(unit)
        raise AnyviewError(
            f"The calibration movement needs joint commands in radians or degrees, in the model's order, but "
            f"{still[self.arm].round(2).tolist()} is not {keys.JOINT_POSITIONS}, {joints.round(2).tolist()}."
        )


def _rotvec(turns: Rotation, near: np.ndarray) -> np.ndarray:
    """Of the two rotation vectors of each turn, the one nearer to `near`, so that commands do not jump."""
    short = turns.as_rotvec()
    long = short * (1 - 2 * np.pi / np.linalg.norm(short, axis=-1, keepdims=True).clip(min=1e-9))
    gaps = [np.linalg.norm(x - near, axis=-1, keepdims=True) for x in (long, short)]
    return np.where(gaps[0] < gaps[1], long, short)


def _joint_changes(robot: Robot, joints: np.ndarray, count: int, offsets: np.ndarray) -> np.ndarray:
    """Of the first `count` joints, by damped least squares. Each begins at `joints`, so no offset means no change."""
    start, changes = robot.base_from_ee(joints), np.zeros((len(offsets), 1, len(joints)))
    goals = Rotation.from_rotvec(offsets[:, 3:]).as_matrix() @ start[:3, :3]
    probes = _IK_PROBE * np.eye(count + 1, len(joints), -1)
    for _ in range(_IK_STEPS):
        poses = robot.base_from_ee(joints + changes + probes)
        turns = Rotation.from_matrix((goals[:, None] @ poses[..., :3, :3].swapaxes(2, 3)).reshape(-1, 3, 3))
        shifts = start[:3, 3] + offsets[:, None, :3] - poses[..., :3, 3]
        errors = np.concatenate([shifts, _HAND * turns.as_rotvec().reshape(shifts.shape)], axis=2)
        slopes = (errors[:, :1] - errors[:, 1:]) / _IK_PROBE
        weights = np.linalg.solve(slopes.swapaxes(1, 2) @ slopes + _IK_DAMPING, errors[:, 0, :, None])
        changes[:, 0, :count] += (slopes @ weights)[..., 0].clip(-0.2, 0.2)
    own = changes[:, 0, :count]
    return own / (np.abs(own).max(1, keepdims=True) / _FURTHEST_JOINT).clip(min=1)
