"""The model's outline in a clip's frames, with the picture's edges near it."""

from dataclasses import dataclass

import cv2
import numpy as np

from anyview.calibration.methods.colour import edges
from anyview.calibration.methods.colour.camera import CameraParameters
from anyview.calibration.methods.colour.clips import Clip
from anyview.geometry.raster import rasterise
from anyview.robots.mesh import RobotMesh

_LINES_ACROSS = 80  # To a picture's width.
_PLAIN_VIEW = 0.3  # Of an equal share of the moving outline.
_MARGIN = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Marks:
    """Points on the robot, each in one frame and on one link."""

    frames: np.ndarray
    links: np.ndarray
    points: np.ndarray
    """(n 3) in the camera's frame."""


@dataclass(frozen=True, eq=False)
class Contours(Marks):
    """A row for each short line across the outline, whose normal points outward. Lengths are in pixels of `size`."""

    normals: np.ndarray
    size: tuple[int, int]
    places: np.ndarray
    """(n peaks): how far out along the normal the picture has an edge that may be the arm's."""
    strengths: np.ndarray
    darker: np.ndarray
    """(n peaks), from -1 to 1: how much darker it is outside the edge than inside."""
    moving: np.ndarray
    """Whether other frames show what is behind the arm here."""
    frame_count: int
    arms: np.ndarray
    """The number of each line's arm, or -1."""

    def __len__(self) -> int:
        return len(self.frames)

    def support(self, tolerance: float = 1.0) -> np.ndarray:
        """Score each line by the strength of an edge on the outline, less that of one a little way off it."""
        return edges.support(self.places, self.strengths, tolerance)

    @property
    def score(self) -> float:
        """The supported length of the moving outline in one frame, in picture widths. It ranks cameras."""
        return float(self.support()[self.moving].sum()) / self.frame_count / _LINES_ACROSS

    @property
    def evidence(self) -> float:
        """The summed strength of the best edge on each moving line."""
        return float(self.strengths[self.moving].max(1).sum())

    @property
    def agreement(self) -> float:
        """Of the edges near the moving outline that may be the arm's, the share that lie on it, beyond chance.

        With several arms it is that of the worst one in plain view, since one alone can fit a wrong camera.
        """
        support, strengths, arms = (x[self.moving] for x in (self.support(), self.strengths.max(1), self.arms))
        parts = [np.ones(len(arms), bool)]
        if len(shown := np.unique(arms[arms >= 0])) > 1:
            parts += [arms == x for x in shown if np.mean(arms == x) > _PLAIN_VIEW / len(shown)]
        return min(float(support[x].sum() / max(strengths[x].sum(), 1)) for x in parts)


def find_contours(
    mesh: RobotMesh, base_from_links: np.ndarray, camera: CameraParameters, clip: Clip, width: int
) -> Contours:
    """Draw the model in each frame, `width` pixels wide, and search across its outline."""
    pictures = clip.scaled(width)
    size, found = (pictures.shape[1], pictures.shape[2]), []
    covered = np.empty(pictures.shape[:3], np.uint8)
    for frame, poses in enumerate(camera.camera_from_base @ base_from_links):
        depth, face = draw(mesh, poses, camera, size)
        covered[frame] = cv2.dilate((face >= 0).view(np.uint8), _MARGIN)
        found.append(edges.outline(depth, face, max(size[1] // _LINES_ACROSS, 2)))
    lines, frames = np.concatenate(found), np.repeat(np.arange(len(found)), [len(x) for x in found])
    links = mesh.link_of_face[lines[:, 5].astype(int)]
    colours, background = edges.sample_lines(pictures, covered, clip.scenes, frames, lines)
    peaks = np.zeros((3, len(lines), edges.PEAKS))
    for scene in np.unique(clip.scenes):  # Each has its own light.
        own = clip.scenes[frames] == scene
        seen, numbers = np.unique(links[own], return_inverse=True)
        samples = colours[own], background[own], lines[own], numbers
        edges.count_colours(*samples, counts := np.zeros((len(seen), 2, *edges.BINS), np.float32))
        peaks[:, own] = edges.find_edges(*samples, _histograms(counts))
    points = camera.rays(lines[:, :2], size) * lines[:, 4:5]
    moving = background[:, background.shape[1] // 2 - 1] >= 0
    arms = mesh.arm_of_link[links]
    return Contours(frames, links, points, lines[:, 2:4], size, peaks[0], peaks[1], peaks[2], moving, len(clip), arms)


def draw(
    mesh: RobotMesh, camera_from_links: np.ndarray, camera: CameraParameters, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's z-depth and face, through the camera's lens."""
    return rasterise(camera.project(mesh.placed(camera_from_links), size), mesh.faces, size)


def _histograms(counts: np.ndarray) -> np.ndarray:
    """Smooth and normalise. A link that hardly shows is taken to look like the others."""
    counts = edges.smoothed(counts)
    everywhere = counts.sum(0)
    counts += 30 * everywhere / everywhere.sum((1, 2, 3), keepdims=True).clip(min=1)
    return counts / counts.sum((2, 3, 4), keepdims=True).clip(min=1)
