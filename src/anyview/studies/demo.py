"""The main job: train from one camera, move the camera, and see which geometries keep succeeding."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anyview.encoders import MAP_GEOMETRIES
from anyview.files import claim, write_json
from anyview.report.page import write_demo_report
from anyview.sim.settings import SimSettings
from anyview.studies.cells import RESULTS_VERSION, Cell, run_cells
from anyview.studies.data import Recording
from anyview.studies.settings import DemoSettings
from anyview.training.settings import TrainSettings

_TASK = "lift"
_FILMS = 2


def demo(out: str | Path, settings: DemoSettings, resume: bool = False, workers: int | None = None) -> dict[str, Any]:
    """Record from one camera, train four policies, move the camera and test them.

    Args:
        out: The folder for `results.json`, `report.html`, the dataset and the runs.
        settings: The scale and the seed.
        resume: Keep what `out` has already.
        workers: How many processes to use. By default, one a core.
    """
    out, start, seed = Path(out), time.perf_counter(), settings.seed
    data = Recording(_TASK, SimSettings(cameras="fixed", episodes=settings.demonstrations, seed=seed), "dataset")
    tests = [SimSettings(cameras=x, episodes=settings.episodes, seed=seed) for x in ("fixed", "front", "side")]
    runs = {x: TrainSettings(policy="compact", geometry=x, steps=settings.steps, seed=seed) for x in MAP_GEOMETRIES}
    with claim(out, "demo.json", {"format_version": RESULTS_VERSION, **asdict(settings)}, resume):
        outcome = run_cells([Cell({}, data, run, tests, name=name) for name, run in runs.items()], out, workers, _FILMS)
        document = {
            "format_version": RESULTS_VERSION,
            "settings": {"task": _TASK, **asdict(settings)},
            "seconds": time.perf_counter() - start,
            "results": outcome.results,
            "training": outcome.training,
        }
        write_json(out / "results.json", document)
        cells = [(result["geometry"], result["test_cameras"]) for result in outcome.results]
        write_demo_report(out / "report.html", document, dict(zip(cells, outcome.films, strict=True)))
    return document
