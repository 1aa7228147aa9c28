"""The episodes of a format other than LeRobot v3, read where they are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from uuid import uuid4

import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.importers.conversion import Conversion
from anyview.importers.reader import FRAMES_A_PART
from anyview.store.encoding import stored_numbers
from anyview.store.episodes import EpisodeSource
from anyview.store.layout import Notes

_KEPT_BYTES = 2**30  # Of pictures that are kept in memory. Further episodes are read again when they are asked for.
_EPISODES_FOR_WORKERS = 8
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class _Read:
    numbers: Arrays
    pictures: Arrays
    """Only the first run of frames, where the reader can seek."""
    task_and_lab: tuple[str, str | None]


class ReaderEpisodes(EpisodeSource):
    """What `import` would write, without writing it."""

    def __init__(self, conversion: Conversion) -> None:
        self.conversion, self._identity = conversion, uuid4()
        self._kept: dict[int, Arrays] = {}
        reader, preparation = conversion.reader, conversion.preparation
        few = len(conversion.names) < _EPISODES_FOR_WORKERS
        names = [name for name in conversion.names if name not in conversion.skipped]
        self._names, self._tasks, numbers = list[str](), list[tuple[str, str | None]](), list[Arrays]()
        for name, read in conversion.each(_first_look, names, 1 if few or reader.seekable else None):
            self._shapes = {key: x.shape[1:] for key, x in read.pictures.items()}
            if not reader.seekable:
                self._keep(len(numbers), read.pictures)
            self._names.append(name)
            self._tasks.append(read.task_and_lab)
            numbers.append(read.numbers)
        if not numbers:
            raise conversion.nothing_read()
        self.bounds = np.cumsum([0, *(len(x[keys.TASK_INDEX]) for x in numbers)])
        self.columns = {key: _joined(key, numbers) for key in dict.fromkeys(key for x in numbers for key in x)}
        self.mounts, self.fps = preparation.mounts, reader.fps or conversion.settings.fps
        self.notes, self.robot_type = Notes(reader.action_spec, preparation.robot), reader.robot_type

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kept": {}}

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        """A copy that was sent to a worker process is the same."""
        return isinstance(other, ReaderEpisodes) and other._identity == self._identity

    def images(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        conversion, name = self.conversion, self._names[episode]
        if conversion.reader.seekable:
            return conversion.preparation(conversion.reader.pick(name, frames)).columns()[key]
        if episode not in self._kept:
            self._keep(episode, _together(conversion.parts(name)).pictures)
        return self._kept[episode][key][list(frames)]

    def size(self, camera: str) -> tuple[int, int]:
        return self._shapes[keys.rgb(camera)][:2]

    def has_depth(self, camera: str) -> bool:
        return keys.depth(camera) in self._shapes

    def names(self, key: str) -> Sequence[str]:
        return self.conversion.preparation.names.get(key, ())

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return self._tasks[episode]

    def _keep(self, episode: int, pictures: Arrays) -> None:
        """Keep the first episodes that fit, and the latest. Passes over all of them would empty a queue."""
        if sum(x.nbytes for own in self._kept.values() for x in own.values()) > _KEPT_BYTES:
            self._kept.popitem()
        self._kept[episode] = pictures


class LoneEpisode(EpisodeSource):
    """One episode that is in memory, exactly as it is."""

    def __init__(self, episode: Episode) -> None:
        self._arrays, self.bounds, self.mounts = episode.columns(), np.array([0, len(episode)]), episode.mounts
        self.columns = {key: x for key, x in self._arrays.items() if not key.startswith(keys.rgb(""))}
        self.fps, self.notes, self.robot_type = None, Notes(), None

    def images(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        return self._arrays[key][list(frames)]

    def size(self, camera: str) -> tuple[int, int]:
        return self._arrays[keys.rgb(camera)].shape[1:3]

    def has_depth(self, camera: str) -> bool:
        return keys.depth(camera) in self._arrays

    def names(self, key: str) -> Sequence[str]:
        return ()

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return "", None


def _first_look(conversion: Conversion, name: str) -> _Read:
    """Read an episode's numbers. Its pictures come too, unless the reader can seek to them later."""
    if not (reader := conversion.reader).seekable:
        return _together(conversion.parts(name))
    runs = batched(range(reader.length(name)), FRAMES_A_PART)
    return _together((conversion.preparation(reader.pick(name, x, pictures=False)) for x in runs), pictures=False)


def _together(parts: Iterable[Episode], pictures: bool = True) -> _Read:
    numbers, images = list[Arrays](), list[Arrays]()
    for part in parts:
        numbers.append(stored_numbers(part) | {keys.TASK_INDEX: np.zeros((len(part), 1), int)})
        if pictures or not images:
            images.append({key: x for key, x in part.columns().items() if key.startswith(keys.rgb(""))})
    joined = ({key: np.concatenate([x[key] for x in own]) for key in own[0]} for own in (numbers, images))
    return _Read(next(joined), next(joined), (part.task, part.lab))


def _joined(key: str, episodes: list[Arrays]) -> np.ndarray:
    """An episode that lacks a column, such as a pose, has NaN there."""
    shape = next(x[key].shape[1:] for x in episodes if key in x)
    return np.concatenate(
        [x[key] if key in x else np.full((len(x[keys.TASK_INDEX]), *shape), np.nan, np.float32) for x in episodes]
    )
