"""The command that draws a source."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from anyview.cameras.settings import SourceSettings
from anyview.cli.commands import FLAT, Command, Result


@dataclass(frozen=True, kw_only=True)
class Show(Command):
    """Draw colour, pointmaps, canonical views and what the policy gets, side by side.

    Calibration and depth that a LeRobot dataset lacks are recovered as `train` recovers them.

    Example: anyview show data/lift --out lift.png
    """

    source: Positional[Path]
    """A dataset in any format that `import` reads."""
    out: Path
    """The PNG file to write, or an .rrd file with the whole episode in 3D, which `rerun FILE` opens."""
    episode: int = 0
    """Which episode."""
    frames: int = 4
    """How many frames the PNG has, evenly spread over the episode."""
    checkpoint: Path | None = None
    """Draw what this policy gets. Without it, what the default policy would."""
    settings: Annotated[SourceSettings, FLAT]
    overwrite: bool = False
    """Replace the file if it exists."""

    def run(self) -> Result:
        from anyview.report.show import show

        return show(self.source, self.out, self.episode, self.frames, self.overwrite, self.settings, self.checkpoint)

    def summary(self, result: Result) -> str:
        return f"Wrote {self.out}."
