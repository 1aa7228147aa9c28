"""Pictures that are computed from stored ones as they are read."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from anyview.episode import keys
from anyview.episode.units import as_metres, as_millimetres
from anyview.store.dataset import Dataset
from anyview.store.episodes import EpisodeSource
from anyview.store.streams import Stream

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


class DatasetView(Dataset):
    """The episodes of another format behind a dataset's interface. It has no files."""

    def __init__(self, source: EpisodeSource) -> None:
        self.bounds, self.columns, self.mounts, self.notes = source.bounds, source.columns, source.mounts, source.notes
        self.streams, self._untrusted, self._source = {}, {}, source
        for name in source.mounts:
            for key in (keys.rgb(name), keys.depth(name))[: 1 + source.has_depth(name)]:
                self.streams[key] = ComputedStream(
                    key, source.size(name), key != keys.rgb(name), partial(self._read, key), ""
                )

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return self._source.task_and_lab(episode)

    def _read(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        pictures = self._source.images(key, episode, frames)
        return as_millimetres(pictures) if self.streams[key].is_depth else pictures
