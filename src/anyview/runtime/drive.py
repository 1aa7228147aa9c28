"""What a policy's actions mean, and the actions that anyview gives by itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.errors import AnyviewError
from anyview.geometry.poses import nearest_rotvec
from anyview.robots.model import Robot

LAST_ACTION = "last_action"
"""The key under which an observation may hold the last command that the robot ran."""


@dataclass(frozen=True, eq=False)
class Gauge:
    """Tells an action's entry from one number of the observation."""

    key: str
    index: int
    scale: float = 1.0
    """The action's units in one of the reading's."""
    offset: float = 0.0
    table: list[list[float]] | None = None
    """(2 n): readings, and the command that went with each. It goes before `scale` and `offset`."""

    def read(self, observation: Mapping[str, np.ndarray]) -> float:
        reading = float(observation[self.key].flat[self.index])
        if self.table is None:
            return self.scale * reading + self.offset
        return self.table[1][int(np.abs(np.subtract(self.table[0], reading)).argmin())]


@dataclass(frozen=True, eq=False)
class Drive:
    spec: ActionSpec | None
    """None where nothing says what the actions mean."""
    size: int
    """The entries of an action."""
    gauges: Mapping[int, Gauge] = field(default_factory=dict)
    joints: Mapping[int, Gauge] = field(default_factory=dict)
    """What each entry drives: a joint of the robot's model, or for a shift of the hand one of its coordinates."""
    speeds: tuple[int, ...] = ()
    """The entries that are speeds among positions, such as a mobile base's."""

    @property
    def space(self) -> str:
        return "" if self.spec is None else self.spec.space

    @property
    def arm(self) -> list[int]:
        return [entry for entry in range(self.size) if self.spec is None or entry not in self.spec.gripper]

    @property
    def relative(self) -> bool:
        return self.space.endswith("delta")

    @property
    def hands(self) -> list[list[int]]:
        """Each arm's six entries, if the actions move end effectors by a shift and a rotation vector."""
        return [] if self.spec is None else self.spec.pose_entries(self.size)

    @property
    def turns(self) -> list[list[int]]:
        """For each arm, the entries that hold its hand's orientation, as a rotation vector."""
        return [own[3:] for own in self.hands] if self.space == "ee_absolute" else []

    @property
    def hand_key(self) -> str:
        """The observation that has the poses of the hands that are driven."""
        return keys.EE_POSES if len(self.hands) > 1 else keys.EE_POSE

    def tied(self, count: int) -> np.ndarray:
        """Tell which of a state's `count` entries tell an entry of the action."""
        return np.isin(np.arange(count), [gauge.index for gauge in self.gauges.values()])

    def read(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        """The command that matches how the robot stands, with NaN where nothing tells."""
        action = np.full(self.size, np.nan)
        for entry, gauge in (dict(self.joints) | dict(self.gauges)).items():
            if gauge.key in observation:
                action[entry] = gauge.read(observation)
        poses = observation[self.hand_key].reshape(-1, 4, 4) if self.turns and self.hand_key in observation else ()
        for own, pose in zip(self.hands, poses, strict=False):
            action[own] = [*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_rotvec()]
        if self.relative:
            action[self.arm] = 0
        return action

    def still(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        """The action that keeps the arm where it is and the gripper as tight as it is.

        A gripper that is told its own position lets go, so it keeps its last command wherever that is known.
        """
        if self.spec is None:
            raise AnyviewError(
                "The arm must hold still, but this checkpoint does not say what its actions mean. "
                "Give its --dataset, or --actions and --gripper."
            )
        action = np.array(observation[LAST_ACTION] if LAST_ACTION in observation else self.read(observation), float)
        action[self.arm if self.relative else list(self.speeds)] = 0
        if np.isnan(action).any():
            raise AnyviewError(
                f"The arm must hold still, but nothing tells entries {np.flatnonzero(np.isnan(action)).tolist()} of "
                f"that action. Send the robot's last command as {LAST_ACTION!r}, or give the training --dataset."
            )
        return action

    def along(self, path: np.ndarray, still: np.ndarray, start: np.ndarray, robot: Robot) -> np.ndarray:
        """The actions that take the arm from the first of these joint positions through the others.

        `still` is the action that holds it at the joint positions `start`.
        """
        assert self.spec is not None
        actions = np.tile(still, (len(path) - 1, 1))
        if self.space.startswith("joint"):
            changes = np.diff(path, axis=0) if self.relative else path[1:] - start
            for entry, joint in self.joints.items():
                actions[:, entry] += joint.scale * changes[:, joint.index]
            return actions
        for own, arm in zip(self.hands, robot.each_arm(), strict=True):
            actions[:, own] = self._poses_along(arm.base_from_ee(path), arm.base_from_ee(start), still[own])
        return actions

    def _poses_along(self, poses: np.ndarray, first: np.ndarray, here: np.ndarray) -> np.ndarray:
        """One hand's entries. `here` are those that hold it at the pose `first`."""
        assert self.spec is not None
        places, hands = poses[:, :3, 3] - first[:3, 3], Rotation.from_matrix(poses[:, :3, :3])
        if not self.relative:
            turned = hands[1:] * Rotation.from_matrix(first[:3, :3].T) * Rotation.from_rotvec(here[3:])
            return np.c_[here[:3] + places[1:], nearest_rotvec(turned.as_rotvec(), here[3:])]
        moves = np.diff(places, axis=0), (hands[1:] * hands[:-1].inv()).as_rotvec()
        return np.concatenate([hands[:-1].inv().apply(x) for x in moves] if self.spec.frame == "ee" else moves, axis=1)
