"""Change columns of numbers in a dataset's files. The caller holds the dataset's lock."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anyview.files import read_json, remove, replacing, write_json
from anyview.store import layout
from anyview.store.dataset import Dataset
from anyview.store.encoding import as_table, encode_numbers
from anyview.store.statistics import describe


def rewrite_columns(dataset: Dataset, columns: Mapping[str, np.ndarray | None]) -> None:
    """Replace, add or with None drop columns. `info.json` never lists a column that some file lacks."""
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
    drop_uncounted(dataset)
    for path in dict.fromkeys(path for path, _ in dataset.places):
        _rewrite_data(dataset, path, list(columns), kept)
    for path in sorted((root / layout.EPISODES).parent.parent.glob("*/*.parquet")):
        _rewrite_statistics(dataset, path, list(columns), kept)
    for key, values in kept.items():
        if info["features"].get(key, {}).get("shape") != list(values.shape[1:]):
            info["features"][key] = encode_numbers(values[:1])[1]
        stats[key] = {name: x.tolist() for name, x in describe(values).items()}
    write_json(root / layout.STATS, stats)
    write_json(root / layout.INFO, info)


def drop_uncounted(dataset: Dataset) -> None:
    """Remove what our writer left of an episode when it was killed. It would keep the columns of before."""
    root, place = dataset.root, layout.place_of(len(dataset))
    if dataset.places[-1] == (root / layout.DATA.format(**layout.place_of(len(dataset) - 1)), 0):
        for template in (layout.EPISODES, layout.DATA) if (root / layout.NOTES).exists() else ():
            remove(root / template.format(**place))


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
        described = {key: describe(values[own]) for key, values in new.items()}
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
