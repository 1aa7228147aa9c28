"""Success with a knocked camera, and of a frozen policy whose view is restored."""

from dataclasses import replace
from pathlib import Path

import tyro
from timing import publish, without_details

from anyview import load_policy
from anyview.evaluation.evaluate import evaluate
from anyview.evaluation.restored import simulated_views
from anyview.runtime.settings import Restoring
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train

TRACK, MOVE = {"self_calibrate": True}, {"self_calibrate": True, "calibration_move": True}
UNTRACKED = {"self_calibrate": False}


def trained(out, cameras, geometry):
    data, run = out / "data" / cameras, out / "runs" / geometry
    if not run.exists():
        record("lift", data, SimSettings(cameras=cameras, episodes=200), resume=True)
        train(data, run, TrainSettings(policy="compact", geometry=geometry))
    return load_policy(run)


def main(out: Path, episodes: int = 200, seed: int = 0, workers: int | None = None) -> None:
    """`out` keeps the two datasets and policies. The rows that are not headlines get half of the episodes."""
    front = SimSettings(cameras="front", episodes=episodes, seed=seed)
    knocked, few = replace(front, bump="10,10"), replace(front, episodes=episodes // 2)
    aware, frozen = trained(out, "front", "canonical"), trained(out, "fixed", "rgb")
    restoring = Restoring(restore_view=True, dataset=out / "data" / "fixed")
    views = {"restored": simulated_views(frozen.config, "lift", front, restoring)}
    cells = {
        "undisturbed": (aware, front, {}),
        "knocked": (aware, knocked, {}),
        "knocked, tracked": (aware, knocked, TRACK),
        "frozen, restored, no pose, movement": (frozen, replace(front, miscalibration="missing"), views | MOVE),
        "frozen, where it trained": (frozen, replace(few, cameras="fixed"), {}),
        "frozen": (frozen, few, {}),
        "frozen, restored, true pose": (frozen, few, views),
        "noise, undisturbed": (aware, replace(few, depth_noise=True), {}),
        "noise, knocked": (aware, replace(few, depth_noise=True, bump="10,10"), {}),
        "noise, knocked, tracked": (aware, replace(few, depth_noise=True, bump="10,10"), TRACK),
        "frozen, restored, wrong pose": (frozen, replace(few, miscalibration="episode:10,5"), views | TRACK),
        "noise, frozen, restored, no pose, movement": (
            frozen,
            replace(few, miscalibration="missing", depth_noise=True),
            views | MOVE,
        ),
    }
    figures = {}
    for name, (policy, settings, options) in cells.items():
        result = evaluate(policy, "lift", settings, workers=workers, **UNTRACKED | options).result
        untrusted = sum(not rollout.get("trusted", True) for rollout in result["rollouts"])
        figures[name] = without_details([result])[0] | {"untrusted_at_the_end": untrusted}
        print(name, result["success_rate"], flush=True)
    publish("knock", figures)


if __name__ == "__main__":
    tyro.cli(main)
