"""What a LeRobot v3 dataset's metadata say: its features, and where each episode is. No frame is read here."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.errors import AnyviewError, require_range
from anyview.files import read_json
from anyview.store import layout
from anyview.store.footer import lacks_footer

_MOST_EPISODES = 10**7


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
            require_range(f"total_episodes in {root / layout.INFO}", self.count, 0, _MOST_EPISODES)
            if self.count == 0:
                raise AnyviewError(f"{root} has no episodes.")
            self.tasks, self._episodes = self._load()
            self._reconcile()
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
        if f"videos/{key}/file_index" not in self._entry(episode):
            raise AnyviewError(f"Its video of {key} is missing or unfinished, or its place there is not known.")
        place = self._place(episode, f"videos/{key}")
        start = self._entry(episode)[f"videos/{key}/from_timestamp"]
        return Video(self._video_file(key, place), place, start, self.features[key])

    def unlisted_files(self) -> dict[Path, dict[str, int]]:
        """The data files in which no listed episode is, each with its place. One that our writer is at is not one."""
        listed = {Catalogue.data_file(self, episode) for episode in self._episodes}
        files = {path: place for path, place in self._data_files().items() if path not in listed}
        in_hand = [layout.place_of(episode) for episode in self._being_written()] if files else []
        return {path: place for path, place in files.items() if place not in in_hand}

    def miscounts(self) -> list[str]:
        """Say where the files and the metadata disagree in ways that do not keep the dataset from being read."""
        frames, stated = sum(map(self.length, range(self.count))), self._info.get("total_frames")
        found = [f"No listed episode is in {path.relative_to(self.root)}." for path in self.unlisted_files()]
        if stated not in (None, frames):
            found.append(f"{layout.INFO} counts {stated} frames, but its episodes have {frames}.")
        return found

    def disagreement(self, what: str) -> AnyviewError:
        """An error that says `what` is wrong, the cause if it is known, and the way out."""
        files = [*self._data_files(), *self._lists()]
        cause = "Its files and its metadata disagree"
        if any(map(lacks_footer, files)):
            cause = (
                "A file is unfinished, as when `lerobot-record` is stopped before finalize(), or a copy is cut short"
            )
        return AnyviewError(
            f"{what} {cause}. `anyview import {self.root} --out NEW` recovers every episode that is whole."
        )

    def _reconcile(self) -> None:
        """Refuse a list of episodes that is not the one that `info.json` counts."""
        if lacking := set(range(self.count)) - self._episodes.keys():
            raise self.disagreement(f"{self.root / 'meta'} does not list episode {min(lacking)} of {self.count}.")
        if len(self._episodes) > self.count and self._episodes.keys() - {*range(self.count), *self._being_written()}:
            raise self.disagreement(
                f"{self.root / 'meta'} lists {len(self._episodes)} episodes and counts {self.count}."
            )

    def _being_written(self) -> range:
        """The episodes that our own writer may have begun since `info.json` was read, or was killed in."""
        if not (self.root / layout.NOTES).exists():
            return range(0)
        return range(self.count, read_json(self.root / layout.INFO)["total_episodes"] + 1)

    def _data_files(self) -> dict[Path, dict[str, int]]:
        names = (
            (x, re.fullmatch(r"chunk-(\d+)/file-(\d+)", f"{x.parent.name}/{x.stem}")) for x in self._parquet("data")
        )
        return {path: {"chunk_index": int(x[1]), "file_index": int(x[2])} for path, x in names if x}

    def _lists(self) -> list[Path]:
        return self._parquet("meta/episodes")

    def _parquet(self, folder: str) -> list[Path]:
        return sorted((self.root / folder).glob("*/[!.]*.parquet"))

    def _video_file(self, key: str, place: dict[str, int]) -> Path:
        return self.root / self._info["video_path"].format(video_key=key, **place)

    def _entry(self, episode: int) -> dict[str, Any]:
        if episode not in self._episodes:
            raise AnyviewError(f"{self.root / 'meta'} does not list episode {episode}, and no file has it whole.")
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
        episodes = {row["episode_index"]: row for file in self._lists() for row in self._rows_in(file, wanted)}
        return dict(zip(tasks["task_index"], tasks.index, strict=True)), episodes

    def _rows_in(self, path: Path, columns: list[str]) -> list[dict[str, Any]]:
        try:
            return read_table(path, columns).to_pylist()
        except AnyviewError as error:
            raise self.disagreement(str(error)) from error


def count_frames(video: Path) -> int:
    """The frames that a video's index lists, or 0 if it cannot be opened."""
    try:
        with av.open(str(video)) as container:
            count = container.streams.video[0].frames or sum(packet.size > 0 for packet in container.demux(video=0))
    except OSError, IndexError, av.FFmpegError:
        return 0
    return count


def names_in(feature: dict[str, Any]) -> list[str]:
    """The names of a feature's entries, which older datasets keep under a key such as "motors"."""
    names = feature.get("names")
    return [str(name) for name in (next(iter(names.values()), []) if isinstance(names, dict) else names or [])]


def read_table(path: Path, columns: list[str] | None = None, groups: list[int] | None = None) -> pa.Table:
    """Read columns of a Parquet file. With `groups`, only those row groups."""
    try:
        with pq.ParquetFile(path) as file:
            groups = list(range(file.num_row_groups)) if groups is None else groups
            return file.read_row_groups(groups, columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise AnyviewError(f"Cannot read {path}: {str(error).rstrip('. ')}.") from error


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
