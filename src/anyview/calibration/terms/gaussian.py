"""The posterior of a linear model under independent Gaussian priors."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Prior:
    """A term whose `std` is 0 is held at its mean."""

    mean: np.ndarray
    std: np.ndarray


def posterior(information: np.ndarray, gradient: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance, where the log-likelihood is gradient·x - x·information·x / 2."""
    scales = np.outer(prior.std, prior.std)
    covariance = scales * np.linalg.inv(information * scales + np.eye(len(scales)))
    return prior.mean + covariance @ (gradient - information @ prior.mean), covariance
