"""Replace a dataset's calibration in place, keeping what it had so that this can be undone.

`meta/calibration.json` is written before the first file changes and again after the last, so a killed run is known.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from anyview.cameras.storage import robot_file
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.files import lock_folder, remove, replacing, write_json
from anyview.robots.model import Robot
from anyview.robots.storage import save_robot
from anyview.store import layout
from anyview.store.additions import Repair, carried_over
from anyview.store.columns import rewrite_columns
from anyview.store.dataset import Dataset

_ORIGINALS = "meta/calibration_originals.npz"


def apply_columns(
    dataset: Dataset, columns: Mapping[str, np.ndarray | None], record: dict[str, Any], robot: Robot | None = None
) -> None:
    """Write `columns`, which have a row a frame or are None to be dropped. The archive keeps each as it first was.

    The poses of episodes that `record` does not trust become NaN. Episodes that were added since `dataset` was opened
    are treated as if they were added now. `robot` is the model whose joints the columns hold, where the dataset itself
    does not say.
    """
    root = dataset.root
    with lock_folder(root):
        now, before = _reopened(dataset), layout.read_repair(root)
        record = record | {"untrusted": before.get("untrusted", {}) | record["untrusted"]}
        columns = {**columns, **_without_untrusted(dataset, columns, record["untrusted"])}
        # A column that was not there is archived as empty.
        originals = {key: now.columns.get(key, np.empty(0)) for key in columns} | read_originals(now)
        if len(now) > len(dataset):
            columns = _with_added(dataset, now, columns, originals, Repair(record, robot or now.notes.robot))
        write_originals(root, now.bounds, originals)
        if robot is not None:
            save_robot(robot, robot_file(root / layout.REPAIR))
        # Until it is complete, what an earlier repair fitted may still be there.
        note(root, record | {"fitted": [*before.get("fitted", []), *record.get("fitted", [])]}, complete=False)
        rewrite_columns(now, columns)
        note(root, record, complete=True)


def note(root: Path, record: dict[str, Any], complete: bool) -> None:
    """Write a dataset's repair record.

    `record` has the evidence, and under "untrusted" each camera's episodes whose poses are not to be trained on.
    """
    write_json(
        root / layout.REPAIR,
        {**record, "format_version": layout.REPAIR_VERSION, "complete": complete},
    )


def undo(dataset: Dataset) -> list[str]:
    """Put back the columns as they were before any repair, and return their keys."""
    root = dataset.root
    with lock_folder(root):
        dataset = Dataset(root, unfinished=True)
        if not (originals := read_originals(dataset)):
            raise AnyviewError(f"{root} has no repair to undo.")
        note(root, {"untrusted": {}, "fitted": layout.read_repair(root).get("fitted", [])}, complete=False)
        rewrite_columns(dataset, {key: values if len(values) else None for key, values in originals.items()})
        remove(root / layout.REPAIR)
        remove(robot_file(root / layout.REPAIR))
        remove(root / _ORIGINALS)
    return list(originals)


def read_originals(dataset: Dataset) -> dict[str, np.ndarray]:
    """Read the archived columns, with a row for each of the dataset's frames. One that was not there is empty."""
    if not (dataset.root / _ORIGINALS).exists():
        return {}
    with np.load(dataset.root / _ORIGINALS, allow_pickle=False) as file:
        columns = dict(file)
    bounds, frames = columns.pop("bounds"), dataset.frame_count
    if not np.array_equal(bounds[: len(dataset.bounds)], dataset.bounds[: len(bounds)]):
        raise AnyviewError(
            f"Episodes of {dataset.root} have changed since it was repaired, so {_ORIGINALS} does not fit."
        )
    return {
        key: np.concatenate([x, dataset.columns[key][len(x) :]]) if 0 < len(x) < frames else x[:frames]
        for key, x in columns.items()
    }


def write_originals(root: Path, bounds: np.ndarray, originals: Mapping[str, np.ndarray]) -> None:
    with replacing(root / _ORIGINALS) as draft, draft.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, bounds=bounds, **originals)


def _reopened(dataset: Dataset) -> Dataset:
    """The dataset as it is now, which may have more episodes. Any other change would make a repair stale."""
    now = Dataset(dataset.root, unfinished=True)
    if now.digest(len(dataset)) != dataset.digest():
        raise AnyviewError(f"Another command changed {dataset.root} meanwhile, so nothing is written. Run this again.")
    return now


def _without_untrusted(
    dataset: Dataset, columns: Mapping[str, np.ndarray | None], untrusted: Mapping[str, list[int]]
) -> dict[str, np.ndarray]:
    """Each camera's poses with NaN in every untrusted episode, so that any copy of the data has the distrust."""
    blanked = {}
    for camera, episodes in untrusted.items():
        key = keys.extrinsics(camera)
        if episodes and (poses := columns.get(key, dataset.columns.get(key))) is not None:
            blanked[key] = poses = poses.astype(np.result_type(poses, np.float32))
            for own in (poses[dataset.rows(x)] for x in episodes if x < len(dataset)):
                if not np.isnan(own).any():
                    own[:] = np.nan
    return blanked


def _with_added(
    dataset: Dataset,
    now: Dataset,
    columns: Mapping[str, np.ndarray | None],
    originals: Mapping[str, np.ndarray],
    repair: Repair,
) -> dict[str, np.ndarray | None]:
    """Extend `columns` over the episodes that `now` has and `dataset` has not."""
    last = dataset.frame_count - 1
    recorded = {key: x for key, x in (now.columns | dict(originals)).items() if len(x)}
    repaired = {key: x[last] for key, x in (dataset.columns | dict(columns)).items() if x is not None}
    before = {key: x[last] for key, x in recorded.items()}
    added = [
        carried_over(
            {k: x[now.rows(i)] for k, x in recorded.items()}, now.length(i), now.mounts, before, repaired, repair
        )
        for i in range(len(dataset), len(now))
    ]
    return {
        key: None if x is None else np.concatenate([x, *(own[key].reshape(-1, *x.shape[1:]) for own in added)])
        for key, x in columns.items()
    }
