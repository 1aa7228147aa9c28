"""Keep the figures of a study that `anyview study` has finished."""

from pathlib import Path

import tyro
from timing import publish, without_details

from anyview.files import read_json


def main(out: Path) -> None:
    document = read_json(out / "results.json")
    parts = {name: document[name] for name in ("settings", "findings", "arms")}
    publish(f"study-{document['study']}", parts | {x: without_details(document[x]) for x in ("results", "training")})


if __name__ == "__main__":
    tyro.cli(main)
