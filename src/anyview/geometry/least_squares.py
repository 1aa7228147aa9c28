"""The step of iteratively reweighted least squares that every fit of a pose takes."""

import numpy as np
from numpy.typing import ArrayLike


def robust_weights(squared_errors: np.ndarray, squared_scale: np.ndarray | float = 1.0) -> np.ndarray:
    """Weigh residuals by Geman and McClure's loss: 1 at no error, a quarter at the scale, and soon nothing."""
    return 1 / (1 + squared_errors / squared_scale) ** 2


def gauss_newton_step(
    jacobian: np.ndarray, errors: np.ndarray, weights: np.ndarray, precision: ArrayLike, offset: ArrayLike = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the step that lowers the weighted squared errors most, and the information matrix.

    Args:
        jacobian: The errors' derivatives, (*b n unknowns).
        errors: (*b n), as are the `weights`.
        precision: Of a Gaussian prior on each unknown, (*b unknowns). It also damps the step.
        offset: How far each unknown is from its prior's mean already.
    """
    weighted, precision = (jacobian * weights[..., None]).mT, np.asarray(precision)
    information = weighted @ jacobian + precision[..., None] * np.eye(jacobian.shape[-1])
    gradient = weighted @ errors[..., None] + (precision * offset)[..., None]
    return -np.linalg.solve(information, gradient)[..., 0], information
