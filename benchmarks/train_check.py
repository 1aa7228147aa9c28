"""What `train`'s check of the geometry costs on sound datasets, and whether it raises an alarm on any.

    python benchmarks/train_check.py OUT [--shared DATA]

A dataset of 50 episodes at 640×480, and the webcam's, repeat a few recorded ones. That spares the check nothing: it
keeps no work from one episode for the next. The webcam's is calibrated by `calibrate --apply` first.
"""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tyro
from timing import clocked, publish

from anyview import AnyviewError, Dataset, DatasetWriter, calibrate
from anyview.calibration.recovery.repaired import RepairedDataset, Repairs
from anyview.episode import keys
from anyview.files import read_json, write_json
from anyview.importers.npz import read_npz
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.store.encoding import encode
from anyview.training.verification import Verification

SEED, EPISODES = 8, 50
# A task, its settings, the pictures' size, and whether the dataset keeps the robot's model.
SIMULATED: dict[str, tuple[str, dict[str, Any], tuple[int, int], bool]] = {
    "50 episodes, a new pose in each": ("lift", {"cameras": "front", "episodes": EPISODES}, (96, 96), True),
    "50 episodes at 640×480": ("lift", {"cameras": "front", "episodes": 2}, (480, 640), True),
    "50 episodes with a wrist camera": ("lift", {"cameras": "front,wrist", "episodes": 10}, (96, 96), True),
    "50 episodes of a webcam": ("can", {"cameras": "fixed", "episodes": 10, "webcam": True}, (240, 320), True),
    "noisy depth": ("can", {"cameras": "wide", "depth_noise": True}, (96, 96), True),
    "from the side": ("push", {"cameras": "side"}, (96, 96), True),
    "clutter": ("lift", {"cameras": "front", "world": "cluttered", "depth_noise": True}, (96, 128), True),
    "two fixed cameras": ("square", {"cameras": "front,side", "depth_noise": True}, (96, 96), True),
    "noisy wrist camera": ("can", {"cameras": "fixed,wrist", "depth_noise": True}, (96, 96), True),
    "colour with poses": ("lift", {"cameras": "front", "no_depth": True}, (96, 96), True),
    "no robot model": ("lift", {"cameras": "wide", "depth_noise": True}, (96, 96), False),
    "no robot model, from the front": ("can", {"cameras": "front", "depth_noise": True}, (96, 96), False),
    "no robot model, one pose": ("push", {"cameras": "fixed"}, (96, 96), False),
    "colour with poses, no robot model": ("push", {"cameras": "front", "no_depth": True}, (96, 96), False),
}
CONTROLS = {"inverted poses": np.linalg.inv, "OpenGL axes": lambda poses: poses @ np.diag([1, -1, -1, 1])}
"""Planted in every camera, to show that a check which raises no alarm can raise one."""


def copied(source: Path, root: Path, count: int, with_robot: bool) -> Path:
    dataset = Dataset(source)
    episodes = [encode(dataset.episode(number)) for number in range(len(dataset))]
    with DatasetWriter(root, dataset.fps, robot=dataset.notes.robot if with_robot else None, resume=True) as writer:
        for number in range(len(writer), count):
            writer.add(episodes[number % len(episodes)])
    return root


def simulated(name: str, folder: Path) -> Path:
    task, fields, size, with_robot = SIMULATED[name]
    settings = replace(SimSettings(episodes=6, seed=SEED), **fields)
    record(task, folder / "recorded", settings, size=size, resume=True, workers=1)
    if settings.webcam and not (folder / "data").exists():
        calibrate(folder / "recorded", apply=True, workers=1)
    count = EPISODES if name.startswith(str(EPISODES)) else settings.episodes
    return copied(folder / "recorded", folder / "data", count, with_robot)


def real(file: Path, folder: Path) -> Path:
    with DatasetWriter(folder / "data", 1, resume=True) as writer:
        if not len(writer):
            writer.add(read_npz(file))
    return folder / "data"


def measure(root: Path, robot: Path | None) -> dict[str, Any]:
    """With an empty cache, since the check remembers a dataset that has passed."""
    dataset = Dataset(root)
    check = Verification(dataset, list(dataset.mounts), [x for x in dataset.mounts if dataset.has_depth(x)], robot)

    def alarm() -> str | None:
        try:
            return None if (repairs := check.run()) is None else " ".join(repairs.findings)
        except AnyviewError as error:
            return str(error)

    with TemporaryDirectory() as os.environ["ANYVIEW_CACHE"]:
        said, seconds = clocked(alarm)
    figures = {"episodes": len(dataset), "alarm": said, "cpu_seconds": round(seconds["cpu"], 1)}
    for name, change in CONTROLS.items():
        poses = {key: change(dataset.columns[key]).astype(np.float32) for key in map(keys.extrinsics, dataset.mounts)}
        suspects = replace(check, dataset=RepairedDataset(dataset, Repairs("", poses))).examine_sample()
        figures[f"notices {name}"] = set(suspects) == set(dataset.mounts)
    return figures


def main(out: tyro.conf.Positional[Path], shared: Path = Path("../shared/data")) -> None:
    """`shared` has the real recordings, in `rgbd`, and their robot in `robots/med7`."""
    jobs: dict[str, tuple[Path | None, Path | None]] = dict.fromkeys(SIMULATED, (None, None))
    for file in sorted(shared.glob("rgbd/*.npz")):
        jobs[f"real: {file.stem}"] = file, shared / "robots/med7/med7.urdf"
        jobs[f"real: {file.stem}, joint origins alone"] = file, None
    figures = {}
    for number, (name, (file, robot)) in enumerate(jobs.items()):
        if not (kept := (folder := out / str(number)) / "result.json").exists():
            write_json(kept, measure(simulated(name, folder) if file is None else real(file, folder), robot))
        figures[name] = read_json(kept)
        print(name, figures[name], flush=True)
    publish("train-check", figures)


if __name__ == "__main__":
    tyro.cli(main)
