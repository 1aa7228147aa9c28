"""The command that brings in a dataset of another format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from anyview.cli.calibration import check_lines
from anyview.cli.commands import FLAT, Parallel, Result
from anyview.importers.settings import ImportSettings

_MOST_NAMES = 20


@dataclass(frozen=True, kw_only=True)
class Import(Parallel):
    """Make a dataset from demonstrations in another format, and check it. Exits 1 if an episode had to be left out.

    Example: anyview import me/pick --robot so101.urdf --joint-unit degrees --calibration front.json --out data/pick
    """

    source: Positional[Path]
    """LeRobot (a folder or a hub id), robomimic or ManiSkill HDF5, raw DROID, RLDS or .npz. It is never changed."""
    out: Path
    """The folder to write the dataset to."""
    settings: Annotated[ImportSettings, FLAT]
    resume: bool = False
    """Go on with an import that was stopped, and try again what it left out."""
    check: bool = True
    """End by running `anyview check`."""
    workers: int | None = None
    """Processes. By default, one a core."""

    def run(self) -> Result:
        from anyview.calibration.importing import import_dataset

        return import_dataset(
            self.source, self.out, self.settings, resume=self.resume, workers=self.workers, check=self.check
        )

    def summary(self, result: Result) -> str:
        lines = [f"Wrote {self.out}, with {result['episodes']} episodes of {', '.join(result['cameras'])}."]
        lines += result["remarks"]
        lines += check_lines(result["check"]) if result["check"] else []
        lines += [f"It is not checked. {result['unchecked']}"] * bool(result["unchecked"])
        if names := [x["episode"] for x in result["skipped"]]:
            listed = ", ".join(names[:_MOST_NAMES]) + ", …" * (len(names) > _MOST_NAMES)
            lines.append(f"Left out {len(names)}: {listed}. Once they are mended, --resume adds them.")
        return "\n".join(lines)

    def exit_code(self, result: Result) -> int:
        return int(bool(result["skipped"]))
