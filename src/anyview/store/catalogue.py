"""What a LeRobot v3 dataset's metadata say: its features, and where each episode is. No frame is read here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.store import layout


@dataclass(frozen=True)
class Video:
    """A video file, which may hold other episodes too, and the second at which one episode starts in it."""

    path: Path
    place: dict[str, int]
    """The file's chunk_index and file_index."""
    start: float
    feature: dict[str, Any]


class Catalogue:
    def __init__(self, root: Path, unfinished: bool = False) -> None:
        """With `unfinished`, it opens even if a repair of the dataset's calibration was stopped halfway."""
        if not (root / layout.INFO).is_file():
            raise AnyviewError(f"{root} is not a LeRobot dataset with episodes in it: there is no {layout.INFO}.")
        self.root, self.notes, repair = root, layout.Notes.read(root), layout.read_repair(root)
        if not (unfinished or repair.get("complete", True)):
            raise AnyviewError(
                f"A repair of {root} was stopped halfway. Run that `anyview calibrate` again, or --undo."
            )
        self.repair = repair
        self.untrusted: dict[str, list[int]] = repair.get("untrusted", {})
        self._info = read_json(root / layout.INFO)
        try:
            self.fps: float = self._info["fps"]
            self.features: dict[str, dict[str, Any]] = self._info["features"]
            self.count: int = self._info["total_episodes"]
            if self.count == 0:
                raise AnyviewError(f"{root} has no episodes.")
            self.tasks, self._episodes = self._load()
            self.data_file(next(iter(self._episodes), 0))
        except KeyError as error:
            raise AnyviewError(f"The metadata in {root / 'meta'} lack the entry {error}.") from error

    @property
    def numbers(self) -> list[str]:
        """The keys of the features that are arrays of numbers."""
        return [key for key, x in self.features.items() if x["dtype"].startswith(("float", "int", "uint", "bool"))]

    def length(self, episode: int) -> int:
        return self._entry(episode)["length"]

    def data_file(self, episode: int) -> Path:
        return self.root / self._info["data_path"].format(**self._place(episode, "data"))

    def video(self, key: str, episode: int) -> Video:
        place = self._place(episode, f"videos/{key}")
        path = self.root / self._info["video_path"].format(video_key=key, **place)
        return Video(path, place, self._entry(episode)[f"videos/{key}/from_timestamp"], self.features[key])

    def _entry(self, episode: int) -> dict[str, Any]:
        if episode not in self._episodes:
            raise AnyviewError(f"{self.root / 'meta'} does not list episode {episode}. A file is missing.")
        return self._episodes[episode]

    def _place(self, episode: int, prefix: str) -> dict[str, int]:
        return {name: int(self._entry(episode)[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}

    def _load(self) -> tuple[dict[int, str], dict[int, dict[str, Any]]]:
        """The tasks and the episodes, each by its index."""
        if not str(version := self._info["codebase_version"]).startswith("v3."):
            raise AnyviewError(f"{self.root} is a LeRobot {version} dataset. Convert it with `anyview import`.")
        tasks = read_table(self.root / layout.TASKS).to_pandas()
        videos = [key for key, feature in self.features.items() if feature["dtype"] == "video"]
        wanted = ["episode_index", "length", "data/chunk_index", "data/file_index"]
        wanted += [f"videos/{key}/{name}" for key in videos for name in ("chunk_index", "file_index", "from_timestamp")]
        files = sorted((self.root / layout.EPISODES).parent.parent.glob("*/*.parquet"))
        episodes = {row["episode_index"]: row for file in files for row in self._rows_in(file, wanted)}
        return dict(zip(tasks["task_index"], tasks.index, strict=True)), episodes

    def _rows_in(self, path: Path, columns: list[str]) -> list[dict[str, Any]]:
        return read_table(path, columns).to_pylist()


def names_in(feature: dict[str, Any]) -> list[str]:
    """The names of a feature's entries, which older datasets keep under a key such as "motors"."""
    names = feature.get("names")
    return [str(name) for name in (next(iter(names.values()), []) if isinstance(names, dict) else names or [])]


def read_table(path: Path, columns: list[str] | None = None, groups: list[int] | None = None) -> pa.Table:
    """With `groups`, only those row groups."""
    try:
        with pq.ParquetFile(path) as file:
            groups = list(range(file.num_row_groups)) if groups is None else groups
            return file.read_row_groups(groups, columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise AnyviewError(
            f"Cannot read {path}: {error} LeRobot's own writer leaves such a file when it is stopped before finalize()."
        ) from error


def numbers_in(table: pa.Table, key: str, shape: tuple[int, ...], path: Path) -> np.ndarray:
    if key not in table.column_names:
        raise AnyviewError(f"{path} has no column {key}, which meta/info.json lists.")
    array = table[key].combine_chunks()
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    while pa.types.is_nested(array.type):
        array = array.flatten()
    if len(array) != len(table) * np.prod(shape):
        raise AnyviewError(f"In {path}, some frames' {key} is missing or does not have the shape {shape}.")
    return array.to_numpy(zero_copy_only=False).reshape(len(table), *shape)


def rows_of(episode: int, length: int, episode_index: np.ndarray, path: Path) -> np.ndarray:
    """Where an episode is in the data file at `path`, whose column `episode_index` is."""
    found = np.flatnonzero(episode_index == episode)
    if len(found) != length or length == 0:
        raise AnyviewError(f"{path} has {len(found)} frames of episode {episode}, not {length}.")
    return found
