"""Read a LeRobot v3 dataset, whoever wrote it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from anyview.episode import keys
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.store.catalogue import Catalogue, count_frames, names_in, numbers_in, read_table, rows_of
from anyview.store.episodes import EpisodeSource
from anyview.store.layout import INFO, read_repair
from anyview.store.streams import Stream

log = logging.getLogger(__name__)

_MOUNT_FRAMES = 4096
_CLEARLY = 4  # Times stiller in the hand's frame than in the base's.


class Dataset(EpisodeSource):
    """A LeRobot v3 dataset. Numbers are in `columns`, with a row a frame, and `streams` decode images on request."""

    fps: float

    def __init__(self, root: str | Path, unfinished: bool = False) -> None:
        """Open the folder `root`. With `unfinished`, it opens even if a repair of it was stopped halfway."""
        self.root = Path(root)
        self._catalogue = catalogue = Catalogue(self.root, unfinished)
        self.notes, self.fps, self.features = catalogue.notes, catalogue.fps, catalogue.features
        self.robot_type = read_json(self.root / INFO).get("robot_type")
        self.tasks, self._untrusted = catalogue.tasks, catalogue.untrusted
        try:
            self.bounds = np.cumsum([0, *map(catalogue.length, range(catalogue.count))])
            try:
                self.places = self._load_columns(catalogue)
            except AnyviewError as error:
                raise catalogue.disagreement(str(error)) from error
            self.streams = {
                key: Stream.of(catalogue, key, dict(enumerate(self.places)))
                for key, feature in self.features.items()
                if feature["dtype"] in ("image", "video")
            }
        except KeyError as error:
            raise AnyviewError(f"The metadata in {self.root / 'meta'} lack the entry {error}.") from error
        colour = [key for key, stream in self.streams.items() if not stream.is_depth]
        self.mounts = {name: self.notes.mounts.get(name, "static") for name in keys.cameras_in(colour)}
        # LeRobot's editing tools do not copy the notes.
        self.mounts |= {name: "wrist" for name in self.mounts.keys() - self.notes.mounts if self.follows_hand(name)}
        if read_repair(self.root) != catalogue.repair:
            raise AnyviewError(f"`calibrate` changed {self.root} while it was being read. Run this command again.")
        for sentence in catalogue.miscounts():
            log.warning("In %s: %s", self.root, sentence)

    def disagreements(self) -> list[tuple[list[int], str]]:
        """Compare the files with the metadata, videos included. Returns each fault's episodes and its description."""
        catalogue, short = self._catalogue, defaultdict(list)
        frames_in = cache(count_frames)
        for key in (key for key, feature in self.features.items() if feature["dtype"] == "video"):
            for episode in range(len(self)):
                video = catalogue.video(key, episode)
                if round(video.start * self.fps) + self.length(episode) > frames_in(video.path):
                    short[video.path.relative_to(self.root)].append(episode)
        found = [(episodes, f"{path} is missing, damaged or too short.") for path, episodes in short.items()]
        found += [([], sentence) for sentence in catalogue.miscounts()]
        return [(episodes, str(catalogue.disagreement(what))) for episodes, what in found]

    def size(self, camera: str) -> tuple[int, int]:
        return self.streams[keys.rgb(camera)].size

    def names(self, key: str) -> Sequence[str]:
        return names_in(self.features.get(key, {}))

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return self.tasks[int(self.columns[keys.TASK_INDEX][self.bounds[episode], 0])], self.notes.lab_of(episode)

    def images(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        return self.streams[key].finish(self.streams[key].pick(episode, frames))

    def untrusted(self, cameras: Iterable[str]) -> list[int]:
        """The episodes in which one of these cameras has no pose, or one that `calibrate` could not vouch for."""
        episodes: set[int] = set()
        for camera in cameras:
            episodes.update(self._untrusted.get(camera, ()))
            if (poses := self.columns.get(keys.extrinsics(camera))) is not None:
                unknown = np.isnan(poses).reshape(len(poses), -1).all(1)
                episodes.update(np.unique(self.episode_of(np.flatnonzero(unknown))).tolist())
        return sorted(episodes)

    def trusted_rows(self, cameras: Iterable[str]) -> np.ndarray:
        rows = np.arange(self.frame_count)
        return rows[~np.isin(self.episode_of(rows), self.untrusted(cameras))]

    def has_depth(self, camera: str) -> bool:
        return keys.depth(camera) in self.streams and self.streams[keys.depth(camera)].is_depth

    def variant(self) -> str:
        """What tells its numbers from the stored ones, which `digest` hashes. Empty if they are the same."""
        return ""

    def follows_hand(self, camera: str) -> bool:
        """Tell whether a camera's stored poses move with an end effector."""
        every = self.columns.get(keys.EE_POSES)
        hands = [self.columns.get(keys.EE_POSE)] if every is None else every.swapaxes(0, 1)
        return any(self._follows(self.columns.get(keys.extrinsics(camera)), x) for x in hands)

    def _follows(self, poses: np.ndarray | None, hands: np.ndarray | None) -> bool:
        if poses is None or hands is None or not poses.shape[1:] == hands.shape[1:] == (4, 4):
            return False
        rows = np.flatnonzero(np.isfinite(poses + hands).all((1, 2)))
        rows = rows[evenly(len(rows), _MOUNT_FRAMES)]
        if not (neighbours := np.diff(self.episode_of(rows)) == 0).any():
            return False
        poses, hands = poses[rows].astype(float), hands[rows].astype(float)
        in_base, in_hand = (
            np.abs(np.diff(x, axis=0))[neighbours].mean() for x in (poses, np.linalg.pinv(hands) @ poses)
        )
        return bool(in_hand < in_base / _CLEARLY)

    def _load_columns(self, catalogue: Catalogue) -> list[tuple[Path, int]]:
        """Fill `columns`, and return each episode's data file with its first row there."""
        self.columns = {
            key: np.empty((self.frame_count, *self.features[key]["shape"]), self.features[key]["dtype"])
            for key in catalogue.numbers
        }
        places: list[tuple[Path, int]] = []
        for episode, path in enumerate(map(catalogue.data_file, range(len(self)))):
            if episode == 0 or path != places[-1][0]:
                table = read_table(path, list(self.columns))
                arrays = {key: numbers_in(table, key, x.shape[1:], path) for key, x in self.columns.items()}
            found = rows_of(episode, self.length(episode), arrays["episode_index"], path)
            for key, values in self.columns.items():
                values[self.rows(episode)] = arrays[key][found]
            places.append((path, int(found[0])))
        return places
