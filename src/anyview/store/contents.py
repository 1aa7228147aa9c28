"""A hash of a dataset's pictures, which stays the same when it is moved, copied or recalibrated."""

import hashlib
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from anyview.store.cache import remembered
from anyview.store.catalogue import read_table
from anyview.store.dataset import Dataset
from anyview.store.streams import Stream
from anyview.workers import in_threads


def pictures_digest(dataset: Dataset, keys: Iterable[str]) -> str:
    """Hash the stored streams among `keys`. The result is kept beside the frame cache until any file changes."""
    streams = [dataset.streams[key] for key in sorted(set(keys) & dataset.streams.keys())]
    return remembered(dataset.root, [stream.key for stream in streams], partial(_digest, streams))


def _digest(streams: list[Stream]) -> str:
    parts = [[list(in_threads(partial(_file_digest, x), x.files)), x.layout] for x in streams]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _file_digest(stream: Stream, path: Path) -> str:
    if stream.is_video:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for group in range(pq.read_metadata(path).num_row_groups):
        for cell in read_table(path, [stream.key], [group])[stream.key]:
            digest.update(cell["bytes"].as_py() or b"")
    return digest.hexdigest()
