"""Several datasets as one, for training. Nothing is copied on the disk."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera
from anyview.geometry.view import View
from anyview.store.dataset import Dataset
from anyview.store.frames import Frames


class Mixture(Dataset):
    """Episodes follow one another, with the cameras and columns that all parts have, at the first's image sizes."""

    def __init__(self, parts: Sequence[Dataset]) -> None:
        first = parts[0]
        for part in parts[1:]:
            _require_alike(first, part)
        self.parts, self.fps, self.features, self.notes = parts, first.fps, first.features, first.notes
        self.firsts: list[int] = np.cumsum([0, *map(len, parts[:-1])]).tolist()
        """Each part's first episode."""
        self.root = Path(" + ".join(str(part.root) for part in parts))
        self.bounds = np.cumsum([0, *(length for part in parts for length in np.diff(part.bounds))])
        self.streams = {key: x for key, x in first.streams.items() if all(key in part.streams for part in parts)}
        self.mounts = {name: mount for name, mount in first.mounts.items() if keys.rgb(name) in self.streams}
        if not self.mounts:
            names = "; ".join(f"{part.root} has {', '.join(part.mounts)}" for part in parts)
            raise AnyviewError(f"The datasets share no camera: {names}. Rename them with `anyview import`.")
        self.tasks = dict(enumerate(dict.fromkeys(task for part in parts for task in part.tasks.values())))
        own = [self._columns_of(part) for part in parts]
        self.columns = {
            key: np.concatenate([columns[key] for columns in own])
            for key, values in own[0].items()
            if all(key in columns and columns[key].shape[1:] == values.shape[1:] for columns in own)
        }

    def untrusted(self, cameras: Iterable[str]) -> list[int]:
        cameras = list(cameras)
        return [first + x for first, part in zip(self.firsts, self.parts, strict=True) for x in part.untrusted(cameras)]

    def _columns_of(self, part: Dataset) -> dict[str, np.ndarray]:
        columns, numbers = dict(part.columns), {task: number for number, task in self.tasks.items()}
        columns[keys.TASK_INDEX] = np.vectorize(lambda own: numbers[part.tasks[own]])(columns[keys.TASK_INDEX])
        for camera in self.mounts:
            intrinsics, rgb = columns.get(keys.intrinsics(camera)), keys.rgb(camera)
            if intrinsics is not None and intrinsics.shape[1:] == (3, 3):
                lens = Camera(torch.from_numpy(intrinsics), torch.eye(4), part.streams[rgb].size)
                columns[keys.intrinsics(camera)] = lens.resize(self.streams[rgb].size).intrinsics.numpy()
        return columns


class MixedFrames(Frames):
    """Each part keeps its own cache, which other mixtures share."""

    def __init__(self, dataset: Mixture, parts: Sequence[Frames]) -> None:
        self.dataset, self.keys, self._parts = dataset, parts[0].keys, parts
        self._starts = dataset.bounds[dataset.firsts]

    def read_one(self, key: str, rows: np.ndarray) -> np.ndarray:
        if key not in self.dataset.streams:
            return self.dataset.columns[key][rows]
        stream, owners = self.dataset.streams[key], np.searchsorted(self._starts, rows, side="right") - 1
        images = np.empty((len(rows), *stream.shape), np.float32 if stream.is_depth else np.uint8)
        for owner in np.unique(owners):
            own = self._parts[owner].read_one(key, rows[owners == owner] - self._starts[owner])
            images[owners == owner] = own if own.shape[1:] == stream.shape else _resized(own, stream.size)
        return images


def open_parts(roots: str | Path | Sequence[str | Path]) -> list[Dataset]:
    parts = [Dataset(root) for root in ([roots] if isinstance(roots, (str, Path)) else roots)]
    if not parts:
        raise AnyviewError("Name at least one dataset.")
    return parts


def mixed(parts: Sequence[Dataset]) -> Dataset:
    return parts[0] if len(parts) == 1 else Mixture(parts)


def _resized(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Exactly as a policy will resize what that camera gives it."""
    values = torch.from_numpy(images)
    if images.ndim == 3:
        return View(values.unsqueeze(1).expand(-1, 3, -1, -1), values).resize(size).require_depth().numpy()
    return View(values.movedim(-1, 1).float()).resize(size).rgb.movedim(1, -1).round().numpy()


def _require_alike(first: Dataset, other: Dataset) -> None:
    """One policy cannot learn from numbers that mean different things."""

    def meaning(dataset: Dataset) -> dict[str, object]:
        vectors = {key: dataset.features.get(key, {}) for key in (keys.ACTION, keys.STATE)}
        shared = [name for name in first.mounts if name in other.mounts]
        return {
            "frame rate": dataset.fps,
            "action space": dataset.notes.action_spec,
            **{f"shape of {key}": feature.get("shape") for key, feature in vectors.items()},
            **{f"names in {key}": feature.get("names") for key, feature in vectors.items()},
            **{f"mount of camera {name!r}": dataset.mounts[name] for name in shared},
        }

    for (what, ours), theirs in zip(meaning(first).items(), meaning(other).values(), strict=True):
        if ours != theirs and not (what.startswith("names") and None in (ours, theirs)):
            raise AnyviewError(
                f"{first.root} and {other.root} cannot be mixed: the {what} is {ours} in one and {theirs} in the other."
            )
