"""Random training reads from the frame cache against LeRobotDataset, on two 224×224 RGB-D cameras."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset
from timing import megabytes, publish, race

from anyview import Dataset
from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.store.cache import cache_home
from anyview.store.frames import Frames

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import write_with_lerobot

BATCH, EPISODES = 32, 20


def measure(root):
    """Both sides give a batch of float tensors with the same keys."""
    dataset, rng = Dataset(root), np.random.default_rng(0)
    wanted = [key for key in dataset.features if key.startswith("observation.") or key == keys.ACTION]
    cached_before, start = megabytes(cache_home()), time.perf_counter()
    cached = Frames(dataset, wanted)
    build_seconds = time.perf_counter() - start
    direct, theirs = Frames(dataset, wanted, cache=False), LeRobotDataset("bench/reading", root)

    def rows():
        return rng.integers(dataset.frame_count, size=BATCH)

    contenders = {
        "cache": lambda: as_batch(cached.read(rows())),
        "direct": lambda: as_batch(direct.read(rows())),
        "lerobot": lambda: torch.utils.data.default_collate([theirs[row] for row in rows().tolist()]),
    }
    ms = race(contenders)
    return {
        "frames": dataset.frame_count,
        "frames_a_second": {name: round(1000 * BATCH / value) for name, value in ms.items()},
        "cache_over_lerobot": round(ms["lerobot"] / ms["cache"], 1),
        "cache_build_seconds": round(build_seconds, 1),
        "cache_megabytes": megabytes(cache_home()) - cached_before,
        "dataset_megabytes": megabytes(root),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANYVIEW_CACHE"] = f"{folder}/cache"
        ours, stock = Path(folder, "ours"), Path(folder, "stock")
        record("lift", ours, SimSettings(cameras="front,wrist", episodes=EPISODES, depth_noise=True), size=(224, 224))
        dataset = Dataset(ours)
        write_with_lerobot(stock, [dataset.episode(number).columns() for number in range(EPISODES)], "video")
        publish("reading", {"video, from LeRobot's writer": measure(stock), "PNG, from ours": measure(ours)})
