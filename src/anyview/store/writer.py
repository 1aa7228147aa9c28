"""Write a LeRobot v3 dataset that stays readable whenever the writer is killed.

Each episode gets files of its own, and counts only once `info.json`, which is replaced last, says so.
"""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Episode, Mount
from anyview.errors import AnyviewError, require_range
from anyview.files import claim, read_json, remove, replacing, write_json
from anyview.robots.model import Robot
from anyview.store import layout, repairs
from anyview.store.additions import Repair, carried_over
from anyview.store.catalogue import Video
from anyview.store.columns import drop_uncounted, rewrite_columns
from anyview.store.dataset import Dataset
from anyview.store.draft import EpisodeDraft, Frame, as_episode
from anyview.store.encoding import EncodedEpisode, EncodedVideo, as_table, encode, encode_numbers, outline
from anyview.store.statistics import Statistics, merge

_ROWS_A_GROUP = 64  # A direct read of one frame loads this many.
_VALUES_A_GROUP = 2**24  # Fewer rows where pictures are large, since a group is held several times over to be written.
_SAME_HAND = 0.002  # Metres.
_SPOOL = ".episode.partial"


class DatasetWriter:
    """Writes episodes one by one inside a `with` block: whole with `add`, or frame by frame with `episode`.

    Args:
        root: The dataset's folder.
        fps: Frames a second.
        action_spec: What the actions mean.
        robot: The model whose joints the joint positions are.
        names: By key, labels for the entries of vector features.
        source: The settings of whatever makes the dataset. Resuming needs the same.
        resume: Add to the dataset that is at `root` already.
        robot_type: LeRobot's name for the robot.
    """

    def __init__(
        self,
        root: str | Path,
        fps: float,
        action_spec: ActionSpec | None = None,
        robot: Robot | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        source: Mapping[str, Any] | None = None,
        resume: bool = False,
        robot_type: str | None = None,
    ) -> None:
        require_range("The frame rate", fps, 1)
        self.root, self._names, self._resume = Path(root), names or {}, resume
        self._notes = layout.Notes(action_spec, robot and robot.without_meshes(), dict(source or {}))
        self._info: dict[str, Any] = {
            "codebase_version": layout.LEROBOT_VERSION,
            "robot_type": robot_type if robot is None else robot.name,
            "fps": fps,
            "total_episodes": 0,
            "total_frames": 0,
            "total_tasks": 0,
            "chunks_size": layout.FILES_A_CHUNK,
            "data_path": layout.DATA,
            "video_path": None,
        }
        self.origins: list[str | None] = []
        """What each episode was added with."""
        self._tasks: list[str] = []
        self._statistics: dict[str, Statistics] = {}
        self._bounds = [0]
        self._last: dict[str, np.ndarray] = {}
        """The numbers of the last frame."""
        self._repair = Repair({}, None)
        self._originals: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self._info["total_episodes"]

    def __enter__(self) -> DatasetWriter:
        if self._resume and (before := layout.Notes.read(self.root).robot) and self._notes.robot:
            self._notes.robot = _same_robot(before, self._notes.robot, self.root)
        fixed = {key: value for key, value in self._notes.as_dict().items() if key not in ("mounts", "labs")}
        with ExitStack() as stack:
            stack.enter_context(claim(self.root, layout.NOTES, fixed, self._resume))
            remove(self.root / _SPOOL)
            if (self.root / layout.INFO).exists():
                self._take_up()
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def episode(self, mounts: Mapping[str, Mount] | None = None) -> EpisodeDraft:
        """Begin an episode that streams to the disk. Leaving its `with` block without `keep` discards it."""
        return EpisodeDraft(self.root / _SPOOL, mounts, partial(self.require_fit, mounts=mounts), self.add)

    def require_fit(self, frame: Frame, mounts: Mapping[str, Mount] | None = None) -> None:
        """Refuse now, with nothing written, if an episode of frames like this one could not be added."""
        self._fitted(outline(as_episode(frame, mounts)))

    def add(self, episode: Episode | EncodedEpisode, origin: str | None = None) -> None:
        """Add an episode. `origin` is saved in the same step, so a job that resumes can tell what it has done."""
        episode = encode(episode) if isinstance(episode, Episode) else episode
        numbers = self._fitted(episode)
        if self._last and (new := [key for key in numbers if key not in self._last]):
            self._add_to_earlier({key: numbers[key][0] for key in new}, episode.mounts)
        number, first = len(self), self._info["total_frames"]
        tasks = list(dict.fromkeys([*self._tasks, episode.task]))
        columns, features, statistics = dict(episode.pictures), dict(episode.features), dict(episode.statistics)
        frames = np.arange(episode.length)
        numbers |= {
            "timestamp": (frames / self._info["fps"]).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, number),
            "index": first + frames,
            "task_index": np.full_like(frames, tasks.index(episode.task)),
        }
        for key, values in numbers.items():
            columns[key], features[key], statistics[key] = encode_numbers(values)
        order = self._info.get("features", features)  # LeRobot wants the columns of every file in one order.
        columns = {key: columns[key] for key in order if key in columns}

        if tasks != self._tasks:
            with replacing(self.root / layout.TASKS) as draft:
                pd.DataFrame({"task_index": range(len(tasks))}, index=pd.Index(tasks, name="task")).to_parquet(draft)
        if number == 0 or episode.lab != self._notes.lab_of(number):
            self._notes.labs.append((number, episode.lab))
            self._notes.mounts = episode.mounts
            write_json(self.root / layout.NOTES, self._notes.as_dict())

        place = layout.place_of(number)
        row = {"episode_index": number, "tasks": [episode.task], "length": episode.length}
        row |= {"dataset_from_index": first, "dataset_to_index": first + episode.length}
        row |= {f"{folder}/{name}": value for folder in ("data", "meta/episodes") for name, value in place.items()}
        row |= {} if origin is None else {layout.ORIGIN: origin}
        for key, video in episode.videos.items():
            if isinstance(video, EncodedVideo):
                file, start = place, 0.0
                with replacing(self.root / layout.VIDEO.format(video_key=key, **place)) as draft:
                    draft.write_bytes(video.data)
            else:
                file, start = video.place, video.start
                self._copy(key, video)
            span = {"from_timestamp": start, "to_timestamp": start + episode.length / self._info["fps"]}
            row |= {f"videos/{key}/{name}": value for name, value in (file | span).items()}
        row |= {f"stats/{key}/{name}": x.tolist() for key, stats in statistics.items() for name, x in stats.items()}
        values_a_frame = sum(int(np.prod(features[key]["shape"])) for key in columns)
        rows = min(max(_VALUES_A_GROUP // values_a_frame, 1), _ROWS_A_GROUP)
        groups = (
            as_table({key: x.slice(start, rows) for key, x in columns.items()}, features)
            for start in range(0, episode.length, rows)
        )
        _write_tables(self.root / layout.DATA.format(**place), groups)
        _write_tables(self.root / layout.EPISODES.format(**place), [pa.Table.from_pylist([row])])
        bounds, originals = [*self._bounds, first + episode.length], self._originals_with(episode, numbers)
        if originals:
            repairs.write_originals(self.root, np.array(bounds), originals)

        totals = self._including(statistics)
        write_json(self.root / layout.STATS, {key: {n: x.tolist() for n, x in s.items()} for key, s in totals.items()})
        for key in features.keys() & self._names.keys():
            features[key] = features[key] | {"names": list(self._names[key])}
        info = self._info | {
            "total_episodes": number + 1,
            "total_frames": first + episode.length,
            "total_tasks": len(tasks),
            "video_path": layout.VIDEO if episode.videos else None,
            "splits": {"train": f"0:{number + 1}"},
            "features": self._info.get("features", features),
        }
        write_json(self.root / layout.INFO, info)
        self._info, self._tasks, self._statistics = info, tasks, totals
        self._bounds, self._originals, self._last = bounds, originals, {key: x[-1] for key, x in numbers.items()}
        self.origins.append(origin)

    def _copy(self, key: str, video: Video) -> None:
        """Once for all the episodes in it, unless the source has been mended since."""
        path, source = self.root / layout.VIDEO.format(video_key=key, **video.place), video.path.stat()
        if not path.exists() or path.stat().st_size != source.st_size or path.stat().st_mtime < source.st_mtime:
            with replacing(path) as draft:
                shutil.copyfile(video.path, draft)

    def _including(self, statistics: dict[str, Statistics]) -> dict[str, Statistics]:
        return {key: merge(total, statistics[key]) for key, total in self._statistics.items()} or statistics

    def _fitted(self, episode: EncodedEpisode) -> dict[str, np.ndarray]:
        """The episode's numbers as they will be stored. Only calibration may differ from the episodes before it."""
        if not self._last:
            return dict(episode.numbers)
        recorded = {key: x for key, x in self._last.items() if key not in self._originals}
        recorded |= {key: x[-1] for key, x in self._originals.items() if len(x)}
        numbers = carried_over(episode.numbers, episode.length, episode.mounts, recorded, self._last, self._repair)
        before = {key: x["shape"] for key, x in self._info["features"].items() if key not in layout.BOOKKEEPING}
        now = {key: x["shape"] for key, x in episode.features.items()}
        now |= {key: list(x.shape[1:] or (1,)) for key, x in numbers.items()}
        optional = {key(name) for name in episode.mounts for key in (keys.intrinsics, keys.extrinsics)} - before.keys()
        for key in (key for key in before | now if before.get(key) != now.get(key) and key not in optional):
            raise AnyviewError(
                f"Episode {len(self)} has {_shape(key, now)}, but the episodes before it have {_shape(key, before)}. "
                "A dataset's episodes must have the same cameras, sizes and arrays."
            )
        for key in (key for key, x in episode.features.items() if x["dtype"] != self._info["features"][key]["dtype"]):
            raise AnyviewError(
                f"{self.root} stores {key} as {self._info['features'][key]['dtype']}s, and this does not."
            )
        for name in (name for name, mount in episode.mounts.items() if self._notes.mounts.get(name, mount) != mount):
            raise AnyviewError(f"Camera {name!r} is {self._notes.mounts[name]} in {self.root}, and now it is not.")
        return numbers

    def _add_to_earlier(self, first: dict[str, np.ndarray], cameras: Iterable[str]) -> None:
        """Give the episodes so far the calibration columns of a frame: its lenses, and no pose."""
        dataset, poses = Dataset(self.root), set(map(keys.extrinsics, cameras))
        rows = {key: np.full_like(x, np.nan) if key in poses else x for key, x in first.items()}
        rewrite_columns(dataset, {key: np.repeat(x[None], dataset.frame_count, 0) for key, x in rows.items()})
        self._take_up()

    def _originals_with(self, episode: EncodedEpisode, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What `calibrate --undo` restores, with this episode as it was recorded."""
        recorded, originals = stored | episode.numbers, dict(self._originals)
        for key, before in (item for item in self._originals.items() if len(item[1])):
            flat = recorded[key].reshape(episode.length, -1)[:, : before[0].size]  # They may have been flat, or 3×4.
            originals[key] = np.concatenate([before, flat.reshape(-1, *before.shape[1:])])
        return originals

    def _take_up(self) -> None:
        """Go on after the last episode that counted. Whatever a killed writer left of the next one is written over."""
        info = read_json(self.root / layout.INFO)
        if info["fps"] != self._info["fps"]:
            raise AnyviewError(f"{self.root} runs at {info['fps']} frames a second, not {self._info['fps']}.")
        dataset = Dataset(self.root)
        self._info, self._notes, self.origins, self._statistics = info, dataset.notes, [], {}
        self._notes.labs = [(first, lab) for first, lab in self._notes.labs if first < len(self)]
        write_json(self.root / layout.NOTES, self._notes.as_dict())
        self._tasks = list(pd.read_parquet(self.root / layout.TASKS).index[: info["total_tasks"]])
        for number in range(len(self)):
            path = self.root / layout.EPISODES.format(**layout.place_of(number))
            rows = pq.ParquetFile(path).read().to_pylist() if path.exists() else []
            if [row["episode_index"] for row in rows] != [number]:
                raise AnyviewError(f"Another program has rearranged {self.root}, so anyview will not add to it.")
            self.origins.append(rows[0].get(layout.ORIGIN))
            statistics: dict[str, Statistics] = {key: {} for key in info["features"]}
            for column, value in rows[0].items():
                if column.startswith("stats/") and (key := column.split("/")[1]) in statistics:
                    statistics[key][column.split("/")[2]] = np.array(value)
            self._statistics = self._including(statistics)
        drop_uncounted(dataset)
        if stray := set(pq.read_schema(dataset.places[0][0]).names) - info["features"].keys():
            rewrite_columns(dataset, dict.fromkeys(stray))  # A writer was killed in `_add_to_earlier`.
        self._bounds, self._last = dataset.bounds.tolist(), {key: x[-1] for key, x in dataset.columns.items()}
        self._repair, self._originals = Repair.read(self.root, self._notes.robot), repairs.read_originals(dataset)


def _same_robot(before: Robot, now: Robot, root: Path) -> Robot:
    """`before` if both move the same hand alike, since another release may describe one robot in other links."""
    if len(before.joints) != len(now.joints):
        return now
    angles = np.random.default_rng(0).uniform(-1, 1, (4, len(now.joints)))
    if np.allclose(before.base_from_ee(angles), now.base_from_ee(angles), atol=_SAME_HAND):
        return before
    if before.end_effector != now.end_effector:
        raise AnyviewError(
            f"{root} was begun with the end effector {before.end_effector!r}, not {now.end_effector!r}. "
            "Name that one to resume."
        )
    return now


def _shape(key: str, shapes: Mapping[str, list[int]]) -> str:
    return f"{key} of shape {shapes[key]}" if key in shapes else f"no {key}"


def _write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write a Parquet file with a row group for each table, holding one at a time."""
    with replacing(path) as draft, ExitStack() as stack:
        file = None
        for table in tables:
            file = file or stack.enter_context(
                pq.ParquetWriter(draft, table.schema, use_dictionary=False, write_statistics=False)
            )
            file.write_table(table)
