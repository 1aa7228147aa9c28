"""Choosing a few of many frames or episodes."""

import numpy as np


def evenly(length: int, count: int) -> list[int]:
    """Up to `count` different indices below `length`, evenly spread from the first to the last."""
    return np.linspace(0, length - 1, min(count, length)).astype(int).tolist()
