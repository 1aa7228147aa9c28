"""The default recipe on `two-arm-lift`: 200 demonstrations from the `fixed` camera, tested there and on `front`."""

from pathlib import Path

import tyro
from timing import publish, without_details

from anyview import SimSettings, TrainSettings
from anyview.studies.cells import Cell, run_cells
from anyview.studies.data import Recording


def main(out: tyro.conf.Positional[Path]) -> None:
    data = Recording("two-arm-lift", SimSettings(episodes=200))
    tests = [SimSettings(cameras=cameras, episodes=100) for cameras in ("fixed", "front")]
    outcome = run_cells([Cell({}, data, TrainSettings(policy="compact", geometry="canonical"), tests)], out, workers=1)
    publish("two-arm-lift", {name: without_details(getattr(outcome, name)) for name in ("results", "training")})


if __name__ == "__main__":
    tyro.cli(main)
