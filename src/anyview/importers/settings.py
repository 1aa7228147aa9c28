"""What an import is told. Nothing heavy is imported here, so the command line can read it at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from anyview.cameras.settings import SourceSettings
from anyview.errors import require_range
from anyview.importers.options import FormatOptions


@dataclass(frozen=True, kw_only=True)
class ImportSettings(FormatOptions, SourceSettings):
    """The options of `anyview import`: those for any source, those of every import, and each format's own."""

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
    undistort: bool = True
    """Undo the distortion that --calibration gives. Without this, videos are kept and the distortion is ignored."""
    joint_unit: Literal["radians", "degrees", "normalised", "limits"] | None = None
    """Of joints from the state or --keys. LeRobot's ±100 is normalised with --motors, or spans the model's limits."""
    motors: Path | None = None
    """The JSON file that lerobot-calibrate wrote for the arm, which has each motor's range."""
    joint_signs: tuple[int, ...] = ()
    """1 or -1 for each joint, where some turn the other way than the model's."""
    joint_offsets: tuple[float, ...] = ()
    """Degrees to add to each joint after its sign, where its zero is not the model's."""
    end_effector: str | None = None
    """The link of --robot that counts as the end effector. By default, a frame between the fingertips."""

    def __post_init__(self) -> None:
        require_range("--episodes", 1 if self.episodes is None else self.episodes, 1)
        require_range("--fps", 1 if self.fps is None else self.fps, 1, 10**4)
        require_range("--seed", self.seed, 0, 2**32 - 1)
        for side in self.size or ():
            require_range("A side of --size", side, 8, 8192)
