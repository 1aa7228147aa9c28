"""What an arm may be told and what it may report."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from anyview.episode.actions import ActionSpec
from anyview.runtime.drive import Drive, Gauge

LAG = 3
"""The steps at the speed cap by which an arm may trail its command."""


@dataclass(frozen=True, eq=False)
class Bounds:
    """The range of each entry of a vector, and its greatest change in one step. Infinity is no bound."""

    low: np.ndarray
    high: np.ndarray
    step: np.ndarray
    names: tuple[str, ...] = ()

    def name(self, entry: int) -> str:
        return self.names[entry] if self.names else f"entry {entry}"

    def joined(self, other: Bounds | None) -> Bounds:
        """Widen the range to take in the other's, where that has one."""
        if other is None or len(other.low) != len(self.low):
            return self
        low, high = (np.where(np.isfinite(x), x, np.nan) for x in (other.low, other.high))
        return replace(self, low=np.fmin(self.low, low), high=np.fmax(self.high, high))

    def as_dict(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name).tolist() for name in ("low", "high", "step")}
        return {name: [x if np.isfinite(x) else None for x in own] for name, own in numbers.items()} | {
            "names": self.names
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Bounds:
        def read(name: str, none: float) -> np.ndarray:
            return np.array([none if x is None else x for x in fields[name]], float)

        return cls(read("low", -np.inf), read("high", np.inf), read("step", np.inf), tuple(fields["names"]))


@dataclass(frozen=True, eq=False)
class Limits:
    drive: Drive
    action: Bounds
    """What commands are kept within."""
    state: Bounds | None = None
    """What is plausible of the state."""
    reach: Bounds | None = None
    """The limits of what the entries drive, in their units: the model's joints, or the space of a shifted hand."""
    rate: float | None = None
    """Actions a second."""
    unit: str | None = None
    """That of the arm's motors, where the demonstrations prove it: radians, degrees or normalised."""
    hand: str | None = None
    """The link whose pose the demonstrations give as the end effector's."""

    def as_dict(self) -> dict[str, Any]:
        drive = self.drive
        return {
            "spec": drive.spec and asdict(drive.spec),
            **{name: [[i, vars(x)] for i, x in getattr(drive, name).items()] for name in ("gauges", "joints")},
            **{name: (x := getattr(self, name)) and x.as_dict() for name in ("action", "state", "reach")},
            "speeds": drive.speeds,
            "rate": self.rate,
            "unit": self.unit,
            "hand": self.hand,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Limits:
        action, state, reach = (fields[x] and Bounds.from_dict(fields[x]) for x in ("action", "state", "reach"))
        gauges, joints = ({entry: Gauge(**x) for entry, x in fields[name]} for name in ("gauges", "joints"))
        drive = Drive(
            fields["spec"] and ActionSpec(**fields["spec"]), len(action.low), gauges, joints, tuple(fields["speeds"])
        )
        return cls(drive, action, state, reach, fields["rate"], fields["unit"], fields["hand"])
