"""What a calibration file says of one camera, and what it leaves open."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.cameras.lens import LENS_FIELDS, Lens
from anyview.cameras.settings import Axes, Direction, Reading
from anyview.episode.episode import Mount
from anyview.episode.validation import require_poses
from anyview.errors import AnyviewError, require_range
from anyview.geometry.placement import rigid

CAMERAS_VERSION = 1
"""Of the JSON that `camera`, `lens` and `calibrate` give, which `--calibration` reads."""
STORED_FROM_OPTICAL: dict[Axes, np.ndarray] = {
    "optical": np.eye(4),
    "ros": rigid([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]),
    "opengl": np.diag([1.0, -1, -1, 1]),
}
_DIRECTIONS: tuple[Direction, ...] = ("robot-from-camera", "camera-from-robot")
_OPEN = {
    "axes": "which axes the camera has (--axes optical, ros or opengl)",
    "direction": "which way the transform goes (--direction robot-from-camera or camera-from-robot)",
    "mount": "whether the camera is fixed to the base or the hand (--mount static or wrist)",
}


@dataclass(frozen=True, eq=False)
class FileEntry:
    name: str
    lens: Lens | None = None
    stored: np.ndarray | None = None
    """The pose as the file has it. The next three are None where the file does not settle them."""
    axes: Axes | None = None
    direction: Direction | None = "robot-from-camera"
    mount: Mount | None = None
    rectified: np.ndarray | None = None
    """The intrinsics of the images once the driver has rectified them."""
    colour_from_depth: np.ndarray | None = None
    """For a depth stream."""
    notes: list[str] = field(default_factory=list)
    joint_offsets: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By joint: what must be added to it for the pose to hold, and the standard error of that."""
    depth_scale: float = 1.0
    """What the depth must be divided by for the pose to hold."""
    parent: str | None = None
    """The name of the robot's frame that the pose is in, if the file gives one."""
    depth_unit: float | None = None
    """The metres in one count of the sensor's raw depth."""

    def __post_init__(self) -> None:
        if self.depth_unit is not None:
            require_range(f"The unit of depth of camera {self.name!r}, in metres,", self.depth_unit, 1e-6, 1)
        require_range(f"The depth scale of camera {self.name!r}", self.depth_scale, 0.5, 2)
        if self.stored is not None:
            require_poses(f"Camera {self.name!r}: the pose's values", self.stored[None])
            object.__setattr__(self, "stored", rigid(_tidy(self.stored[:3, :3]), self.stored[:3, 3]))

    def readings(self, reading: Reading) -> dict[str, np.ndarray]:
        """Every robot_from_camera that the file may mean, by its description."""
        if self.stored is None:
            return {}
        axes, direction = (self.settled(name, reading) for name in ("axes", "direction"))
        return {
            f"--axes {a} --direction {d}": (self.stored if d == _DIRECTIONS[0] else np.linalg.inv(self.stored))
            @ STORED_FROM_OPTICAL[a]
            for a, d in product([axes] if axes else STORED_FROM_OPTICAL, [direction] if direction else _DIRECTIONS)
        }

    def settled(self, name: str, reading: Reading) -> Any:
        """What the user says goes before what the file suggests."""
        return getattr(reading, name) or getattr(self, name)

    def require_settled(self, reading: Reading, names: tuple[str, ...] = ("axes", "direction", "mount")) -> None:
        if self.stored is not None and (gaps := [_OPEN[x] for x in names if not self.settled(x, reading)]):
            raise AnyviewError(f"Camera {self.name!r} is ambiguous: the file does not say {', nor '.join(gaps)}.")

    def describe(self, reading: Reading) -> dict[str, Any]:
        self.require_settled(reading)
        pose = next((x.tolist() for x in self.readings(reading).values()), None)
        on_wrist = self.settled("mount", reading) == "wrist"
        return {
            "name": self.name,
            **(dict.fromkeys(LENS_FIELDS) if self.lens is None else self.lens.describe()),
            "base_from_camera": None if on_wrist else pose,
            "ee_from_camera": pose if on_wrist else None,
            **({} if self.depth_unit is None else {"depth_unit": self.depth_unit}),
            "notes": self.notes,
        }


def _tidy(rotation: np.ndarray) -> np.ndarray:
    """A rotation that was typed with few decimals becomes the nearest true one."""
    exact = np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)
    return rotation if exact else Rotation.from_matrix(rotation).as_matrix()
