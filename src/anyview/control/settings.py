"""What the user says of tracking and of restoring a view. Nothing heavy is imported here."""

from dataclasses import dataclass
from pathlib import Path

from anyview.errors import AnyviewError


@dataclass(frozen=True, kw_only=True)
class Tracking:
    self_calibrate: bool = False
    """Find and track the fixed cameras' poses from the arm and the scene, and hold the arm still while one is lost."""
    calibration_move: bool = False
    """With --self-calibrate, let the arm make a short loop for a lock: 10 cm up or down, 12 cm aside, and a tilt."""
    strict: bool = False
    """With --self-calibrate, trust only a pose that has been fitted well, not a given or a rough one."""
    check_cameras: bool = True
    """Use a camera's pose from training only if its picture shows that it still stands there."""

    def __post_init__(self) -> None:
        if (self.calibration_move or self.strict) and not self.self_calibrate:
            raise AnyviewError(f"{'--strict' if self.strict else '--calibration-move'} needs --self-calibrate.")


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
