"""The cameras of the benchmark, and where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyview.episode.episode import Mount
from anyview.errors import AnyviewError, require_choice, require_range
from anyview.geometry.placement import centred_intrinsics, direction, look_at
from anyview.geometry.projection import in_picture, project

WRIST, OWN = "wrist", "own"
WRIST_FIELD_OF_VIEW = 75.0
EE_FROM_WRIST_CAMERA = look_at((0.07, 0.0, -0.07), (0.0, 0.0, 0.08), up=(1.0, 0.0, 0.0))
_DISTANCE = (0.7, 1.2)
_BESIDE_THE_ARM, _FIXED_BEHIND = 10.0, 135.0  # Degrees. From the second, a camera sees every reset.
_LARGEST_SIDE = 2048
_MOST_CAMERAS = 16


@dataclass(frozen=True)
class Stand:
    """How a task's workspace changes the camera sets, which are written for Lift's."""

    distance: tuple[float, float] = _DISTANCE
    field_of_view: float = 45.0
    """Vertical, in degrees."""
    from_behind: bool = False
    """For a goal that cameras in front would have at their backs. Azimuths of ±0° to ±90° become ±90° to ±170°."""
    aim: float = 1.0
    """Scales how far beside the workspace's centre a camera may look."""


@dataclass(frozen=True)
class CameraSet:
    """Uniform ranges for a camera that looks at the workspace. Degrees and metres; azimuth 0 faces the robot."""

    azimuth: tuple[float, float]
    elevation: tuple[float, float] = (30, 60)
    distance: tuple[float, float] = _DISTANCE
    jitter: float = 0.15
    either_side: bool = False

    def draw(self, centre: np.ndarray, rng: np.random.Generator, stand: Stand | None = None) -> np.ndarray:
        azimuth, stand = rng.uniform(*self.azimuth) * (rng.choice([-1, 1]) if self.either_side else 1), stand or Stand()
        if stand.from_behind and self.azimuth[0] == self.azimuth[1]:
            azimuth = _FIXED_BEHIND
        elif stand.from_behind:
            azimuth = np.copysign(90, azimuth) + azimuth * (90 - _BESIDE_THE_ARM) / 90
            if abs(abs(azimuth) - 180) < _BESIDE_THE_ARM:
                return self.draw(centre, rng, stand)
        towards = direction(np.radians(azimuth), np.radians(rng.uniform(*self.elevation)))
        position = centre + rng.uniform(*np.interp(self.distance, _DISTANCE, stand.distance)) * towards
        return look_at(position, centre + stand.aim * rng.uniform(-self.jitter, self.jitter, 3))


CAMERA_SETS = {
    "fixed": CameraSet((20, 20), (45, 45), (0.9, 0.9), jitter=0),
    "front": CameraSet((-60, 60)),
    "wide": CameraSet((-90, 90)),
    "side": CameraSet((75, 120), either_side=True),
}


@dataclass(frozen=True)
class SimCamera:
    name: str
    placement: str
    """A camera set, `wrist`, or `own` for an outside simulator's camera of this name."""
    size: tuple[int, int] = (96, 96)
    field_of_view: float | None = None
    """Vertical, in degrees. The environment sets it to its task's."""
    distortion: tuple[float, float] = (0.0, 0.0)
    """OpenCV's k1 and k2."""
    latency: int = 0
    """Frames by which its pictures are late."""

    def __post_init__(self) -> None:
        require_choice("camera set", self.placement, [*CAMERA_SETS, WRIST, OWN])
        for side in self.size:
            require_range("The image size in pixels", side, 8, _LARGEST_SIDE)

    @property
    def mount(self) -> Mount:
        return "wrist" if self.placement == WRIST else "static"

    @property
    def intrinsics(self) -> np.ndarray:
        usual = WRIST_FIELD_OF_VIEW if self.placement == WRIST else Stand.field_of_view
        return centred_intrinsics(np.radians(self.field_of_view or usual), self.size)

    def sees(self, points: np.ndarray, base_from_camera: np.ndarray) -> bool:
        return bool(in_picture(*project(points, self.intrinsics, base_from_camera), self.size).all())


def split_placements(text: str) -> list[str]:
    placements = [part.strip() for part in text.split(",")]
    require_range("The number of cameras", len(placements), 1, _MOST_CAMERAS)
    return placements


def parse_cameras(text: str, size: tuple[int, int] = (96, 96)) -> tuple[SimCamera, ...]:
    """`front,side,wrist` gives cameras named `scene`, `scene2` and `wrist`, whichever sets they are drawn from."""
    cameras: list[SimCamera] = []
    for placement in split_placements(text):
        number = 1 + sum(camera.mount == "static" for camera in cameras)
        name = WRIST if placement == WRIST else f"scene{number if number > 1 else ''}"
        cameras.append(SimCamera(name, placement, size))
    return tuple(cameras)


def require_distinct(cameras: Sequence[SimCamera]) -> None:
    for placement in ("fixed", WRIST):
        if sum(camera.placement == placement for camera in cameras) > 1:
            raise AnyviewError(f"Two `{placement}` cameras would see the same picture. Try `{placement},front`.")
