"""Split a picture into the arm, the table and blobs, and measure each blob's outline where it falls on the plane."""

from dataclasses import dataclass

import cv2
import numpy as np

from anyview.depth.segmentation import GRID, segment
from anyview.depth.source import PosedImage
from anyview.depth.workspace import Workspace
from anyview.robots.mesh import RobotMesh

_FARTHEST = 6.0  # Metres of z-depth. A ray that meets the plane later counts as missing it.
_FRINGE = 0.01  # Metres around the drawn arm in which the real one may show.
_BEYOND = 0.25  # Pixels from the outermost centres to a curved outline, on average. A straight one would have 0.5.
_LEAST_PIXELS = 3  # Clear of that fringe. Fewer are noise, or the arm itself.


@dataclass(frozen=True, eq=False)
class Layers:
    """Images of the picture's size."""

    arm: np.ndarray
    """The model's z-depth, or 0."""
    plane: np.ndarray
    """The z-depth at which each ray meets the endless plane, or 0."""
    table: np.ndarray
    """Whether a pixel shows the bare table within the workspace, clear of the arm."""
    blobs: Blobs


@dataclass(frozen=True, eq=False)
class Blobs:
    """Connected regions of one colour, not the table's. Lengths are metres on the plane, from below the camera."""

    pixels: np.ndarray
    """The flat indices of all blobs' pixels."""
    labels: np.ndarray
    """The blob of each of those pixels. The remaining fields have a row a blob."""
    chromaticity: np.ndarray
    forward: np.ndarray
    """(n 2): the level direction from the camera to the middle of the outline."""
    near: np.ndarray
    far: np.ndarray
    spread: np.ndarray
    """The outline's width over its distance along `forward`."""
    near_hidden: np.ndarray
    """Whether the arm or the picture's edge cuts the outline there."""
    far_hidden: np.ndarray
    whole: np.ndarray
    """Whether they cut it nowhere."""
    solid: np.ndarray
    """Whether enough of it is clear of the arm."""

    def __len__(self) -> int:
        return len(self.near)

    @property
    def width(self) -> np.ndarray:
        """That of a round footprint whose nearest point is the outline's."""
        sine = np.minimum(np.sin(np.arctan(self.spread / 2)), 0.9)
        return 2 * self.near * sine / (1 - sine)

    def height(self, camera_height: float) -> np.ndarray:
        """How tall each must be for the back of its top to fall on the outline's far edge."""
        return camera_height * (1 - (self.near + self.width) / np.maximum(self.far, 1e-6)).clip(0, 1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each blob's mean, (n k), of (pixels k) values."""
        return _means(self.labels, values)


def split(image: PosedImage, mesh: RobotMesh, workspace: Workspace) -> Layers:
    """Draw the arm, lay the rest of the picture on the plane, and find the blobs in it."""
    arm = mesh.draw(image.joint_positions, image.intrinsics, image.base_from_camera, image.size)[0]
    above, on_arm = float(image.position[2] - workspace.height), arm > 0
    meets = (image.rays[2] < -above / _FARTHEST) & (above > 0)
    plane = np.divide(-above, image.rays[2], out=np.zeros(image.size, np.float32), where=meets)

    corner = (image.position[:2] - workspace.centre + workspace.side / 2).astype(np.float32)[:, None, None]
    x, y = (image.rays[:2] * plane + corner) * np.float32(GRID / workspace.side)
    inside = meets & ~on_arm & (np.minimum(x, y) >= 0) & (np.maximum(x, y) < GRID)
    reach = max(1, round(_FRINGE * image.focal / arm[on_arm].mean())) if on_arm.any() else 1
    clear = ~_grown(on_arm, reach)
    cells = np.where(inside & clear, x.astype(np.int16) * GRID + y.astype(np.int16), -1)
    labels, chromaticity, around = segment(image.rgb, cells, meets & ~on_arm, meets & ~on_arm & ~inside)

    cut = _grown(on_arm | ~meets, 1)
    cut[[0, -1]] = cut[:, [0, -1]] = True
    table = inside & clear & (labels < 0) & ~around
    return Layers(arm, plane, table, _measure(image, plane, labels, chromaticity, cut, clear))


def _measure(
    image: PosedImage,
    plane: np.ndarray,
    label_image: np.ndarray,
    chromaticity: np.ndarray,
    cut: np.ndarray,
    clear: np.ndarray,
) -> Blobs:
    pixels = np.flatnonzero(label_image >= 0)
    labels, depth, rays = label_image.ravel()[pixels], plane.ravel()[pixels], image.rays.reshape(3, -1)[:, pixels]
    count, cut = int(labels.max(initial=-1)) + 1, cut.ravel()[pixels]

    def extremes(values: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.full(count, np.inf, values.dtype), np.full(count, -np.inf, values.dtype)
        np.minimum.at(low, labels, values - _BEYOND * step)
        np.maximum.at(high, labels, values + _BEYOND * step)
        return low, high

    def any_of(flags: np.ndarray) -> np.ndarray:
        return np.bincount(labels[flags], minlength=count) > 0

    x, y = rays[:2] * depth
    heading = np.arctan2(*_means(labels, np.c_[y, x]).T)
    cos, sin = np.cos(heading)[labels], np.sin(heading)[labels]
    along, across = x * cos + y * sin, y * cos - x * sin
    step_across = depth / image.focal  # A pixel's size on the plane.
    step_along = step_across / np.abs(rays[2])
    near, far = extremes(along, step_along)
    left, right = extremes(*np.stack([across, step_across]) / np.maximum(along, 1e-3))
    heading = heading + np.arctan((left + right) / 2)
    return Blobs(
        pixels,
        labels,
        _means(labels, chromaticity.reshape(-1, 2)[pixels]),
        np.c_[np.cos(heading), np.sin(heading)],
        near,
        far,
        right - left,
        any_of(cut & (along < near[labels] + step_along)),
        any_of(cut & (along > far[labels] - step_along)),
        ~any_of(cut),
        np.bincount(labels[clear.ravel()[pixels]], minlength=count) >= _LEAST_PIXELS,
    )


def _means(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(labels, column) / np.bincount(labels) for column in values.T], axis=1)


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).view(bool)
