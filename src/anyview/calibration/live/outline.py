"""Draw the arm's model over one picture, and find the picture's edges near its outline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from anyview.calibration.live.appearance import BIN_COUNT, part_of_face
from anyview.calibration.methods.colour import edges
from anyview.cameras.lens import rescaled
from anyview.geometry.projection import in_camera_frame
from anyview.geometry.raster import rasterise
from anyview.robots.kinematics import link_poses, point_jacobian
from anyview.robots.mesh import RobotMesh, robot_mesh
from anyview.robots.model import Robot

COARSE, MEDIUM, FINE = 5.0, 9.0, 15.0
"""The least pixels across a link at which a picture is looked at. It is halved as often as that allows."""
_SLENDERNESS = 14  # An arm's length over a link's thickness.
LINES_A_LINK = 5  # Along as much outline as a link is thick.
_NARROWEST = 40  # Pixels. No picture is halved below this.
_BORDER = 6  # Pixels around the model that are drawn too.


@dataclass(frozen=True, eq=False)
class ArmModel:
    """An arm's shape and colours."""

    robot: Robot
    colours: np.ndarray

    @cached_property
    def mesh(self) -> RobotMesh:
        return robot_mesh(self.robot)

    @cached_property
    def thickness(self) -> float:
        """Metres across a usual link."""
        return max(arm.length for arm in self.robot.each_arm()) / _SLENDERNESS


@dataclass(frozen=True, eq=False)
class Lines:
    """Short lines across the drawn outline, in one picture or several, each with the picture's best edges on it."""

    points: np.ndarray
    """(n 3) on the arm, in the base frame."""
    by_joint: np.ndarray
    """(n joints 3): how they move with the joints. It has no joints where those are held."""
    zeros: np.ndarray
    """(n joints): what was added to the joints when the line was drawn."""
    normals: np.ndarray
    """(n 2): pixels outward for a unit of x / z and of y / z."""
    edges: np.ndarray
    """(n peaks): the product of the normal with (x / z, y / z) at each edge."""
    strengths: np.ndarray
    lengths: np.ndarray
    """How much outline each stands for, in widths of the picture."""

    @classmethod
    def join(cls, parts: Sequence[Lines]) -> Lines:
        return cls(*(np.concatenate(x) for x in zip(*(vars(part).values() for part in parts), strict=True)))

    def misses(self, base_from_camera: np.ndarray, zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the points, how many pixels each lies outside its edges, and the gradient of that by the point."""
        points = self.points
        if self.by_joint.size:
            points = points + ((zeros - self.zeros)[:, None] @ self.by_joint)[:, 0]
        seen = in_camera_frame(points, base_from_camera)
        depth = seen[:, 2:].clip(min=1e-3)
        along = np.vecdot(seen[:, :2], self.normals)[:, None] / depth
        return points, along - self.edges, np.hstack([self.normals, -along]) / depth @ base_from_camera[:3, :3].T


class Frame:
    """One undistorted picture, with the joints as it shows them."""

    def __init__(self, arm: ArmModel, rgb: np.ndarray, intrinsics: np.ndarray, joints: np.ndarray) -> None:
        self.arm, self.rgb, self.intrinsics, self.joints = arm, rgb, np.asarray(intrinsics, float), joints
        self._levels: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._posed = np.zeros(len(joints)), link_poses(arm.robot, joints)
        names = [link.name for link in arm.robot.links]
        self.hands = self._posed[1][[names.index(x.end_effector) for x in arm.robot.each_arm()], :3, 3]

    def links(self, zeros: np.ndarray) -> np.ndarray:
        """Return base_from_link for every link, with `zeros` added to the joints."""
        if not np.array_equal(zeros, self._posed[0]):
            self._posed = zeros, link_poses(self.arm.robot, self.joints + zeros)
        return self._posed[1]

    def level(self, halvings: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the picture in YCrCb, halved so often, and its intrinsics."""
        if halvings not in self._levels:
            size, picture = np.maximum(np.array(self.rgb.shape[:2]) >> halvings, 1).tolist(), self.rgb
            for step in reversed(range(halvings)):
                picture = cv2.resize(picture, (size[1] << step, size[0] << step), interpolation=cv2.INTER_AREA)
            intrinsics = rescaled(self.intrinsics, self.rgb.shape[:2], size)
            self._levels[halvings] = cv2.cvtColor(picture, cv2.COLOR_RGB2YCrCb), intrinsics
        return self._levels[halvings]

    @cached_property
    def background(self) -> np.ndarray:
        """A histogram of the whole picture's colours."""
        step = max(self.rgb.shape[1] // 80, 1)
        bins = edges.colour_bins(cv2.cvtColor(self.rgb[::step, ::step], cv2.COLOR_RGB2YCrCb))
        counts = np.bincount(bins.ravel(), minlength=BIN_COUNT).astype(np.float32) / bins.size
        return edges.smoothed(counts.reshape(edges.BINS)).ravel()

    def lines(self, base_from_camera: np.ndarray, zeros: np.ndarray, detail: float, with_joints: bool = False) -> Lines:
        """Search across the arm's outline, and across that of its dark parts against its light ones."""
        arm, links = self.arm, self.links(zeros)
        distance = np.linalg.norm(in_camera_frame(self.hands, base_from_camera), axis=1).min()
        across = arm.thickness * abs(self.intrinsics[0, 0]) / max(distance, arm.thickness)
        halvings = int(max(np.log2(min(across / detail, self.rgb.shape[1] / _NARROWEST)), 0))
        picture, intrinsics = self.level(halvings)
        spacing = max(round(across / 2**halvings / LINES_A_LINK), 2)
        scaled = arm.mesh.placed(intrinsics @ np.linalg.inv(base_from_camera)[:3] @ links)
        lines, parts = _outline(arm.mesh, scaled, picture.shape[:2], spacing)

        first = np.zeros(len(lines), int)
        covered = np.empty((1, *picture.shape[:2]), np.uint8)  # With one frame, nothing is read from it.
        samples = edges.sample_lines(picture[None], covered, np.zeros(1, int), first, lines)
        places, strengths, _ = edges.find_edges(*samples, lines, parts, self._histograms)

        focal = intrinsics.diagonal()[:2]
        rays, normals = (lines[:, :2] - intrinsics[:2, 2]) / focal, lines[:, 2:4] * focal
        points = (
            np.column_stack([rays, first + 1]) * lines[:, 4:5] @ base_from_camera[:3, :3].T + base_from_camera[:3, 3]
        )
        by_joint = np.empty((len(lines), 0, 3))
        if with_joints:
            by_joint = point_jacobian(arm.robot, links[None], first, parts % len(arm.colours) // 2, points)
        return Lines(
            points,
            by_joint,
            np.tile(zeros[: by_joint.shape[1]], (len(lines), 1)),
            normals,
            np.vecdot(normals, rays)[:, None] + places,
            np.sqrt(strengths),
            np.full(len(lines), spacing / picture.shape[1]),
        )

    @cached_property
    def _histograms(self) -> np.ndarray:
        """What lies inside and outside a line: for each part against the background, then against its link's other."""
        colours = self.arm.colours
        pairs = np.empty((2, len(colours), 2, BIN_COUNT), np.float32)
        pairs[:, :, 0], pairs[0, :, 1], pairs[1, :, 1] = colours, self.background, colours[np.arange(len(colours)) ^ 1]
        return pairs.reshape(-1, 2, *edges.BINS)


def _outline(mesh: RobotMesh, scaled: np.ndarray, size: tuple[int, ...], spacing: int) -> tuple[np.ndarray, np.ndarray]:
    """The lines as `edges.outline` gives them, and each one's row of the histograms. Only the arm's box is drawn."""
    (u, v, z), first, last = scaled.T, np.zeros(2, int), np.array(size[::-1])
    if z.min() > 0:
        low, high = np.transpose([(x.min(), x.max()) for x in (u / z, v / z)])
        first = np.clip(low - _BORDER, 0, last - 1).astype(int)
        last = np.clip(high + _BORDER, first + 1, last).astype(int)
    width, height = (last - first).tolist()
    depth, face = rasterise(scaled @ np.array([[1, 0, 0], [0, 1, 0], [*-first, 1.0]]), mesh.faces, (height, width))
    parts = part_of_face(mesh)
    dark = np.append(np.where(parts % 2, np.arange(len(parts)), -1), -1).astype(np.int32)
    outer, inner = (edges.outline(depth, x, spacing) for x in (face, dark.take(face)))
    beyond = np.rint(inner[:, :2] + 2 * inner[:, 2:4]).astype(int)
    inner = inner[face[beyond[:, 1], beyond[:, 0]] >= 0]
    lines = np.concatenate([outer, inner])
    lines[:, :2] += first
    rows = parts[lines[:, 5].astype(int)]
    rows[len(outer) :] += 2 * len(mesh.robot.links)
    return lines, rows
