"""Whatever a command's SOURCE names."""

from pathlib import Path

import numpy as np

from anyview.episode.episode import Episode
from anyview.errors import AnyviewError, require_range
from anyview.importers.npz import read_npz
from anyview.store.dataset import Dataset


def sample_episode(source: Path, episode: int, count: int) -> tuple[Episode, list[int]]:
    """Up to `count` frames, evenly spread over an episode of a dataset or an `.npz` file, and their numbers."""

    def spread(length: int) -> list[int]:
        return np.unique(np.linspace(0, length - 1, count).round().astype(int)).tolist()

    if source.is_file():
        require_range("The episode", episode, 0, 0)
        whole = read_npz(source)
        return whole.take(spread(len(whole))), spread(len(whole))
    if not source.exists():
        raise AnyviewError(f"{source} does not exist. Name a LeRobot dataset's folder or an .npz file.")
    dataset = Dataset(source)
    frames = spread(dataset.length(episode))
    return dataset.episode(episode, frames), frames
