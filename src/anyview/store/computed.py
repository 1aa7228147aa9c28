"""Pictures that are computed from stored ones as they are read."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from anyview.store.streams import Stream, as_metres

Compute = Callable[[int, Sequence[int]], np.ndarray]
"""From an episode and some of its frames to their pictures: uint8 colour, or depth in uint16 millimetres."""


class ComputedStream(Stream):
    def __init__(self, key: str, size: tuple[int, int], is_depth: bool, compute: Compute, recipe: str) -> None:
        """`recipe` changes whenever the pictures would, and tells them apart in the frame cache."""
        self.key, self.size, self.is_depth, self._compute, self._recipe = key, size, is_depth, compute, recipe
        self.shape = size if is_depth else (*size, 3)

    @property
    def identity(self) -> str:
        return f"{self.key} {self._recipe}"

    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint16 if self.is_depth else np.uint8)

    def pick(self, episode: int, numbers: Sequence[int]) -> np.ndarray:
        return self._compute(episode, numbers)

    def finish(self, stored: np.ndarray) -> np.ndarray:
        return as_metres(stored, "mm") if self.is_depth else stored
