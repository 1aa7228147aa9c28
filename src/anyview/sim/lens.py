"""Radial distortion of a simulated camera, in OpenCV's model."""

from functools import lru_cache

import numpy as np

from anyview.geometry.placement import pixel_rays
from anyview.sim.rig import SimCamera

_LEAST_SLOPE = 0.4  # Of distorted against true radius. At 0 the picture folds over; real lenses stay above this.
_TABLE_ROWS = 20000  # Inverting through a table this long is exact to a thousandth of a pixel.
_FARTHEST = 2.0  # A true radius is under this many times the distorted one.


def unfolded(camera: SimCamera, k1: float) -> tuple[float, float]:
    """(k1, k2) for a barrel lens. k2 is 0 unless k1 alone would fold the picture's corners back, or nearly so.

    Then it is k1², which is about what real wide lenses have, and which never folds.
    """
    corner = _corner(camera)
    reach = (2 + _LEAST_SLOPE) / 3 * np.sqrt((1 - _LEAST_SLOPE) / max(-3 * k1, 1e-12))
    return k1, 0.0 if corner <= reach else k1**2


@lru_cache(maxsize=8)
def camera_rays(camera: SimCamera, samples: int = 1) -> np.ndarray:
    """Rays of unit z in the camera's axes, (h·samples w·samples 3), through evenly spread points of each pixel."""
    size = camera.size[0] * samples, camera.size[1] * samples
    rays = pixel_rays(_supersampled(camera, samples), size)
    if any(camera.distortion):
        rays[:, :2] /= _scale(camera, _true_radius(camera, np.hypot(*rays[:, :2].T)) ** 2)[:, None]
    return rays.reshape(*size, 3).astype(np.float32)


def project_distorted(camera: SimCamera, points_camera: np.ndarray, samples: int = 1) -> np.ndarray:
    """(u·z, v·z, z) for (n 3) points, on the grid of `camera_rays`. Points outside the picture stay outside it."""
    if any(camera.distortion):
        x, y, z = points_camera.T
        squared = np.minimum((x * x + y * y) / np.maximum(z, 1e-6) ** 2, _outermost(camera) ** 2)
        scale = _scale(camera, squared)
        points_camera = np.stack([x * scale, y * scale, z], axis=1)
    return points_camera @ _supersampled(camera, samples).T


def _scale(camera: SimCamera, squared_radius: np.ndarray) -> np.ndarray:
    k1, k2 = camera.distortion
    return 1 + squared_radius * (k1 + k2 * squared_radius)


def _true_radius(camera: SimCamera, distorted: np.ndarray | float) -> np.ndarray:
    radii = np.linspace(0, _FARTHEST * _corner(camera), _TABLE_ROWS)
    return np.asarray(np.interp(distorted, np.maximum.accumulate(radii * _scale(camera, radii**2)), radii))


@lru_cache(maxsize=256)
def _outermost(camera: SimCamera) -> float:
    return float(_true_radius(camera, _corner(camera)))


def _corner(camera: SimCamera) -> float:
    return float(np.hypot(*camera.size) / 2 / camera.intrinsics[0, 0])


def _supersampled(camera: SimCamera, samples: int) -> np.ndarray:
    shift = (samples - 1) / 2
    return np.array([[samples, 0, shift], [0, samples, shift], [0, 0, 1]]) @ camera.intrinsics
