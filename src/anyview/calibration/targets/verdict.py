"""Whether to trust a pose from a target, and where in its frames the camera or the target moved."""

from dataclasses import replace

import numpy as np

from anyview.calibration.targets.view import Residuals, TargetView, equations_of
from anyview.cameras.calibration import Estimate
from anyview.cameras.failures import Failure
from anyview.geometry.poses import standard_errors

LEAST_VIEWS = 5
_MOST_MISS = 0.015  # Metres. A well calibrated SO-101 misses by 4 mm on average.
_LEAST_SHARE = 0.8
_MOST_STD = 0.0075, 0.75
_MOST_RESIZED = 0.1
_FOCAL_OFF, _CLEARLY = 0.03, 5.0  # A share of the focal length, and standard errors.
_AFTER_CUT = 0.5  # The most that a move may leave of the errors' variance.
_LEAST_JUMP = 0.002  # Metres.


def judge(view: TargetView, residuals: Residuals, width: float) -> Estimate:
    """The estimate of a view that has been refined. `width` is the target's stated size."""
    uncertainty = standard_errors(equations_of(residuals).pose_terms[0])
    share, (focal, std) = float((residuals.misses < _MOST_MISS).mean()), _focal_error(residuals)
    estimate = Estimate(view.pose, None, float(np.median(residuals.misses)), uncertainty, share)
    if abs(focal) > max(_FOCAL_OFF, _CLEARLY * std) and share >= _LEAST_SHARE / 2:
        cause = f"The focal length seems {np.exp(focal):.2f} times the given one. Measure it with `anyview lens`."
        return replace(estimate, failure=Failure.DIAGNOSED, cause=cause)
    if share < _LEAST_SHARE:
        return replace(estimate, failure=Failure.NO_MARKER_FIT)
    if np.greater(uncertainty, _MOST_STD).any():
        return replace(estimate, failure=Failure.STILL_MARKER)
    if abs(view.size - 1) > _MOST_RESIZED:
        cause = f"The marker seems {width * view.size:.3f} m wide, not {width:.3g} m. Measure its black square."
        return replace(estimate, failure=Failure.DIAGNOSED, cause=cause)
    return estimate


def too_few(count: int) -> Estimate:
    cause = f"The marker shows in {count} different poses. Record it large and sharp in 15 or more."
    return Estimate(None, Failure.STILL_MARKER, cause=cause)


def first_after_move(residuals: Residuals) -> int | None:
    """The number of the detection, in a single stretch, from which on the poses are others. None if they stay.

    The joints' zeros and the latency are free, so that their errors do not pass for a move.
    """
    count, poses = len(residuals.errors), np.delete(residuals.by_own, 6, axis=2)
    if count <= LEAST_VIEWS:
        return None

    def variance(*columns: np.ndarray) -> float:
        jacobian, errors = residuals.whitened(residuals.by_own, residuals.by_term, *columns, robust=False)
        step, _, rank, _ = np.linalg.lstsq(jacobian, errors, rcond=1e-8)
        return float(np.square(errors - jacobian @ step).sum() / max(len(errors) - rank, 1))

    variances = [variance(poses * (np.arange(count) >= cut)[:, None, None]) for cut in range(1, count)]
    moved = min(variances) < _AFTER_CUT * variance() and residuals.misses.max() > _LEAST_JUMP
    return 1 + int(np.argmin(variances)) if moved else None


def _focal_error(residuals: Residuals) -> tuple[float, float]:
    """The logarithm of the focal length that would fit best over the given one, and its standard error."""
    jacobian, errors = residuals.whitened(residuals.by_focal[..., None], residuals.by_own)
    covariance = np.linalg.inv(jacobian.T @ jacobian + np.eye(jacobian.shape[1]))
    return float(-covariance[0] @ jacobian.T @ errors), float(np.sqrt(covariance[0, 0]))
