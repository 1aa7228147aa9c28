"""Follow a wrist camera that slips on its mount, by the fingers' edges, which stay put in its picture otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

from anyview.cameras.lens import rescaled, resize, usual_intrinsics

_WIDTH = 160
_FAINT = 30.0  # Sobel's response at which an edge counts half.
_LASTING = 0.45  # An edge with this mean strength, at one place and in one direction, is the hand's.
_POINTS = 30, 250  # The fewest that tell a turn, and the most that are kept.
_MOST_LASTING = 0.25  # Of the picture. With more, the arm moved too little to tell the hand from the scene.
_IN_PLACE, _FOUND, _BETTER = 0.85, 0.7, 1.3  # Scores: two over the usual one, and one over that of the turn so far.
_SAME_TURN = np.radians(2.5)


def _turns(*ranges: np.ndarray) -> np.ndarray:
    return Rotation.from_rotvec(list(product(*ranges)), degrees=True).as_matrix()


_COARSE = _turns(np.arange(-20, 21, 2), np.arange(-20, 21, 2), np.arange(-20, 21, 4))
_FINE = _turns(np.arange(-1.5, 2, 0.5), np.arange(-1.5, 2, 0.5), np.arange(-3, 4))


@dataclass(frozen=True, eq=False)
class Fingers:
    """Where a wrist camera showed the fingers in training."""

    joint: int
    tolerance: float
    """How far that joint may be from a position for its edges to hold."""
    edges: np.ndarray
    """(n 6): the joint's position, the usual score there, a pixel, and its edge's direction with the angle doubled."""


def learn_fingers(joint: int, tolerance: float, pictures: Mapping[float, np.ndarray]) -> Fingers | None:
    """Keep the edges that last through pictures from many poses of the arm, for each position of the finger's joint."""
    rows = []
    for position, own in pictures.items():
        mean = np.mean([_directions(x) for x in own], axis=0)
        v, u = np.nonzero(np.linalg.norm(mean, axis=2) > _LASTING)
        if _POINTS[0] <= len(u) <= _MOST_LASTING * mean[..., 0].size:
            v, u = (x[:: -(-len(u) // _POINTS[1])] for x in (v, u))
            usual = np.square(mean[v, u]).sum(1).mean()
            rows.append(np.column_stack([np.tile([position, usual], (len(u), 1)), u, v, mean[v, u]]))
    return Fingers(joint, tolerance, np.concatenate(rows)) if rows else None


class SlipTracker:
    """Finds the turn of a wrist camera since training. It believes a new one once two looks in a row agree on it."""

    def __init__(self, fingers: Fingers) -> None:
        self._fingers, self._candidate = fingers, np.eye(3)
        self.camera_from_trained = np.eye(3)
        self.sees = False
        """Whether the latest picture has the fingers where that turn puts them."""

    def update(self, rgb: np.ndarray, joints: np.ndarray, intrinsics: np.ndarray | None = None) -> bool:
        """Look at one picture. Returns whether it shows that the camera has slipped."""
        fingers, self.sees = self._fingers, False
        gaps = np.abs(fingers.edges[:, 0] - joints[fingers.joint])
        if gaps.min() > fingers.tolerance:
            return False
        edges, directions = fingers.edges[gaps == gaps.min()], _directions(rgb)
        lens = rescaled(
            usual_intrinsics(rgb.shape) if intrinsics is None else intrinsics, rgb.shape[:2], directions.shape[:2]
        )

        def scores(turns: np.ndarray, field: np.ndarray = directions) -> np.ndarray:
            return _scores(field, lens @ turns @ np.linalg.inv(lens), edges) / edges[0, 1]

        before, self._candidate = self._candidate, self.camera_from_trained
        now = scores(self.camera_from_trained[None])[0]
        self.sees = bool(now > _FOUND)
        if now > _IN_PLACE:
            return False
        likely = _COARSE[np.argsort(-scores(_COARSE, cv2.GaussianBlur(directions, (0, 0), 1.2)))[:6]]
        near = (_FINE[:, None] @ np.concatenate([likely, np.eye(3)[None]])).reshape(-1, 3, 3)
        if (found := scores(near)).max() < max(_FOUND, _BETTER * now):
            return False
        self._candidate = near[found.argmax()]
        if _angle(self._candidate @ before.T) > _SAME_TURN:
            return False
        self.camera_from_trained = self._candidate if _angle(self._candidate) > _SAME_TURN / 2 else np.eye(3)
        self.sees = True
        return True

    @property
    def degrees(self) -> float:
        return float(np.degrees(_angle(self.camera_from_trained)))

    def restored(self, rgb: np.ndarray) -> np.ndarray:
        """Return the picture as it would be had the camera not turned."""
        lens, flags = usual_intrinsics(rgb.shape), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        between = lens @ self.camera_from_trained @ np.linalg.inv(lens)
        return cv2.warpPerspective(rgb, between, rgb.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _angle(turn: np.ndarray) -> float:
    return float(np.arccos(np.clip((np.trace(turn) - 1) / 2, -1, 1)))


def _directions(rgb: np.ndarray) -> np.ndarray:
    """(h w 2): each pixel's edge as a vector of up to unit length. Its angle is doubled, so either side may be dark."""
    small = cv2.GaussianBlur(resize(rgb, (round(_WIDTH * rgb.shape[0] / rgb.shape[1]), _WIDTH)), (3, 3), 0)
    across, down = (cv2.Sobel(small, cv2.CV_32F, dx, 1 - dx) for dx in (1, 0))
    xx, yy, xy = (cv2.transform(x, np.ones((1, 3))) for x in (across * across, down * down, across * down))
    return np.dstack([xx - yy, 2 * xy]) / (xx + yy + _FAINT**2)[..., None]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _scores(directions: np.ndarray, homographies: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each homography, the mean product of the trained edges with the picture's where it takes them."""
    scores, (height, width) = np.zeros(len(homographies)), directions.shape[:2]
    for number in range(len(homographies)):
        h = homographies[number]
        roll = 2 * np.arctan2(h[1, 0] - h[0, 1], h[0, 0] + h[1, 1])
        cos, sin = np.cos(roll), np.sin(roll)
        for n in range(len(edges)):
            x, y, a, b = edges[n, 2], edges[n, 3], edges[n, 4], edges[n, 5]
            z = h[2, 0] * x + h[2, 1] * y + h[2, 2]
            u, v = (h[0, 0] * x + h[0, 1] * y + h[0, 2]) / z + 0.5, (h[1, 0] * x + h[1, 1] * y + h[1, 2]) / z + 0.5
            if 0 <= u < width and 0 <= v < height:
                scores[number] += (a * cos - b * sin) * directions[int(v), int(u), 0]
                scores[number] += (a * sin + b * cos) * directions[int(v), int(u), 1]
    return scores / len(edges)
