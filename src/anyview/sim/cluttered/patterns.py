"""Random patterns for the table, the floor and the walls."""

from collections.abc import Callable

import cv2
import numpy as np

Pattern = Callable[[np.random.Generator, int, int], np.ndarray]
"""From a side in texels and a number of features across it, to each texel's place on a palette, from 0 to 1."""


def checks(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    cells = np.arange(side) * count // side
    return (cells[:, None] + cells) % 2


def stripes(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    edges = np.sort(rng.uniform(0, side, count))
    shades = (np.arange(count + 1) % 2 * 2 + rng.integers(2, size=count + 1)) / 3
    return np.broadcast_to(shades[np.searchsorted(edges, np.arange(side))], (side, side))


def plaid(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    return (stripes(rng, side, count) + stripes(rng, side, count).T) / 2


def dots(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    squared = ((np.arange(side, dtype=np.float32) + 0.5) * count / side % 1 - 0.5) ** 2
    return squared[:, None] + squared < rng.uniform(0.25, 0.42) ** 2


def mosaic(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    return cv2.resize(rng.random((count, count), np.float32), (side, side), interpolation=cv2.INTER_NEAREST)


def blotches(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    return np.floor(4 * _noise(rng, side, count, count)) / 3


def grain(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    rings = np.arange(side, dtype=np.float32) * count / side / 2 + 2 * _noise(rng, side, 4, 6)
    return 0.7 * (rings - np.floor(rings)) + 0.3 * _noise(rng, side, 8, side // 4)


def scraps(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    picture = np.zeros((side, side), np.uint8)
    triangles = rng.uniform(0, side, (count**2, 1, 2)) + rng.normal(0, 0.6 * side / count, (count**2, 3, 2))
    for corners, shade in zip(triangles.astype(np.int32), rng.integers(85, 256, count**2).tolist(), strict=True):
        cv2.fillConvexPoly(picture, corners, shade)
    return picture / np.float32(255)


PATTERNS: tuple[Pattern, ...] = (checks, stripes, plaid, dots, mosaic, blotches, grain, scraps)


def random_texture(rng: np.random.Generator, side: int, count: int, palette: np.ndarray) -> np.ndarray:
    """Paint a random pattern in a palette's (n 3) colours. Returns its mipmaps side by side, (side 2·side 3) uint8."""
    shades = PATTERNS[rng.integers(len(PATTERNS))](rng, side, count)
    ramp = np.stack([np.interp(np.arange(256), np.linspace(0, 255, len(palette)), 255 * x) for x in palette.T], axis=1)
    level = ramp.astype(np.uint8).take(np.clip(shades * np.float32(255), 0, 255).astype(np.uint8), axis=0)
    levels = np.zeros((side, 2 * side, 3), np.uint8)
    for width in side >> np.arange(side.bit_length()):
        level = np.asarray(cv2.resize(level, (width, width), interpolation=cv2.INTER_AREA), level.dtype)
        levels[:width, 2 * (side - width) : 2 * side - width] = level
    return levels


def _noise(rng: np.random.Generator, side: int, rows: int, columns: int) -> np.ndarray:
    return cv2.resize(rng.random((rows, columns), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
