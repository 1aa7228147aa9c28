"""What ΔM adds to a training step over plain 3D RoPE, timed in turns through the trainer's own step."""

import tempfile
from functools import partial
from typing import Literal

import numpy as np
import torch
import tyro
from timing import publish, race

from anyview import Dataset
from anyview.policies import Size
from anyview.policies.device import has_fast_bfloat16, pick_device
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.training.batches import Batches
from anyview.training.learner import Learner
from anyview.training.plan import make_plan
from anyview.training.settings import TrainSettings
from anyview.training.train import _accelerator
from anyview.workers import keep_freed_memory

ARMS = {
    "rope": {"geometry": "rope"},
    "6x6": {"geometry": "rope-delta"},
    "6x6, per layer": {"geometry": "rope-delta", "per_layer": True},
    "full": {"geometry": "rope-delta", "correction": "full"},
}


def main(policy: Literal["flowmatch", "groot"], size: Size, batch_size: int = 32, rounds: int = 40) -> None:
    keep_freed_memory()
    device, steps = pick_device(None), {}
    with tempfile.TemporaryDirectory() as folder:
        record(
            "lift", folder, SimSettings(cameras="front", episodes=2), size=(256, 256) if size == "full" else (96, 96)
        )
        for name, arm in ARMS.items():
            if (policy, name) != ("groot", "full"):
                plan = make_plan(
                    Dataset(folder), TrainSettings(policy=policy, size=size, **arm), {}, device, cache=False
                )
                rows = np.arange(plan.frames.dataset.frame_count)
                batch = Batches(plan.frames, plan.config.action_delta_indices, None, {}, batch_size, 0).read(
                    rows[:batch_size]
                )
                learner = Learner(plan, rows, None, 0, _accelerator(device, has_fast_bfloat16(device), batch_size))
                steps[name] = partial(learner.step, batch, 0)
                steps[name]()
    ms = race(steps, rounds, calls=1, warm_up=False)
    figures = {"batch_size": batch_size, "rounds": rounds, "threads": torch.get_num_threads(), "milliseconds": ms}
    publish(f"rope-{policy}-{size}-{device}", figures | {"over_rope": {x: round(ms[x] / ms["rope"], 3) for x in ms}})


if __name__ == "__main__":
    tyro.cli(main)
