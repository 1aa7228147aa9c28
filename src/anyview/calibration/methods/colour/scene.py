"""What the background says about a camera: whether it moved between two pictures, and whether it rides on the arm."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.cameras.lens import resize

_WIDTH = 320
_STILL = 0.6  # Pixels at that width: about what compression and a change of light do to a corner.
_LEAST_CORNERS, _LEAST_SHARE = 12, 0.15
_MOST = 0.4  # With this share of the corners, a match needs no second opinion.
_LEAST_SPREAD = 0.15  # Of the picture's area. Corners that lie closer together may be one thing that moved.
_PATCH = np.mgrid[-4:5, -4:5].reshape(2, -1).T.astype(np.float32)
_ALIKE = 0.85  # The correlation of two patches that show the same thing.
_NEAR_SEARCH, _FAR_SEARCH = {"winSize": (11, 11), "maxLevel": 1}, {"winSize": (15, 15), "maxLevel": 2}
_CELL, _TEXTURED = 16, 6.0  # Pixels, and the standard deviation of a cell's grey levels.


class Scene:
    """A picture, small and grey."""

    def __init__(self, rgb: np.ndarray) -> None:
        size = round(_WIDTH * rgb.shape[0] / rgb.shape[1]), _WIDTH
        self.grey = cv2.cvtColor(resize(rgb, size), cv2.COLOR_RGB2GRAY)

    @cached_property
    def corners(self) -> np.ndarray:
        found = cv2.goodFeaturesToTrack(self.grey, 200, 0.01, 9)
        return np.empty((0, 2), np.float32) if found is None else found[:, 0]

    @cached_property
    def outlines(self) -> np.ndarray:
        """The strength of its edges, fading towards the picture's sides."""
        smooth = cv2.GaussianBlur(self.grey.astype(np.float32), (0, 0), 2)
        slopes = cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))
        return np.sqrt(slopes) * cv2.createHanningWindow(self.grey.shape[::-1], cv2.CV_32F)

    @cached_property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray | None]:
        """SIFT's points and descriptors, faint ones included."""
        points, descriptors = cv2.SIFT.create(1000, contrastThreshold=0.005).detectAndCompute(self.grey, None)
        return np.array([x.pt for x in points], np.float32), descriptors

    @cached_property
    def features(self) -> tuple[np.ndarray, np.ndarray | None]:
        points, descriptors = cv2.ORB.create(600, edgeThreshold=15, fastThreshold=8).detectAndCompute(self.grey, None)
        return np.array([x.pt for x in points], np.float32), descriptors


@dataclass(frozen=True, eq=False)
class Match:
    """Points of the background in two pictures of this size."""

    before: np.ndarray
    after: np.ndarray
    size: tuple[int, int]

    @property
    def shift(self) -> float:
        """In picture widths. It is exactly 0 for a camera that stood still."""
        pixels = float(np.median(np.linalg.norm(self.after - self.before, axis=1)))
        return pixels / _WIDTH if pixels > _STILL else 0.0

    def rays(self, intrinsics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the points' unit directions in both pictures."""
        inverse = np.linalg.inv(intrinsics)
        before, after = (np.column_stack([x, np.ones(len(x))]) @ inverse.T for x in (self.before, self.after))
        return before / np.linalg.norm(before, axis=1)[:, None], after / np.linalg.norm(after, axis=1)[:, None]

    def before_from_after(self, intrinsics: np.ndarray) -> np.ndarray:
        """Return the rotation of a camera that only turned."""
        return Rotation.align_vectors(*self.rays(intrinsics))[0].as_matrix()


def picture_shift(reference_rgb: np.ndarray, rgb: np.ndarray) -> float | None:
    """How many of its pixels `rgb` has moved: 0 if the camera stands where it stood, None if nothing tells."""
    found = match_scenes(Scene(reference_rgb), Scene(rgb))
    return None if found is None else found.shift * rgb.shape[1]


def match_scenes(before: Scene, after: Scene) -> Match | None:
    """Find the background of one picture in another, if enough of it is there."""
    if before.grey.shape != after.grey.shape or len(before.corners) < _LEAST_CORNERS:
        return None
    start, end = _tracked(before, after.grey)
    still = np.linalg.norm(end - start, axis=1) < _STILL
    found = _widespread(before, start[still], end[still]) or _consistent(before, start, end)
    if found is None and (homography := _by_features(before, after)) is not None:
        back = cv2.warpPerspective(after.grey, np.linalg.inv(homography), after.grey.shape[::-1])
        start, end = _tracked(before, back)
        if len(end):
            found = _consistent(before, start, cv2.perspectiveTransform(end[None], homography)[0])
    return found


def follow_scene(before: Scene, after: Scene) -> Match | None:
    """Do what `match_scenes` does, and look further if little matches, as when the things on the table have changed."""
    found = match_scenes(before, after)
    if before.grey.shape != after.grey.shape or len(before.corners) < _LEAST_CORNERS:
        return found
    if found is not None and (found.shift == 0 or len(found.before) > _MOST * len(before.corners)):
        return found
    shift = np.array(cv2.phaseCorrelate(before.outlines, after.outlines)[0], np.float32)
    back = cv2.warpAffine(after.grey, np.column_stack([np.eye(2), -shift]), after.grey.shape[::-1])
    start, end = _tracked(before, back, _FAR_SEARCH)
    if len(start) < _LEAST_CORNERS:
        return found
    inliers = cv2.findHomography(start, end, cv2.RANSAC, 2.5, maxIters=500)[1].ravel() > 0
    further = _widespread(before, start[inliers], end[inliers] + shift)
    return max(found, further, key=lambda x: 0 if x is None else len(x.before))


def find_scene(before: Scene, after: Scene) -> Match | None:
    """Do what `follow_scene` does, and failing that match keypoints that bear a larger move. That takes about 50 ms."""
    found = follow_scene(before, after)
    if found is not None and (found.shift == 0 or len(found.before) > _MOST * len(before.corners)):
        return found
    (start, first), (end, second) = before.keypoints, after.keypoints
    pairs = _clear_pairs(first, second, cv2.NORM_L2)
    pairs = pairs[np.unique(pairs[:, 1], return_index=True)[1]]  # A pattern's repeats would all match one point.
    if len(pairs) < _LEAST_CORNERS:
        return found
    start, end = start[pairs[:, 0]], end[pairs[:, 1]]
    inliers = cv2.findHomography(start, end, cv2.RANSAC, 3.0)[1].ravel() > 0
    if np.count_nonzero(inliers) < _LEAST_CORNERS:
        return found
    if min(cv2.contourArea(cv2.convexHull(x[inliers])) for x in (start, end)) < _LEAST_SPREAD * before.grey.size:
        return found
    return Match(start[inliers], end[inliers], (before.grey.shape[0], before.grey.shape[1]))


def persistence(before: Scene, after: Scene) -> float:
    """The share of the textured parts of one picture that are in the same place in the other. It is 1 if none is."""
    rows, columns = (side // _CELL for side in before.grey.shape)
    first, second = (
        x.grey[: rows * _CELL, : columns * _CELL]
        .reshape(rows, _CELL, columns, _CELL)
        .swapaxes(1, 2)
        .reshape(-1, _CELL**2)
        for x in (before, after)
    )
    textured = np.maximum(first.std(1), second.std(1)) > _TEXTURED
    return float((_correlation(first, second)[textured] > 0.7).mean()) if textured.any() else 1.0


def _tracked(before: Scene, grey: np.ndarray, search: dict[str, Any] = _NEAR_SEARCH) -> tuple[np.ndarray, np.ndarray]:
    """The corners that Lucas-Kanade finds again and that look the same, and where they are now."""
    gain = float(before.grey.mean() / max(grey.mean(), 1))
    levelled = cv2.convertScaleAbs(grey, alpha=gain)
    near = cv2.calcOpticalFlowPyrLK(before.grey, levelled, before.corners, None, **search)[0]  # type: ignore[call-overload]
    first, second = (
        cv2.remap(picture, places[:, None] + _PATCH, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
        for picture, places in [(before.grey, before.corners), (grey, near)]
    )
    alike = _correlation(first, second) > _ALIKE
    return before.corners[alike], near[alike]


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (x - x.mean(1, keepdims=True) for x in (first, second))
    return (first * second).mean(1) / (first.std(1) * second.std(1) + 1)


def _consistent(scene: Scene, start: np.ndarray, end: np.ndarray) -> Match | None:
    if len(start) < _LEAST_CORNERS:
        return None
    inliers = cv2.findHomography(start, end, cv2.RANSAC, 1.5, maxIters=300)[1].ravel() > 0
    return _widespread(scene, start[inliers], end[inliers]) if inliers.mean() > 0.5 else None


def _widespread(scene: Scene, start: np.ndarray, end: np.ndarray) -> Match | None:
    if len(start) < max(_LEAST_CORNERS, _LEAST_SHARE * len(scene.corners)):
        return None
    wide = cv2.contourArea(cv2.convexHull(start)) > _LEAST_SPREAD * scene.grey.size
    return Match(start, end, (scene.grey.shape[0], scene.grey.shape[1])) if wide else None


def _by_features(before: Scene, after: Scene) -> np.ndarray | None:
    """A rough homography, however far the picture has moved."""
    (start, first), (end, second) = before.features, after.features
    if len(clear := _clear_pairs(first, second, cv2.NORM_HAMMING)) < _LEAST_CORNERS:
        return None
    homography = cv2.findHomography(start[clear[:, 0]], end[clear[:, 1]], cv2.RANSAC, 3.0, maxIters=500)[0]
    return homography if homography is not None and np.linalg.det(homography) > 0 else None


def _clear_pairs(first: np.ndarray | None, second: np.ndarray | None, norm: int) -> np.ndarray:
    """(n 2): the descriptors whose best match is clearly better than their second."""
    if first is None or second is None or len(second) < 2:
        return np.empty((0, 2), int)
    pairs = cv2.BFMatcher(norm).knnMatch(first, second, k=2)
    return np.array([(a.queryIdx, a.trainIdx) for a, b in pairs if a.distance < 0.8 * b.distance], int).reshape(-1, 2)
