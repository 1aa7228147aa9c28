"""Train several geometries on the same demonstrations, and test each on the same episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.workers import process_pool, worker_count

_MOST_WORKERS = 2  # Each holds about 1.2 GB, most of it LeRobot's imports.
_MOST_THREADS = 4


@dataclass(frozen=True, eq=False)
class Comparison:
    results: list[dict[str, Any]]
    training: list[dict[str, Any]]
    films: dict[tuple[str, str], dict[int, np.ndarray]]


def compare(
    task: str,
    out: Path,
    demonstrations: SimSettings,
    runs: Sequence[TrainSettings],
    tests: Sequence[SimSettings],
    films: int = 0,
    workers: int | None = None,
) -> Comparison:
    """The dataset and a run for each geometry go in `out`. Whatever is there already is resumed."""
    record(task, out / "dataset", demonstrations, resume=True, workers=workers)
    count = worker_count(workers, len(runs) if workers else _MOST_WORKERS)
    threads = min(_MOST_THREADS, max(1, worker_count(None, 1024) // count))
    with process_pool(count, threads) as pool:
        training = list(tqdm(pool.map(partial(_train, out), runs), "Training", len(runs), disable=None))
        cells = list(product(runs, tests))
        tested = list(tqdm(pool.map(partial(_test, task, out, films), cells), "Evaluating", len(cells), disable=None))
    return Comparison(
        [{"train_cameras": demonstrations.cameras, **result} for result, _ in tested],
        training,
        {(result["geometry"], result["test_cameras"]): shots for result, shots in tested},
    )


# These two import in the worker, which keeps torch and LeRobot out of the process that only waits for them.


def _train(out: Path, run: TrainSettings) -> dict[str, Any]:
    from anyview.training.train import train

    return train(out / "dataset", out / run.geometry, run, resume=True, progress_bar=False)


def _test(
    task: str, out: Path, films: int, cell: tuple[TrainSettings, SimSettings]
) -> tuple[dict[str, Any], dict[int, np.ndarray]]:
    from anyview.evaluation.evaluate import evaluate
    from anyview.policies.runner import load_policy

    run, test = cell
    evaluation = evaluate(load_policy(out / run.geometry), task, test, workers=1, films=films, progress_bar=False)
    return evaluation.result, evaluation.films
