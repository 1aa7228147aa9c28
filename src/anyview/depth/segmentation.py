"""Tell objects from the table in one picture: the table's colours are those that are found all over it."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

GRID = 16
"""The workspace is cut into this many cells a side."""
_DARK = 8.0  # Added to each channel, so that noise does not tint what is nearly black.
_CHROMA_BINS = 40
_BRIGHTNESS_STEP, _LEVELS = 0.25, 15  # Of the logarithm, from black to white.
_SHADOW_LEVELS = 3  # A shadow leaves a colour at least about 40% as bright.
_COMMON_CELLS, _COMMON_SHARE = 32, 0.3  # A colour is the table's in so many cells, or in this share of those in view.
_FOREIGN, _LEAST_FOREIGN = (
    2.0,
    0.01,
)  # The floor's colours fill so many times more of the outside, and this share of it.
_BEYOND = 0.25  # The share of a piece of floor that lies outside the workspace, at least.
_SAME_OBJECT = 0.08  # Between neighbours' chromaticities. A cube's lit and dark faces differ by about 0.05.


class Segments(NamedTuple):
    labels: np.ndarray
    """Each pixel's region, from 0, or -1."""
    chromaticity: np.ndarray
    """(h w 2)."""
    surroundings: np.ndarray
    """Whether a pixel shows the floor or a wall, past the table's edge."""


def segment(rgb: np.ndarray, cells: np.ndarray, candidates: np.ndarray, outside: np.ndarray) -> Segments:
    """Label the connected regions of one uncommon colour, and find the floor and the walls.

    `cells` has the cell of the workspace that each pixel would show if it showed the table, or -1. Only the
    `candidates` may be labelled. Those that are `outside` would lie beyond the workspace.
    """
    chromaticity, bins = _colours(np.ascontiguousarray(rgb))
    around = _surroundings(bins, cells >= 0, outside, candidates)
    labels = _connect(_uncommon(bins, np.where(around, -1, cells)) & candidates & ~around, chromaticity)
    return Segments(labels, chromaticity, around)


def _surroundings(bins: np.ndarray, inside: np.ndarray, outside: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """What reaches in from outside the workspace, in colours that are much more common out there."""
    shares = []
    for where in (inside, outside):
        counts = np.bincount(bins[where], minlength=_CHROMA_BINS**2 * _LEVELS).astype(np.float32)
        summed = cv2.boxFilter(counts.reshape(_CHROMA_BINS, _CHROMA_BINS, _LEVELS), -1, (3, 3), normalize=False)
        shares.append(summed.ravel() / max(float(counts.sum()), 1))
    foreign = (shares[1] > np.maximum(_FOREIGN * shares[0], _LEAST_FOREIGN))[bins] & candidates
    count, regions = cv2.connectedComponents(foreign.view(np.uint8))
    beyond, whole = (np.bincount(regions[x], minlength=count) for x in (foreign & outside, foreign))
    return (beyond > _BEYOND * whole)[regions]


@njit(cache=True, nogil=True, error_model="numpy")
def _colours(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's chromaticity, and its bin of chromaticity and brightness."""
    height, width = rgb.shape[:2]
    chromaticity, bins = np.empty((height, width, 2), np.float32), np.empty((height, width), np.int32)
    levels = [int(np.log(1 + total / (3 * _DARK)) / _BRIGHTNESS_STEP) for total in range(3 * 255 + 1)]
    for v in range(height):
        for u in range(width):
            total = int(rgb[v, u, 0]) + int(rgb[v, u, 1]) + int(rgb[v, u, 2])
            red, green = (rgb[v, u, 0] + _DARK) / (total + 3 * _DARK), (rgb[v, u, 1] + _DARK) / (total + 3 * _DARK)
            chromaticity[v, u, 0], chromaticity[v, u, 1] = red, green
            bins[v, u] = (int(red * _CHROMA_BINS) * _CHROMA_BINS + int(green * _CHROMA_BINS)) * _LEVELS + levels[total]
    return chromaticity, bins


@njit(cache=True, nogil=True)
def _uncommon(bins: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether few cells have a colour like each pixel's, or one of which it could be the shadow."""
    words = GRID * GRID // 32
    found = np.zeros((_CHROMA_BINS**2 * _LEVELS, words), np.uint32)  # For each bin, a bit a cell.
    in_view = np.zeros(GRID * GRID, np.bool_)
    for colour, cell in zip(bins.ravel(), cells.ravel()):  # noqa: B905
        if cell >= 0:
            found[colour, cell // 32] |= 1 << (cell % 32)
            in_view[cell] = True
    enough = min(_COMMON_CELLS, _COMMON_SHARE * in_view.sum())
    counts, uncommon = np.full(len(found), -1, np.int16), np.empty(bins.size, np.bool_)
    for pixel, colour in enumerate(bins.ravel()):
        if counts[colour] < 0:
            red, green, level = colour // _LEVELS // _CHROMA_BINS, colour // _LEVELS % _CHROMA_BINS, colour % _LEVELS
            counts[colour] = 0
            for word in range(words):
                bits = 0
                for r in range(max(red - 1, 0), min(red + 2, _CHROMA_BINS)):
                    for g in range(max(green - 1, 0), min(green + 2, _CHROMA_BINS)):
                        for lit in range(max(level - 1, 0), min(level + _SHADOW_LEVELS + 1, _LEVELS)):
                            bits |= found[(r * _CHROMA_BINS + g) * _LEVELS + lit, word]
                while bits:
                    bits &= bits - 1
                    counts[colour] += 1
        uncommon[pixel] = counts[colour] < enough
    return uncommon.reshape(bins.shape)


@njit(cache=True, nogil=True)
def _connect(mask: np.ndarray, chromaticity: np.ndarray) -> np.ndarray:
    """Flood fill over the eight neighbours. OpenCV's would join objects of different colours that touch."""
    height, width = mask.shape
    labels, stack, count = np.full((height, width), -1, np.int32), np.empty(mask.size, np.int32), 0
    for seed in range(mask.size):
        if not mask[seed // width, seed % width] or labels[seed // width, seed % width] >= 0:
            continue
        labels[seed // width, seed % width], stack[0], size = count, seed, 1
        while size:
            size -= 1
            v, u = stack[size] // width, stack[size] % width
            for y in range(max(v - 1, 0), min(v + 2, height)):
                for x in range(max(u - 1, 0), min(u + 2, width)):
                    if mask[y, x] and labels[y, x] < 0:
                        red = chromaticity[y, x, 0] - chromaticity[v, u, 0]
                        green = chromaticity[y, x, 1] - chromaticity[v, u, 1]
                        if max(abs(red), abs(green), abs(red + green)) < _SAME_OBJECT:
                            labels[y, x], stack[size] = count, y * width + x
                            size += 1
        count += 1
    return labels
