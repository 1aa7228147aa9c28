"""What the safety layer costs in ordinary operation: false holds, success and time. Each part is a subcommand."""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import tyro
from passing_hand import PassingHand
from timing import publish

from anyview import Dataset, SimSettings, TrainSettings, load_policy, record, train
from anyview.calibration.methods.colour.scene import picture_shift
from anyview.episode import keys
from anyview.runtime import policy as runner
from anyview.runtime.deployment import Deployment
from anyview.runtime.live import LivePolicy
from anyview.sim.base import episode_seed
from anyview.sim.catalogue import make_env
from anyview.sim.rig import parse_cameras

WORLD = SimSettings(world="cluttered", depth_noise=True)


def _trained(out: Path, name: str, settings: SimSettings, **options: object) -> Path:
    record("lift", out / f"{name}-data", replace(settings, episodes=200), resume=True, workers=1)
    if not (out / name).exists():
        train(out / f"{name}-data", out / name, TrainSettings(**options), progress_bar=False)
    return out / name


def _episode(policy: object, env: object, seed: int, episode: int) -> tuple[bool, list[str]]:
    """Whether it succeeded, and the reason for each step at which the arm was held."""
    observation, _ = env.reset(seed=episode_seed("test", seed, episode))
    hand, holds = PassingHand(np.random.default_rng([seed, episode]), 20, 20), []
    policy.reset()
    while not env.finished:
        action = policy(hand.over(observation, "scene", env.steps))
        status = getattr(policy, "status", {})
        holds += [status["reason"]] * (status.get("mode") == "holding") if status else []
        observation, *_ = env.step(action)
    return env.succeeded, holds


def ordinary(out: Path, episodes: int = 200, seed: int = 2, only: str | None = None) -> None:
    """The same episodes with and without the layer, with depth noise, clutter and a hand passing through."""
    figures = {}
    for name, cameras, settings, geometry in [
        ("canonical", "front", WORLD, None),
        ("rgb", "fixed", replace(WORLD, actions="joint_absolute"), "rgb"),
    ]:
        if only not in (None, name):
            continue
        run = _trained(out, name, settings, geometry=geometry)
        env, results = make_env("lift", parse_cameras(cameras, (96, 96)), settings), {}
        for label, load in [("bare", runner.load_policy), ("guarded", load_policy)]:
            policy = load(run, "cpu")
            results[label] = [_episode(policy, env, seed, number) for number in range(episodes)]
        held = {number: x for number, (_, x) in enumerate(results["guarded"]) if x}
        figures[name] = {
            "episodes": episodes,
            "successes": {label: sum(won for won, _ in own) for label, own in results.items()},
            "episodes_with_a_hold": len(held),
            "of_those_won_by_the_bare_policy": sum(results["bare"][number][0] for number in held),
            "holds": {number: [len(x), x[0][:90]] for number, x in held.items()},
        }
        print(name, figures[name], flush=True)
    if seed == 2 and only is None:
        publish("safety-ordinary", figures)


def replay(data: Path, out: Path) -> None:
    """Real episodes through the layer of an `rgb` policy that has trained on them, and of one with only statistics."""
    figures = {}
    for root in sorted(x for x in data.iterdir() if x.is_dir()):
        dataset, run = Dataset(root), out / f"replay-{root.name}"
        if not run.exists():
            train(root, run, TrainSettings(geometry="rgb", steps=20), progress_bar=False)
        own, stock = runner.load_policy(run, "cpu"), runner.load_policy(run, "cpu")
        stock.envelope = None
        for label, model in [("own", own), ("statistics", stock)]:
            policy, holds, frames = LivePolicy(Deployment(model)), {}, 0
            for episode in range(len(dataset)):
                columns, reasons = dataset.episode(episode).columns(), Counter()
                policy.reset()
                for t in range(dataset.length(episode)):
                    policy({key: x[t] for key, x in columns.items()})
                    frames += 1
                    if policy.status["mode"] == "holding" and not reasons:
                        shifts = {x: picture_shift(*columns[keys.rgb(x)][[0, t]]) for x in dataset.mounts}
                        holds[episode] = {"frame": t, "pixels_moved_since_the_start": shifts, "reasons": reasons}
                    reasons.update([policy.status["reason"][:40]] if policy.status["mode"] == "holding" else [])
            figures[f"{root.name}, {label}"] = {"episodes": len(dataset), "frames": frames, "holds": holds}
    publish("safety-replay", figures)


def speed(out: Path, rounds: int = 10) -> None:
    """A step at 640×480 with a model that costs nothing: checking and copying the observation, and limiting."""
    figures = {}
    for label, cameras, geometry in [("one RGB-D camera", "fixed", None), ("two webcams", "fixed,wrist", "rgb")]:
        data, run = out / f"speed-{geometry}-data", out / f"speed-{geometry}"
        settings = SimSettings(cameras=cameras, episodes=2, depth_noise=True, actions="joint_absolute")
        record("lift", data, settings, size=(480, 640), resume=True, workers=1)
        if not run.exists():
            train(data, run, TrainSettings(geometry=geometry, steps=2, batch_size=2), progress_bar=False)
        columns = Dataset(data).episode(0).columns()
        policy, times = load_policy(run, "cpu"), []
        policy._propose = lambda _, actions=columns[keys.ACTION]: actions[:4]
        for _ in range(rounds):
            policy.reset()
            for t in range(len(columns[keys.ACTION])):
                observation, start = {key: x[t] for key, x in columns.items()}, time.thread_time()
                policy(observation)
                times.append(1000 * (time.thread_time() - start))
                assert policy.status["mode"] == "running", policy.status
        figures[label] = dict(zip(("median_ms", "p99_ms"), np.percentile(times, [50, 99]).round(2), strict=True))
    publish("safety-speed", figures)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    tyro.extras.subcommand_cli_from_dict({"ordinary": ordinary, "replay": replay, "speed": speed})
