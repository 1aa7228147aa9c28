"""Which terms the data demand, their values, and the doubt that is left.

The terms come in blocks: the joints' zeros, and each camera's latency and depth scale. A block is either ideal, or
drawn from a wide prior. It is adopted only if the evidence clearly favours the second, so clean data are fitted with
no extra freedom. A block that the data can neither demand nor rule out still adds to the doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from anyview.calibration.terms.gaussian import Prior, posterior
from anyview.calibration.terms.kinematics import Correction, Kinematics
from anyview.cameras.calibration import JointOffsets, Measured


class Spread(NamedTuple):
    wide: float
    """The standard deviation of a term that is off."""
    slight: float
    """That of a term that counts as ideal. Errors of the model and the sensor pass for this much."""


ZERO = Spread(np.radians(5), np.radians(0.25))  # LeRobot's arms are zeroed by eye.
LATENCY = Spread(3.0, 0.05)  # Frames.
LOG_SCALE = Spread(0.03, 0.003)  # Depth cameras are specified to about 2%.
_CLEAR_ODDS = 3.0  # The logarithm of 20 to 1.
_UNMEASURED = 0.7  # The share of the prior's deviation above which the data have said nothing of a term.
_PLAUSIBLE = 4.0  # Deviations of the wide prior. What is further off is another kind of mistake.


@dataclass(frozen=True, eq=False)
class Terms:
    """Every joint's offset, then each camera's latency and the logarithm of its depth scale."""

    joints: tuple[str, ...]
    cameras: tuple[str, ...]
    values: np.ndarray
    priors: np.ndarray
    """(terms 2), as `Spread`. Zero for a term that is held at its value."""
    covariance: np.ndarray | None = None
    """With every block free: what the data alone can say. None until they have been fitted."""
    doubt: np.ndarray | None = None
    """The expected squared error of `values`."""
    centre: np.ndarray | float = 0.0
    """The values that count as ideal. A wrist that turns fully has its own."""

    @classmethod
    def ideal(
        cls,
        kinematics: Kinematics,
        cameras: Sequence[str],
        free: Sequence[int],
        known: JointOffsets | None,
        depth: bool,
    ) -> Terms:
        """The start of a fit of the joints numbered in `free`, unless the zeros are `known`."""
        held, count = Spread(0, 0), len(kinematics.joints)
        priors = [ZERO if i in free and known is None else held for i in range(count)]
        priors += [LATENCY if kinematics.timed else held, LOG_SCALE if depth else held] * len(cameras)
        values = np.append(np.zeros(count) if known is None else known.values, np.zeros(2 * len(cameras)))
        return cls(tuple(x.joint_name for x in kinematics.joints), tuple(cameras), values, np.array(priors, float))

    @property
    def free(self) -> np.ndarray:
        return self.priors[:, 0] > 0

    @property
    def is_ideal(self) -> bool:
        return not (self.values - self.centre)[self.free].any()

    @property
    def is_plausible(self) -> bool:
        return bool((np.abs(self.values - self.centre) <= _PLAUSIBLE * self.priors[:, 0])[self.free].all())

    @property
    def names(self) -> list[str]:
        own = (f"{camera}'s {term}" for camera in self.cameras for term in ("latency", "depth scale"))
        return [*(f"{joint}'s zero" for joint in self.joints), *own]

    def seen_by(self, camera: str) -> np.ndarray:
        """The numbers of a camera's terms: the offsets, its latency and its depth scale."""
        first = len(self.joints) + 2 * self.cameras.index(camera)
        return np.r_[: len(self.joints), first, first + 1]

    def correction(self, camera: str) -> Correction:
        *offsets, latency, log_scale = self.values[self.seen_by(camera)].tolist()
        return Correction(tuple(offsets), latency, float(np.exp(log_scale)))

    def with_latency(self, camera: str, frames: float) -> Terms:
        values = self.values.copy()
        values[self.seen_by(camera)[-2]] = frames
        return replace(self, values=values)

    def near(self, zeros: np.ndarray, rolls: Sequence[int]) -> Terms:
        """Start the free joints from these zeros. Those of the joints in `rolls` become their ideal ones."""
        values = np.where(
            self.free & (np.arange(len(self.values)) < len(zeros)), np.resize(zeros, len(self.values)), self.values
        )
        return replace(self, values=values, centre=values * self.free * np.isin(range(len(values)), rolls))

    def stepped(self, information: np.ndarray, gradient: np.ndarray, choose: bool) -> Terms:
        """Take a Gauss-Newton step. With `choose`, blocks that the data do not demand go back to their ideal."""
        free, values = self.free, self.values - self.centre
        information = information[np.ix_(free, free)]
        blocks = np.append(np.zeros(len(self.joints), int), 1 + np.arange(2 * len(self.cameras)))[free]
        model = _Model(information, information @ values[free] - gradient[free], self.priors[free], blocks)
        adopted = model.demanded() if choose else set(blocks)
        values[free] = model.posterior(adopted)[0]
        full = np.zeros((2, len(values), len(values)))
        full[np.ix_(np.arange(2), free, free)] = model.posterior(set(blocks))[1], model.doubt(adopted)
        return replace(self, values=values + self.centre, covariance=full[0], doubt=full[1])

    @property
    def std(self) -> np.ndarray:
        """NaN for a term that was not fitted."""
        if self.covariance is None:
            return np.full(len(self.values), np.nan)
        return np.where(self.free, np.sqrt(np.diag(self.covariance) + self.priors[:, 1] ** 2), np.nan)

    def joint_offsets(self) -> JointOffsets | None:
        """Return the joints' zeros with their errors. None where no zero was measured."""
        own = slice(len(self.joints))
        return JointOffsets(self.values[own], self.std[own]) if self._measured[own].any() else None

    def latency(self, camera: str) -> Measured | None:
        number = self.seen_by(camera)[-2]
        return Measured(float(self.values[number]), float(self.std[number])) if self._measured[number] else None

    def depth_scale(self, camera: str) -> Measured | None:
        number, scale = self.seen_by(camera)[-1], self.correction(camera).depth_scale
        return Measured(scale, scale * float(self.std[number])) if self._measured[number] else None

    @property
    def _measured(self) -> np.ndarray:
        return (self.std < _UNMEASURED * self.priors[:, 0]) | (self.free & (self.values != 0))


@dataclass(frozen=True, eq=False)
class _Model:
    """The data's log-likelihood is pull·x - x·information·x / 2, for the free terms x."""

    information: np.ndarray
    pull: np.ndarray
    priors: np.ndarray
    blocks: np.ndarray

    def posterior(self, adopted: set[int]) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance, with the other blocks held at zero."""
        return self._solve(np.where(np.isin(self.blocks, list(adopted)), self.priors[:, 0], 0))[:2]

    def demanded(self) -> set[int]:
        """Drop the least needed block until the data clearly demand all that are left."""
        adopted = set(self.blocks)
        while adopted:
            odds, weakest = min((self._log_odds(block, adopted), block) for block in adopted)
            if odds >= _CLEAR_ODDS:
                break
            adopted.remove(weakest)
        return adopted

    def doubt(self, adopted: set[int]) -> np.ndarray:
        """Each block that is left out adds what it would change, by the chance that it is off after all."""
        mean, covariance = self.posterior(adopted)
        doubt = covariance + np.diag(np.isin(self.blocks, list(adopted)) * self.priors[:, 1] ** 2)
        for block in set(self.blocks) - adopted:
            other, wider = self.posterior(adopted | {block})
            doubt += expit(self._log_odds(block, adopted)) * (wider - covariance + np.outer(other - mean, other - mean))
        return doubt

    def _log_odds(self, block: int, adopted: set[int]) -> float:
        """For this block being off, given the others."""
        choices = (np.isin(self.blocks, list(x)) for x in (adopted | {block}, adopted - {block}))
        off, ideal = (self._solve(np.where(wide, self.priors[:, 0], self.priors[:, 1]))[2] for wide in choices)
        return off - ideal

    def _solve(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The posterior's mean and covariance, and the log-evidence, under a prior with these standard deviations."""
        mean, covariance = posterior(self.information, self.pull, Prior(0 * deviations, deviations))
        whitened = np.eye(len(deviations)) + self.information * np.outer(deviations, deviations)
        return mean, covariance, float(self.pull @ mean - np.linalg.slogdet(whitened)[1]) / 2
