"""How a camera has moved between two frames, by laying one's brightness and depth over the other's.

A table pins only three of a pose's six freedoms by its surface. Its outline, and whatever is printed on it or lies on
it, pin the rest, and those show in the pictures long before they show in a point cloud.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from anyview.geometry.least_squares import gauss_newton_step, robust_weights
from anyview.geometry.poses import apart, exponential

_SIDE = 96  # Pictures are shrunk to about this many pixels squared.
# The blur in pixels, how many pixels apart the points are, the poses tried, their steps, and the metres of slides.
_ROUNDS = ((4.0, 7, 25, 7, (0.1,)), (3.0, 5, 12, 6, (0.05,)), (2.0, 4, 10, 5, ()), (1.0, 2, 2, 4, ()))
_STARTS = np.radians([(tilt, pan, 0, 0, 0, 0) for tilt, pan in product((0, -7, 7, -14, 14), repeat=2)])
_BRIGHTNESS, _NEARNESS = 0.04, 0.012  # The differences that are usual: of full scale, and in 1/m.
_UNSEEN = 0.45  # What a point costs where the other frame cannot judge it. A match costs 0, and a mismatch 1.
_JUMP = 0.04  # The share by which depth must change, for each pixel of blur, to count as an edge.
_NUDGE = 0.02  # Metres.
_ARM = 0.5  # Metres that a radian counts as.
_LEAST_POINTS = 200


@dataclass(frozen=True, eq=False)
class Frame:
    depth: np.ndarray
    """(h w) metres, with 0 for none."""
    intrinsics: np.ndarray
    rgb: np.ndarray | None = None
    """(height width 3) uint8 of the same field of view."""

    @cached_property
    def size(self) -> tuple[int, int]:
        """(width, height) once it is shrunk."""
        height, width = np.rint(np.multiply(self.depth.shape, min(1, _SIDE / self.depth.size**0.5))).astype(int)
        return int(width), int(height)

    @cached_property
    def pinhole(self) -> tuple[np.ndarray, np.ndarray]:
        """The focal lengths and the principal point, once it is shrunk."""
        scale = np.divide(self.size, self.depth.shape[::-1])
        focal, centre = np.diag(self.intrinsics)[:2] * scale, (self.intrinsics[:2, 2] + 0.5) * scale - 0.5
        return focal.astype(np.float32), centre.astype(np.float32)

    def blurred(self, sigma: float) -> np.ndarray:
        """(h w 3): brightness, inverse depth, and the share of the pixels around that have a depth."""
        grey = 0 * self.depth if self.rgb is None else cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY) / np.float32(255)
        known = (self.depth > 0.05).astype(np.float32)
        layers = grey, known / self.depth.clip(min=0.05), known
        image: np.ndarray = cv2.GaussianBlur(
            cv2.merge([cv2.resize(x, self.size, interpolation=cv2.INTER_AREA) for x in layers]), (0, 0), sigma
        )
        image[..., 1] /= image[..., 2] + 1e-6
        return image


@dataclass(frozen=True, eq=False)
class Alignment:
    before_from_after: np.ndarray
    match: float
    """How well the two frames agree where they overlap, from 0 to 1."""
    moved: bool
    """Whether this explains them clearly better than a camera that stood still."""
    pinned: bool
    """Whether every other pose explains them clearly worse."""


def align(before: Frame, after: Frame, ignore: np.ndarray) -> Alignment:
    """Find the motion of a camera that turned by up to about 20°.

    `ignore` is the pixels of `before` that may move by themselves.
    """
    poses = exponential(_STARTS, np.zeros(3))
    for sigma, spacing, kept, steps, slides in _ROUNDS:
        overlay = _Overlay(before, after, ignore, sigma, spacing)
        if len(overlay.points) * spacing**2 < 4 * _LEAST_POINTS:
            return Alignment(np.eye(4), 0.0, False, False)
        poses = _distinct(poses, overlay.centre)[:kept]
        for _ in range(steps):
            poses, information = overlay.step(poses)
        order = np.argsort(overlay.costs(poses)[0].sum(1))
        poses, information = poses[order], information[order]
        if slides:  # A fit creeps along a plane, so the next round starts from further along it too.
            further = [overlay.nudged(poses[0], information[0], metres) for metres in slides]
            poses = np.concatenate([poses[:1], *further, poses[1:]])

    # The best pose is held against standing still, its rivals, and nudges in the directions that it is least sure of.
    nudged = overlay.nudged(poses[0], information[0], _NUDGE)
    rivals = _distinct(poses, overlay.centre)[1:]
    costs, seen = overlay.costs(np.concatenate([poses[:1], np.eye(4)[None], nudged, rivals]))
    both = seen & seen[0]
    worse = ((costs - costs[0]) * both).sum(1) / np.sqrt((((costs - costs[0]) * both) ** 2).sum(1) + 1)
    match = 1 - costs[0, seen[0]].mean() if seen[0].sum() >= _LEAST_POINTS else 0.0
    moved = worse[1] > 6 and len(_distinct(np.stack([poses[0], np.eye(4)]), overlay.centre)) > 1
    return Alignment(np.linalg.inv(poses[0]), float(match), bool(moved), bool(worse[2:].min() > 4))


def _distinct(poses: np.ndarray, point: np.ndarray) -> np.ndarray:
    metres, radians = apart(poses[:, None], poses, point)
    return poses[~np.tril((metres < 0.01) & (radians < 0.02), -1).any(1)]


class _Overlay:
    """Points of one frame, seen in the other under each of some after_from_before."""

    def __init__(self, before: Frame, after: Frame, ignore: np.ndarray, sigma: float, spacing: int) -> None:
        first, second = before.blurred(sigma), after.blurred(sigma)
        ignored = cv2.resize(ignore.astype(np.float32), before.size, interpolation=cv2.INTER_AREA)
        usable = (first[..., 2] > 0.5) & (cv2.GaussianBlur(ignored, (0, 0), sigma) < 0.2)
        v, u = (
            x * spacing + spacing // 2 for x in np.nonzero(usable[spacing // 2 :: spacing, spacing // 2 :: spacing])
        )
        rays = (np.stack([u, v], axis=1) - before.pinhole[1]) / before.pinhole[0]
        # A blurred edge moves with the nearer of its two surfaces.
        sharp, box = before.blurred(0.5), np.ones((int(2 * sigma) * 2 + 1,) * 2, np.uint8)
        nearest, own = cv2.dilate(sharp[..., 1], box)[v, u], first[v, u, 1]
        near = np.where(nearest > own * (1 + _JUMP * sigma), nearest, own)
        self.points, self._share = (np.c_[rays, np.ones(len(u))] / near[:, None]).astype(np.float32), own / near
        self.centre = np.median(self.points, axis=0) if len(u) else np.zeros(3)
        self._brightness, (self._focal, self._principal) = first[v, u, 0], after.pinhole
        down, across = np.gradient(second[..., :2], axis=(0, 1))
        self._images = second, np.concatenate([across * self._focal[0], down * self._focal[1]], axis=2)
        self._usual = np.array([_BRIGHTNESS, _NEARNESS], np.float32) * sigma

    def costs(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(poses points) each: from 0 to 1, and whether the other frame can judge it."""
        errors, seen = self._look(poses)[:2]
        squared = errors[..., 0] ** 2 + errors[..., 1] ** 2
        return np.where(seen, squared / (1 + squared), _UNSEEN), seen

    def step(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One robust Gauss-Newton step, and its information."""
        errors, seen, pixels, (x, y, near) = self._look(poses)
        slopes = cv2.remap(self._images[1], pixels[0], pixels[1], cv2.INTER_LINEAR)
        rows = []
        for layer in range(2):
            across, down = slopes[..., layer], slopes[..., 2 + layer]
            along = layer * near * self._share - across * x - down * y
            rows.append([y * along - down, across - x * along, x * down - y * across])
            rows[-1] += [across * near, down * near, along * near]
        jacobian = np.concatenate([np.stack(row, 1) / usual for row, usual in zip(rows, self._usual, strict=True)], 2)
        errors = np.concatenate([errors[..., 0], errors[..., 1]], axis=1)
        weights = np.tile(seen, 2) * robust_weights(errors**2)
        twists, information = gauss_newton_step(jacobian.mT, errors, weights, np.full(6, 100.0))
        return exponential(1.5 * twists, np.zeros(3)) @ poses, information  # Reweighting falls short.

    def nudged(self, pose: np.ndarray, information: np.ndarray, metres: float) -> np.ndarray:
        """Six poses: each way along the three directions in which `pose` is least sure."""
        scale = np.repeat([1 / np.linalg.norm(self.centre), 1], 3)
        loose = np.linalg.eigh(information * np.outer(scale, scale))[1].T[:3] * scale * 0.01
        shift, turn = apart(exponential(loose, np.zeros(3)), np.eye(4), self.centre)
        loose *= metres / np.hypot(shift, _ARM * turn)[:, None]
        return exponential(np.concatenate([loose, -loose]), np.zeros(3)) @ pose

    def _look(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], tuple[np.ndarray, ...]]:
        poses = poses.astype(np.float32)
        x, y, z = (poses[:, :3, :3] @ self.points.T + poses[:, :3, 3:]).swapaxes(0, 1)
        near = 1 / z.clip(min=0.05)
        x, y = x * near, y * near
        pixels = [x * self._focal[0] + self._principal[0], y * self._focal[1] + self._principal[1]]
        found = cv2.remap(self._images[0], pixels[0], pixels[1], cv2.INTER_LINEAR)
        height, width = self._images[0].shape[:2]
        inside = (pixels[0] >= 0) & (pixels[0] <= width - 1) & (pixels[1] >= 0) & (pixels[1] <= height - 1)
        seen = inside & (found[..., 2] > 0.5) & (z > 0.05)
        errors = np.stack([found[..., 0] - self._brightness, found[..., 1] - near * self._share], axis=2) / self._usual
        return errors, seen, pixels, (x, y, near)
