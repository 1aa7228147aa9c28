"""One host with the four geometries, trained and tested on Lift with `wide` cameras. Run it again to resume."""

from pathlib import Path
from typing import get_args

import tyro
from timing import publish, without_details

from anyview.encoders import GeometryName
from anyview.policies import PolicyName
from anyview.sim.settings import SimSettings
from anyview.studies.comparison import compare
from anyview.training.settings import TrainSettings


def main(
    policy: PolicyName, steps: int | None = None, out: Path = Path("runs/wide"), workers: int | None = None
) -> None:
    runs = [TrainSettings(policy=policy, geometry=x, size="small", steps=steps) for x in get_args(GeometryName)]
    episodes = SimSettings(cameras="wide", episodes=200)
    comparison = compare("lift", out / policy, episodes, runs, [episodes], workers=workers)
    parts = {"results": comparison.results, "training": comparison.training}
    publish(f"wide-{policy}", {name: without_details(rows) for name, rows in parts.items()})


if __name__ == "__main__":
    tyro.cli(main)
