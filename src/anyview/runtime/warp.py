"""One RGB-D picture as another camera would see it, for a policy that never saw a drawn one.

`geometry.redraw` spreads points, which fattens each thing by up to half a pixel. That is enough to hide a fingertip
and mislead such a policy. Here the points only suggest a depth for each pixel, which looks itself up in the source.
"""

import cv2
import numpy as np

from anyview.geometry.raster import splat

_NEAREST, _NOTHING = 0.05, np.float32(1e6)  # Metres.
_SQUARE = np.ones((3, 3), np.uint8)
_SLACK, _SLACK_PIXELS = 0.01, 2.0  # Two depths are of one surface within these metres and these pixels' widths.


class Warp:
    def __init__(
        self, rgb: np.ndarray, depth: np.ndarray, target_from_source: np.ndarray, focal: float, size: tuple[int, int]
    ) -> None:
        """`target_from_source` is 4×4, and takes (u z, v z, z, 1) of one camera to the same of the other."""
        self._rgb, self._size, self._focal = rgb, size, focal
        self._depth = np.where(depth > _NEAREST, depth, cv2.morphologyEx(depth, cv2.MORPH_CLOSE, _SQUARE))
        self._forth, self._back = target_from_source, _Carrier(np.linalg.inv(target_from_source), size)

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        """Colour and depth, with a depth of 0 where the source shows nothing."""
        front = self._suggest()
        rgb, gap = self._look(front)
        found = np.abs(gap) < 1
        # What the source sees past was only the rim of a nearer thing, so the surface beside it gets a try.
        behind = cv2.dilate(np.where(front < _NOTHING, front, 0), _SQUARE)
        other, gap = self._look(behind)
        cv2.copyTo(rgb, found.view(np.uint8), other)
        return other, np.where(found, front, behind * (np.abs(gap) < 1))

    def sees_past(self, depth: np.ndarray) -> np.ndarray:
        """The pixels of a target depth image that the source shows to be empty space."""
        return self._look(depth)[1] >= 1

    def _suggest(self) -> np.ndarray:
        u, v, z = _Carrier(self._forth, self._depth.shape)(self._depth)
        z[(self._depth <= _NEAREST) | (z <= _NEAREST)] = 0
        nearest = splat(u, v, z, self._size, float(_NOTHING))
        return cv2.morphologyEx(nearest, cv2.MORPH_OPEN, _SQUARE)  # Closes the cracks in near surfaces.

    def _look(self, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source's colour at these points, and by how many tolerances its surface lies behind them."""
        u, v, z = self._back(depth)
        rgb, there = (cv2.remap(image, u, v, cv2.INTER_NEAREST) for image in (self._rgb, self._depth))
        gap = (there - z) / (_SLACK + float(_SLACK_PIXELS / self._focal) * np.abs(z))
        gap[(there == 0) | (depth == 0) | (depth >= _NOTHING)] = -np.inf
        return rgb, gap


class _Carrier:
    """Gives each pixel of a depth image its u, v and z in another camera."""

    def __init__(self, matrix: np.ndarray, size: tuple[int, ...]) -> None:
        rows, (v, u) = matrix[:3, :, None, None].astype(np.float32), (np.arange(n, dtype=np.float32) for n in size)
        self._rays, self._start = rows[:, 0] * u + (rows[:, 1] * v[:, None] + rows[:, 2]), rows[:, 3]

    def __call__(self, depth: np.ndarray) -> np.ndarray:
        points = self._rays * depth
        points += self._start
        points[:2] /= np.maximum(points[2], np.float32(1e-3))
        return points
