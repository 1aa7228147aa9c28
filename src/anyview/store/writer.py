"""Write a LeRobot v3 dataset that stays readable whenever the writer is killed.

Each episode gets files of its own, and counts only once `info.json`, which is replaced last, says so.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Episode
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError, require_range
from anyview.files import claim, read_json, replacing, write_json
from anyview.store import layout
from anyview.store.catalogue import Video
from anyview.store.encoding import EncodedEpisode, EncodedVideo, as_table, encode, encode_numbers
from anyview.store.statistics import Statistics, merge

_ROWS_A_GROUP = 64  # A direct read of one frame loads this many.


class DatasetWriter:
    """Use in a `with` block, and `add` episodes one by one. `names` labels the entries of vector features."""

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
        self._notes = layout.Notes(action_spec, robot, dict(source or {}))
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

    def __len__(self) -> int:
        return self._info["total_episodes"]

    def __enter__(self) -> DatasetWriter:
        fixed = {key: value for key, value in self._notes.as_dict().items() if key not in ("mounts", "labs")}
        with ExitStack() as stack:
            stack.enter_context(claim(self.root, layout.NOTES, fixed, self._resume))
            if (self.root / layout.INFO).exists():
                self._take_up()
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def add(self, episode: Episode | EncodedEpisode, origin: str | None = None) -> None:
        """`origin` is saved in the same step as the episode, so a job that resumes can tell what it has done."""
        episode = encode(episode) if isinstance(episode, Episode) else episode
        number, first = len(self), self._info["total_frames"]
        tasks = list(dict.fromkeys([*self._tasks, episode.task]))
        columns, features, statistics = dict(episode.columns), dict(episode.features), dict(episode.statistics)
        frames = np.arange(episode.length)
        for key, values in {
            "timestamp": (frames / self._info["fps"]).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, number),
            "index": first + frames,
            "task_index": np.full_like(frames, tasks.index(episode.task)),
        }.items():
            columns[key], features[key], statistics[key] = encode_numbers(values)
        self._require_same(features)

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
        for path, table in [(layout.DATA, as_table(columns, features)), (layout.EPISODES, pa.Table.from_pylist([row]))]:
            with replacing(self.root / path.format(**place)) as draft:
                pq.write_table(table, draft, row_group_size=_ROWS_A_GROUP, use_dictionary=False, write_statistics=False)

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
        self.origins.append(origin)

    def _copy(self, key: str, video: Video) -> None:
        """Once for all the episodes in it, unless the source has been mended since."""
        path, source = self.root / layout.VIDEO.format(video_key=key, **video.place), video.path.stat()
        if not path.exists() or path.stat().st_size != source.st_size or path.stat().st_mtime < source.st_mtime:
            with replacing(path) as draft:
                shutil.copyfile(video.path, draft)

    def _including(self, statistics: dict[str, Statistics]) -> dict[str, Statistics]:
        return {key: merge(total, statistics[key]) for key, total in self._statistics.items()} or statistics

    def _require_same(self, features: dict[str, dict[str, Any]]) -> None:
        before, now = (
            {key: f["shape"] for key, f in x.items()} for x in (self._info.get("features", features), features)
        )
        for key in before | now:
            if before.get(key) != now.get(key):
                raise AnyviewError(
                    f"Episode {len(self)} has {key} of shape {now.get(key)}, but the episodes before it have "
                    f"{before.get(key)}. A dataset's episodes must have the same cameras, sizes and arrays."
                )

    def _take_up(self) -> None:
        """Go on after the last episode that counted. Whatever a killed writer left of the next one is written over."""
        info = read_json(self.root / layout.INFO)
        if info["fps"] != self._info["fps"]:
            raise AnyviewError(f"{self.root} runs at {info['fps']} frames a second, not {self._info['fps']}.")
        self._info, self._notes = info, layout.Notes.read(self.root)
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
                if column.startswith("stats/"):
                    _, key, name = column.split("/")
                    statistics[key][name] = np.array(value)
            self._statistics = self._including(statistics)
