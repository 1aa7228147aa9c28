"""Small motions of a pose, and how far two poses are apart."""

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.geometry.placement import rigid
from anyview.geometry.projection import in_camera_frame

GENERATORS = np.zeros((6, 4, 4))
"""The derivatives of `exponential` about the origin: three turns, then three shifts."""
GENERATORS[:3, :3, :3], GENERATORS[3:, :3, 3] = np.cross(np.eye(3), np.eye(3)[:, None]), np.eye(3)


def exponential(twists: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The transforms that turn about `centre` by a rotation vector and then shift. `twists` is (*b 6)."""
    turns = Rotation.from_rotvec(twists[..., :3]).as_matrix()
    return rigid(turns, centre - (turns @ centre[..., None])[..., 0] + twists[..., 3:])


def apart(a: np.ndarray, b: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The metres between where two camera poses put a point of the camera's frame, and the radians between them."""
    metres = np.linalg.norm((a - b)[..., :3, :] @ np.append(point, 1), axis=-1)
    chord = np.linalg.norm((a - b)[..., :3, :3], axis=(-2, -1))
    return metres, 2 * np.arcsin((chord / 8**0.5).clip(max=1))


def pose_error(pose: np.ndarray, reference: np.ndarray, at: np.ndarray) -> tuple[float, float]:
    """Metres by which `pose` misplaces the base-frame point `at`, and degrees by which it is turned."""
    metres, radians = apart(pose, reference, in_camera_frame(at, reference))
    return float(metres), float(np.degrees(radians))


def shared_information(weighted: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The information in two estimates of one Jacobian, of which the first is multiplied by the weights.

    Either alone would count its own noise as information.
    """
    product = weighted.T @ second
    values, vectors = np.linalg.eigh(product + product.T)
    return (vectors * values.clip(min=0) / 2) @ vectors.T


def standard_errors(covariance: np.ndarray) -> tuple[float, float]:
    """Metres and degrees, from the covariance of a twist."""
    variances = np.diag(covariance)
    return float(np.sqrt(variances[3:].sum())), float(np.degrees(np.sqrt(variances[:3].sum())))


def is_pose(pose: np.ndarray) -> bool:
    turn = pose[:3, :3]
    return bool(
        np.allclose(turn @ turn.T, np.eye(3), atol=0.02)
        and np.linalg.det(turn) > 0
        and np.allclose(pose[3], [0, 0, 0, 1])
    )


def steady_rotvec(rotation: Rotation) -> np.ndarray:
    """A hand that points down is half a turn away, where the shortest rotation vector jumps to its opposite."""
    turn = rotation.as_rotvec()
    angle = np.sqrt(np.vecdot(turn, turn))[..., None].clip(min=1e-12)
    return turn * np.where(turn[..., :1] >= 0, 1, 1 - 2 * np.pi / angle)


def nearest_rotvec(turns: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Of the rotation vectors that give each turn, the one nearest to `near`, so that commands do not jump."""
    angles = np.linalg.norm(turns, axis=-1, keepdims=True)
    axes = turns / angles.clip(min=1e-9)
    return turns + 2 * np.pi * axes * np.rint((np.vecdot(axes, near)[..., None] - angles) / (2 * np.pi))
