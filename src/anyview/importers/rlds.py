"""RLDS, as tensorflow-datasets writes it and Open X-Embodiment uses it. TensorFlow is not needed."""

import logging
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.importers.formats import rlds_folder
from anyview.importers.mapping import KeyMap
from anyview.importers.reader import FRAMES_A_PART, Reader
from anyview.importers.settings import ImportSettings

try:
    from tfrecord import TFRecordWriter, example_pb2
except ImportError as error:
    raise ImportError('Reading RLDS needs an extra: pip install ".[rlds]"') from error

log = logging.getLogger(__name__)

_SHARD = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_INSTRUCTIONS = ("language_instruction", "natural_language_instruction", "instruction")


class RldsReader(Reader):
    """A step's keys are joined with points, as in `observation.image`. An episode is named SHARD#RECORD."""

    def __init__(self, path: Path, settings: ImportSettings) -> None:
        super().__init__(folder := rlds_folder(path) or path, settings)
        try:
            steps = read_json(folder / "features.json")
            steps = steps["featuresDict"]["features"]["steps"]["sequence"]["feature"]
            self._features, self._shards = dict(_leaves(steps, ())), _shards(read_json(folder / "dataset_info.json"))
        except (KeyError, TypeError) as error:
            raise AnyviewError(f"{folder} is not an RLDS dataset of TFRecord files: it lacks {error}.") from error
        pictures = {key: True for key, x in self._features.items() if _is_colour(x) and key.startswith("observation.")}
        numbers = [key for key, x in self._features.items() if x["kind"] == "tensor" and x["dtype"] != "string"]
        self._map = KeyMap(settings, [key for key in numbers if key not in pictures], pictures)
        self._texts = [key for x in _INSTRUCTIONS for key in self._features if key.rpartition(".")[2] == x]
        if keys.ACTION not in self._map.terms:
            log.warning(
                "There is no one `action`. Join its parts with --keys action=A+B, from: %s.", ", ".join(numbers)
            )

    def episodes(self) -> list[str]:
        return [f"{shard}#{record}" for shard, count in self._shards.items() for record in range(count)]

    def parts(self, name: str) -> Iterator[Episode]:
        shard, _, record = name.rpartition("#")
        example = example_pb2.Example.FromString(_record(self.path / shard, int(record))).features.feature

        def column(key: str) -> Any:
            """With an entry a step. Pictures and texts are still bytes."""
            feature = self._features[key]
            stored = example[f"steps/{feature['path']}"]
            values = getattr(stored, stored.WhichOneof("kind") or "bytes_list").value
            return list(values) if stored.HasField("bytes_list") else np.reshape(values, (-1, *_shape(feature)))

        columns = {key: column(key) for key in self._map.sources()}
        count = len(next(iter(columns.values())))
        # RLDS gives the step that is marked last an observation, but no action that means anything.
        count -= int("is_last" in self._features and np.any(column("is_last")[-1:]))
        if count < 1:
            raise AnyviewError("It has no step with an action.")
        texts = (column(key)[0] for key in self._texts)
        task = next((text.decode(errors="replace") for text in texts if isinstance(text, bytes) and text), "")
        for start in range(0, count, FRAMES_A_PART):
            run = slice(start, min(start + FRAMES_A_PART, count))
            ours = self._map({key: _decoded(values[run], self._features[key]) for key, values in columns.items()})
            ours = {key: x for key, x in ours.items() if not key.endswith(keys.DEPTH_SUFFIX)}
            yield Episode.from_columns(ours, dict.fromkeys(self._map.cameras, "static"), task)


def _leaves(feature: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, child in feature.get("featuresDict", {}).get("features", {}).items():
        yield from _leaves(child, (*path, name))
    for kind in feature.keys() & {"image", "tensor", "text"}:
        yield ".".join(path), {"kind": kind, "path": "/".join(path), "dtype": "string", **feature[kind]}


def _shards(info: dict[str, Any]) -> dict[str, int]:
    """Each file's name and number of episodes, for the split `train` if there is one, and else for all."""
    if info.get("fileFormat", "tfrecord") != "tfrecord":
        raise AnyviewError(f"The dataset's files are {info['fileFormat']}, but anyview reads TFRecord files.")
    shards = {}
    for split in [x for x in info["splits"] if x["name"] == "train"] or info["splits"]:
        for number, length in enumerate(lengths := split["shardLengths"]):
            index, count = f"{number:05d}", f"{len(lengths):05d}"
            fields = {"SHARD_INDEX": index, "NUM_SHARDS": count, "SHARD_X_OF_Y": f"{index}-of-{count}"}
            fields |= {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": "tfrecord"}
            shards[split.get("filepathTemplate", _SHARD).format(**fields)] = int(length)
    return shards


def _record(path: Path, number: int) -> bytes:
    """A record is its length, its bytes, and a checksum after each. The library's reader checks neither."""

    def checked(count: int) -> bytes:
        if TFRecordWriter.masked_crc(content := file.read(count)) != file.read(4):
            raise AnyviewError(f"{path} is damaged or cut short, at or before record {number}.")
        return content

    with path.open("rb") as file:
        for _ in range(number):
            file.seek(struct.unpack("<Q", checked(8))[0] + 4, 1)
        return checked(struct.unpack("<Q", checked(8))[0])


def _shape(feature: dict[str, Any]) -> list[int]:
    return list(map(int, feature.get("shape", {}).get("dimensions", ())))


def _is_colour(feature: dict[str, Any]) -> bool:
    return feature["dtype"] == "uint8" and _shape(feature)[2:] == [3]


def _decoded(values: Any, feature: dict[str, Any]) -> np.ndarray:
    if feature["kind"] == "image":
        return np.stack([cv2.imdecode(np.frombuffer(x, np.uint8), cv2.IMREAD_COLOR_RGB) for x in values])  # type: ignore[misc]
    if isinstance(values, list):
        content = b"".join(map(zlib.decompress, values) if feature["encoding"] == "zlib" else values)
        values = np.frombuffer(content, feature["dtype"])
    return values.astype(feature["dtype"]).reshape(-1, *(_shape(feature) or [1]))
