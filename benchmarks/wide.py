"""One host with each geometry, trained and tested on Lift with `wide` cameras. Run it again to resume."""

from pathlib import Path

import tyro
from timing import publish, without_details

from anyview.encoders import MAP_GEOMETRIES, GeometryName
from anyview.policies import PolicyName
from anyview.sim.settings import SimSettings
from anyview.studies.cells import Cell, run_cells
from anyview.studies.data import Recording
from anyview.training.settings import TrainSettings


def main(
    policy: PolicyName,
    geometries: tuple[GeometryName, ...] = MAP_GEOMETRIES,
    steps: int | None = None,
    out: Path = Path("runs/wide"),
    workers: int | None = None,
) -> None:
    runs = [TrainSettings(policy=policy, geometry=x, size="small", steps=steps, augment="off") for x in geometries]
    episodes = SimSettings(cameras="wide", episodes=200)
    outcome = run_cells([Cell({}, Recording("lift", episodes), run, [episodes]) for run in runs], out, workers)
    publish(f"wide-{policy}", {name: without_details(getattr(outcome, name)) for name in ("results", "training")})


if __name__ == "__main__":
    tyro.cli(main)
