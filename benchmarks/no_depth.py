"""Closed-loop success with estimated depth, from `fixed` to `wide`, beside that with a depth camera."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal

import tyro
from timing import publish, without_details

from anyview import load_policy
from anyview.evaluation.evaluate import evaluate
from anyview.evaluation.intervals import wilson_interval
from anyview.files import read_json, write_json
from anyview.robots.panda import PANDA
from anyview.sim.record import record
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train
from anyview.workers import process_pool

Arm = Literal["no-depth", "depth-camera"]
WORLDS = {"no-depth": SimSettings(no_depth=True), "depth-camera": SimSettings(depth_noise=True)}
DEMONSTRATIONS, STEPS, EPISODES = 200, 2000, 100  # As in the study `one-tripod`.


def cell(out: Path, arm: Arm, task: str, seed: int, test_seed: int) -> dict:
    """Record, train and test, each unless `out` has it. The arm is drawn from a model that is up to 3 mm off."""
    data, run = out / "datasets" / f"{task}-{arm}-{seed}", out / "runs" / f"{task}-{arm}-{seed}"
    if not (summary := run / "training.json").exists():
        record(task, data, replace(WORLDS[arm], episodes=DEMONSTRATIONS, seed=seed), resume=True, workers=1)
        write_json(
            summary, train(data, run, TrainSettings(steps=STEPS, seed=seed), resume=True, robot=roughened(PANDA))
        )
    if not (path := run / f"test-{test_seed}.json").exists():
        settings = replace(WORLDS[arm], cameras="wide", episodes=EPISODES, seed=test_seed)
        write_json(path, evaluate(load_policy(run), task, settings, workers=1).result)
    trained = read_json(summary)
    found = {"findings": trained["findings"], "training_cpu_seconds": trained["cpu_seconds"]}
    return {"arm": arm, "train_seed": seed, **found, **read_json(path)}


def pooled(rows: list[dict]) -> dict:
    episodes = sum(row["episodes"] for row in rows)
    successes = round(sum(row["success_rate"] * row["episodes"] for row in rows))
    rates = {"success_rate": successes / episodes, "interval": wilson_interval(successes, episodes)}
    return rates | {"episodes": episodes, "by_seed": [row["success_rate"] for row in rows]}


def main(
    out: Path,
    tasks: tuple[str, ...] = ("lift", "can", "push"),
    arms: tuple[Arm, ...] = ("no-depth", "depth-camera"),
    seeds: tuple[int, ...] = (0, 1, 2),
    tuning: bool = False,
    workers: int = 1,
) -> None:
    """Each seed has its own demonstrations and test scenes. `tuning` tests on other scenes, and publishes nothing."""
    rows = []
    with process_pool(workers) as pool:
        cells = [
            pool.submit(cell, out, arm, task, seed, 1000 + seed if tuning else seed)
            for seed, arm, task in product(seeds, arms, tasks)
        ]
        for future in cells:
            rows.append(row := future.result())
            print(row["arm"], row["task"], row["train_seed"], row["success_rate"], flush=True)
            if not tuning and len(rows) % (len(arms) * len(tasks)) == 0:
                table = {
                    x: {y: pooled([r for r in rows if (r["task"], r["arm"]) == (x, y)]) for y in arms} for x in tasks
                }
                publish("no-depth", {"success": table, "cells": without_details(rows)})


if __name__ == "__main__":
    tyro.cli(main)
