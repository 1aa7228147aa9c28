"""Draw a robot's model over a picture."""

import cv2
import numpy as np

from anyview.cameras.lens import Lens
from anyview.robots.mesh import robot_mesh
from anyview.robots.model import Robot

Colour = tuple[int, int, int]
GREEN, RED = (0, 230, 118), (255, 45, 85)

_TINT = 0.3  # Light enough that the real arm shows through.
_DEPTH_STEP = 0.02  # Of the distance. A larger step between neighbouring pixels is an outline.
_GRID = 16  # Pixels between the points at which a lens is inverted.
_ITERATIONS = 40


def draw_robot(
    rgb: np.ndarray,
    robot: Robot,
    joint_positions: np.ndarray,
    base_from_camera: np.ndarray,
    lens: Lens,
    colour: Colour = GREEN,
) -> np.ndarray:
    """Return a copy of the (h w 3) uint8 picture with the model tinted and outlined on it, bent as `lens` bends it."""
    depth = robot_depth(robot, joint_positions, base_from_camera, lens.at_size(rgb.shape[:2]))
    far = np.where(depth > 0, depth, np.inf).astype(np.float32)
    outline = (depth > 0) & (cv2.dilate(far, np.ones((3, 3), np.uint8)) > (1 + _DEPTH_STEP) * far)
    weight = np.where(outline, 1.0, _TINT * (depth > 0))[..., None]
    return np.rint((1 - weight) * rgb + weight * colour).astype(np.uint8)


def robot_depth(robot: Robot, joint_positions: np.ndarray, base_from_camera: np.ndarray, lens: Lens) -> np.ndarray:
    """The model's z-depth in each pixel of a real camera, with 0 for none."""
    assert lens.size is not None
    if not lens.distorts:
        return robot_mesh(robot).draw(joint_positions, lens.intrinsics, base_from_camera, lens.size)[0]
    intrinsics, size, sources = _covering_pinhole(lens, lens.size)
    depth = robot_mesh(robot).draw(joint_positions, intrinsics, base_from_camera, size)[0]
    return cv2.remap(depth, sources, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]


def _covering_pinhole(lens: Lens, size: tuple[int, int]) -> tuple[np.ndarray, tuple[int, int], np.ndarray]:
    """The intrinsics and size of a pinhole that sees what the lens does, and each real pixel's place in its picture."""
    # The grid reaches one cell past each edge, where enlarging it would otherwise repeat the outermost points.
    cells = [-(-side // _GRID) + 2 for side in size]
    real = (np.indices(cells)[::-1].reshape(2, -1).T - 0.5) * _GRID - 0.5
    focal, centre = lens.intrinsics.diagonal()[:2], lens.intrinsics[:2, 2]
    ideal, reach = real.copy(), np.array(size[::-1])
    for _ in range(_ITERATIONS):
        miss = real - lens.project((ideal - centre) / focal)
        ideal = np.clip(ideal + miss, centre - reach, centre + reach)
    ideal[np.abs(miss).max(1) > 1] = np.nan  # A strong barrel folds back, and no ray reaches the corners.
    low, high = np.floor(np.nanmin(ideal, 0)), np.ceil(np.nanmax(ideal, 0))
    coarse = (ideal - low).reshape(*cells, 2).astype(np.float32)
    sources = cv2.resize(coarse, None, fx=_GRID, fy=_GRID)[_GRID : _GRID + size[0], _GRID : _GRID + size[1]]
    intrinsics = lens.intrinsics - np.array([[0, 0, low[0]], [0, 0, low[1]], [0, 0, 0]])
    width, height = (high - low + 1).astype(int).tolist()
    return intrinsics, (height, width), np.nan_to_num(sources, nan=-1)
