"""The moments of a demonstration that a policy may be pointed at."""

from collections.abc import Iterable

import numpy as np

from anyview.episode import keys
from anyview.store.dataset import Dataset

_STILL = 0.02  # Of the demonstrations' 90th percentile of speed.


def gripper_switches(dataset: Dataset, entries: Iterable[int]) -> np.ndarray:
    """Tell for each frame whether one of these action entries has just crossed the middle of its range."""
    commands = dataset.columns[keys.ACTION][:, list(entries)]
    return switches(dataset, commands > (commands.min(0) + commands.max(0)) / 2)


def switches(dataset: Dataset, flags: np.ndarray) -> np.ndarray:
    """Tell for each frame whether any of its flags differs from the frame before in its episode."""
    changed = np.append(False, (flags[1:] != flags[:-1]).any(tuple(range(1, flags.ndim))))
    changed[dataset.bounds[:-1]] = False
    return changed


def next_event(dataset: Dataset, events: np.ndarray) -> np.ndarray:
    """Find each frame's next row, from itself on, at which `events` is true. It is -1 if the episode has no more."""
    rows, found = np.arange(dataset.frame_count), np.append(np.flatnonzero(events), dataset.frame_count)
    upcoming = found[np.searchsorted(found, rows)]
    return np.where(upcoming < dataset.bounds[dataset.episode_of(rows) + 1], upcoming, -1)


def keypose_rows(dataset: Dataset, gripper: Iterable[int]) -> np.ndarray:
    """Find the row of each frame's next keypose: where the gripper switches, every arm halts or the episode ends."""
    hands = dataset.columns.get(keys.EE_POSES, dataset.columns[keys.EE_POSE][:, None])
    speed = np.linalg.norm(np.diff(hands[..., :3, 3], axis=0), axis=2).max(1)
    still = np.append(speed < _STILL * np.quantile(speed, 0.9), False) if len(speed) else np.zeros(1, bool)
    events = gripper_switches(dataset, gripper) | (still & ~np.roll(still, 1))
    events[dataset.bounds[:-1]], events[dataset.bounds[1:] - 1] = False, True
    return next_event(dataset, events)
