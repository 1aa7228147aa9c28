"""What the user says of tracking and of restoring a view. Nothing heavy is imported here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anyview.cameras.settings import SourceSettings
from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError, require_choice, require_range


@dataclass(frozen=True, kw_only=True)
class Tracking:
    self_calibrate: bool = True
    """Find and track the poses that the policy reads, from depth or from colour, by the robot's model."""
    calibration_move: bool = False
    """Let the arm move slowly along the demonstrations' paths, and back, to find a camera."""
    strict: bool = False
    """Drive only on a pose that has been fitted well, not on a given or a rough one."""
    check_cameras: bool = True
    """Hold the arm when a camera's picture shows that it has moved and nothing gives its new pose."""

    def __post_init__(self) -> None:
        if self.insists and not self.self_calibrate:
            raise AnyviewError(f"{self.insists} needs tracking, so leave --no-self-calibrate out.")

    @property
    def insists(self) -> str:
        """The option that cannot do without tracking, if one is set."""
        return "--strict" if self.strict else "--calibration-move" * self.calibration_move


@dataclass(frozen=True, kw_only=True)
class Restoring:
    restore_view: bool = False
    """Draw each fixed camera's picture again from where the camera stood in training, and show the policy that."""
    dataset: Path | None = None
    """The dataset that the policy was trained on, for its cameras, its background, its robot and its actions.

    By default, --restore-view takes the one that the checkpoint names."""
    trained_camera: tuple[str, ...] = ()
    """The training cameras' calibration files, as FILE or CAMERA=FILE, in place of --dataset's."""

    def __post_init__(self) -> None:
        if self.trained_camera and not self.restore_view:
            raise AnyviewError("--trained-camera needs --restore-view.")


@dataclass(frozen=True, kw_only=True)
class LiveSettings(SourceSettings, Restoring, Tracking):
    joints: int | None = None
    """How many of the model's joints the robot reports. By default as many as in --dataset, or else all."""
    actions: ActionSpace | None = None
    """The action space, where neither checkpoint nor dataset says. Poses are in the base's axes."""
    gripper: tuple[int, ...] | None = None
    """With --actions, the entries that drive a gripper, from 0. By default those that the dataset names so."""
    max_delay: float | None = None
    """Seconds after which a chunk is stale. By default three times the policy's usual, but from 2 to 10."""
    background: bool = True
    """Search for a camera beside the control loop. Without, the step waits for the search, which suits a simulator."""
    compile: bool = False
    """On a GPU, make SmolVLA or π0.5 act through a CUDA graph."""

    def __post_init__(self) -> None:
        Tracking.__post_init__(self)
        Restoring.__post_init__(self)
        if self.max_delay is not None:
            require_range("--max-delay", self.max_delay, 0.001)


def settings_from[T](kind: type[T], options: Mapping[str, Any], allowed: Collection[str]) -> T:
    """Build settings from keyword arguments. A path may be text, and one file or name may stand for a list."""
    values = dict(options)
    for name, value in options.items():
        require_choice("option", name, allowed)
        if name in ("robot", "dataset", "motors") and value is not None:
            values[name] = Path(value)
        elif name in ("calibration", "trained_camera", "wrist"):
            values[name] = tuple(map(str, [value] if isinstance(value, str | Path) else value))
        elif isinstance(value, list):
            values[name] = tuple(value)
    return kind(**values)
