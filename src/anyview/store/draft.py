"""An episode that goes to the disk frame by frame, as it is recorded."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import loky
import numpy as np
import pyarrow as pa

from anyview.episode import keys
from anyview.episode.episode import Episode, Mount
from anyview.errors import AnyviewError
from anyview.files import remove
from anyview.store.encoding import EncodedEpisode, as_png, picture_column, stored_numbers, stored_pictures
from anyview.store.statistics import Statistics, describe_images, merge

Frame = Mapping[str, Any]
_MOST_THREADS = 4


def as_episode(frame: Frame, mounts: Mapping[str, Mount] | None) -> Episode:
    """An episode of one frame. Without `mounts`, every camera in the frame is static."""
    mounts = dict.fromkeys(keys.cameras_in(frame), "static") if mounts is None else mounts
    if lacking := [keys.rgb(name) for name in mounts if keys.rgb(name) not in frame]:
        raise AnyviewError(f"The frame lacks {lacking[0]}. It has: {', '.join(frame)}.")
    episode = Episode.from_columns({key: np.asarray(x)[None] for key, x in frame.items()}, mounts)
    if unknown := frame.keys() - episode.columns().keys():
        raise AnyviewError(f"A dataset has no place for the frame's {min(unknown)!r}.")
    return episode


@dataclass(frozen=True)
class _SpooledPictures:
    folder: Path
    stream: int
    count: int

    def slice(self, offset: int, length: int) -> pa.Array:
        frames = range(offset, min(offset + length, self.count))
        return picture_column(_spool_file(self.folder, self.stream, frame).read_bytes() for frame in frames)


class EpisodeDraft:
    """Takes frames until `keep` adds them to the dataset. `DatasetWriter.episode` makes one.

    `add` writes the pictures raw and returns. Threads compress them meanwhile, and fall behind if they must.
    """

    def __init__(
        self,
        folder: Path,
        mounts: Mapping[str, Mount] | None,
        require_fit: Callable[[Frame], None],
        save: Callable[[EncodedEpisode], None],
    ) -> None:
        self._folder, self._mounts, self._require_fit, self._save = folder, mounts, require_fit, save
        self._length, self._open = 0, False
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._features: dict[str, dict[str, Any]] = {}
        self._numbers: dict[str, list[np.ndarray]] = defaultdict(list)
        self._statistics: dict[str, Statistics] = {}
        self._pending: deque[tuple[str, Future[Statistics]]] = deque()

    def __len__(self) -> int:
        return self._length

    def __enter__(self) -> EpisodeDraft:
        remove(self._folder)
        self._folder.mkdir()
        self._pool = ThreadPoolExecutor(max(1, min(loky.cpu_count() - 1, _MOST_THREADS)))
        self._open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        self._pool.shutdown(cancel_futures=True)
        remove(self._folder)

    def add(self, frame: Frame) -> None:
        """Add one frame's arrays, under their dataset keys. The caller may reuse them afterwards."""
        self._require_open()
        episode, shapes = as_episode(frame, self._mounts), {key: np.shape(x) for key, x in frame.items()}
        if self._length == 0:
            self._require_fit(frame)
            self._shapes, self._mounts = shapes, episode.mounts
        for key in (key for key in self._shapes | shapes if shapes.get(key) != self._shapes.get(key)):
            raise AnyviewError(
                f"Frame {self._length} has {key} of shape {shapes.get(key)}, but the first has {self._shapes.get(key)}."
            )
        spooled = []
        for stream, (key, pictures, self._features[key]) in enumerate(stored_pictures(episode)):
            path = _spool_file(self._folder, stream, self._length)
            path.write_bytes(np.ascontiguousarray(pictures).data)
            spooled.append((key, partial(_compress, path, pictures.dtype, pictures.shape)))
        self._pending += [(key, self._pool.submit(job)) for key, job in spooled]
        for key, values in stored_numbers(episode).items():
            self._numbers[key].append(values)
        self._length += 1

    def keep(self, task: str = "", lab: str | None = None) -> None:
        """Add the frames to the dataset as its next episode. It waits until they are all on the disk."""
        self._require_open()
        if self._length == 0 or self._mounts is None:
            raise AnyviewError("The episode has no frames.")
        while self._pending:
            key, own = self._pending[0][0], self._pending[0][1].result()
            self._statistics[key] = merge(self._statistics[key], own) if key in self._statistics else own
            self._pending.popleft()
        pictures = {key: _SpooledPictures(self._folder, i, self._length) for i, key in enumerate(self._features)}
        numbers = {key: np.concatenate(own) for key, own in self._numbers.items()}
        mounts = dict(self._mounts)
        self._save(
            EncodedEpisode(pictures, self._features, self._statistics, numbers, mounts, self._length, task, lab, {})
        )
        self._open = False

    def _require_open(self) -> None:
        if not self._open:
            raise AnyviewError("A draft takes frames only inside its `with` block, and until it is kept.")


def _spool_file(folder: Path, stream: int, frame: int) -> Path:
    return folder / f"{stream}-{frame}.partial"


def _compress(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> Statistics:
    """Turn a raw picture's file into a PNG, and return its statistics."""
    pictures = np.fromfile(path, dtype).reshape(shape)
    path.unlink()  # Or the file system writes the raw bytes out before it lets them go.
    path.write_bytes(as_png(pictures[0]))
    return describe_images(pictures)
