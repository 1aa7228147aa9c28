"""Depth from one camera: the arm from its model, the table as a plane, and each blob stood upright on it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from anyview.depth.blobs import Blobs, Layers, split
from anyview.depth.source import PosedImage
from anyview.depth.workspace import Workspace
from anyview.robots.mesh import robot_mesh
from anyview.robots.model import Robot

LARGEST_OBJECT = 0.25
"""Metres. A wider blob is a mat or the floor, and lies flat."""
SAME_COLOUR = 0.06
"""Between the chromaticities of a blob and of a known object."""
_SLENDER = 3.0  # The most height over width. A longer outline is more likely something that lies down.
_OVERHEAD = 0.25  # Level distance over the camera's height. From a steeper view, an outline says nothing of height.
_SIZE_RANGE = 0.6, 1.5  # A whole blob's width over that of the known object that it is taken for.
_HEIGHT_NOISE = 0.03  # Metres by which one picture may overrate its height. Other objects may hide any of it.
_GRASP_RADIUS, _LARGEST_HELD = 0.03, 0.15  # Metres: around the fingertips, and across what they hold.


@dataclass(frozen=True, eq=False)
class Cylinders:
    """An upright cylinder for each blob. Lengths are in metres."""

    near: np.ndarray
    """From below the camera to the nearest point of the foot."""
    width: np.ndarray
    height: np.ndarray
    real: np.ndarray
    """Whether it is more than noise or a sliver of the arm."""
    scale: np.ndarray
    """Below 1, it is that much nearer to the camera and smaller, and so off the table."""


class PlaneDepth:
    """Exact for the arm and the table, and close for a compact object of one colour. It needs no download."""

    joins_cameras = False

    def __init__(self, robot: Robot, workspace: Workspace) -> None:
        self.robot, self.workspace, self._mesh = robot, workspace, robot_mesh(robot)

    def __call__(self, images: Mapping[str, PosedImage]) -> dict[str, np.ndarray]:
        layers = {name: self.split(image) for name, image in images.items()}
        return {name: self.draw(images[name], x, self.stand(images[name], x.blobs)) for name, x in layers.items()}

    def split(self, image: PosedImage) -> Layers:
        return split(image, self._mesh, self.workspace)

    def stand(self, image: PosedImage, blobs: Blobs) -> Cylinders:
        """Put each blob's nearest edge on the table, make it as deep as it is wide, and tall enough for the rest.

        A blob with the colour of a known object takes that one's size, so it stands right even if its foot is hidden.
        """
        above = max(float(image.position[2] - self.workspace.height), 1e-3)
        width, overhead = blobs.width, blobs.near < _OVERHEAD * above
        height = np.where(overhead, 0, np.minimum(blobs.height(above), _SLENDER * width)) * (width < LARGEST_OBJECT)
        height, known = np.minimum(height, LARGEST_OBJECT), np.zeros(len(blobs), bool)
        for thing in self.workspace.objects:
            same_size = (width > _SIZE_RANGE[0] * thing.width) & (height < thing.height + _HEIGHT_NOISE)
            fits = (width < _SIZE_RANGE[1] * thing.width) & (same_size | ~blobs.whole)
            match = (np.abs(blobs.chromaticity - thing.chromaticity).max(1) < SAME_COLOUR) & (fits | overhead) & ~known
            width, height = np.where(match, thing.width, width), np.where(match, thing.height, height)
            known |= match
        by_top = np.minimum(blobs.near, blobs.far * (1 - height / above) - width)
        near = np.where(blobs.far_hidden, (blobs.near + by_top) / 2, by_top)
        near = np.where(known & blobs.near_hidden, near, blobs.near)
        return Cylinders(near, width, height, blobs.solid | known, np.ones(len(blobs)))

    def draw(self, image: PosedImage, layers: Layers, cylinders: Cylinders) -> np.ndarray:
        """The z-depth of the arm, of the table and of the cylinders that stand in the workspace."""
        blobs, workspace = layers.blobs, self.workspace
        labels, plane = blobs.labels, layers.plane.ravel()[blobs.pixels]
        x, y, z = image.rays.reshape(3, -1)[:, blobs.pixels]
        cos, sin = blobs.forward[labels].T
        along, across = np.maximum(x * cos + y * sin, 1e-6), y * cos - x * sin
        radius = cylinders.width[labels] / 2
        middle = cylinders.near[labels] + radius
        wall = (middle - np.sqrt(np.maximum(radius**2 - (across / along * middle) ** 2, 0))) / along
        top = plane + cylinders.height[labels] / z
        on_blobs = np.clip(wall, np.maximum(top, 0), plane) * cylinders.scale[labels]

        points = image.position[:2, None] + np.stack([x, y]) * on_blobs
        within = np.abs(points - np.reshape(workspace.centre, (2, 1))).max(0) < workspace.side / 2
        on_blobs *= within & cylinders.real[labels]
        for grip in (x for x in workspace.grips if x.holds(image.joint_positions)):
            tips = self.robot.base_from_hands(image.joint_positions)[grip.arm, :3, 3]
            if (held := self._held(image, blobs, tips)) is None:
                continue
            own = held[labels]
            on_blobs[own] = np.minimum(self._in_hand(image, tips, np.stack([x, y, z])[:, own]), plane[own])
        depth = layers.plane * layers.table + layers.arm
        depth.ravel()[blobs.pixels] = on_blobs
        return depth

    def _in_hand(self, image: PosedImage, tips: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """The z-depth along (3 n) rays of an upright cylinder around the fingertips, as wide as they spread."""
        towards, depth = (tips - image.position)[:2], image.project(tips)[1]
        if (distance := float(np.linalg.norm(towards))) < _OVERHEAD * (image.position[2] - tips[2]):
            return np.full(rays.shape[1], depth)
        along, across = np.array([towards, [-towards[1], towards[0]]]) @ rays[:2] / distance
        aside = across / (along := along.clip(min=1e-6)) * distance
        wall = (distance - np.sqrt(np.maximum((np.ptp(aside) / 2) ** 2 - aside**2, 0))) / along
        return wall.clip(depth - _LARGEST_HELD / 2, depth + _LARGEST_HELD / 2)

    def _held(self, image: PosedImage, blobs: Blobs, tips: np.ndarray) -> np.ndarray | None:
        """Which blobs are between the closed fingers, if any. The fingers may cut one in two."""
        (u, v), depth = image.project(tips)
        rows, columns = np.divmod(blobs.pixels, image.size[1])
        distance = np.hypot(columns - u, rows - v) * depth / image.focal
        if depth <= 0 or not (close := distance < _GRASP_RADIUS).any():
            return None
        colour = blobs.chromaticity[np.bincount(blobs.labels[close]).argmax()]
        near, large = (
            np.bincount(blobs.labels[x], minlength=len(blobs)) > 0
            for x in (distance < 2 * _GRASP_RADIUS, distance > _LARGEST_HELD)
        )
        held = near & ~large & (np.abs(blobs.chromaticity - colour).max(1) < SAME_COLOUR)
        return held if held.any() else None
