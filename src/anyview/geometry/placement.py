"""Where to put a camera. NumPy only, so that a simulator process need not load torch."""

import numpy as np
from numpy.typing import ArrayLike


def rigid(rotation: ArrayLike | None = None, translation: ArrayLike = (0.0, 0.0, 0.0)) -> np.ndarray:
    """The 4×4 transform that rotates, then translates."""
    matrix = np.eye(4)
    if rotation is not None:
        matrix[:3, :3] = rotation
    matrix[:3, 3] = translation
    return matrix


def direction(azimuth: float, elevation: float) -> np.ndarray:
    """The unit vector at these angles in radians. Azimuth 0 is +x, and positive elevation is up."""
    return np.array([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])


def look_at(position: ArrayLike, target: ArrayLike, up: ArrayLike = (0.0, 0.0, 1.0)) -> np.ndarray:
    """base_from_camera for a camera at `position` that looks at `target` with `up` upright in its image."""
    forward = np.subtract(target, position, dtype=float)
    right = np.cross(forward, np.asarray(up, float))
    axes = np.stack([right, np.cross(forward, right), forward], axis=1)
    return rigid(axes / np.linalg.norm(axes, axis=0), position)


def centred_intrinsics(vertical_fov: float, size: tuple[int, int]) -> np.ndarray:
    """Intrinsics with square pixels and the principal point in the middle of a (height, width) image."""
    height, width = size
    focal = height / (2 * np.tan(vertical_fov / 2))
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
