"""Read a LeRobot v3 dataset, whoever wrote it."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.episode import keys
from anyview.episode.episode import Episode, Mount
from anyview.errors import AnyviewError, require_range
from anyview.files import read_json
from anyview.store import layout
from anyview.store.streams import Stream


class Dataset:
    """Numbers are held in memory, in `columns`, with a row a frame. Images are decoded on request, by `streams`."""

    def __init__(self, root: str | Path, unfinished: bool = False) -> None:
        """With `unfinished`, it opens even if a repair of its calibration was stopped halfway."""
        self.root = Path(root)
        if not (self.root / layout.INFO).is_file():
            raise AnyviewError(f"{root} is not a LeRobot dataset with episodes in it: there is no {layout.INFO}.")
        self.notes = layout.Notes.read(self.root)
        self._repair = layout.read_repair(self.root)
        if not (unfinished or self._repair.get("complete", True)):
            raise AnyviewError(
                f"A repair of {root} was stopped halfway. Run that `anyview calibrate` again, or --undo."
            )
        try:
            self._load(read_json(self.root / layout.INFO))
        except KeyError as error:
            raise AnyviewError(f"The metadata in {self.root / 'meta'} lack the entry {error}.") from error

    def __len__(self) -> int:
        """The number of episodes."""
        return len(self.bounds) - 1

    @property
    def frame_count(self) -> int:
        return int(self.bounds[-1])

    @property
    def mounts(self) -> dict[str, Mount]:
        """Each camera's name and mount."""
        colour = [key for key, stream in self.streams.items() if not stream.is_depth]
        return {name: self.notes.mounts.get(name, "static") for name in keys.cameras_in(colour)}

    def rows(self, episode: int) -> slice:
        require_range("The episode", episode, 0, len(self) - 1)
        return slice(int(self.bounds[episode]), int(self.bounds[episode + 1]))

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def length(self, episode: int) -> int:
        rows = self.rows(episode)
        return rows.stop - rows.start

    def episode(self, episode: int, frames: Sequence[int] | None = None) -> Episode:
        """An episode in memory, or only some of its frames."""
        for frame in frames or ():
            require_range("The frame", frame, 0, self.length(episode) - 1)
        picked = list(range(self.length(episode)) if frames is None else frames)
        columns = {key: values[self.rows(episode)][picked] for key, values in self.columns.items()}
        for name in self.mounts:
            for key in [keys.rgb(name)] + [keys.depth(name)] * self.has_depth(name):
                columns[key] = self.images(key, episode, picked)
        task = self.tasks[int(columns[keys.TASK_INDEX][0, 0])]
        return Episode.from_columns(columns, self.mounts, task, self.notes.lab_of(episode))

    def images(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        return self.streams[key].finish(self.streams[key].pick(episode, frames))

    def untrusted(self, cameras: Iterable[str]) -> list[int]:
        """The episodes in which `calibrate` could not vouch for the pose of one of these cameras."""
        listed = self._repair.get("untrusted", {})
        return sorted({episode for camera in cameras for episode in listed.get(camera, ())})

    def trusted_rows(self, cameras: Iterable[str]) -> np.ndarray:
        rows = np.arange(self.frame_count)
        return rows[~np.isin(self.episode_of(rows), self.untrusted(cameras))]

    def has_depth(self, camera: str) -> bool:
        return keys.depth(camera) in self.streams and self.streams[keys.depth(camera)].is_depth

    def digest(self) -> str:
        """A hash of every number but the pixels. It stays the same when the dataset is moved or copied."""
        digest = hashlib.sha256()
        for key in sorted(self.columns):
            digest.update(self.columns[key].data)
        return digest.hexdigest()[:16]

    def _load(self, info: dict[str, Any]) -> None:
        if not str(info["codebase_version"]).startswith("v3."):
            raise AnyviewError(
                f"{self.root} is a LeRobot {info['codebase_version']} dataset. Convert it to v3.0 with LeRobot first."
            )
        if info["total_episodes"] == 0:
            raise AnyviewError(f"{self.root} has no episodes.")
        self.fps: float = info["fps"]
        self.features: dict[str, dict[str, Any]] = info["features"]
        tasks = _read(self.root / layout.TASKS).to_pandas()
        self.tasks = dict(zip(tasks["task_index"], tasks.index, strict=True))

        videos = [key for key, feature in self.features.items() if feature["dtype"] == "video"]
        wanted = ["episode_index", "length", "data/chunk_index", "data/file_index"]
        wanted += [f"videos/{key}/{name}" for key in videos for name in ("chunk_index", "file_index", "from_timestamp")]
        files = sorted((self.root / layout.EPISODES).parent.parent.glob("*/*.parquet"))
        listed = {row["episode_index"]: row for file in files for row in _read(file, wanted).to_pylist()}
        if absent := sorted(set(range(info["total_episodes"])) - listed.keys()):
            raise AnyviewError(f"{self.root / 'meta/episodes'} does not list episode {absent[0]}. A file is missing.")
        episodes = [listed[number] for number in range(info["total_episodes"])]
        self.bounds = np.cumsum([0, *(episode["length"] for episode in episodes)])

        def path(template: str, episode: dict[str, Any], prefix: str, **more: str) -> Path:
            place = {name: int(episode[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
            return self.root / template.format(**place, **more)

        self.places = self._load_columns([path(info["data_path"], episode, "data") for episode in episodes])
        self.streams: dict[str, Stream] = {}
        for key, feature in self.features.items():
            if feature["dtype"] == "image":
                self.streams[key] = Stream(key, feature, self.places, self.fps)
            elif feature["dtype"] == "video":
                paths = [path(info["video_path"], episode, f"videos/{key}", video_key=key) for episode in episodes]
                starts = [round(episode[f"videos/{key}/from_timestamp"] * self.fps) for episode in episodes]
                self.streams[key] = Stream(key, feature, list(zip(paths, starts, strict=True)), self.fps)

    def _load_columns(self, paths: list[Path]) -> list[tuple[Path, int]]:
        """Fill `columns`, and return each episode's data file with its first row there."""
        self.columns: dict[str, np.ndarray] = {
            key: np.empty((self.frame_count, *feature["shape"]), feature["dtype"])
            for key, feature in self.features.items()
            if feature["dtype"].startswith(("float", "int", "uint", "bool"))
        }
        places = []
        for episode, path in enumerate(paths):
            if episode == 0 or path != paths[episode - 1]:
                table = _read(path, list(self.columns))
                arrays = {key: _numbers(table, key, x.shape[1:], path) for key, x in self.columns.items()}
            rows = self.rows(episode)
            found = np.flatnonzero(arrays["episode_index"] == episode)
            if len(found) != rows.stop - rows.start or len(found) == 0:
                raise AnyviewError(
                    f"{path} has {len(found)} frames of episode {episode}, not {rows.stop - rows.start}."
                )
            for key, values in self.columns.items():
                values[rows] = arrays[key][found]
            places.append((path, int(found[0])))
        return places


def _read(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            return file.read(columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise AnyviewError(
            f"Cannot read {path}: {error} LeRobot's own writer leaves such a file when it is stopped before finalize()."
        ) from error


def _numbers(table: pa.Table, key: str, shape: tuple[int, ...], path: Path) -> np.ndarray:
    if key not in table.column_names:
        raise AnyviewError(f"{path} has no column {key}, which meta/info.json lists.")
    array = table[key].combine_chunks()
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    while pa.types.is_nested(array.type):
        array = array.flatten()
    if len(array) != len(table) * np.prod(shape):
        raise AnyviewError(f"In {path}, some frames' {key} is missing or does not have the shape {shape}.")
    return array.to_numpy(zero_copy_only=False).reshape(len(table), *shape)
