"""What a picture shows at a glance, cheaply enough for every control step."""

from functools import cached_property

import cv2
import numpy as np

_SIDE = 64  # Pixels along the longer side.
_SWATCH = 8, 6
_ANGLES = np.arange(4) * np.pi / 4
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)
_FAINTEST = 24.0  # Sobel's response to a step of six grey levels.
_STRONG, _WEAK = 0.85, 0.7  # Quantiles of a picture's gradients.
_CELL, _TEXTURED, _ALIKE = 6, 3.0, 0.8  # Pixels, grey levels and a correlation.
_SQUARE = np.ones((3, 3), np.uint8)
_STOOD, _LEAST_CELLS = 0.3, 8  # The share of the cells that a standing camera keeps, and the fewest that tell.
_LEAST_EDGES, _LEAST_SPREAD = 0.01, 0.2  # As shares of the picture's area, and of its longer side.


class Glance:
    """A colour picture, (h w 3) uint8, reduced to a thumbnail."""

    def __init__(self, rgb: np.ndarray) -> None:
        height, width = rgb.shape[:2]
        scale = _SIDE / max(height, width)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        self.sample = cv2.resize(rgb, (3 * size[0], 3 * size[1]), interpolation=cv2.INTER_NEAREST)
        """Some of the pixels as they came, noise and all."""
        self.thumbnail = cv2.resize(self.sample, size, interpolation=cv2.INTER_AREA)

    @cached_property
    def contrast(self) -> float:
        """The standard deviation of the colour that varies most."""
        return float(cv2.meanStdDev(self.thumbnail)[1].max())

    @cached_property
    def swatch(self) -> np.ndarray:
        """The coarse layout of colours. The product of two is their correlation."""
        colours = cv2.resize(self.thumbnail, _SWATCH, interpolation=cv2.INTER_AREA).astype(np.float32)
        colours = (colours - colours.mean((0, 1))).ravel()
        return colours / (np.linalg.norm(colours) + 1e-6)

    @property
    def textured(self) -> np.ndarray:
        """For each cell of a grid, whether it has any detail."""
        return self._cells[1] > _TEXTURED

    def likeness(self, other: Glance) -> np.ndarray:
        """Tell for each cell of the grid whether it shows exactly what the other picture's does, in any light."""
        (own, own_size), (others, other_size) = self._cells, other._cells
        return np.vecdot(own, others) / _CELL**2 > _ALIKE * own_size * other_size + 1

    @property
    def edges(self) -> np.ndarray:
        """(h w 4) bool: the strongest edges, by their direction."""
        return self._edges[0]

    @property
    def near_edges(self) -> np.ndarray:
        """(h w 4) bool: where even a weaker edge of about that direction lies within a pixel."""
        return self._edges[1]

    def keeps(self, edges: np.ndarray) -> float:
        """The share of these edges that it shows in the same place, beyond what chance would give."""
        return float(self._matches(edges, self.near_edges[edges].sum()))

    def keeps_shifted(self, edges: np.ndarray) -> float:
        """The same for the shift of the whole picture that keeps most."""
        pad = _SIDE // 2
        near = cv2.copyMakeBorder(self.near_edges.view(np.uint8), pad, pad, pad, pad, cv2.BORDER_CONSTANT)
        return float(self._matches(edges, float(cv2.matchTemplate(near, edges.view(np.uint8), cv2.TM_CCORR).max())))

    def _matches(self, edges: np.ndarray, hits: float) -> float:
        counts, density = (np.array(cv2.sumElems(x.view(np.uint8))) for x in (edges, self.near_edges))
        chance = counts @ density / edges[..., 0].size
        return (hits - chance) / max(counts.sum() - chance, 1)

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's grey levels about their mean, and their standard deviation."""
        grey = cv2.cvtColor(self.thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32)
        rows, columns = (side // _CELL for side in grey.shape)
        blocks = grey[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL).swapaxes(1, 2)
        cells = blocks.reshape(rows, columns, _CELL**2)
        cells = cells - cells.mean(2, keepdims=True)
        return cells, np.sqrt(np.vecdot(cells, cells)) / _CELL

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.stack([cv2.Sobel(self.thumbnail, cv2.CV_32F, dx, 1 - dx) for dx in (1, 0)], axis=-1)
        along = np.abs(slopes.reshape(-1, 2) @ _DIRECTIONS).reshape(-1, 3, 4)
        along = np.maximum(np.maximum(along[:, 0], along[:, 1]), along[:, 2])
        size = np.maximum(np.maximum(along[:, 0], along[:, 1]), np.maximum(along[:, 2], along[:, 3]))
        ranked = np.sort(size)
        strong, weak = (
            max(ranked[int(_STRONG * len(size))], _FAINTEST),
            max(ranked[int(_WEAK * len(size))], _FAINTEST / 2),
        )
        shape = (*self.thumbnail.shape[:2], 4)
        near = (along >= np.maximum(0.85 * size, weak)[:, None]).reshape(shape)
        edges = (along >= np.maximum(size, strong)[:, None]).reshape(shape)
        return edges, cv2.dilate(near.view(np.uint8), _SQUARE).view(bool)


def are_widespread(marks: np.ndarray) -> bool:
    """Whether there are enough edges or cells, over enough of the picture, to be the scene's and not one thing's."""
    rows, columns = np.nonzero(marks)[:2]
    if len(rows) < max(_LEAST_EDGES * marks.shape[0] * marks.shape[1], _LEAST_CELLS):
        return False
    return bool(np.hypot(rows.std(), columns.std()) > _LEAST_SPREAD * max(marks.shape[:2]))


def shows_same_scene(before: Glance, after: Glance, share: float) -> bool:
    """Whether over this share of the detail, from all over the picture, is exactly where it was."""
    if before.thumbnail.shape != after.thumbnail.shape:
        return False
    kept = before.textured & after.likeness(before)
    return bool(kept.sum() > share * before.textured.sum()) and are_widespread(kept)


def has_stood(before: Glance, after: Glance) -> bool:
    """Whether the camera is where it was, by detail that has stayed put in each half of the picture.

    One half would not do, since a camera on the wrist always sees the fingers.
    """
    kept = before.textured & after.likeness(before)
    halves = [*np.array_split(kept, 2, axis=0), *np.array_split(kept, 2, axis=1)]
    return kept.sum() > _STOOD * before.textured.sum() and all(x.sum() > 1 for x in halves)


def sampled_depth(depth: np.ndarray) -> np.ndarray:
    """About 64 by 48 of a depth image's pixels."""
    step = max(depth.shape[1] // _SIDE, 1)
    return depth[::step, ::step].copy()


def near_depth(sample: np.ndarray) -> float:
    """How far away the nearest twentieth of the scene is, or 0 if no pixel has a depth."""
    known = sample[sample > 0]
    return float(np.partition(known, len(known) // 20)[len(known) // 20]) if len(known) else 0.0
