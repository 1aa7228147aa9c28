"""What the demonstrations say of the place where the robot works."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Grip:
    """An arm's hand holds something while this joint is between these positions."""

    joint: int
    low: float
    high: float
    arm: int = 0

    def holds(self, joint_positions: np.ndarray) -> bool:
        return bool(self.low < joint_positions[self.joint] < self.high)


@dataclass(frozen=True)
class KnownObject:
    """Something that the demonstrations show again and again. Its size stands in when a picture shows only part."""

    chromaticity: tuple[float, float]
    """The shares of red and of green in its colour."""
    width: float
    height: float


@dataclass(frozen=True)
class Workspace:
    """A level square in the base frame, in metres, with what is known of the things on it."""

    height: float
    centre: tuple[float, float]
    side: float
    grips: tuple[Grip, ...] = ()
    """Of the arms whose fingers are used."""
    objects: tuple[KnownObject, ...] = ()

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Workspace:
        """Undo `dataclasses.asdict` and a trip through JSON."""
        grips = tuple(Grip(**x) for x in fields["grips"])
        objects = tuple(KnownObject(**x | {"chromaticity": tuple(x["chromaticity"])}) for x in fields["objects"])
        return cls(float(fields["height"]), tuple(fields["centre"]), float(fields["side"]), grips, objects)
