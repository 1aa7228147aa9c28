"""The frame cache: each stream decoded once into a flat file, from which training reads rows."""

import errno
import hashlib
import logging
import os
import shutil
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from anyview.errors import AnyviewError
from anyview.files import read_json, remove, replacing, write_json
from anyview.store.dataset import Dataset
from anyview.store.streams import Stream
from anyview.workers import in_threads

log = logging.getLogger(__name__)

_VERSION = 1
_LABEL = "cache.json"
_SPARE_BYTES = 2**30  # Left free, for the checkpoints.
_FRAMES_A_READ = 64
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)


class FlatFile:
    """Frames by row. They are read and not mapped, so a process's memory does not grow with the dataset."""

    def __init__(self, path: Path, stream: Stream) -> None:
        self._file, self._stream, self._lock = path.open("rb", buffering=0), stream, threading.Lock()
        weakref.finalize(self, self._file.close)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self._stream.shape), self._stream.dtype)
        with self._lock:
            for row, frame in zip(rows.tolist(), frames, strict=True):
                self._file.seek(row * frame.nbytes)
                if self._file.readinto(frame.data) != frame.nbytes:
                    raise AnyviewError(f"The frame cache {self._file.name} was cut short. Run the command again.")
        return frames


def cache_home() -> Path:
    return Path(os.environ.get("ANYVIEW_CACHE") or user_cache_path("anyview")) / "frames"


def _folder(root: Path) -> Path:
    return cache_home() / _name(str(root.resolve()))


def remembered[T](root: Path, label: object, compute: Callable[[], T]) -> T:
    """Return what `compute` gives, as plain JSON. It is kept under `label` until a file of the dataset changes."""
    path, files = _folder(root).with_suffix(f".{_name(repr(label))}.json"), _fingerprint(root.resolve())
    with suppress(OSError, AnyviewError, KeyError):
        if (known := read_json(path))["files"] == files:
            return known["value"]
    value = compute()
    with suppress(OSError):
        write_json(path, {"files": files, "value": value})
    return value


def open_cache(dataset: Dataset, keys: list[str], episodes: range) -> dict[str, FlatFile]:
    """Open these episodes' stored frames, decoded now if need be. A stream that the disk cannot take is left out."""
    count = int(dataset.bounds[episodes.stop] - dataset.bounds[episodes.start])
    shard = "" if len(episodes) == len(dataset) else f"-{episodes.start}-{episodes.stop}"
    root = dataset.root.resolve()
    folder = _folder(root)
    label = {"format_version": _VERSION, "dataset": str(root), "files": _fingerprint(root)}
    frames: dict[str, FlatFile] = {}
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / _LABEL).exists() or read_json(folder / _LABEL) != label:
                remove(folder)
                _drop_orphans()
                write_json(folder / _LABEL, label)
        for key in keys:
            stream = dataset.streams[key]
            path = folder / (_name(stream.identity) + shard)
            size = count * int(np.prod(stream.shape)) * stream.dtype.itemsize
            with FileLock(path.with_suffix(".lock")):  # Its own, so that processes decode their shards side by side.
                if not path.exists() or path.stat().st_size != size:
                    _decode(dataset, stream, episodes, path, size)
            frames[key] = FlatFile(path, stream)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        log.warning(
            "Cannot cache frames in %s (%s), so they are read straight from the dataset, which is slower. "
            "Set ANYVIEW_CACHE to a folder with room.",
            folder.parent,
            error.strerror,
        )
    return frames


def _decode(dataset: Dataset, stream: Stream, episodes: range, path: Path, size: int) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        if size + _SPARE_BYTES > shutil.disk_usage(path.parent).free:
            raise OSError(errno.ENOSPC, f"{stream.key} needs {size / 1e9:.1f} GB")
        pieces = [
            (episode, start, min(_FRAMES_A_READ, dataset.length(episode) - start))
            for episode in episodes
            for start in range(0, dataset.length(episode), _FRAMES_A_READ)
        ]
        decoded = in_threads(lambda piece: stream.read(*piece), pieces)
        for frames in tqdm(decoded, f"Caching {stream.key}", len(pieces), leave=False, delay=1, disable=None):
            file.write(np.ascontiguousarray(frames).data)


def _fingerprint(root: Path) -> str:
    """Changes when any file is added, removed or written, even with its old size and modification time."""
    files = sorted(path for part in ("meta", "data", "videos") for path in (root / part).rglob("*") if path.is_file())
    return _name(repr([(str(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in files]))


def _drop_orphans() -> None:
    """Free the caches of datasets that have been moved or deleted."""
    for label in cache_home().glob(f"*/{_LABEL}"):
        with suppress(OSError, ValueError):
            if not Path(read_json(label)["dataset"]).exists():
                remove(label.parent)


def _name(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]
