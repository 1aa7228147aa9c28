"""A dataset's episodes as its files have them, where the metadata are lost or wrong. The dataset is not changed."""

import logging
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from anyview.errors import AnyviewError
from anyview.store import layout
from anyview.store.catalogue import Catalogue, count_frames, numbers_in, read_table
from anyview.store.footer import lacks_footer, restore_footer

log = logging.getLogger(__name__)


class SalvagedCatalogue(Catalogue):
    """Lists every episode that the metadata or a data file has. Reading one that is not whole raises an error."""

    def data_file(self, episode: int) -> Path:
        return self._readable(super().data_file(episode))

    def _reconcile(self) -> None:
        if not (files := self.unlisted_files()) and self._episodes.keys() == set(range(self.count)):
            return
        listed = set(self._episodes)
        for path, place in files.items() if listed >= set(range(self.count)) else self._data_files().items():
            with suppress(AnyviewError):
                index = numbers_in(read_table(self._readable(path), ["episode_index"]), "episode_index", (), path)
                for episode, length in np.transpose(np.unique_counts(index)).tolist():
                    self._episodes.setdefault(episode, {"length": length} | _under("data", place))
        if found := sorted(self._episodes.keys() - listed):
            log.info("The metadata of %s lack %d episodes, which are read from its files.", self.root, len(found))
        for key in (key for key, feature in self.features.items() if feature["dtype"] == "video"):
            self._place_in_videos(key, found)
        self.count = max(self.count, max(self._episodes, default=-1) + 1)

    def _rows_in(self, path: Path, columns: list[str]) -> list[dict[str, Any]]:
        try:
            return read_table(path, columns).to_pylist()
        except AnyviewError:
            return []

    def _place_in_videos(self, key: str, episodes: list[int]) -> None:
        """LeRobot appends each episode to the last video, or begins the next. They must fill a video with no gap."""
        prefix, chunk_size = f"videos/{key}", self._info.get("chunks_size", layout.FILES_A_CHUNK)
        for episode in episodes:
            if f"{prefix}/file_index" in self._episodes.get(episode - 1, ()):
                before = self.video(key, episode - 1)
                place, start = before.place, round(before.start * self.fps) + self.length(episode - 1)
                if start >= count_frames(before.path):
                    number = place["chunk_index"] * chunk_size + place["file_index"] + 1
                    place, start = dict(zip(place, divmod(number, chunk_size), strict=True)), 0
            elif episode == 0:
                place, start = layout.place_of(0), 0
            else:
                continue
            if start + self.length(episode) <= count_frames(self._video_file(key, place)):
                self._episodes[episode] |= _under(prefix, place | {"from_timestamp": start / self.fps})
        placed = defaultdict(list)
        for episode in (x for x, entry in self._episodes.items() if f"{prefix}/file_index" in entry):
            placed[self.video(key, episode).path].append(episode)
        # A video may outlast the last episode's data. An import of ours may hold episodes that it left out, anywhere.
        last = None if (self.root / layout.NOTES).exists() else max(self._episodes, default=None)
        for path, own in placed.items():
            guessed = set(own).intersection(episodes)
            if guessed and last not in own and sum(map(self.length, own)) != count_frames(path):
                for episode in guessed:
                    del self._episodes[episode][f"{prefix}/file_index"]

    def _readable(self, path: Path) -> Path:
        if not (path.is_file() and lacks_footer(path)):
            return path
        if not (copy := Path(self._scratch.name, "-".join(path.parts[-2:]))).exists():
            from lerobot.datasets.feature_utils import get_hf_features_from_features

            log.info("%s was not finished, as when LeRobot's writer is stopped before finalize().", path)
            features = {key: x | {"shape": tuple(x["shape"])} for key, x in self.features.items()}
            restore_footer(path, get_hf_features_from_features(features).arrow_schema, copy)
        return copy

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="anyview-")


def _under(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in fields.items()}
