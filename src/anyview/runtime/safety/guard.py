"""The checks that stand between one policy and one arm."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from anyview.calibration.glance import Glance
from anyview.episode import keys
from anyview.runtime.safety.demonstrated import USUAL_RATE
from anyview.runtime.safety.limiter import Limiter
from anyview.runtime.safety.limits import Limits
from anyview.runtime.safety.outlook import Outlook
from anyview.runtime.safety.watch import CameraRules, Observation, Watch

_ALIKE, _LEAD = 0.8, 0.25  # Correlations: of a picture with the other camera's, and of that over its own.


@dataclass(frozen=True, eq=False)
class Rules:
    """All that a guard needs. A server sends them to its clients."""

    limits: Limits
    cameras: Mapping[str, CameraRules]
    max_delay: float | None = None
    """The seconds after which a chunk is stale. With None, it follows from how long the policy usually takes."""

    def as_dict(self) -> dict[str, Any]:
        cameras = {name: vars(x) | {"outlook": x.outlook.as_dict()} for name, x in self.cameras.items()}
        return {"limits": self.limits.as_dict(), "cameras": cameras, "max_delay": self.max_delay}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Rules:
        cameras = {
            name: CameraRules(**x | {"outlook": Outlook.from_dict(x["outlook"])})
            for name, x in fields["cameras"].items()
        }
        return cls(Limits.from_dict(fields["limits"]), cameras, fields["max_delay"])


class Guard:
    """Checks one episode. Show it each observation, and then take the command from its `limiter`."""

    def __init__(self, rules: Rules, before: Guard | None = None) -> None:
        """`before` is the last episode's, which knows the cameras that do not ride on the arm."""
        self.rules, self.limiter = rules, Limiter(rules.limits)
        rate = rules.limits.rate or USUAL_RATE
        self._watches = [Watch(name, own, rate) for name, own in rules.cameras.items()]
        for watch, earlier in zip(self._watches, before._watches, strict=True) if before else ():
            watch.stands = earlier.stands
        self._usual: dict[str, np.ndarray] = {}

    @property
    def changed(self) -> bool:
        """Whether a camera needs a closer look, since what was planned from it may no longer hold."""
        return any(watch.changed for watch in self._watches)

    def see(self, observation: Observation, steps: int = 1) -> str | None:
        """Why the arm must hold still, if it must. At most `steps` commands have run since the last observation."""
        if (reason := self.limiter.read(observation, steps)) is not None:
            return reason
        glances = {name: Glance(observation[keys.rgb(name)]) for name in self.rules.cameras}
        if (pair := self._swapped(glances)) is not None:
            return (
                f"Cameras {pair[0]!r} and {pair[1]!r} are swapped: each shows what the other should. Trade their ports."
            )
        state = in_steps(self.rules.limits, observation)
        reasons = [watch.see(observation, glances[watch.name], state, steps) for watch in self._watches]
        if not any(reasons) and len(glances) > 1:
            self._usual = {name: x.swatch for name, x in glances.items()}
        return " ".join(filter(None, reasons)) or None

    def _swapped(self, glances: Mapping[str, Glance]) -> tuple[str, str] | None:
        """Each picture is held against the episode's last good ones, or at its start against those from training."""

        def likeness(name: str, other: str) -> float:
            known = [self._usual[other]] if self._usual else self.rules.cameras[other].outlook.swatches
            return float((np.array(known) @ glances[name].swatch).max()) if len(known) else 0.0

        for pair in combinations(glances, 2):
            crossed, straight = ([likeness(*x) for x in zip(pair, order, strict=True)] for order in (pair[::-1], pair))
            if (
                max(crossed) > _ALIKE
                and np.subtract(crossed, straight).min() > 0
                and sum(crossed) - sum(straight) > 2 * _LEAD
            ):
                return pair
        return None


def in_steps(limits: Limits, observation: Observation) -> np.ndarray:
    """How the arm stands, in units of about one step at its fastest. The gripper is left out, as it may be hidden."""
    if limits.state is None or keys.STATE not in observation:
        return np.empty(0)
    drive, bounds = limits.drive, limits.state
    tied = drive.tied(len(bounds.step))
    units = np.where(np.isfinite(bounds.step), bounds.step / np.where(tied, 3, 6), (bounds.high - bounds.low) / 20)
    grippers = [x.index for entry, x in drive.gauges.items() if entry not in drive.arm]
    return np.delete(observation[keys.STATE] / units.clip(min=1e-9), grippers)
