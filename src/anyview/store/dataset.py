"""Read a LeRobot v3 dataset, whoever wrote it."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.store.catalogue import Catalogue, numbers_in, read_table, rows_of
from anyview.store.episodes import Episodes
from anyview.store.streams import Stream


class Dataset(Episodes):
    """Numbers are held in memory, in `columns`, with a row a frame. Images are decoded on request, by `streams`."""

    def __init__(self, root: str | Path, unfinished: bool = False) -> None:
        """With `unfinished`, it opens even if a repair of its calibration was stopped halfway."""
        self.root = Path(root)
        catalogue = Catalogue(self.root, unfinished)
        self.notes, self.fps, self.features = catalogue.notes, catalogue.fps, catalogue.features
        self.tasks, self._untrusted = catalogue.tasks, catalogue.untrusted
        try:
            self.bounds = np.cumsum([0, *map(catalogue.length, range(catalogue.count))])
            self.places = self._load_columns(catalogue)
            self.streams = {
                key: Stream.of(catalogue, key, dict(enumerate(self.places)))
                for key, feature in self.features.items()
                if feature["dtype"] in ("image", "video")
            }
        except KeyError as error:
            raise AnyviewError(f"The metadata in {self.root / 'meta'} lack the entry {error}.") from error
        colour = [key for key, stream in self.streams.items() if not stream.is_depth]
        self.mounts = {name: self.notes.mounts.get(name, "static") for name in keys.cameras_in(colour)}

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def colour_and_depth(
        self, episode: int, camera: str, frames: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        rgb = self.images(keys.rgb(camera), episode, frames)
        return rgb, self.images(keys.depth(camera), episode, frames) if self.has_depth(camera) else None

    def task_and_lab(self, episode: int) -> tuple[str, str | None]:
        return self.tasks[int(self.columns[keys.TASK_INDEX][self.bounds[episode], 0])], self.notes.lab_of(episode)

    def images(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        return self.streams[key].finish(self.streams[key].pick(episode, frames))

    def untrusted(self, cameras: Iterable[str]) -> list[int]:
        """The episodes in which `calibrate` could not vouch for the pose of one of these cameras."""
        return sorted({episode for camera in cameras for episode in self._untrusted.get(camera, ())})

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
