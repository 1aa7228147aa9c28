"""Compiled kernels: search lines across a drawn outline, and the picture's edges along them."""

import numpy as np
from numba import njit
from scipy.ndimage import correlate1d

REACH = 8
"""Pixels to either side of the outline within which an edge is looked for."""
PEAKS = 3
BINS = 16, 10, 10
"""Of a histogram of brightness and two colour differences."""
_CHROMA_BIN = 12.0  # Levels of 255.
_BIN_VOLUME = 256 / BINS[0] * _CHROMA_BIN**2
_WINDOW = 3  # Pixels on either side of an edge that must look like the arm, and like what is behind it.
_HALF = REACH + _WINDOW
_REFERENCES = 4  # Frames that show the background of a pixel.
_LEAST_RUN = 2  # Pixels. A thinner part, or a narrower gap, has no edge of its own.
_WEAK_EDGE = 3.0  # Levels of 255 a pixel: about what noise and compression make.
_UNSEEN = 0.15  # The chance that the background has changed: a shadow, a thing that was moved, a cable.
_ANY_COLOUR = 0.02 / (BINS[0] * BINS[1] * BINS[2])

_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_compiled
def outline(depth: np.ndarray, face: np.ndarray, spacing: int) -> np.ndarray:
    """Points on the outline of a drawing, about `spacing` pixels apart.

    Each row has u, v, the outward normal, the depth, the face, and how far the arm and the gap beside it go on.
    """
    height, width = face.shape
    found, count = np.empty((height * width // 8, 8)), 0
    for dv in range(2):
        du = 1 - dv
        for v in range(3, height - 4, spacing if du else 1):
            for u in range(3, width - 4, spacing if dv else 1):
                first = face[v, u] >= 0
                if first == (face[v + dv, u + du] >= 0) or count == len(found):
                    continue
                x, y, nx, ny = u + du / 2, v + dv / 2, 0.0, 0.0
                for j in range(v - 2, v + 3 + dv):
                    for i in range(u - 2, u + 3 + du):
                        if face[j, i] >= 0:
                            weight = max(9.5 - (i - x) ** 2 - (j - y) ** 2, 0.0)
                            nx, ny = nx - weight * (i - x), ny - weight * (j - y)
                across, along = (nx, ny) if du else (ny, nx)
                if (across if first else -across) <= abs(along):  # The other scan has it.
                    continue
                length = np.hypot(nx, ny)
                nx, ny = nx / length, ny / length
                inside, outside = _run(face, x, y, -nx, -ny, True), _run(face, x, y, nx, ny, False)
                if min(inside, outside) >= _LEAST_RUN:
                    j, i = (v, u) if first else (v + dv, u + du)
                    found[count] = x, y, nx, ny, np.float64(depth[j, i]), 1.0 * face[j, i], 1.0 * inside, 1.0 * outside
                    count += 1
    return found[:count].copy()


@_compiled
def sample_lines(
    pictures: np.ndarray, covered: np.ndarray, scenes: np.ndarray, frames: np.ndarray, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The colours along each line, and how likely each is as the background that other frames show there.

    That likelihood is -1 where the arm covers the pixel in all the other frames of its scene.
    """
    count, height, width = covered.shape
    colours, background = np.empty((len(lines), 2 * _HALF, 3), np.float32), np.empty((len(lines), 2 * _HALF))
    for n in range(len(lines)):
        t = frames[n]
        for s in range(2 * _HALF):
            x = min(max(lines[n, 0] + (s - _HALF + 0.5) * lines[n, 2], 0.0), width - 1.001)
            y = min(max(lines[n, 1] + (s - _HALF + 0.5) * lines[n, 3], 0.0), height - 1.001)
            u, v = int(x), int(y)
            for c in range(3):
                upper = (u + 1 - x) * pictures[t, v, u, c] + (x - u) * pictures[t, v, u + 1, c]
                lower = (u + 1 - x) * pictures[t, v + 1, u, c] + (x - u) * pictures[t, v + 1, u + 1, c]
                colours[n, s, c] = (v + 1 - y) * upper + (y - v) * lower
            u, v, total, seen = int(x + 0.5), int(y + 0.5), 0.0, 0
            for k in range(2, 2 * count):  # The nearest frames in time first.
                other = t + (k // 2 if k % 2 else -(k // 2))
                if 0 <= other < count and scenes[other] == scenes[t] and not covered[other, v, u]:
                    total, seen = total + _as_before(pictures[t, v, u], pictures[other, v, u]), seen + 1
                    if seen == _REFERENCES:
                        break
            background[n, s] = total / seen if seen else -1.0
    return colours, background


@_compiled
def count_colours(
    colours: np.ndarray, background: np.ndarray, lines: np.ndarray, links: np.ndarray, histograms: np.ndarray
) -> None:
    """Add to each link's histograms, (links 2 *BINS), what lies just inside its outline and just outside."""
    for n in range(len(lines)):
        for side in range(2):
            for step in range(1, min(int(lines[n, 6 + side]), REACH)):
                s = _HALF + step if side else _HALF - 1 - step
                y, r, b = _bin(colours[n, s])
                # Where the model is off, it covers background. That is told by not having changed.
                weight = 1.0 if side or background[n, s] < 0 else 1 / (1 + 2e4 * background[n, s])
                histograms[links[n], side, y, r, b] += weight


@_compiled
def find_edges(
    colours: np.ndarray, background: np.ndarray, lines: np.ndarray, links: np.ndarray, histograms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each line's best edges, (lines PEAKS): how far out they lie, their strength up to 1, and 1 if darker outside."""
    places, strengths = np.zeros((len(lines), PEAKS)), np.zeros((len(lines), PEAKS))
    darker, arm, slope = np.zeros((len(lines), PEAKS)), np.empty(2 * _HALF), np.zeros(2 * _HALF)
    for n in range(len(lines)):
        for s in range(2 * _HALF):
            y, r, b = _bin(colours[n, s])
            inside = histograms[links[n], 0, y, r, b] + _ANY_COLOUR
            outside = histograms[links[n], 1, y, r, b] + _ANY_COLOUR
            if background[n, s] >= 0:
                outside = _UNSEEN * outside + (1 - _UNSEEN) * _BIN_VOLUME * background[n, s]
            arm[s], slope[s] = inside / (inside + outside), 0.0
            for c in range(3 if s else 0):
                slope[s] += (colours[n, s, c] - colours[n, s - 1, c]) ** 2
            slope[s] = np.sqrt(slope[s])
        within, without = min(int(lines[n, 6]), _WINDOW), min(int(lines[n, 7]), _WINDOW)
        for s in range(_WINDOW, 2 * _HALF - _WINDOW + 1):
            if slope[s] <= slope[s - 1] or slope[s] < slope[s + 1]:
                continue
            step = max(arm[s - within : s].mean() - arm[s : s + without].mean(), 0.0)
            strength, weakest = step**2 * slope[s] ** 2 / (slope[s] ** 2 + _WEAK_EDGE**2), strengths[n].argmin()
            if strength > strengths[n, weakest]:
                bend = 2 * slope[s] - slope[s - 1] - slope[s + 1]
                places[n, weakest] = s - _HALF + (slope[s + 1] - slope[s - 1]) / (2 * bend)
                before, after = colours[n, s - 2, 0], colours[n, s + 1, 0]
                strengths[n, weakest], darker[n, weakest] = strength, (before - after) / (before + after + 1)
    return places, strengths, darker


@_compiled
def colour_bins(picture: np.ndarray) -> np.ndarray:
    """Return each pixel's place in a flattened histogram, for an (h w 3) YCrCb picture."""
    bins = np.empty(picture.shape[:2], np.int16)
    for v in range(picture.shape[0]):
        for u in range(picture.shape[1]):
            y, r, b = _bin(picture[v, u])
            bins[v, u] = (y * BINS[1] + r) * BINS[2] + b
    return bins


def smoothed(counts: np.ndarray) -> np.ndarray:
    """Spread (*b *BINS) counts a little into the neighbouring bins."""
    for axis, spread in [(-3, 0.25), (-2, 0.08), (-1, 0.08)]:
        counts = correlate1d(counts, [spread, 1 - 2 * spread, spread], axis)
    return counts


def support(places: np.ndarray, strengths: np.ndarray, tolerance: float = 1.0) -> np.ndarray:
    """Score each line by the strength of an edge on the outline, less that of one a little way off it."""
    offsets = np.array([0, -6, -4, 4, 6])[:, None, None]
    near = (strengths * np.exp(-0.5 * np.square((places - offsets) / tolerance).clip(max=50))).max(2)
    return near[0] - near[1:].mean(0)


@_compiled
def _run(face: np.ndarray, x: float, y: float, dx: float, dy: float, on_arm: bool) -> int:
    for step in range(REACH):
        u, v = int(x + (step + 0.6) * dx + 0.5), int(y + (step + 0.6) * dy + 0.5)
        if not (0 <= v < face.shape[0] and 0 <= u < face.shape[1]) or (face[v, u] >= 0) != on_arm:
            return step
    return REACH


@_compiled
def _bin(colour: np.ndarray) -> tuple[int, int, int]:
    red = min(max(int((colour[1] - 128) / _CHROMA_BIN + BINS[1] / 2 + 0.5), 0), BINS[1] - 1)
    blue = min(max(int((colour[2] - 128) / _CHROMA_BIN + BINS[2] / 2 + 0.5), 0), BINS[2] - 1)
    return int(colour[0] * BINS[0] / 256), red, blue


@_compiled
def _as_before(now: np.ndarray, before: np.ndarray) -> float:
    """The density of a colour given the background's: Student's t, wider in brightness, which shadows change."""
    bright, chroma = 3.0 + 0.05 * before[0], 3.0
    squared = ((float(now[0]) - float(before[0])) / bright) ** 2
    squared += ((float(now[1]) - float(before[1])) ** 2 + (float(now[2]) - float(before[2])) ** 2) / chroma**2
    return 0.078 / (bright * chroma**2 * (1 + squared / 3) ** 3)
