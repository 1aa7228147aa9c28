"""The pinhole projection in NumPy, for code that does not load torch."""

import numpy as np

_NEAREST = 1e-6  # Metres. Points that are nearer, or behind the camera, land far outside the picture.


def in_camera_frame(points: np.ndarray, base_from_camera: np.ndarray) -> np.ndarray:
    """Move (*b 3) points from the base frame into the camera's."""
    return (points - base_from_camera[:3, 3]) @ base_from_camera[:3, :3]


def project(
    points: np.ndarray, intrinsics: np.ndarray, base_from_camera: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels (*b 2) and z-depths (*b) of (*b 3) points. With no pose, they are in the camera's frame."""
    points = points if base_from_camera is None else in_camera_frame(points, base_from_camera)
    scaled = points @ intrinsics.T.astype(points.dtype)
    return scaled[..., :2] / scaled[..., 2:].clip(min=_NEAREST), scaled[..., 2]


def in_picture(pixels: np.ndarray, depths: np.ndarray, size: tuple[int, ...], nearest: float = 0.0) -> np.ndarray:
    """Tell which projected points are over `nearest` metres ahead, and inside a picture of this (height, width)."""
    u, v = pixels[..., 0], pixels[..., 1]
    return (depths > nearest) & (u >= -0.5) & (u < size[1] - 0.5) & (v >= -0.5) & (v < size[0] - 0.5)
