"""A stored dataset with repairs laid over it. Its files are not changed."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from anyview.calibration.check.faults import FLIPS
from anyview.cameras.calibration import Calibration
from anyview.cameras.storage import load_calibration, save_calibration
from anyview.episode import keys
from anyview.episode.units import as_millimetres
from anyview.errors import AnyviewError
from anyview.files import read_json, require_version, write_json
from anyview.store.computed import ComputedStream
from anyview.store.dataset import Dataset

_VERSION = 1
_DOCUMENT, _COLUMNS, _CALIBRATION = "repairs.json", "columns.safetensors", "calibration.json"
_FLIPS = list(FLIPS.values())


@dataclass(frozen=True)
class Retouch:
    """How one episode's pictures of a stream come from the stored ones."""

    key: str
    """The stream that they are stored in."""
    divisor: float = 1.0
    flip: int | None = None
    """Its place among `FLIPS`."""

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        pictures = pictures if self.flip is None else _FLIPS[self.flip](pictures)
        return pictures if self.divisor == 1 else pictures / np.float32(self.divisor)


@dataclass(frozen=True, eq=False)
class Repairs:
    """What `train` found wrong with a dataset and put right for one run, which keeps it."""

    dataset: str
    """The digest of the dataset as it is stored."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """A pose that is NaN leaves its episode out."""
    retouches: dict[str, dict[int, Retouch]] = field(default_factory=dict)
    """By stream, then episode."""
    calibration: Calibration | None = None
    """Where a live robot needs the same joint zeros or depth scale, the calibration that has them."""
    findings: tuple[str, ...] = ()

    def save(self, folder: Path) -> None:
        """Write into a folder that is itself put in place once it is whole."""
        retouches = {key: {x: asdict(own) for x, own in by.items()} for key, by in self.retouches.items()}
        document = {"dataset": self.dataset, "retouches": retouches, "findings": self.findings}
        write_json(folder / _DOCUMENT, {"format_version": _VERSION, **document})
        save_file({key: np.ascontiguousarray(x) for key, x in self.columns.items()}, folder / _COLUMNS)
        if self.calibration is not None:
            save_calibration(self.calibration, folder / _CALIBRATION)

    @classmethod
    def load(cls, folder: Path) -> Repairs:
        fields = read_json(folder / _DOCUMENT)
        require_version(folder / _DOCUMENT, fields.get("format_version"), _VERSION)
        try:
            retouches = {
                key: {int(x): Retouch(**own) for x, own in by.items()} for key, by in fields["retouches"].items()
            }
            calibration = load_calibration(folder / _CALIBRATION) if (folder / _CALIBRATION).exists() else None
            return cls(
                fields["dataset"], load_file(folder / _COLUMNS), retouches, calibration, tuple(fields["findings"])
            )
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise AnyviewError(f"Cannot read the repairs that are stored in {folder}: {error!r}") from error


class RepairedDataset(Dataset):
    """Pictures are retouched as they are read. With `episodes`, it has only those, numbered from zero."""

    def __init__(self, stored: Dataset, repairs: Repairs, episodes: Sequence[int] | None = None) -> None:
        vars(self).update(vars(stored))
        self.stored, self.repairs, self._is_whole = stored, repairs, episodes is None
        self._episodes = list(range(len(stored)) if episodes is None else episodes)
        self.columns, self.streams = stored.columns | repairs.columns, dict(stored.streams)
        self._untrusted = {x: own for x, own in stored._untrusted.items() if keys.extrinsics(x) not in repairs.columns}
        for key in repairs.retouches if episodes is None else stored.streams:
            recipe = json.dumps({x: asdict(own) for x, own in repairs.retouches.get(key, {}).items()})
            size, is_depth = stored.streams[key].size, stored.streams[key].is_depth
            self.streams[key] = ComputedStream(key, size, is_depth, partial(self._retouched, key), recipe)
        if episodes is not None:
            rows = np.r_[tuple(map(stored.rows, episodes))]
            self.columns = {key: values[rows] for key, values in self.columns.items()}
            self.bounds, self._untrusted = np.cumsum([0, *map(stored.length, episodes)]), {}
            self.features = {key: x for key, x in stored.features.items() if key not in stored.streams}

    def digest(self, episodes: int | None = None) -> str:
        return self.stored.digest(episodes)

    def variant(self) -> str:
        return hashlib.sha256(b"".join(x.tobytes() for _, x in sorted(self.repairs.columns.items()))).hexdigest()[:16]

    def disagreements(self) -> list[tuple[list[int], str]]:
        return self.stored.disagreements() if self._is_whole else []

    def _retouched(self, key: str, episode: int, frames: Sequence[int]) -> np.ndarray:
        retouch = self.repairs.retouches.get(key, {}).get(self._episodes[episode], Retouch(key))
        pictures = retouch(self.stored.images(retouch.key, self._episodes[episode], frames))
        if not self.streams[key].is_depth:
            return np.ascontiguousarray(pictures)
        return as_millimetres(pictures)
