"""Record simulated webcam rigs, and write the truth about each beside it.

    python benchmarks/webcam_rigs.py OUT --rigs 0 1 2

Rig N is a dataset OUT/N from one `wide` camera. OUT/N.json has its truth, which no calibration may read.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro

from anyview.episode import keys
from anyview.files import write_json
from anyview.sim.base import SimEnv, episode_seed
from anyview.sim.catalogue import make_env, shared_env
from anyview.sim.demonstrate import MOST_ATTEMPTS
from anyview.sim.hardware import RigTruth
from anyview.sim.record import record
from anyview.sim.rig import parse_cameras
from anyview.sim.settings import SimSettings
from anyview.store.dataset import Dataset

TASKS = ("lift", "can", "push")
CAMERA = "scene"


@dataclass(frozen=True, eq=False)
class Truth:
    base_from_camera: np.ndarray
    K: np.ndarray
    distortion: np.ndarray
    """OpenCV's k1, k2, p1, p2 and k3."""
    latency: np.ndarray
    """Picture t shows the arm as it was at frame t − latency."""
    joint_offsets: np.ndarray
    """Radians to add to the recorded joints."""
    joint_positions: np.ndarray
    fingertips: np.ndarray
    """Both have a row for each of the dataset's, with where the arm truly was when that row's joints were read."""

    def save(self, path: Path) -> None:
        write_json(path, {name: np.asarray(x).tolist() for name, x in vars(self).items()})

    @classmethod
    def load(cls, path: Path) -> Truth:
        return cls(**{name: np.array(x) for name, x in json.loads(path.read_text()).items()})


def record_rig(
    out: Path, rig: int, task: str | None = None, episodes: int = 10, size: tuple[int, int] = (480, 640)
) -> tuple[Path, Truth]:
    """Record a rig, unless that is done already, and return its dataset and its truth.

    Rigs take turns among TASKS, in the cluttered world with cheap hardware. An outside simulator has its own.
    """
    folder, answers, task = out / str(rig), out / f"{rig}.json", task or TASKS[rig % len(TASKS)]
    if not answers.exists():
        settings = SimSettings(cameras="wide", episodes=episodes, seed=rig, lab=rig, labs=1, webcam=True)
        if ":" not in task:
            settings = replace(settings, world="cluttered", hardware="cheap")
        record(task, folder, settings, size=size, resume=folder.exists(), workers=1)
        _truth(folder, task, settings, size).save(answers)
        shared_env.cache_clear()
    return folder, Truth.load(answers)


def _truth(folder: Path, task: str, settings: SimSettings, size: tuple[int, int]) -> Truth:
    env = shared_env(task, parse_cameras(settings.cameras, size), settings)
    env.reset(seed=0)
    rig, dataset = env.rig_truth, Dataset(folder)
    joints, hands = dataset.columns[keys.JOINT_POSITIONS], dataset.columns[keys.EE_POSE]
    if settings.hardware == "cheap":  # The physics is the same in the plain world and with no camera.
        blind = make_env(task, (), replace(settings, world="plain"))
        arms = [x for episode in range(len(dataset)) for x in _replay(blind, dataset, settings.seed, episode)]
        joints, hands = np.array([x.joint_positions for x in arms]), np.array([x.base_from_ee for x in arms])
    camera = rig.cameras[CAMERA]
    lens = camera.intrinsics, camera.distortion, np.array(camera.latency)
    return Truth(camera.base_from_camera, *lens, rig.joint_offsets, joints, hands[:, :3, 3])


def _replay(env: SimEnv, dataset: Dataset, seed: int, episode: int) -> Iterator[RigTruth]:
    """Find the attempt that was recorded, run its actions again, and give the truth at each frame."""
    rows = slice(*dataset.bounds[episode : episode + 2])
    readings, actions = dataset.columns[keys.JOINT_POSITIONS][rows], dataset.columns[keys.ACTION][rows]
    for attempt in range(MOST_ATTEMPTS):
        first, _ = env.reset(seed=episode_seed("train", seed, episode, attempt))
        if np.array_equal(first[keys.JOINT_POSITIONS], readings[0]):
            break
    for reading, action in zip(readings, actions, strict=True):
        np.testing.assert_allclose(env.senses()[keys.JOINT_POSITIONS], reading, atol=1e-6)
        yield env.rig_truth
        env.advance(action)


def main(out: tyro.conf.Positional[Path], rigs: tuple[int, ...], task: str | None = None, episodes: int = 10) -> None:
    for rig in rigs:
        start = time.process_time()
        frames = len(record_rig(out, rig, task, episodes)[1].fingertips)
        seconds = time.process_time() - start
        print(
            f"Rig {rig}: {frames} frames in {seconds:.1f} CPU-seconds, {1000 * seconds / frames:.0f} ms each",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
