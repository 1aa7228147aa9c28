"""A study's cells: what to record, train and test. Running them is resumable and parallel."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from anyview.files import read_json, write_json
from anyview.sim.settings import SimSettings
from anyview.store.dataset import Dataset
from anyview.studies.data import Recording, Replay, digest
from anyview.training.settings import TrainSettings
from anyview.workers import MOST_WORKERS, on_cluster, process_pool, worker_count

RESULTS_VERSION = 1
_USUAL_WORKERS = 2  # On one machine. Each holds about 1.2 GB, most of it LeRobot's imports.
_MOST_THREADS = 4


@dataclass(frozen=True, eq=False)
class Cell:
    """One policy. Cells with the same data and training share it, within a study or between those in one folder."""

    labels: Mapping[str, str]
    """What the study calls it. They go into its results."""
    data: Recording | Replay | Path
    """Demonstrations to make, or a dataset's folder."""
    train: TrainSettings
    tests: Sequence[SimSettings] = ()
    """Each is run on each of the data's tasks."""
    options: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    """Its folder. By default, one that is named after its settings, so that changed settings are never reused."""

    @property
    def arm(self) -> tuple[str, str]:
        return self.labels["condition"], self.labels["arm"]


@dataclass(frozen=True, eq=False)
class Outcome:
    training: list[dict[str, Any]] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    films: list[dict[int, np.ndarray]] = field(default_factory=list)
    """For each result."""


def run_cells(cells: Sequence[Cell], out: Path, workers: int | None = None, films: int = 0) -> Outcome:
    """Whatever `out` has already is kept, and the rest is done. `films` is how many episodes to film in each test."""
    sources = {data: _prepare(data, out, workers) for data in dict.fromkeys(cell.data for cell in cells)}
    runs = []
    for cell in cells:
        settings = [sources[cell.data][1], asdict(cell.train), {k: repr(x) for k, x in cell.options.items()}]
        name = "-".join(filter(None, [cell.train.policy, cell.train.geometry, digest(settings)]))
        runs.append(out / (cell.name or f"runs/{name}"))
    jobs = {run: [cell for cell, own in zip(cells, runs, strict=True) if own == run] for run in runs}

    count = worker_count(workers, len(jobs) if workers or on_cluster() else min(len(jobs), _USUAL_WORKERS))
    most_threads = int(os.environ.get("OMP_NUM_THREADS") or _MOST_THREADS)
    threads = 1 if on_cluster() else min(most_threads, max(1, worker_count(None, MOST_WORKERS) // count))
    with process_pool(count, threads, gpu=True) as pool:
        futures = {run: pool.submit(_run, sources[x[0].data][0], run, x, films) for run, x in jobs.items()}
        for future in tqdm(as_completed(futures.values()), "Training and testing", len(futures), disable=None):
            future.result()
    outcome, done = Outcome(), {run: iter(future.result()) for run, future in futures.items()}
    for run in runs:
        for name, values in vars(next(done[run])).items():
            getattr(outcome, name).extend(values)
    return outcome


def _prepare(data: Recording | Replay | Path, out: Path, workers: int | None) -> tuple[list[Path], str]:
    """The datasets' folders, and what tells them from other data."""
    if isinstance(data, Path):
        return [data], Dataset(data).digest()
    folders = data.prepare(out, workers)
    return folders, "+".join(folder.name for folder in folders)


def _run(datasets: list[Path], run: Path, cells: list[Cell], films: int) -> list[Outcome]:
    """It imports late, which keeps LeRobot out of the process that only waits, and out of cells that are done."""
    if not (summary := run / "training.json").exists():
        from anyview.training.train import train

        # A study's own demonstrations are exact, or wrong on purpose.
        how: dict[str, Any] = {"options": cells[0].options, "check": isinstance(cells[0].data, Path)}
        trained = train(datasets, run, cells[0].train, resume=True, progress_bar=False, **how)
        write_json(summary, {"format_version": RESULTS_VERSION, **trained})
    outcomes = [Outcome([{**cell.labels, **read_json(summary)}]) for cell in cells]
    for cell, outcome in zip(cells, outcomes, strict=True):
        if isinstance(cell.data, Path):
            continue
        for test, (number, task) in product(cell.tests, enumerate(cell.data.tasks)):
            path, shots = run / "tests" / f"{digest(test.identity() | {'task': number or None})}.json", {}
            if films or not path.exists():
                from anyview.evaluation.evaluate import evaluate
                from anyview.runtime.policy import load_policy

                tracks = cell.data.self_calibrated or (test.webcam and cell.train.geometry != "rgb")
                tracked: dict[str, Any] = dict.fromkeys(("self_calibrate", "calibration_move"), tracks)
                tested = evaluate(load_policy(run), task, test, workers=1, films=films, progress_bar=False, **tracked)
                write_json(path, {"format_version": RESULTS_VERSION, **tested.result})
                shots = tested.films
            trained_on = {"train_cameras": cell.data.cameras, "train_seed": cell.train.seed}
            outcome.results.append({**cell.labels, **trained_on, **read_json(path)})
            outcome.films.append(shots)
    return outcomes
