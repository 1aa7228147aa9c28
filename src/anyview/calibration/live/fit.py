"""Move a camera, and the joints' zeros if they are free, until the arm's outline lies on the pictures' edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anyview.calibration.live.outline import FINE, LINES_A_LINK, Frame, Lines
from anyview.calibration.methods.colour import edges
from anyview.geometry.least_squares import gauss_newton_step, robust_weights
from anyview.geometry.poses import exponential
from anyview.robots.model import Robot

Schedule = Sequence[tuple[float, Sequence[float]]]
"""For each drawing of the model: its detail, and each step's distance in pixels within which an edge counts."""
SETTLE: Schedule = [(FINE, (3, 2)), (FINE, (2, 1.5)), (FINE, (1.5, 1))]
"""For a pose that is about right."""
LEAST_EXTENT = 6.0
"""The outline that must be in view to tell anything, in thicknesses of a link. A hand alone has about this."""
_DAMPING = np.repeat([0.2, 1.0], 3)  # A step is about this: radians, and thicknesses of a link.
_INDEPENDENT = 0.2  # A model's errors are shared along a part, so a line is worth this much of a measurement.
_TOLERANCE = 1.3  # Pixels.
_PAR = 0.07  # The support at which more outline neither helps nor harms a pose's score.


@dataclass(frozen=True, eq=False)
class Fit:
    base_from_camera: np.ndarray
    zeros: np.ndarray
    """What to add to the joints."""
    lines: Lines | None = None
    """As they were last drawn."""
    covariance: np.ndarray | None = None
    """Of a turn about the hand, a shift, and the zeros if they were free."""

    @classmethod
    def at(cls, base_from_camera: np.ndarray, robot: Robot) -> Fit:
        return cls(np.asarray(base_from_camera, float), np.zeros(len(robot.joints)))

    @cached_property
    def support(self) -> np.ndarray:
        """For each line, how clearly an edge between the right colours lies on the outline, beyond chance."""
        if self.lines is None:
            return np.empty(0)
        misses = self.lines.misses(self.base_from_camera, self.zeros)[1]
        return edges.support(misses, self.lines.strengths, _TOLERANCE)

    @property
    def extent(self) -> float:
        """The length of the outline that is in view, in thicknesses of a link."""
        return len(self.support) / LINES_A_LINK

    @property
    def score(self) -> float:
        """How much of the picture the outline explains. It ranks poses."""
        return 0.0 if self.lines is None else float((self.support - _PAR) @ np.sqrt(self.lines.lengths))

    @property
    def agreement(self) -> float:
        return float(self.support.mean()) if len(self.support) else 0.0


def refine(frames: Sequence[Frame], fit: Fit, schedule: Schedule, zero_std: np.ndarray | None = None) -> Fit:
    """Draw the model and step, in turn. With `zero_std`, the zeros are free within about that many radians."""
    for detail, scales in schedule:
        drawn = [x.lines(fit.base_from_camera, fit.zeros, detail, zero_std is not None) for x in frames]
        fit = solve(frames[0], Lines.join(drawn), fit, scales, zero_std)
    return fit


def solve(frame: Frame, lines: Lines, fit: Fit, scales: Sequence[float], zero_std: np.ndarray | None = None) -> Fit:
    """Take a Gauss-Newton step for each of the `scales`, on lines that are drawn already."""
    pose, zeros, covariance, hand = fit.base_from_camera, fit.zeros, fit.covariance, frame.hands.mean(0)
    damping = _DAMPING * np.repeat([1, frame.arm.thickness], 3)
    precision = (damping if zero_std is None else np.append(damping, zero_std)) ** -2
    for scale in scales if len(lines.points) else ():
        points, misses, by_point = lines.misses(pose, zeros)
        weights = lines.strengths * robust_weights(misses**2, scale**2)
        totals = weights.sum(1)
        columns = [np.cross(points - hand, by_point), by_point]
        if zero_std is not None:
            columns.append((lines.by_joint @ by_point[..., None])[..., 0])
        errors, offset = np.vecdot(weights, misses) / (totals + 1e-9), np.append(np.zeros(6), zeros)[: len(precision)]
        step, information = gauss_newton_step(np.hstack(columns), errors, totals * _INDEPENDENT, precision, offset)
        pose, covariance = np.linalg.inv(exponential(step[:6], hand)) @ pose, np.linalg.inv(information)
        zeros = zeros if zero_std is None else zeros + step[6:]
    return replace(fit, base_from_camera=pose, zeros=zeros, lines=lines, covariance=covariance)
