"""LeRobot datasets, v2 and v3, with any key names."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.episode.units import as_metres
from anyview.files import read_json
from anyview.importers.mapping import KeyMap
from anyview.importers.reader import FRAMES_A_PART, Reader, SettingsError, UnalignedEpisode
from anyview.importers.settings import ImportSettings
from anyview.robots.mobile import MOVING_BASE, has_moving_base
from anyview.store import layout
from anyview.store.catalogue import Catalogue, Video, names_in, numbers_in, read_table, rows_of
from anyview.store.salvage import SalvagedCatalogue
from anyview.store.streams import Stream

log = logging.getLogger(__name__)


def is_current(path: Path) -> bool:
    """Whether `path` is a LeRobot dataset, and not one of version 2."""
    if not (path / layout.INFO).is_file():
        return False
    return not str(read_json(path / layout.INFO).get("codebase_version")).startswith("v2.")


class LeRobotReader(Reader):
    seekable = True
    _latest: tuple[int, int, dict[str, np.ndarray]] | None = None
    """The last episode that was read, its first row in its file, and its numbers."""

    def __init__(self, path: Path, settings: ImportSettings) -> None:
        super().__init__(path, settings)
        self._catalogue = catalogue = (SalvagedCatalogue if is_current(path) else _Version2)(path)
        features, notes = catalogue.features, catalogue.notes
        streams = {key: Stream(key, x, {}, 1) for key, x in features.items() if x["dtype"] in ("image", "video")}
        colour = {key: not x.is_depth and features[key]["shape"].count(3) > 0 for key, x in streams.items()}
        self._map = KeyMap(settings, [key for key in catalogue.numbers if key not in layout.BOOKKEEPING], colour)
        for name in self._map.cameras:
            self._settle_depth(keys.depth(name), streams)
        if self._map.unused:
            log.warning("Left out, since anyview does not read them: %s. See --keys.", ", ".join(self._map.unused))
        theirs = {name: key.removeprefix(keys.rgb("")) for name, key in self._map.cameras.items()}
        self._mounts = {name: notes.mounts.get(own, "static") for name, own in theirs.items()}
        self.untrusted = {name: set(map(str, catalogue.untrusted.get(own, ()))) for name, own in theirs.items()}
        self.fps, self.robot, self.in_true_metres = catalogue.fps, notes.robot, notes.in_true_metres
        self.robot_type = read_json(path / layout.INFO).get("robot_type")
        entries = [name for key in (keys.STATE, keys.ACTION) for name in names_in(features.get(key, {}))]
        self.remarks = [MOVING_BASE] if has_moving_base(self.robot_type, entries) else []
        self.action_spec = notes.action_spec if self._map.terms.get(keys.ACTION) == [(keys.ACTION, None)] else None
        self.names = self._map.names({key: own for key, x in features.items() if (own := _labels(x))})

    def episodes(self) -> list[str]:
        return list(map(str, range(self._catalogue.count)))

    def length(self, name: str) -> int:
        return self._catalogue.length(int(name))

    def parts(self, name: str) -> Iterator[Episode]:
        return (self.pick(name, frames) for frames in batched(range(self.length(name)), FRAMES_A_PART))

    def pick(self, name: str, frames: Sequence[int], pictures: bool = True) -> Episode:
        catalogue, episode, sources = self._catalogue, int(name), self._map.sources()
        if self._latest is None or self._latest[0] != episode:
            self._latest = episode, *self._numbers(episode, [*(sources & set(catalogue.numbers)), keys.TASK_INDEX])
        _, first, numbers = self._latest
        columns = {key: values[list(frames)] for key, values in numbers.items()}
        for stream in (
            Stream.of(catalogue, key, {episode: (catalogue.data_file(episode), first)})
            for key in sources - numbers.keys()
        ):
            black = np.broadcast_to(
                np.zeros((), np.float32 if stream.is_depth else np.uint8), (len(frames), *stream.shape)
            )
            columns[stream.key] = stream.finish(stream.pick(episode, frames)) if pictures else black
        columns = self._map(columns)
        for key in map(keys.depth, self._mounts):
            if key in columns and self._map.terms[key][0][0] in numbers:
                columns[key] = as_metres(columns[key].squeeze(), str(self.settings.depth_unit))
                columns[key] = columns[key].reshape(len(frames), *columns[key].shape[-2:])
        task = catalogue.tasks[numbers[keys.TASK_INDEX].flat[0]]
        return UnalignedEpisode.from_columns(columns, self._mounts, task, catalogue.notes.lab_of(episode))

    def videos(self, name: str) -> Mapping[str, Video]:
        firsts = {ours: terms[0][0] for ours, terms in self._map.terms.items()}
        filmed = {ours: key for ours, key in firsts.items() if self._catalogue.features[key]["dtype"] == "video"}
        return {ours: self._catalogue.video(key, int(name)) for ours, key in filmed.items()}

    def _numbers(self, episode: int, wanted: list[str]) -> tuple[int, dict[str, np.ndarray]]:
        """The episode's first row in its data file, and its arrays. Only the row groups that hold it are read."""
        path, features = self._catalogue.data_file(episode), self._catalogue.features
        index = numbers_in(read_table(path, ["episode_index"]), "episode_index", (), path)
        rows, file = rows_of(episode, self._catalogue.length(episode), index, path), pq.read_metadata(path)
        starts = np.cumsum([0, *(file.row_group(i).num_rows for i in range(file.num_row_groups))])
        low, high = np.searchsorted(starts, rows[[0, -1]], side="right") - 1
        table = read_table(path, wanted, list(range(low, high + 1))).take(rows - starts[low])
        return int(rows[0]), {key: numbers_in(table, key, tuple(features[key]["shape"]), path) for key in wanted}

    def _settle_depth(self, ours: str, streams: Mapping[str, Stream]) -> None:
        """Mark as depth what the user says is depth, in the unit that they give."""
        if ours not in self._map.terms:
            return
        feature = self._catalogue.features[key := self._map.terms[ours][0][0]]
        if key in streams and not streams[key].is_depth and (feature["dtype"] == "video" or 3 in feature["shape"]):
            del self._map.terms[ours]
            log.warning("%s is left out: it is stored as colour, which does not keep distances.", key)
        elif feature["dtype"] != "video":
            info = feature.get("info") or {}
            if (unit := self.settings.depth_unit or (key in streams and info.get("depth_unit"))) not in ("m", "mm"):
                raise SettingsError(f"The source does not say what unit {key} is in. Pass --depth-unit m or mm.")
            feature["info"] = info | {"is_depth_map": True, "depth_unit": unit}


class _Version2(Catalogue):
    """Each episode has a data file and videos of its own, and the lists are JSON lines."""

    def data_file(self, episode: int) -> Path:
        return self._file("data_path", episode)

    def video(self, key: str, episode: int) -> Video:
        return Video(
            self._file("video_path", episode, video_key=key), layout.place_of(episode), 0.0, self.features[key]
        )

    def _reconcile(self) -> None:
        """A line that is lost costs only its episode."""

    def _file(self, template: str, episode: int, **more: str) -> Path:
        chunk = episode // self._info["chunks_size"]
        return self.root / self._info[template].format(episode_chunk=chunk, episode_index=episode, **more)

    def _load(self) -> tuple[dict[int, str], dict[int, dict[str, Any]]]:
        tasks = {row["task_index"]: row["task"] for row in self._lines("tasks")}
        return tasks, {row["episode_index"]: {"length": row["length"]} for row in self._lines("episodes")}

    def _lines(self, name: str) -> Iterator[dict[str, Any]]:
        path = self.root / f"meta/{name}.jsonl"
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            try:
                yield from [dict(json.loads(line))] if line.strip() else []
            except ValueError, TypeError:
                log.warning("Line %d of %s is damaged.", number, path)


def _labels(feature: dict[str, Any]) -> list[str] | None:
    """Some datasets nest them, as {"motors": [...]}."""
    names = feature.get("names")
    names = next(iter(names.values()), None) if isinstance(names, dict) else names
    return names if isinstance(names, list) and [len(names)] == list(feature["shape"]) else None
