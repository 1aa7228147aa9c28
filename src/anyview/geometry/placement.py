"""Where to put a camera. NumPy only, so that a simulator process need not load torch."""

import numpy as np
from numpy.typing import ArrayLike


def rigid(rotation: ArrayLike | None = None, translation: ArrayLike = (0.0, 0.0, 0.0)) -> np.ndarray:
    """The (*b 4 4) transforms that rotate, then translate. The batch axes are the translation's."""
    matrix = np.zeros((*np.shape(translation)[:-1], 4, 4))
    matrix[..., :3, :3] = np.eye(3) if rotation is None else rotation
    matrix[..., :3, 3], matrix[..., 3, 3] = translation, 1
    return matrix


def pixel_rays(intrinsics: np.ndarray, size: tuple[int, ...], offset: tuple[float, float] = (0, 0)) -> np.ndarray:
    """(pixels 3), row by row: rays of unit z in the camera's axes, `offset` right and down from each pixel's centre."""
    v, u = np.indices(size).reshape(2, -1)
    return np.stack([u + offset[0], v + offset[1], np.ones_like(u)], axis=1) @ np.linalg.inv(intrinsics).T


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
