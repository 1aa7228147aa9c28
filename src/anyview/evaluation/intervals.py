"""How sure a success rate is."""

from math import sqrt
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: int, episodes: int) -> tuple[float, float]:
    """The Wilson score interval at 95%."""
    centre = (successes + _Z**2 / 2) / (episodes + _Z**2)
    half = _Z * sqrt(successes * (episodes - successes) / episodes + _Z**2 / 4) / (episodes + _Z**2)
    return (centre - half if successes else 0.0), (centre + half if successes < episodes else 1.0)
