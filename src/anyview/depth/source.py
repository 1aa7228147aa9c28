"""What a source of depth is, and what it is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from anyview.geometry.placement import pixel_rays
from anyview.geometry.projection import project


@dataclass(frozen=True, eq=False)
class PosedImage:
    """One picture from a fixed pinhole camera, with the robot's joints as the picture shows them."""

    rgb: np.ndarray
    """(h w 3) uint8."""
    intrinsics: np.ndarray
    base_from_camera: np.ndarray
    joint_positions: np.ndarray

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[0], self.rgb.shape[1]

    @property
    def position(self) -> np.ndarray:
        return self.base_from_camera[:3, 3]

    @property
    def focal(self) -> float:
        return float(np.sqrt(abs(self.intrinsics[0, 0] * self.intrinsics[1, 1])))

    @cached_property
    def rays(self) -> np.ndarray:
        """(3 h w) in base axes. A pixel's point is the camera's position plus its z-depth times its ray."""
        return _rays(tuple((self.intrinsics @ self.base_from_camera[:3, :3].T).ravel()), self.size)

    def project(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """The pixel (u, v) and the z-depth of a point in the base frame."""
        pixel, depth = project(point, self.intrinsics, self.base_from_camera)
        return pixel, float(depth)


class DepthSource(Protocol):
    """One way to get depth from colour. It keeps no state, so a frame has the same depth in training and on a robot."""

    @property
    def joins_cameras(self) -> bool:
        """Whether one camera's depth depends on the others' pictures."""

    def __call__(self, images: Mapping[str, PosedImage]) -> dict[str, np.ndarray]:
        """Each camera's z-depth at one moment: (h w) float32 metres, with 0 for none."""


@lru_cache(maxsize=4)
def _rays(pixel_from_ray: tuple[float, ...], size: tuple[int, int]) -> np.ndarray:
    return pixel_rays(np.reshape(pixel_from_ray, (3, 3)), size).T.astype(np.float32, order="C").reshape(3, *size)
