"""Measure an SO-101's success with one webcam that has moved: tracked, and restored for frozen colour policies.

    python benchmarks/live_success.py OUT [--only lift-canonical]

It goes on where it stopped. `lift-act` needs OUT/lift-act from `stock_act.py OUT/lift-small OUT/lift-act`, and records
that dataset if it is missing. Settings were tuned on `--seed 100`.
"""

from dataclasses import replace
from pathlib import Path

import tyro
from timing import publish, without_details

from anyview.evaluation.evaluate import evaluate
from anyview.files import read_json, write_json
from anyview.runtime.policy import load_policy
from anyview.runtime.settings import Restoring
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train

_WORLD = SimSettings(arm="so101", webcam=True, hardware="cheap", world="cluttered")
_CONDITIONS = {
    "own camera": {},
    "wide": {"cameras": "wide"},
    "front": {"cameras": "front"},
    "knocked": {"bump": "10,5"},
    "recalibrated": {"recalibrated": 10.0},
}
_MOVED = [("own camera", True), ("wide", True)]
_RESTORED = [("own camera", False), ("knocked", True), ("front", True), ("knocked", False)]
CELLS = {
    "lift-canonical": [*_MOVED, ("knocked", True), ("recalibrated", True)],
    "can-canonical": _MOVED,
    "push-canonical": _MOVED,
    "lift-rgb": _RESTORED,
    "lift-act": _RESTORED,
}
"""For each policy, its conditions, and whether the camera is tracked in each."""


def run(out: Path, name: str) -> None:
    task, geometry = name.split("-")
    if geometry == "act":
        record(task, out / "lift-small", replace(_WORLD, episodes=600), size=(144, 192), resume=True, workers=1)
    elif not (out / name / "done.json").exists():
        if not (out / task).exists():
            record(task, out / task, replace(_WORLD, episodes=200), size=(240, 320), workers=1)
        settings = TrainSettings(geometry="rgb", aux_loss="on") if geometry == "rgb" else TrainSettings()
        write_json(out / name / "done.json", train(out / task, out / name, settings, resume=True))
    for condition, tracked in CELLS[name]:
        if not (path := out / "results" / f"{name}, {condition}{', tracked' * tracked}.json").exists():
            restoring = Restoring(restore_view=tracked and geometry != "canonical")
            options = {"self_calibrate": tracked, "check_cameras": tracked, "restoring": restoring, "workers": 1}
            result = evaluate(
                load_policy(out / name), task, replace(_WORLD, **_CONDITIONS[condition]), **options
            ).result
            write_json(path, result)
            print(path.stem, result["success_rate"], f"{result['cpu_seconds']:.0f} s", flush=True)


def main(out: tyro.conf.Positional[Path], only: tuple[str, ...] = tuple(CELLS)) -> None:
    for name in only:
        run(out, name)
    results = {path.stem: read_json(path) for path in sorted((out / "results").glob("*.json"))}
    publish("live-success", dict(zip(results, without_details(list(results.values())), strict=True)))


if __name__ == "__main__":
    tyro.cli(main)
