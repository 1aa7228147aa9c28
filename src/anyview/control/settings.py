"""What the user says of tracking and of restoring a view. Nothing heavy is imported here."""

from dataclasses import dataclass
from pathlib import Path

from anyview.errors import AnyviewError


@dataclass(frozen=True, kw_only=True)
class Tracking:
    self_calibrate: bool = True
    """Find and track the poses that the policy reads, wherever depth and the robot's model allow it."""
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
    """Draw each fixed camera's RGB-D again from where the camera stood in training, and show the policy that."""
    dataset: Path | None = None
    """The dataset that the policy was trained on, for its cameras, its background, its robot and its actions."""
    trained_camera: tuple[str, ...] = ()
    """The training cameras' calibration files, as FILE or CAMERA=FILE, in place of --dataset's."""

    def __post_init__(self) -> None:
        if self.trained_camera and not self.restore_view:
            raise AnyviewError("--trained-camera needs --restore-view.")
