"""Time tracking and restoring a webcam at 640×480, and the control steps of a policy while its camera is found.

    taskset -c 0 python benchmarks/live_speed.py OUT

The pictures are drawn beforehand, so the simulator's time is left out, and are played at 30 frames a second. The
policies train for a few steps, since their weights do not change their speed.
"""

import gc
import time
from pathlib import Path

import numpy as np
import tyro
from timing import publish

from anyview.episode import keys
from anyview.runtime.colour_restore import ColourRestorer
from anyview.runtime.live import load_policy
from anyview.runtime.webcam import WebcamTracker
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import run_expert
from anyview.sim.record import record
from anyview.sim.rig import parse_cameras
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train
from anyview.workers import keep_freed_memory

_SIZE, _CAMERA, _FPS = (480, 640), "scene", 30
_WORLD = {"arm": "so101", "webcam": True, "hardware": "cheap", "world": "cluttered"}
_MOST_WAITING = 150  # Steps.


def films(count):
    """Demonstrations seen from anywhere, each as its observations."""
    env = make_env("lift", parse_cameras("wide", _SIZE), SimSettings(**_WORLD))
    for seed in range(count):
        columns = run_expert(env, 7000 + seed)
        yield [
            {key: columns[key][t] for key in (keys.rgb(_CAMERA), keys.STATE)} for t in range(len(columns[keys.STATE]))
        ]


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), 1000 * (time.perf_counter() - start)


def parts(rig, film):
    """Return the milliseconds of the first lock, of tracking each later frame, and of restoring it."""
    completion = rig.completion.for_another_robot()
    tracker = WebcamTracker(completion.rig, _CAMERA, None, hint_holds=False, fits_zeros=True)
    restorer = ColourRestorer(rig.restored[_CAMERA], rig.plane, completion.stored[_CAMERA].latest.lens)
    tracking, restoring = [], []
    for t in range(len(film)):
        observation = completion.calibrated(film[max(t - 4, 0) : t + 1], 1)[0]
        lock, spent = timed(tracker.update, observation)
        tracking.append(spent)
        restoring.append(
            timed(restorer.restore, observation | {keys.extrinsics(_CAMERA): lock.base_from_camera}, _CAMERA)[1]
        )
    return tracking[0], tracking[1:], restoring


def control(policy, film):
    """Play the first frame until the policy drives, and then the rest. Return each step's and the wait's length."""
    steps, waiting, began = [], None, time.perf_counter()
    while film and len(steps) < _MOST_WAITING + len(film):
        due = time.perf_counter() + 1 / _FPS
        steps.append(timed(policy, film[0])[1])
        if waiting is None and policy.status["mode"] == "running":
            waiting = time.perf_counter() - began
        film = film if waiting is None else film[1:]
        time.sleep(max(due - time.perf_counter(), 0))
    return steps, waiting


def spread(values):
    return {
        "mean": np.mean(values),
        "median": np.median(values),
        "99th percentile": np.quantile(values, 0.99),
        "most": np.max(values),
    }


def main(out: tyro.conf.Positional[Path], episodes: int = 6) -> None:
    keep_freed_memory()
    record("lift", out / "data", SimSettings(episodes=8, **_WORLD), size=_SIZE, resume=True, workers=1)
    for geometry in ("canonical", "rgb"):
        train(
            out / "data",
            out / geometry,
            TrainSettings(geometry=geometry, steps=2, batch_size=4),
            resume=True,
            cache=False,
        )
    policies = {
        "canonical": load_policy(out / "canonical", strict=False),
        "restored": load_policy(out / "rgb", restore_view=True),
    }
    locks, tracking, restoring, steps, waits = [], [], [], {x: [] for x in policies}, []
    gc.freeze()  # As `anyview run` does.
    for film in films(episodes):
        first, later, drawn = parts(policies["restored"].deployment.rig, film)
        locks, tracking, restoring = [*locks, first / 1000], tracking + later, restoring + drawn
        for name, policy in policies.items():
            own, waiting = control(type(policy)(policy.deployment), film)
            steps[name] += own
            waits.append(waiting)
    figures = {"first lock, s": spread(locks), "tracking, ms": spread(tracking), "restoring, ms": spread(restoring)}
    figures |= {
        f"a control step, {name}, ms": spread(x) | {"over 33": np.mean(np.greater(x, 33))} for name, x in steps.items()
    }
    publish("live-speed", figures | {"until the policy drives, s": waits})


if __name__ == "__main__":
    tyro.cli(main)
