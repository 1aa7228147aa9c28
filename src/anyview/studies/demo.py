"""The main job: train from one camera, move the camera, and see which geometries keep succeeding."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from anyview.encoders import GeometryName
from anyview.files import claim, write_json
from anyview.report.page import write_report
from anyview.sim.settings import SimSettings
from anyview.studies.comparison import compare
from anyview.studies.settings import DemoSettings
from anyview.training.settings import TrainSettings

RESULTS_VERSION = 1
_TASK = "lift"
_FILMS = 2


def demo(out: str | Path, settings: DemoSettings, resume: bool = False, workers: int | None = None) -> dict[str, Any]:
    """Write `results.json` and `report.html` to `out`, beside the dataset and the four runs."""
    out, start, seed = Path(out), time.perf_counter(), settings.seed
    demonstrations = SimSettings(cameras="fixed", episodes=settings.demonstrations, seed=seed)
    runs = [TrainSettings(geometry=geometry, steps=settings.steps, seed=seed) for geometry in get_args(GeometryName)]
    tests = [SimSettings(cameras=x, episodes=settings.episodes, seed=seed) for x in ("fixed", "front", "side")]
    with claim(out, "demo.json", {"format_version": RESULTS_VERSION, **asdict(settings)}, resume):
        comparison = compare(_TASK, out, demonstrations, runs, tests, _FILMS, workers)
        document = {
            "format_version": RESULTS_VERSION,
            "settings": {"task": _TASK, **asdict(settings)},
            "seconds": time.perf_counter() - start,
            "results": comparison.results,
            "training": comparison.training,
        }
        write_json(out / "results.json", document)
        write_report(out / "report.html", document, comparison.films)
    return document
