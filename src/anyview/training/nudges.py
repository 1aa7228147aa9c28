"""Teach a policy to get back on course, which demonstrations seldom do, by pretending that the arm is off it."""

from dataclasses import dataclass

import numpy as np

from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.episode import keys
from anyview.policies.config import HostConfig
from anyview.robots.joint_map import JointMap
from anyview.robots.model import Robot
from anyview.store.dataset import Dataset

_RADIANS, _SHARE = 0.035, 0.7  # The spread of each joint's nudge, and the share of the samples that get one.
_RECOVERY = 0.3  # Seconds over which the targets lead back to the demonstration's.


@dataclass(frozen=True, eq=False)
class Nudges:
    """Moves a sample's joints, and with them the hand that its views are centred on. The scene stays where it is."""

    dataset: Dataset
    robot: Robot
    joint_map: JointMap
    actions: dict[int, int]
    """For each entry of the state that is nudged, the action's entry that is its target."""

    @classmethod
    def of(cls, dataset: Dataset, config: HostConfig) -> Nudges | None:
        """Return None unless the policy augments its views, sees from the hand, and tells motors where to go."""
        geometry, anchors = config.geometry, getattr(config, "anchors", ())
        if not (isinstance(dataset, PreparedDataset) and anchors and geometry.augment and geometry.needs_gripper):
            return None
        robot, joint_map = dataset.calibration.robot, dataset.calibration.joint_map
        if robot is None or joint_map is None or dataset.rig.hand is not None:
            return None
        return cls(dataset, robot, joint_map, {int(state): int(action) for action, state, *_ in anchors})

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count joints) radians."""
        nudged = np.isin(self.joint_map.entries, list(self.actions)) & np.not_equal(self.joint_map.scale, 0)
        return rng.normal(0, _RADIANS, (count, len(nudged))) * nudged * (rng.random((count, 1)) < _SHARE)

    def apply(self, batch: dict[str, np.ndarray], rows: np.ndarray, radians: np.ndarray) -> dict[str, np.ndarray]:
        joints = self.dataset.columns[keys.JOINT_POSITIONS][rows] + radians
        state, action = batch[keys.STATE].copy(), batch[keys.ACTION].copy()
        fading = (1 - np.arange(1, action.shape[1] + 1) / (_RECOVERY * self.dataset.fps)).clip(min=0)
        for own, entry, scale in zip(radians.T, self.joint_map.entries, self.joint_map.scale, strict=True):
            if own.any():
                state[:, entry] += own / scale
                action[..., self.actions[entry]] += np.outer(own / scale, fading)
        hands = {keys.EE_POSE: self.robot.base_from_ee, keys.EE_POSES: self.robot.base_from_hands}
        moved = {key: place(joints).astype(np.float32) for key, place in hands.items() if key in batch}
        return batch | moved | {keys.STATE: state, keys.ACTION: action}
