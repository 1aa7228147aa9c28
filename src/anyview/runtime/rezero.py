"""Translate between motors that were calibrated again and the policy, which knows them as they were in training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anyview.episode import keys
from anyview.robots.joint_map import JointMap
from anyview.robots.model import Robot
from anyview.runtime.drive import Drive


@dataclass(frozen=True, eq=False)
class Rezeroing:
    robot: Robot
    joint_map: JointMap
    zeros: np.ndarray
    """What to add to each joint as it is read now, in radians."""

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        """Return a completed observation as the motors would have given it in training."""
        result, robot = dict(observation), self.robot
        for key in (keys.JOINT_POSITIONS, *map(keys.joints_seen, keys.cameras_in(observation))):
            if key in result:
                result[key] = (result[key] + self.zeros).astype(np.float32)
        result[keys.STATE] = (result[keys.STATE] + self._shifts(len(result[keys.STATE]))).astype(np.float32)
        for key, place in [(keys.EE_POSE, robot.base_from_ee), (keys.EE_POSES, robot.base_from_hands)]:
            if key in result:
                result[key] = place(result[keys.JOINT_POSITIONS]).astype(np.float32)
        return result

    def actions(self, chunk: np.ndarray, drive: Drive) -> np.ndarray:
        """Return the policy's actions as the motors must be told them now."""
        result, shifts = chunk.copy(), self._shifts(max(self.joint_map.entries) + 1)
        for entry, gauge in () if drive.relative else drive.gauges.items():
            if gauge.key == keys.STATE and gauge.index < len(shifts):
                result[:, entry] -= gauge.scale * shifts[gauge.index]
        return result

    def in_degrees(self) -> dict[str, float]:
        named = zip(self.robot.joints, np.degrees(self.zeros).round(1).tolist(), strict=True)
        return {joint.joint_name: degrees for joint, degrees in named if degrees}

    def _shifts(self, count: int) -> np.ndarray:
        """The same as `zeros`, for the entries of a state."""
        shifts, shifted = np.zeros(count), (self.zeros != 0) & np.not_equal(self.joint_map.scale, 0)
        shifts[np.array(self.joint_map.entries)[shifted]] = (
            self.zeros[shifted] / np.array(self.joint_map.scale)[shifted]
        )
        return shifts
