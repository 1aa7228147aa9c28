"""Replace a dataset's calibration in place, keeping what it had so that this can be undone.

`meta/calibration.json` is written before the first file changes and again after the last, so a killed run is known.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.calibration.storage import robot_file
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError
from anyview.files import alone_in, read_json, remove, replacing, write_json
from anyview.robots.storage import save_robot
from anyview.store import layout
from anyview.store.dataset import Dataset
from anyview.store.encoding import as_table, encode_numbers
from anyview.store.statistics import describe

_ORIGINALS = "meta/calibration_originals.npz"


def apply_columns(
    dataset: Dataset, columns: Mapping[str, np.ndarray | None], record: dict[str, Any], robot: Robot | None = None
) -> None:
    """Write `columns`, which have a row a frame or are None to be dropped. The archive keeps each as it first was.

    `robot` is the model whose joints they hold, where the dataset itself does not say.
    """
    root = dataset.root
    with alone_in(root):
        originals, before = read_originals(dataset), layout.read_repair(root)
        # A column that was not there is archived as empty.
        fresh = {key: dataset.columns.get(key, np.empty(0)) for key in columns if key not in originals}
        with replacing(root / _ORIGINALS) as draft, draft.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, bounds=dataset.bounds, **originals, **fresh)
        record = record | {"untrusted": before.get("untrusted", {}) | record["untrusted"]}
        if robot is not None:
            save_robot(robot, robot_file(root / layout.REPAIR))
        # Until it is complete, what an earlier repair fitted may still be there.
        note(root, record | {"fitted": [*before.get("fitted", []), *record.get("fitted", [])]}, complete=False)
        _rewrite(dataset, columns)
        note(root, record, complete=True)


def note(root: Path, record: dict[str, Any], complete: bool) -> None:
    """`record` has the evidence, and under "untrusted" each camera's episodes whose poses are not to be trained on."""
    write_json(
        root / layout.REPAIR,
        {**record, "format_version": layout.REPAIR_VERSION, "complete": complete},
    )


def undo(dataset: Dataset) -> list[str]:
    """Put back the columns as they were before any repair, and return their keys."""
    root = dataset.root
    with alone_in(root):
        if not (originals := read_originals(dataset)):
            raise AnyviewError(f"{root} has no repair to undo.")
        note(root, {"untrusted": {}, "fitted": layout.read_repair(root).get("fitted", [])}, complete=False)
        _rewrite(dataset, {key: values if len(values) else None for key, values in originals.items()})
        remove(root / layout.REPAIR)
        remove(robot_file(root / layout.REPAIR))
        remove(root / _ORIGINALS)
    return list(originals)


def read_originals(dataset: Dataset) -> dict[str, np.ndarray]:
    """Read the archived columns, with the episodes that were added since. One that was not there is empty."""
    if not (dataset.root / _ORIGINALS).exists():
        return {}
    with np.load(dataset.root / _ORIGINALS, allow_pickle=False) as file:
        columns = dict(file)
    bounds = columns.pop("bounds")
    if not np.array_equal(bounds, dataset.bounds[: len(bounds)]):
        raise AnyviewError(
            f"Episodes of {dataset.root} have changed since it was repaired, so {_ORIGINALS} does not fit."
        )
    added = len(bounds) < len(dataset.bounds)
    return {k: np.concatenate([x, dataset.columns[k][len(x) :]]) if added and len(x) else x for k, x in columns.items()}


def _rewrite(dataset: Dataset, columns: Mapping[str, np.ndarray | None]) -> None:
    """None drops a column. `info.json` never lists a column that some file lacks."""
    root, info = dataset.root, read_json(dataset.root / layout.INFO)
    stats = read_json(root / layout.STATS) if (root / layout.STATS).exists() else {}
    kept = {
        key: x.astype(info["features"].get(key, {}).get("dtype", "float32"))
        for key, x in columns.items()
        if x is not None
    }
    for key in (x for x in columns if x not in kept or dataset.columns.get(x, kept[x]).shape != kept[x].shape):
        info["features"].pop(key, None), stats.pop(key, None)
    write_json(root / layout.INFO, info)
    for path in dict.fromkeys(path for path, _ in dataset.places):
        _rewrite_data(dataset, path, list(columns), kept)
    for path in sorted((root / layout.EPISODES).parent.parent.glob("*/*.parquet")):
        _rewrite_statistics(dataset, path, list(columns), kept)
    for key, values in kept.items():
        if info["features"].get(key, {}).get("shape") != list(values.shape[1:]):
            info["features"][key] = encode_numbers(values[:1])[1]
        stats[key] = {name: x.tolist() for name, x in describe(np.nan_to_num(values)).items()}
    write_json(root / layout.STATS, stats)
    write_json(root / layout.INFO, info)


def _rewrite_data(dataset: Dataset, path: Path, old: list[str], new: Mapping[str, np.ndarray]) -> None:
    with pq.ParquetFile(path) as source, replacing(path) as draft:
        writer = None
        for group in range(source.num_row_groups):
            table = source.read_row_group(group)
            episodes, frames = (table[key].to_numpy() for key in ("episode_index", "frame_index"))
            rows = (dataset.bounds[episodes.clip(max=len(dataset) - 1)] + frames).clip(max=dataset.frame_count - 1)
            encoded = {key: encode_numbers(values[rows]) for key, values in new.items()}
            added = as_table(*({key: parts[i] for key, parts in encoded.items()} for i in (0, 1)))
            table = _with_columns(table, old, added)
            writer = writer or pq.ParquetWriter(draft, table.schema, use_dictionary=False)
            writer.write_table(table)
        assert writer is not None
        writer.close()
        shutil.copymode(path, draft)


def _rewrite_statistics(dataset: Dataset, path: Path, old: list[str], new: Mapping[str, np.ndarray]) -> None:
    """LeRobot's editing tools merge these."""
    table, rows = pq.ParquetFile(path).read(), []
    for episode in table["episode_index"].to_pylist():
        own = dataset.rows(min(episode, len(dataset) - 1))
        described = {key: describe(np.nan_to_num(values[own])) for key, values in new.items()}
        rows.append(
            {f"stats/{key}/{name}": x.tolist() for key, stats in described.items() for name, x in stats.items()}
        )
    stale = [name for name in table.column_names if name.startswith(tuple(f"stats/{key}/" for key in old))]
    with replacing(path) as draft:
        pq.write_table(_with_columns(table, stale, pa.Table.from_pylist(rows)), draft)


def _with_columns(table: pa.Table, old: list[str], added: pa.Table) -> pa.Table:
    """`added` in place of the columns named in `old`. One that stays keeps its place."""
    for field, column in zip(added.schema, added.columns, strict=True):
        place = table.schema.get_field_index(field.name)
        table = table.append_column(field, column) if place < 0 else table.set_column(place, field, column)
    gone = [name for name in old if name in table.column_names and name not in added.column_names]
    return table.drop_columns(gone)
