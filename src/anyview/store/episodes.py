"""The one interface through which episodes are read, from a dataset or from any format's reader."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode, Mount
from anyview.errors import require_range
from anyview.store.layout import Notes


class EpisodeSource(ABC):
    """Episodes that lie end to end. Their numbers are in memory, and their pictures are read on request."""

    bounds: np.ndarray
    """Each episode's first row, and then the number of rows."""
    columns: dict[str, np.ndarray]
    """The numbers, with a row a frame."""
    mounts: dict[str, Mount]
    """Each camera's name and mount."""

    fps: float | None
    """None where the frames are stills, or the format states no rate."""
    notes: Notes
    robot_type: str | None
    """LeRobot's name for the robot, where the source has one."""

    def __len__(self) -> int:
        """The number of episodes."""
        return len(self.bounds) - 1

    @property
    def frame_count(self) -> int:
        return int(self.bounds[-1])

    def rows(self, episode: int) -> slice:
        require_range("The episode", episode, 0, len(self) - 1)
        return slice(int(self.bounds[episode]), int(self.bounds[episode + 1]))

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def length(self, episode: int) -> int:
        rows = self.rows(episode)
        return rows.stop - rows.start

    def episode(self, episode: int, frames: Sequence[int] | None = None) -> Episode:
        """Read an episode into memory, or only these `frames` of it."""
        picked = list(range(self.length(episode)) if frames is None else frames)
        for frame in picked:
            require_range("The frame", frame, 0, self.length(episode) - 1)
        columns = {key: values[self.rows(episode)][picked] for key, values in self.columns.items()}
        for name in self.mounts:
            columns[keys.rgb(name)], depth = self.colour_and_depth(episode, name, picked)
            columns |= {} if depth is None else {keys.depth(name): depth}
        return Episode.from_columns(columns, self.mounts, *self.task_and_lab(episode))

    def digest(self, episodes: int | None = None) -> str:
        """Hash every number but the pixels, of all or the first `episodes`. Moving or copying does not change it."""
        digest, frames = hashlib.sha256(), self.bounds[-1 if episodes is None else min(episodes, len(self))]
        for key in sorted(self.columns):
            digest.update(self.columns[key][:frames].data)
        return digest.hexdigest()[:16]

    def colour_and_depth(
        self, episode: int, camera: str, frames: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Read one camera's (t h w 3) uint8 colour, and its (t h w) depth in metres if it has any."""
        rgb = self.images(keys.rgb(camera), episode, frames)
        return rgb, self.images(keys.depth(camera), episode, frames) if self.has_depth(camera) else None

    @abstractmethod
    def images(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        """Read these frames of one camera's colour or depth."""

    @abstractmethod
    def size(self, camera: str) -> tuple[int, int]:
        """Return the (height, width) of a camera's pictures."""

    @abstractmethod
    def has_depth(self, camera: str) -> bool: ...

    @abstractmethod
    def names(self, key: str) -> Sequence[str]:
        """Return the labels of a vector's entries, if it has any."""

    @abstractmethod
    def task_and_lab(self, episode: int) -> tuple[str, str | None]: ...
