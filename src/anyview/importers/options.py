"""The options that belong to one format's reader. Nothing heavy is imported here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from anyview.episode.actions import ActionSpace


@dataclass(frozen=True, kw_only=True)
class KeyOptions:
    """The options of a format whose keys are its writer's own."""

    keys: tuple[str, ...] = ()
    """LeRobot, RLDS: where each of anyview's features is, as OURS=THEIRS, OURS=THEIRS[0:6] or OURS=A+B."""
    rotation: Literal["xyzw", "wxyz", "rpy", "rotvec"] | None = None
    """LeRobot, RLDS: what follows xyz in a pose of 6 or 7 numbers. rpy turns about the fixed x, y and z, in radians."""


@dataclass(frozen=True, kw_only=True)
class DepthUnitOptions:
    """The option of a format that may not say what unit its depth has."""

    depth_unit: Literal["m", "mm"] | None = None
    """LeRobot, DROID: the unit of stored depth, where the source does not say."""


@dataclass(frozen=True, kw_only=True)
class LeRobotOptions(KeyOptions, DepthUnitOptions):
    """The options for LeRobot datasets."""


@dataclass(frozen=True, kw_only=True)
class DroidOptions(DepthUnitOptions):
    """The options for DROID. `--corrections` is among the source's settings, since `check` takes it too."""

    depth: Path | None = None
    """DROID: a folder laid out like the source, with depth in each recordings/Depth. By default the source."""
    stereo: bool = True
    """DROID: compute depth from the stereo pair, where there is none."""


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """The options of a format that stores a simulator's states."""

    replay: str | None = None
    """Draw a simulator's stored states again from these camera sets, with commas between, as in `record --cameras`."""
    seed: int = 0
    """Seeds the cameras of --replay."""


@dataclass(frozen=True, kw_only=True)
class ManiSkillOptions(ReplayOptions):
    """The options for ManiSkill's trajectories."""

    actions: ActionSpace | None = None
    """ManiSkill: the action space to convert to. By default, the one nearest to the control mode."""


@dataclass(frozen=True, kw_only=True)
class RobomimicOptions(ReplayOptions):
    """The options for robomimic-style files."""

    rows: Literal["top-first", "bottom-first"] | None = None
    """robomimic: the order of the colour pictures' rows. By default as the depth shows, or as the writer has it."""


@dataclass(frozen=True, kw_only=True)
class FormatOptions(RobomimicOptions, ManiSkillOptions, DroidOptions, LeRobotOptions):
    """The options of every format."""
