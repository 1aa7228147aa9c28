"""Depth from two or more fixed cameras, however far apart: a blob that two of them see is triangulated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from anyview.depth.blobs import Blobs, Layers
from anyview.depth.plane import LARGEST_OBJECT, PlaneDepth
from anyview.depth.source import PosedImage

_SAME_COLOUR = 0.1  # Between chromaticities. Two cameras differ in white balance.
_MEET = 0.02  # Metres between two rays that go through one object.
_LEAST_ANGLE = np.radians(15)  # Rays that are nearer to parallel say little of distance.
_SAME_SIZE = 2.5  # The ratio of the areas that one object shows to two cameras, at most.
_HIGHEST = 0.4  # Metres above the plane.
_CLEARLY = 0.01  # Metres by which the triangulated height must differ from one camera's to replace it.


@dataclass(frozen=True, eq=False)
class _Sightlines:
    origin: np.ndarray
    directions: np.ndarray
    """(blobs 3) unit rays through the blobs' centroids."""
    solid_angles: np.ndarray
    chromaticity: np.ndarray
    usable: np.ndarray


class StereoDepth:
    """Adds triangulation to `PlaneDepth`, which finds what is raised off the table or long and lying down.

    Objects are matched by colour, not pixel by pixel, since cameras that surround an arm see different sides of them.
    """

    joins_cameras = True

    def __init__(self, plane: PlaneDepth) -> None:
        self._plane = plane

    def __call__(self, images: Mapping[str, PosedImage]) -> dict[str, np.ndarray]:
        layers = {name: self._plane.split(image) for name, image in images.items()}
        lines = {name: _sightlines(image, layers[name].blobs) for name, image in images.items()}
        heights: dict[str, np.ndarray] = {name: np.full(len(x.blobs), np.nan) for name, x in layers.items()}
        for name, other in permutations(images, 2):
            found = _triangulate(lines[name], lines[other], self._plane.workspace.height)
            heights[name] = np.where(np.isnan(heights[name]), found, heights[name])
        return {name: self._draw(image, layers[name], heights[name]) for name, image in images.items()}

    def _draw(self, image: PosedImage, layers: Layers, middles: np.ndarray) -> np.ndarray:
        """Flatten a cylinder whose middle is lower than it looked. Slide one that is higher towards the camera."""
        cylinders, above = self._plane.stand(image, layers.blobs), image.position[2] - self._plane.workspace.height
        lower, higher = (sign * (cylinders.height / 2 - middles) > _CLEARLY for sign in (1, -1))
        height = np.where(lower, 2 * np.maximum(middles, 0), cylinders.height)
        scale = np.where(higher, (above - middles) / (above - cylinders.height / 2), 1.0)
        return self._plane.draw(image, layers, replace(cylinders, height=height, scale=scale))


def _sightlines(image: PosedImage, blobs: Blobs) -> _Sightlines:
    rays = blobs.mean(image.rays.reshape(3, -1)[:, blobs.pixels].T)
    lengths = np.linalg.norm(rays, axis=1)
    solid_angles = np.bincount(blobs.labels) / image.focal**2 / lengths**3
    usable = blobs.whole & blobs.solid & (blobs.width < LARGEST_OBJECT)
    return _Sightlines(image.position, rays / lengths[:, None], solid_angles, blobs.chromaticity, usable)


def _triangulate(own: _Sightlines, other: _Sightlines, plane: float) -> np.ndarray:
    """How far above the plane each blob's middle is, or NaN unless it and one of the other's match each other alone."""
    baseline, cosine = other.origin - own.origin, own.directions @ other.directions.T
    first, second = (own.directions @ baseline)[:, None], other.directions @ baseline
    sine_squared = np.maximum(1 - cosine**2, 1e-9)
    near, far = (first - cosine * second) / sine_squared, (cosine * first - second) / sine_squared
    points = own.origin + near[..., None] * own.directions[:, None]
    gaps = np.linalg.norm(points - other.origin - far[..., None] * other.directions, axis=2)
    areas, other_areas = own.solid_angles[:, None] * near**2, other.solid_angles * far**2
    heights = points[..., 2] - plane

    match = own.usable[:, None] & other.usable & (sine_squared > np.sin(_LEAST_ANGLE) ** 2) & (gaps < _MEET)
    match &= (np.abs(own.chromaticity[:, None] - other.chromaticity).max(2) < _SAME_COLOUR) & (near > 0) & (far > 0)
    match &= (areas < _SAME_SIZE * other_areas) & (other_areas < _SAME_SIZE * areas)
    match &= (heights > -_MEET) & (heights < _HIGHEST)
    match &= (match.sum(1, keepdims=True) == 1) & (match.sum(0) == 1)
    return np.where(match.any(1), (heights * match).sum(1), np.nan)
