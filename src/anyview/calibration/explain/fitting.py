"""Fit one episode's pose and terms with all of them free, from rough starts."""

from collections.abc import Sequence

import numpy as np

from anyview.calibration.explain.setups import FOCAL, LATENCY, SCALE, TWIST, ArmFrames, Linearised, Setup
from anyview.calibration.terms import posterior as spreads
from anyview.calibration.terms.gaussian import Prior, posterior

_POSE = np.repeat((0.04, 0.03), 3)  # Radians and metres.
_FINE_STEPS = 3
_CONVERGED = 6.0  # What a further step may still add to the log-likelihood.
_TURNS = np.radians([8, 16, 30, 45, 60, 90, 135, 180])
_SWEPT = 2
_FAR = 0.2  # The share of its score that half a turn costs. A hand looks much the same from behind.


class FreeFit:
    def __init__(self, frames: ArmFrames, joints: Sequence[int], centre: np.ndarray) -> None:
        """`joints` have zeros that may be off, and twists turn about `centre`."""
        self._frames, self._joints, self._centre = frames, joints, centre

    def near(self, start: Setup) -> Linearised | None:
        """Fit from a start that is right to about a pixel. None if it is not."""
        first = self._frames.linearise(start, self._frames.reaches[-1])
        return self._polished(first, start) if first is not None and first.fits else None

    def from_afar(self, start: Setup) -> Linearised | None:
        """Fit from a start that puts the arm within a hand's width of where it is."""
        setup = start
        for reach in self._frames.reaches[:-1]:
            if (now := self._frames.linearise(setup, reach)) is None:
                return None
            setup = setup.moved(self._step(now, start)[0], self._centre)
        now = self._frames.linearise(setup, self._frames.reaches[-1])
        return None if now is None else self._polished(now, start)

    def swept(self, start: Setup) -> list[Setup]:
        """Turn each joint's zero all the way round, and return the best starts that are better than this one."""
        turned = []
        for joint in self._joints:
            change = np.arange(len(start.terms)) == joint
            own = {x: Setup(start.base_from_camera, start.terms + x * change) for x in np.r_[_TURNS, -_TURNS[:-1]]}
            scored = ((self._frames.score(x) * (1 - _FAR * abs(turn) / np.pi), x) for turn, x in own.items())
            turned.append(max(scored, key=lambda pair: pair[0]))
        plain = self._frames.score(start)
        return [x for score, x in sorted(turned, key=lambda pair: -pair[0])[:_SWEPT] if score > max(plain, 0)]

    def _polished(self, now: Linearised, start: Setup) -> Linearised:
        for _ in range(_FINE_STEPS):
            step, gain = self._step(now, start)
            if gain < _CONVERGED:
                break
            now = self._frames.linearise(now.setup.moved(step, self._centre), self._frames.reaches[-1]) or now
        return now

    def _step(self, now: Linearised, start: Setup) -> tuple[np.ndarray, float]:
        """A Gauss-Newton step under a wide prior about `start`, and the log-likelihood that it gains."""
        std = np.r_[_POSE, np.zeros(len(start.terms))]
        std[TWIST + np.array(self._joints, int)] = spreads.ZERO.wide
        std[[LATENCY, SCALE, FOCAL]] = spreads.LATENCY.wide, spreads.LOG_SCALE.wide, spreads.LOG_SCALE.wide
        step = posterior(now.information, now.pull, Prior(-now.setup.step_from(start, self._centre), std))[0]
        return step, float(step @ now.information @ step / 2)
