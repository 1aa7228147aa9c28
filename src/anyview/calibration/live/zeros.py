"""Notice that the motors were calibrated again since training, which shifts the joints' zeros."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyview.calibration.live.fit import SETTLE, Fit, Schedule, refine, solve
from anyview.calibration.live.outline import COARSE, FINE, MEDIUM, Frame

_USUAL, _ROLL, _HELD = np.radians(12), np.radians(25), 1e-6  # How far a zero may be off. A roll's is set by eye.
_LEAST = np.radians(3)  # A smaller shift may be an error of the model, or of the calibration in training.
_BETTER = 1.15  # How much more of the picture the new zeros must explain.
_PROMISING = 1.1  # The same after one drawing, to go on.
_LOOSELY: Schedule = [(COARSE, (3, 2)), (MEDIUM, (4, 3)), (MEDIUM, (3, 2)), (MEDIUM, (2, 1.5)), *SETTLE]


def with_new_zeros(frames: Sequence[Frame], fit: Fit, suspect: bool) -> Fit | None:
    """Fit the pose with the zeros free, and return that if the pictures clearly call for it.

    Zeros that were shifted before are put back if they no longer do.
    An arm's first joint is held, since its zero passes for a turn of the camera about the arm, and works as one.
    Unless the pose is `suspect`, a first quick step must already show a gain.
    """
    robot = frames[0].arm.robot
    std = np.full(len(robot.joints), _HELD)
    for own in robot.arm_joints():
        std[own[:-1]], std[own[-1:]] = _USUAL, _ROLL
    std[robot.azimuth_joints()] = _HELD
    if not suspect:
        drawn = refine(frames, fit, [(FINE, ())], std)
        assert drawn.lines is not None
        rigid, loose = (solve(frames[0], drawn.lines, drawn, (3, 2, 1.5), x) for x in (np.full_like(std, _HELD), std))
        if not fit.zeros.any() and loose.score < _PROMISING * rigid.score:
            return None
    held = refine(frames, replace(fit, zeros=np.zeros_like(std)), _LOOSELY if fit.zeros.any() else SETTLE[1:])
    free = max((refine(frames, fit, schedule, std) for schedule in (SETTLE, _LOOSELY)), key=lambda x: x.score)
    if free.covariance is None or len(free.covariance) == 6:
        return None
    clear = np.abs(free.zeros) > np.maximum(_LEAST, np.sqrt(free.covariance.diagonal()[6:]))
    if not clear.any() or free.score < max(held.score, 0) * _BETTER:
        return held if fit.zeros.any() else None
    return refine(frames, replace(free, zeros=free.zeros * (std > _HELD)), SETTLE[-1:])
