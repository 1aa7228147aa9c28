"""Random access to a dataset's frames."""

from collections.abc import Iterable

import numpy as np

from anyview.store.cache import open_cache
from anyview.store.dataset import Dataset
from anyview.workers import in_threads


class Frames:
    """Reads `keys` at any rows: from the frame cache where there is one, and else from the dataset's own files."""

    def __init__(
        self, dataset: Dataset, keys: Iterable[str], cache: bool = True, episodes: range | None = None
    ) -> None:
        """With `episodes`, only that shard is cached."""
        self.dataset, self.keys = dataset, list(keys)
        self.episodes = range(len(dataset)) if episodes is None else episodes
        self._first, self._end = dataset.bounds[[self.episodes.start, self.episodes.stop]]
        streams = [key for key in self.keys if key in dataset.streams]
        self.cached = open_cache(dataset, streams, self.episodes) if cache and self.episodes else {}

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Colour is (n h w 3) uint8, and depth is (n h w) float32 metres with 0 for none."""
        return {key: self.read_one(key, rows) for key in self.keys}

    def read_one(self, key: str, rows: np.ndarray) -> np.ndarray:
        if key not in self.dataset.streams:
            return self.dataset.columns[key][rows]
        stream = self.dataset.streams[key]
        if key in self.cached and self._first <= rows.min() and rows.max() < self._end:
            return stream.finish(self.cached[key][rows - self._first])
        episodes = self.dataset.episode_of(rows)
        places = zip(episodes.tolist(), (rows - self.dataset.bounds[episodes]).tolist(), strict=True)
        return stream.finish(np.concatenate(list(in_threads(lambda place: stream.read(*place, count=1), places))))
