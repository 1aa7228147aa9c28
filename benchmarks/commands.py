"""Each command's time and memory as a user meets them, on a dataset and on one with ten times the episodes."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tyro
from timing import publish, race, run_command

STEPS_AN_EPISODE = 2  # About two passes over the frames.


def measure(*arguments):
    _, seconds, peak = run_command(*arguments)
    return {f"{clock}_seconds": round(x, 1) for clock, x in seconds.items()} | {"peak_megabytes": peak}


def at_size(folder, episodes):
    data, run, alone = folder / "data", folder / "run", ("--workers", 1)
    world = "--episodes", episodes, "--cameras", "front", "--depth-noise"
    commands = {
        "record": ["lift", *world, "--out", data, *alone],
        "import": [data, "--out", folder / "imported", "--no-check", *alone],
        "check": [data, *alone],
        "calibrate": [data, *alone],
        "show": [data, "--out", folder / "shown.png"],
        "train": [data, "--steps", STEPS_AN_EPISODE * episodes, "--out", run],
        "eval": [run, *world[2:], "--episodes", episodes // 5, *alone],
    }
    return {name: measure(name, *arguments) for name, arguments in commands.items()}


def main(episodes: int = 30) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ |= {"ANYVIEW_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
        figures = {str(count): at_size(folder / str(count), count) for count in (episodes, 10 * episodes)}
        lens = {"name": "front", "K": [[600, 0, 320], [0, 600, 240], [0, 0, 1]], "width": 640, "height": 480}
        (folder / "camera.json").write_text(json.dumps({"cameras": [lens]}))
        figures["camera"] = measure("camera", folder / "camera.json")
        figures["board"] = measure("board", "--out", folder / "board.pdf")
    asking = [sys.executable, "-m", "anyview", "--help"]
    figures["help_ms"] = race({"help": lambda: subprocess.run(asking, check=True, capture_output=True)}, 1)["help"]
    publish("commands", figures)


if __name__ == "__main__":
    tyro.cli(main)
