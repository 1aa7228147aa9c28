"""A study's cells: what to record, train and test. Running them is resumable and parallel."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from anyview.files import read_json, write_json
from anyview.repair.calibrate import calibrate
from anyview.sim.panda import PANDA
from anyview.sim.record import record
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings
from anyview.store.dataset import Dataset
from anyview.store.layout import read_repair
from anyview.training.settings import TrainSettings
from anyview.workers import process_pool, worker_count

RESULTS_VERSION = 1
_MOST_WORKERS = 2  # By default. Each holds about 1.2 GB, most of it LeRobot's imports.
_MOST_THREADS = 4


@dataclass(frozen=True)
class Recording:
    task: str
    settings: SimSettings
    name: str | None = None
    """Its folder. By default, one that is named after its settings."""
    self_calibrated: bool = False
    """Whether `calibrate` repairs it, and at test a tracker gives the poses, with its calibration movement."""

    def folder(self, out: Path) -> Path:
        return out / (self.name or f"datasets/{self.task}-{_digest(asdict(self))}")


@dataclass(frozen=True, eq=False)
class Cell:
    """One policy. Cells with the same data and training share it, within a study or between those in one folder."""

    labels: Mapping[str, str]
    """What the study calls it. They go into its results."""
    data: Recording | Path
    """Demonstrations to record, or a dataset's folder."""
    train: TrainSettings
    tests: Sequence[SimSettings] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    """Its folder. By default, one that is named after its settings, so that changed settings are never reused."""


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
        runs.append(out / (cell.name or f"runs/{cell.train.policy}-{cell.train.geometry}-{_digest(settings)}"))
    jobs = {run: [cell for cell, own in zip(cells, runs, strict=True) if own == run] for run in runs}

    count = worker_count(workers, len(jobs) if workers else min(len(jobs), _MOST_WORKERS))
    with process_pool(count, min(_MOST_THREADS, max(1, worker_count(None, 1024) // count))) as pool:
        futures = {run: pool.submit(_run, sources[x[0].data][0], run, x, films) for run, x in jobs.items()}
        for future in tqdm(as_completed(futures.values()), "Training and testing", len(futures), disable=None):
            future.result()
    outcome, done = Outcome(), {run: iter(future.result()) for run, future in futures.items()}
    for run in runs:
        for name, values in vars(next(done[run])).items():
            getattr(outcome, name).extend(values)
    return outcome


def _prepare(data: Recording | Path, out: Path, workers: int | None) -> tuple[Path, str]:
    """The dataset's folder, and what tells it from other data."""
    if isinstance(data, Path):
        return data, Dataset(data).digest()
    record(data.task, data.folder(out), data.settings, resume=True, workers=workers)
    if data.self_calibrated and not read_repair(data.folder(out)).get("complete"):
        calibrate(data.folder(out), robot=roughened(PANDA), apply=True, workers=workers)
    return data.folder(out), data.folder(out).name


def _run(dataset: Path, run: Path, cells: list[Cell], films: int) -> list[Outcome]:
    """It imports in the worker, which keeps torch and LeRobot out of the process that only waits."""
    from anyview.evaluation.evaluate import evaluate
    from anyview.policies.runner import load_policy
    from anyview.training.train import train

    if not (summary := run / "training.json").exists():
        trained = train(dataset, run, cells[0].train, resume=True, options=cells[0].options, progress_bar=False)
        write_json(summary, {"format_version": RESULTS_VERSION, **trained})
    outcomes = [Outcome([{**cell.labels, **read_json(summary)}]) for cell in cells]
    for cell, outcome in zip(cells, outcomes, strict=True):
        for test in cell.tests:
            assert isinstance(cell.data, Recording)
            path, shots = run / "tests" / f"{_digest(asdict(test))}.json", {}
            if films or not path.exists():
                tracked = dict.fromkeys(("self_calibrate", "calibration_move"), cell.data.self_calibrated)
                policy, task = load_policy(run), cell.data.task
                tested = evaluate(policy, task, test, workers=1, films=films, progress_bar=False, **tracked)
                write_json(path, {"format_version": RESULTS_VERSION, **tested.result})
                shots = tested.films
            trained_on = {"train_cameras": cell.data.settings.cameras, "train_seed": cell.train.seed}
            outcome.results.append({**cell.labels, **trained_on, **read_json(path)})
            outcome.films.append(shots)
    return outcomes


def _digest(settings: Any) -> str:
    text = json.dumps([version("lerobot_policy_anyview"), settings], default=repr)
    chosen = json.loads(text, object_pairs_hook=lambda pairs: sorted(x for x in pairs if _is_on(x[1])))
    return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:10]


def _is_on(value: object) -> bool:
    return value is not None and value is not False
