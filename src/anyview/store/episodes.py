"""Episodes that lie end to end, as a dataset's do."""

from collections.abc import Sequence

import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode, Mount
from anyview.errors import require_range


class Episodes:
    bounds: np.ndarray
    """Each episode's first row, and then the number of rows."""
    columns: dict[str, np.ndarray]
    """The numbers, with a row a frame."""
    mounts: dict[str, Mount]
    """Each camera's name and mount."""

    def __len__(self) -> int:
        """The number of episodes."""
        return len(self.bounds) - 1

    @property
    def frame_count(self) -> int:
        return int(self.bounds[-1])

    def rows(self, episode: int) -> slice:
        require_range("The episode", episode, 0, len(self) - 1)
        return slice(int(self.bounds[episode]), int(self.bounds[episode + 1]))

    def length(self, episode: int) -> int:
        rows = self.rows(episode)
        return rows.stop - rows.start

    def episode(self, episode: int, frames: Sequence[int] | None = None) -> Episode:
        """An episode in memory, or only some of its frames."""
        picked = list(range(self.length(episode)) if frames is None else frames)
        for frame in picked:
            require_range("The frame", frame, 0, self.length(episode) - 1)
        columns = {key: values[self.rows(episode)][picked] for key, values in self.columns.items()}
        for name in self.mounts:
            columns[keys.rgb(name)], depth = self.colour_and_depth(episode, name, picked)
            columns |= {} if depth is None else {keys.depth(name): depth}
        return Episode.from_columns(columns, self.mounts, *self.task_and_lab(episode))

    def colour_and_depth(
        self, episode: int, camera: str, frames: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        raise NotImplementedError

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        raise NotImplementedError
