"""The headline cell of the study `one-tripod` alone: today's default recipe, with wrong poses, for the first seed."""

from pathlib import Path

import tyro
from timing import publish, without_details

from anyview.studies.cells import run_cells
from anyview.studies.one_tripod import ONE_TRIPOD


def main(out: Path, workers: int | None = None) -> None:
    cells = [x for x in ONE_TRIPOD.cells(ONE_TRIPOD.defaults) if x.arm == ("wrong poses", "ours") and not x.train.seed]
    publish("default-recipe", without_details(run_cells(cells, out, workers).results))


if __name__ == "__main__":
    tyro.cli(main)
