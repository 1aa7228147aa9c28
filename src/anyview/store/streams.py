"""Decode one camera's colour or depth, as LeRobot stores them: images inside the data files, or videos."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.episode.units import METRES_IN, as_metres
from anyview.errors import AnyviewError
from anyview.store.catalogue import Catalogue

_DECODED_THROUGH = 3  # Frames. A gap up to this is quicker to decode than to seek over.
STRICT = {"err_detect": "explode"}
"""Options under which FFmpeg's decoders report damage. By default they paint over it."""

Places = Mapping[int, tuple[Path, int]]


class Stream:
    """Frames come out as they are stored, which is how the cache keeps them. `finish` turns depth into metres."""

    def __init__(self, key: str, feature: dict[str, Any], places: Places, fps: float) -> None:
        """`places` gives each episode's file, and the row or frame of that file at which it starts."""
        self.key, self._places, self._fps = key, places, fps
        self.is_video = feature["dtype"] == "video"
        self._info = (feature.get("video_info") or {}) | (feature.get("info") or {})
        self.is_depth = bool(self._info.get("is_depth_map") or self._info.get("video.is_depth_map"))
        shape = feature["shape"]
        self.size: tuple[int, int] = tuple(shape[:2] if len(shape) == 2 or shape[2] in (1, 3) else shape[1:])
        self.shape = self.size if self.is_depth else (*self.size, 3)

    @classmethod
    def of(cls, catalogue: Catalogue, key: str, rows: Places) -> Stream:
        """Open a stream for the episodes in `rows`, which says where they start in the data files."""
        if catalogue.features[key]["dtype"] == "video":
            videos = {episode: catalogue.video(key, episode) for episode in rows}
            rows = {episode: (x.path, round(x.start * catalogue.fps)) for episode, x in videos.items()}
        return cls(key, catalogue.features[key], rows, catalogue.fps)

    @property
    def identity(self) -> str:
        """What tells its frames from the dataset's others in the cache."""
        return self.key

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(path for path, _ in self._places.values()))

    @property
    def layout(self) -> object:
        """All that decides its frames, but for the bytes of its `files`."""
        numbers = {path: number for number, path in enumerate(self.files)}
        return [[(numbers[path], first) for path, first in self._places.values()], self._info]

    @cached_property
    def dtype(self) -> np.dtype:
        return self._frames(min(self._places), [0])[0].dtype

    def read(self, episode: int, start: int, count: int) -> np.ndarray:
        return self.pick(episode, range(start, start + count))

    def pick(self, episode: int, numbers: Sequence[int]) -> np.ndarray:
        frames = self._frames(episode, numbers)
        for frame in frames:
            if frame.shape != self.shape or frame.dtype != self.dtype:
                raise AnyviewError(
                    f"Episode {episode} has a frame of {self.key} that is {frame.dtype} of shape {frame.shape}, "
                    f"but the dataset's are {self.dtype} of shape {self.shape}."
                )
        return np.stack(frames)

    def finish(self, stored: np.ndarray) -> np.ndarray:
        """Colour as it is. Depth as float32 metres, with 0 for none."""
        if not self.is_depth:
            return stored
        if self.is_video:
            return self._metres_of_code.take(stored)
        unit = self._info.get("depth_unit")
        if unit not in METRES_IN:
            raise AnyviewError(
                f'{self.key} has depth_unit {unit!r}. In meta/info.json, set "depth_unit" in its "info" to "m" or "mm".'
            )
        return as_metres(stored, unit)

    @cached_property
    def _metres_of_code(self) -> np.ndarray:
        from lerobot.configs.video import DEPTH_ENCODER_INFO_FIELD_NAMES, DEPTH_QMAX
        from lerobot.datasets.depth_utils import dequantize_depth

        given = {name: self._info.get(f"video.{name}") for name in DEPTH_ENCODER_INFO_FIELD_NAMES}
        scale = {name: value for name, value in given.items() if value is not None}
        metres = dequantize_depth(
            np.arange(DEPTH_QMAX + 1)[None], **scale, output_unit="m", output_tensor=False
        ).ravel()
        metres[[0, -1]] = 0  # The video has no code for "none": a missing or far pixel is clipped to an end.
        return metres

    def _frames(self, episode: int, numbers: Sequence[int]) -> list[np.ndarray]:
        path, first = self._places[episode]
        wanted = first + np.unique(numbers)
        try:
            frames = list((self._video_frames if self.is_video else self._images)(path, wanted))
        except (OSError, ValueError, IndexError, av.FFmpegError, pa.ArrowException, cv2.error) as error:
            raise AnyviewError(f"Cannot read {self.key} of episode {episode} from {path}: {error}") from error
        if len(frames) != len(wanted):
            raise AnyviewError(f"{path} lacks frames of {self.key} in episode {episode}. It may be cut short.")
        return [frames[i] for i in np.searchsorted(wanted - first, numbers)]

    def _video_frames(self, path: Path, wanted: np.ndarray) -> Iterator[np.ndarray]:
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            stream.codec_context.options = dict(STRICT)
            assert stream.time_base is not None
            for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > _DECODED_THROUGH) + 1):
                container.seek(round(int(run[0]) / self._fps / stream.time_base) - 1, stream=stream)
                for frame in container.decode(stream):
                    number = round(frame.time * self._fps)
                    if number in run:
                        yield frame.to_ndarray(format="gray12le" if self.is_depth else "rgb24")
                    if number >= run[-1]:
                        break

    def _images(self, path: Path, wanted: np.ndarray) -> Iterator[np.ndarray]:
        flags = cv2.IMREAD_UNCHANGED if self.is_depth else cv2.IMREAD_COLOR_RGB
        with pq.ParquetFile(path) as file:
            start = 0
            for group in range(file.num_row_groups):
                stop = start + file.metadata.row_group(group).num_rows
                if len(rows := wanted[(wanted >= start) & (wanted < stop)] - start):
                    cells = file.read_row_group(group, [self.key], use_threads=False)[self.key]
                    for row in rows.tolist():
                        encoded = np.frombuffer(cells[row]["bytes"].as_py() or b"", np.uint8)
                        if (image := cv2.imdecode(encoded, flags)) is None:
                            raise ValueError("an image is damaged")
                        yield image
                start = stop
