"""From the values that a robot records to the positions of its model's joints."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from anyview.robots.model import Robot


@dataclass(frozen=True)
class JointMap:
    """Each joint is one entry of the state, scaled and shifted. A gripper's entry may move several joints."""

    entries: tuple[int, ...]
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    unit: str
    """That of the arm's entries, in words."""

    def __call__(self, state: np.ndarray) -> np.ndarray:
        """Radians or metres, (*b joints), for a state of shape (*b entries)."""
        return np.asarray(state, float)[..., list(self.entries)] * self.scale + self.offset

    def corrected(self, offsets: ArrayLike = 0.0, gains: ArrayLike = 1.0) -> JointMap:
        """The map that multiplies each entry's scale by its gain, and adds an offset to each joint."""
        scale, offset = np.multiply(self.scale, gains), np.add(self.offset, offsets)
        return replace(self, scale=tuple(scale.tolist()), offset=tuple(offset.tolist()))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> JointMap:
        """Undo `dataclasses.asdict` and a trip through JSON."""
        return cls(tuple(fields["entries"]), tuple(fields["scale"]), tuple(fields["offset"]), fields["unit"])


@dataclass(frozen=True, eq=False)
class RoughFit:
    """A rough camera through which the model lies on the arm in some episode."""

    camera: str
    camera_from_base: np.ndarray
    camera_terms: np.ndarray
    zeros: np.ndarray
    """What to add to each joint. A wrist that turns fully may be zeroed anywhere."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """One way to read a dataset's joints: a model, and the map on to it."""

    robot: Robot
    joint_map: JointMap | None = None
    """None where the dataset stores joint positions itself."""
    gain_std: float = 0.0
    """The share by which each joint's scale may be off. It is above zero where a motor's range is not recorded."""
    free_roll: bool = False
    """Whether each arm's last zero may be anywhere, as on a motor that turns fully and is zeroed by hand."""
    rough_fit: RoughFit | None = None
    """How the pictures bore it out, which spares calibration a second search."""

    def __str__(self) -> str:
        return self.robot.name if self.joint_map is None else f"{self.robot.name} in {self.joint_map.unit}"
