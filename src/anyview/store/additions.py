"""Bring an episode into line with a dataset that has other calibration than it has, or that was repaired."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anyview.cameras.storage import from_document, robot_file
from anyview.episode import keys
from anyview.episode.corrections import with_offsets
from anyview.episode.episode import Mount
from anyview.episode.kinematics import all_hands, completed
from anyview.episode.motion import Motion
from anyview.robots.model import Robot
from anyview.robots.storage import load_saved_robot
from anyview.store import layout

Arrays = Mapping[str, np.ndarray]
_SAME_POSE = 1e-4


@dataclass(frozen=True)
class Repair:
    """What `calibrate` noted, and the model whose joints it fitted."""

    record: dict[str, Any]
    robot: Robot | None

    @classmethod
    def read(cls, root: Path, robot: Robot | None) -> Repair:
        """Read a dataset's repair record. `robot` is the dataset's own."""
        saved = robot_file(root / layout.REPAIR)
        return cls(layout.read_repair(root), load_saved_robot(saved) if saved.exists() else robot)

    def motion(self, numbers: Arrays, with_zeros: bool) -> dict[str, np.ndarray]:
        """The joints and the hand as the repair reads them from an episode's numbers."""
        if "mounts" not in self.record or self.robot is None:
            return {}
        found = from_document(self.record, Path(layout.REPAIR))
        motion = Motion.from_columns(numbers)
        if motion.joint_positions is None and found.joint_map is not None and keys.STATE in numbers:
            motion, with_zeros = replace(motion, joint_positions=found.joint_map(numbers[keys.STATE])), True
        if motion.joint_positions is None:
            return {}
        robot = self.robot.moved_by(motion.joint_positions)
        motion = replace(
            motion, base_from_ee=completed(motion, robot).base_from_ee, base_from_hands=all_hands(motion, robot)
        )
        if with_zeros and found.joint_offsets is not None:
            motion = with_offsets(motion, robot, found.joint_offsets.values)
        return {key: x.astype(np.float32) for key, x in motion.columns().items()}


def carried_over(
    numbers: Arrays, length: int, mounts: Mapping[str, Mount], recorded: Arrays, repaired: Arrays, repair: Repair
) -> dict[str, np.ndarray]:
    """Return a new episode's numbers with the dataset's calibration columns and joint zeros.

    `recorded` and `repaired` are the dataset's last frame, before any repair and now. A pose that repeats the recorded
    one gets the same repair. Any other is a calibration of the episode's own, and stays, as do its joints. A camera
    that has none gets NaN, since nothing says that it has not moved.
    """
    result = dict(numbers)
    posed = [name for name in mounts if not np.isnan(numbers.get(keys.extrinsics(name), np.nan)).all()]
    repeated = [name for name in posed if _repeats(numbers, recorded, name, mounts[name], repair.robot)]
    motion = repair.motion(numbers, with_zeros=repeated == posed)
    result |= {key: x for key, x in motion.items() if key in repaired}
    for name, mount in mounts.items():
        lens, pose = keys.intrinsics(name), keys.extrinsics(name)
        if lens in repaired and (lens not in numbers or _is_same(numbers[lens], recorded.get(lens))):
            result[lens] = np.repeat(repaired[lens][None], length, axis=0).astype(np.float32)
        if pose in repaired and name not in posed:
            result[pose] = np.full((length, *repaired[pose].shape), np.nan, np.float32)
        elif name in repeated and not np.array_equal(repaired[pose], recorded[pose]):
            holder = _holder(result, name, repair.robot) if mount == "wrist" else np.tile(np.eye(4), (length, 1, 1))
            result[pose] = (holder @ _mounted(repaired, name, mount, repair.robot)).astype(np.float32)
    return result


def _repeats(numbers: Arrays, recorded: Arrays, camera: str, mount: Mount, robot: Robot | None) -> bool:
    needed = [keys.extrinsics(camera), keys.EE_POSE] if mount == "wrist" else [keys.extrinsics(camera)]
    if not all(key in x and x[key].shape[-2:] == (4, 4) for key in needed for x in (numbers, recorded)):
        return False
    return _is_same(_mounted(numbers, camera, mount, robot), _mounted(recorded, camera, mount, robot))


def _holder(numbers: Arrays, camera: str, robot: Robot | None) -> np.ndarray:
    """The poses of the hand that carries a wrist camera."""
    if robot is None or keys.EE_POSES not in numbers:
        return numbers[keys.EE_POSE]
    return numbers[keys.EE_POSES][..., robot.arm_carrying(camera), :, :]


def _mounted(numbers: Arrays, camera: str, mount: Mount, robot: Robot | None) -> np.ndarray:
    """A camera's pose on whatever holds it."""
    poses = numbers[keys.extrinsics(camera)].astype(float)
    return np.linalg.pinv(np.nan_to_num(_holder(numbers, camera, robot))) @ poses if mount == "wrist" else poses


def _is_same(matrices: np.ndarray, one: np.ndarray | None) -> bool:
    return one is not None and one.shape == matrices.shape[1:] and np.allclose(matrices, one, 0, _SAME_POSE)
