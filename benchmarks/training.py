"""Samples a second of `anyview train` and `lerobot-train`, for one policy and dataset, each with its own defaults.

The time is that between a run's first and second checkpoints, which leaves out starting up.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import tyro
from timing import publish

from anyview import Dataset
from anyview.sim.record import record
from anyview.sim.settings import SimSettings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import write_with_lerobot

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
OUR_BATCH, THEIR_BATCH = 32, 8


def rate(command, out, samples):
    subprocess.run([sys.executable, "-m", *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    first, second = sorted(x.stat().st_mtime for x in out.glob("checkpoints/[0-9]*/pretrained_model/model.safetensors"))
    return round(samples / (second - first))


def compare(data, folder, policy, steps):
    ours = folder / "ours"
    command = ["anyview", "train", data, "--policy", policy, "--out", ours, "--steps", 2 * steps, "--save-every", steps]
    if policy == "act":  # Random weights train as fast as downloaded ones.
        command += ["--set", "backbone_repo", "null"]
    figures = {"anyview": rate(command, ours, steps * OUR_BATCH)}
    for name, batch in [("lerobot", THEIR_BATCH), ("lerobot, at our batch size", OUR_BATCH)]:
        theirs = folder / f"theirs-{batch}"
        command = ["lerobot.scripts.lerobot_train", f"--policy.type=anyview_{policy}", f"--policy.device={DEVICE}"]
        command += ["--policy.geometry.augment=true", "--dataset.repo_id=bench/training", f"--dataset.root={data}"]
        command += [f"--output_dir={theirs}", f"--batch_size={batch}", f"--steps={2 * steps}", f"--save_freq={steps}"]
        command += ["--trackio.enable=false"] + ["--policy.pretrained_backbone_weights=null"] * (policy == "act")
        figures[name] = rate(command, theirs, steps * batch)
    return figures | {"ratio": round(figures["anyview"] / figures["lerobot"], 1)}


def main(
    policy: str = "act" if DEVICE == "cuda" else "compact",
    steps: int = 100,
    formats: tuple[str, ...] = ("video",) if DEVICE == "cuda" else ("png", "video"),
) -> None:
    side = 96 if policy == "compact" else 224
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["ANYVIEW_CACHE"] = str(folder / "cache")
        settings = SimSettings(cameras="front", episodes=20, depth_noise=True)
        record("lift", folder / "png", settings, size=(side, side))
        dataset = Dataset(folder / "png")
        write_with_lerobot(folder / "video", [dataset.episode(x).columns() for x in range(len(dataset))], "video")
        figures = {x: compare(folder / x, folder / f"{x}-runs", policy, steps) for x in formats}
    publish(f"training-{policy}-{DEVICE}", figures)


if __name__ == "__main__":
    tyro.cli(main)
