"""The main job: train from one webcam with nothing calibrated, move it, and see that the policy keeps succeeding."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from anyview.files import claim, write_json
from anyview.report.page import write_demo_report
from anyview.sim.settings import SimSettings
from anyview.studies.cells import RESULTS_VERSION, Cell, run_cells
from anyview.studies.data import Recording
from anyview.studies.settings import DemoSettings
from anyview.training.settings import TrainSettings

_TASK = "lift"
_FILMS = 2
_SIDE = 144  # Pixels.


def demo(out: str | Path, settings: DemoSettings, resume: bool = False, workers: int | None = None) -> dict[str, Any]:
    """Record from one webcam, train a policy on its colour and one on canonical views, move the webcam and test them.

    Args:
        out: The folder for `results.json`, `report.html`, the dataset and the runs.
        settings: The scale and the seed.
        resume: Keep what `out` has already.
        workers: How many processes to use. By default, one a core.
    """
    out, start, seed = Path(out), time.perf_counter(), settings.seed
    webcam = SimSettings(seed=seed, webcam=True, hardware="cheap")
    data = Recording(_TASK, replace(webcam, episodes=settings.demonstrations), "dataset", side=_SIDE)
    tests = [replace(webcam, cameras=x, episodes=settings.episodes) for x in ("fixed", "front")]
    usual = TrainSettings(policy="compact", aux_loss="on", steps=settings.steps, seed=seed)
    runs = {"rgb": replace(usual, geometry="rgb"), "canonical": replace(usual, geometry="canonical")}
    with claim(out, "demo.json", {"format_version": RESULTS_VERSION, "webcam": True, **asdict(settings)}, resume):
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
