"""The headline cell of the study `one-tripod` alone: today's default recipe, with wrong poses, for the first seed."""

from pathlib import Path

import tyro
from timing import publish, without_details

from anyview.studies.cells import run_cells
from anyview.studies.one_tripod import ONE_TRIPOD


def main(out: Path, task: str = "lift", workers: int | None = None) -> None:
    ours = [x for x in ONE_TRIPOD.cells(ONE_TRIPOD.defaults) if x.arm == ("wrong poses", "ours") and not x.train.seed]
    outcome = run_cells([x for x in ours if task in x.data.tasks], out, workers)
    publish(f"default-recipe-{task}", without_details(outcome.results))


if __name__ == "__main__":
    tyro.cli(main)
