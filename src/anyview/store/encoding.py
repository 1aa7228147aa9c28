"""An episode as the columns of a LeRobot data file. This is the slow half of writing, and any process can do it."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import av
import cv2
import numpy as np
import pyarrow as pa

from anyview.episode import keys
from anyview.episode.episode import Episode, Mount
from anyview.episode.units import as_millimetres
from anyview.episode.validation import require_metres
from anyview.errors import AnyviewError
from anyview.store.catalogue import Video
from anyview.store.statistics import Statistics, describe, describe_images, merge

_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_AXES = ["height", "width", "channels"]


@dataclass(frozen=True, eq=False)
class EncodedVideo:
    """One episode's colour from one camera, as an MP4 file in memory."""

    data: bytes

    @property
    def feature(self) -> dict[str, Any]:
        with av.open(io.BytesIO(self.data), "r") as container:
            stream = container.streams.video[0]
            codec, rate = stream.codec_context, float(stream.base_rate or 0)
            info = {"height": codec.height, "width": codec.width, "codec": codec.name, "pix_fmt": codec.pix_fmt}
        info = {f"video.{name}": x for name, x in (info | {"fps": rate, "channels": 3}).items()}
        info |= {"has_audio": False, "is_depth_map": False}
        return {"dtype": "video", "shape": [info["video.height"], info["video.width"], 3], "names": _AXES, "info": info}


class Pictures(Protocol):
    """A column of encoded pictures, in memory or on the disk."""

    def slice(self, offset: int, length: int) -> pa.Array: ...


@dataclass(frozen=True, eq=False)
class EncodedEpisode:
    pictures: Mapping[str, Pictures]
    features: dict[str, dict[str, Any]]
    """Those of the pictures and the videos, as are the `statistics`."""
    statistics: dict[str, Statistics]
    numbers: dict[str, np.ndarray]
    mounts: dict[str, Mount]
    length: int
    task: str
    lab: str | None
    videos: Mapping[str, Video | EncodedVideo]
    """The pictures that stay in the videos that they came in. They have no column."""


def encode(episode: Episode) -> EncodedEpisode:
    """Images become lossless PNG; depth becomes 16-bit millimetres, with 0 for none."""
    return encode_parts([episode], {})


def encode_parts(parts: Iterable[Episode], videos: Mapping[str, Video | EncodedVideo]) -> EncodedEpisode:
    """One episode from its runs of frames, of which only one is held at a time."""
    features, chunks, described, runs = {}, defaultdict(list), defaultdict(list), defaultdict(list)
    length = 0
    for part in parts:
        length += len(part)
        _require_metres(part)
        for key, frames, feature in stored_pictures(part):
            features[key] = videos[key].feature if key in videos else feature
            if key not in videos:
                chunks[key].append(picture_column(map(as_png, frames)))
            in_metres = (features[key].get("info") or {}).get("depth_unit") == "m"
            described[key].append(describe_images(frames / 1000 if in_metres else frames))
        for key, values in stored_numbers(part).items():
            runs[key].append(values)
    if length == 0:
        raise AnyviewError("The episode has no frames.")
    pictures = {key: pa.chunked_array(own) for key, own in chunks.items()}
    statistics = {key: reduce(merge, own) for key, own in described.items()}
    numbers = {key: np.concatenate(own) for key, own in runs.items()}
    return EncodedEpisode(pictures, features, statistics, numbers, part.mounts, length, part.task, part.lab, videos)


def outline(episode: Episode) -> EncodedEpisode:
    """What `encode` gives or refuses, but for the pictures and their statistics."""
    _require_metres(episode)
    features = {key: feature for key, _, feature in stored_pictures(episode)}
    return EncodedEpisode({}, features, {}, stored_numbers(episode), episode.mounts, len(episode), "", None, {})


def _require_metres(episode: Episode) -> None:
    for name, footage in episode.cameras.items():
        if footage.depth is not None:
            require_metres(name, footage.depth)


def stored_pictures(episode: Episode) -> Iterator[tuple[str, np.ndarray, dict[str, Any]]]:
    """Yield each stream's key, its frames as they are stored, and its entry in `info.json`."""
    for name, footage in episode.cameras.items():
        size = footage.rgb.shape[1:3]
        yield keys.rgb(name), footage.rgb, {"dtype": "image", "shape": [*size, 3], "names": _AXES}
        if footage.depth is not None:
            stored = as_millimetres(footage.depth)
            info = {"is_depth_map": True, "depth_unit": "mm"}
            yield keys.depth(name), stored, {"dtype": "image", "shape": [*size, 1], "names": _AXES, "info": info}


def stored_numbers(episode: Episode) -> dict[str, np.ndarray]:
    """Copy every array but the pictures, as float32."""
    return {key: x.astype(np.float32) for key, x in episode.columns().items() if not key.startswith(keys.rgb(""))}


def picture_column(files: Iterable[bytes]) -> pa.Array:
    return pa.array([{"bytes": data, "path": None} for data in files], _IMAGE)


def encode_numbers(values: np.ndarray) -> tuple[pa.Array, dict[str, Any], Statistics]:
    """A column, its entry in `info.json`, and its statistics. LeRobot stores a shape of (1,) as a plain number."""
    shape = values.shape[1:] or (1,)
    column = pa.array(values.ravel())
    if len(shape) > 1:
        for length in reversed(shape):
            column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, length, dtype=np.int32), column)
    elif shape != (1,):
        column = pa.FixedSizeListArray.from_arrays(column, shape[0])
    return column, {"dtype": values.dtype.name, "shape": list(shape), "names": None}, describe(values)


def as_table(columns: dict[str, pa.Array], features: dict[str, dict[str, Any]]) -> pa.Table:
    """Matrices get the Arrow extension type of Hugging Face's `datasets`, without which LeRobot cannot edit them."""
    fields = []
    for key, column in columns.items():
        shape, dtype = features[key]["shape"], features[key]["dtype"]
        extension = {
            "ARROW:extension:name": f"datasets.features.features.Array{len(shape)}DExtensionType",
            "ARROW:extension:metadata": json.dumps([shape, dtype]),
        }
        fields.append(pa.field(key, column.type, metadata=extension if pa.types.is_list(column.type) else None))
    return pa.table(columns, pa.schema(fields))


def as_png(image: np.ndarray) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image)[1].tobytes()
