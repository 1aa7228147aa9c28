"""What the user says of a source and its calibration files. Nothing heavy is imported here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Axes = Literal["optical", "ros", "opengl"]
Direction = Literal["robot-from-camera", "camera-from-robot"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    axes: Axes | None = None
    """The axes of a file's pose. optical: z forward, y down. ros: x forward, z up. opengl: z back, y up."""
    direction: Direction | None = None
    """robot-from-camera takes points of the camera's frame to the base or hand, so it holds the camera's position."""
    mount: Literal["static", "wrist"] | None = None
    """Whether a file's pose is in the base's frame or the end effector's."""


@dataclass(frozen=True, kw_only=True)
class SourceSettings(Reading):
    """What the user says of a source's cameras and robot."""

    calibration: tuple[str, ...] = ()
    """Calibration files to use in place of what is stored, each as FILE, CAMERA=FILE or CAMERA=FILE#ENTRY."""
    rectified: bool = False
    """The images are the driver's rectified ones, not the raw ones that a file's distortion describes."""
    robot: Path | None = None
    """so101, so100, koch, panda, droid, aloha or bi_so101, a URDF or MJCF file, or a task such as robosuite:Lift.
    By default, the model that the dataset holds, or else the one that its robot_type names."""
    wrist: tuple[str, ...] = ()
    """Cameras that are on the wrist, where the dataset does not say."""
    corrections: Path | None = None
    """DROID: the folder of its published intrinsics.json and corrected poses."""
