"""Give the pictures of cameras that traded names back to their cameras, in place and without encoding them again.

A journal says where each stream should be, and each file says where its streams are. So a run that was killed is
finished by running it again, and `--undo` asks for every stream to be where it first was.
"""

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Mapping
from itertools import count, pairwise
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.calibration.methods.method import Shot
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.files import lock_folder, read_json, remove, replacing, require_version, write_json
from anyview.store import layout

_JOURNAL, _VERSION = "meta/calibration_streams.json", 1
_SPARE_CHUNKS = 900  # Writers count the videos' chunks up from 0, and never get this far.
_SPAN = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")

Origins = dict[str, dict[str, str]]
"""By episode, then by the key of a stream, the key under which its pictures were first stored."""


def swap_streams(root: Path, swaps: Mapping[Shot, str]) -> None:
    """Give each shot the pictures that are now stored under the name that `swaps` gives it."""
    with lock_folder(root):
        journal, features = _read(root), read_json(root / layout.INFO)["features"]
        before, origins = journal["origins"], {x: dict(own) for x, own in journal["origins"].items()}
        for (camera, episode), other in swaps.items():
            for own, its in ((key(camera), key(other)) for key in (keys.rgb, keys.depth) if key(camera) in features):
                origins.setdefault(str(episode), {})[own] = before.get(str(episode), {}).get(its, its)
        _arrange(root, journal | {"origins": origins})


def finish_swaps(root: Path) -> None:
    """Complete a swap that was stopped halfway."""
    if not _read(root)["complete"]:
        with lock_folder(root):
            _arrange(root, _read(root))


def undo_swaps(root: Path) -> list[str]:
    """Put every stream back where it first was, and return their keys."""
    if not (root / _JOURNAL).exists():
        return []
    with lock_folder(root):
        _arrange(root, (journal := _read(root)) | {"origins": {}})
        remove(root / _JOURNAL)
    return sorted({key for own in journal["origins"].values() for key in own})


def require_swappable(root: Path, swaps: Mapping[Shot, str]) -> None:
    features = read_json(root / layout.INFO)["features"]
    for (camera, _), other in swaps.items():
        for first, second in ((features.get(key(camera)), features.get(key(other))) for key in (keys.rgb, keys.depth)):
            if first is not None and first != second:
                raise AnyviewError(
                    f"Cameras {camera!r} and {other!r} traded names, but are stored in different ways, so their "
                    "pictures cannot be traded back. Nothing is written. Delete those episodes."
                )


def _read(root: Path) -> dict:
    if not (root / _JOURNAL).exists():
        return {"format_version": _VERSION, "name": f"anyview.streams.{uuid4().hex}", "origins": {}, "complete": True}
    require_version(root / _JOURNAL, (journal := read_json(root / _JOURNAL)).get("format_version"), _VERSION)
    return journal


def _arrange(root: Path, journal: dict) -> None:
    write_json(root / _JOURNAL, journal | {"complete": False})
    info = read_json(root / layout.INFO)
    videos = {key for key, feature in info["features"].items() if feature["dtype"] == "video"}

    def pictures(row: pa.Table, own: str, its: str) -> dict[str, pa.ChunkedArray]:
        return {} if own in videos else {own: row[its]}

    def listing(row: pa.Table, own: str, its: str) -> dict[str, pa.ChunkedArray]:
        names = [x.removeprefix(f"stats/{its}/") for x in row.column_names if x.startswith(f"stats/{its}/")]
        columns = {f"stats/{own}/{x}": row[f"stats/{its}/{x}"] for x in names}
        if own in videos:
            span = {x: row[f"videos/{its}/{x}"][0].as_py() for x in _SPAN}
            span |= _linked(root, info["video_path"], own, its, span)
            columns |= {f"videos/{own}/{x}": pa.chunked_array([[value]]) for x, value in span.items()}
        return columns

    for folder, move in [("data", pictures), ("meta/episodes", listing)]:
        for path in sorted((root / folder).glob("*/[!.]*.parquet")):
            _rewrite(path, journal["name"].encode(), journal["origins"], move)
    write_json(root / _JOURNAL, journal | {"complete": True})


Move = Callable[[pa.Table, str, str], dict[str, pa.ChunkedArray]]
"""Gives, for some rows of one episode, the columns with which one stream takes over another's pictures."""


def _rewrite(path: Path, label: bytes, origins: Origins, move: Move) -> None:
    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        now: Origins = json.loads((schema.metadata or {}).get(label, "{}"))
        episodes = {str(x) for x in file.read(["episode_index"])["episode_index"].unique().to_pylist()}
        if (wanted := {x: origins[x] for x in sorted(episodes & origins.keys())}) == now:
            return
        schema = schema.with_metadata((schema.metadata or {}) | {label: json.dumps(wanted)})
        with replacing(path) as draft:
            with pq.ParquetWriter(draft, schema, use_dictionary=False) as writer:
                for table in map(file.read_row_group, range(file.num_row_groups)):
                    cuts = [0, *np.flatnonzero(np.diff(table["episode_index"].to_numpy())) + 1, len(table)]
                    parts = (table.slice(start, stop - start) for start, stop in pairwise(cuts))
                    writer.write_table(pa.concat_tables(_moved(x, now, wanted, move).cast(schema) for x in parts))
            shutil.copymode(path, draft)


def _moved(rows: pa.Table, now: Origins, wanted: Origins, move: Move) -> pa.Table:
    episode, columns = str(rows["episode_index"][0]), dict[str, pa.ChunkedArray]()
    have, want = now.get(episode, {}), wanted.get(episode, {})
    holders = {origin: key for key, origin in have.items()}
    for key in have.keys() | want.keys():
        origin = want.get(key, key)
        if (holder := holders.get(origin, origin)) != key:
            columns |= move(rows, key, holder)
    return pa.table({name: columns.get(name, rows[name]) for name in rows.column_names})


def _linked(root: Path, template: str, own: str, its: str, span: Mapping[str, int]) -> dict[str, int]:
    """Find or make a place for another stream's video among this one's files, since a file's path has its key."""
    chunk, file = span["chunk_index"], span["file_index"]
    video = root / template.format(video_key=its, chunk_index=chunk, file_index=file)
    for number in count(chunk % _SPARE_CHUNKS, _SPARE_CHUNKS):
        path = root / template.format(video_key=own, chunk_index=number, file_index=file)
        if path.exists() and (path.samefile(video) or filecmp.cmp(path, video, shallow=False)):
            break
        if number >= _SPARE_CHUNKS and not path.exists():
            with replacing(path) as draft:
                try:
                    os.link(video, draft)
                except OSError:  # Some file systems have no links.
                    shutil.copyfile(video, draft)
            break
    return {"chunk_index": number}
