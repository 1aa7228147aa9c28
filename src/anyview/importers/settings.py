"""What an import is told. Nothing heavy is imported here, so the command line can read it at once."""

from dataclasses import dataclass
from pathlib import Path

from anyview.calibration.settings import SourceSettings
from anyview.errors import require_range


@dataclass(frozen=True, kw_only=True)
class ImportSettings(SourceSettings):
    episodes: int | None = None
    """Import only the first so many. --resume may raise it."""
    cameras: tuple[str, ...] = ()
    """The cameras to keep. By default, all."""
    size: tuple[int, int] | None = None
    """The pictures' height and width. By default as recorded, but DROID's are shrunk to 180 320."""
    task: str | None = None
    """The instruction of every episode, in place of the source's."""
    lab: str | None = None
    """The lab of every episode, in place of the source's."""
    fps: float | None = None
    """Frames a second, where the source does not say."""
    replay: str | None = None
    """Draw a simulator's stored states again from these camera sets, with commas between, as in `record --cameras`."""
    seed: int = 0
    """Seeds the cameras of --replay."""
    corrections: Path | None = None
    """DROID: the folder of its published calibration files."""

    def __post_init__(self) -> None:
        require_range("--episodes", 1 if self.episodes is None else self.episodes, 1)
        require_range("--fps", 1 if self.fps is None else self.fps, 1, 10**4)
        require_range("--seed", self.seed, 0, 2**32 - 1)
        for side in self.size or ():
            require_range("A side of --size", side, 8, 8192)
