"""The compiled loops that draw a webcam's picture again from another place."""

from typing import NamedTuple

import numpy as np
from numba import njit

TABLE, THING, ARM, UNSEEN_ARM, REMEMBERED, UNSEEN = range(6)
"""What a pixel of the new picture shows. The first three are in the webcam's picture."""
_BESIDE, _OUT_OF_VIEW = -1, -2  # In place of an index: in the picture but not in its small copy, and in neither.
_SAME_SURFACE = 0.03  # As a share of the depth. The arm's model is off by millimetres, and is drawn coarsely.
_WIDEST = 3.0  # The squared tangent of a ray, past which a lens's polynomial means nothing.
_FORGETTING = 0.7  # Of the arm's colours, from one frame to the next.

_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(forceinline=True, fastmath=True, error_model="numpy")


class Source(NamedTuple):
    """The webcam's picture, and the small, undistorted copy in which the arm and the things were found."""

    lens: tuple[float, ...]
    """fx, fy, cx, cy, k1 and k2."""
    size: tuple[int, int]
    small_lens: tuple[float, ...]
    small_size: tuple[int, int]


@_compiled
def sweep(
    depth: np.ndarray,
    lens: tuple[float, ...],
    origin: np.ndarray,
    rays: np.ndarray,
    fronts: np.ndarray,
    backs: np.ndarray,
    pixel_angle: float,
) -> None:
    """Draw into `depth` the stretch of each of another camera's rays that lies within a thing, a pixel thick."""
    for n in range(len(rays)):
        count = min(int((backs[n] - fronts[n]) / (fronts[n] * pixel_angle)), 24) + 1
        for step in range(count):
            along = fronts[n] + (backs[n] - fronts[n]) * step / count
            z = origin[2] + along * rays[n, 2]
            if z < 0.01:
                continue
            u, v = _pixel(lens, (origin[0] + along * rays[n, 0]) / z, (origin[1] + along * rays[n, 1]) / z)
            half = min(max(0.6 * along * pixel_angle * lens[0] / z, 0.5), 4.0)
            for i in range(max(int(np.ceil(v - half)), 0), min(int(v + half) + 1, depth.shape[0])):
                for j in range(max(int(np.ceil(u - half)), 0), min(int(u + half) + 1, depth.shape[1])):
                    if depth[i, j] == 0 or z < depth[i, j]:
                        depth[i, j] = z


@_compiled
def locate_table(
    rays: np.ndarray, table: np.ndarray, to_source: np.ndarray, source: Source
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's place in the source picture, and its flat index in the small copy, as if it showed the table.

    `rays` are (h w 2): each pixel's x / z and y / z. `table` is the table's z-depth, or 0. `to_source` is (3 4).
    """
    places, cells = np.empty(rays.shape, np.float32), np.empty(table.shape, np.int32)
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            u, v, cell, _ = _in_source(to_source, source, rays[i, j, 0], rays[i, j, 1], table[i, j])
            places[i, j, 0], places[i, j, 1], cells[i, j] = u, v, cell
    return places, cells


@_compiled
def look_up(
    places: np.ndarray,
    cells: np.ndarray,
    rays: np.ndarray,
    depths: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    to_source: np.ndarray,
    source: Source,
    covered: np.ndarray,
    source_arm: np.ndarray,
    holding: bool,
) -> np.ndarray:
    """Return each pixel's kind, correct the table's `places` where something else shows, and remember what is seen.

    Args:
        places: From `locate_table`, as are the `cells` and the arguments that it shares.
        depths: The z-depth of the table, of things, of the arm and of what is remembered, each 0 for none.
        covered: What hides the table in the small copy, flat.
        source_arm: The arm's z-depth there, flat.
        holding: Whether the hand holds something, which then is no longer where it is remembered.
    """
    table, things, arm, memory = depths
    kinds = np.empty(table.shape, np.uint8)
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            if arm[i, j] > 0 or things[i, j] > 0:
                on_arm = arm[i, j] > 0 and not 0 < things[i, j] < arm[i, j]
                depth = arm[i, j] if on_arm else things[i, j]
                u, v, cell, z = _in_source(to_source, source, rays[i, j, 0], rays[i, j, 1], depth)
                places[i, j, 0], places[i, j, 1] = u, v
                if not on_arm:
                    kinds[i, j], memory[i, j] = THING, depth
                elif cell == _OUT_OF_VIEW or (cell >= 0 and not z * (1 - _SAME_SURFACE) < source_arm[cell]):
                    kinds[i, j] = UNSEEN_ARM
                else:
                    kinds[i, j] = ARM
                continue
            was_thing, cell = 0 < memory[i, j] < table[i, j], cells[i, j]
            if was_thing and not holding:
                hidden = _in_source(to_source, source, rays[i, j, 0], rays[i, j, 1], memory[i, j])[2]
                if hidden >= 0 and covered[hidden] == ARM:
                    kinds[i, j] = REMEMBERED
                    continue
            if cell == _BESIDE or (cell >= 0 and covered[cell] == TABLE):
                kinds[i, j], memory[i, j] = TABLE, table[i, j]
            elif was_thing or memory[i, j] == 0:
                kinds[i, j], memory[i, j] = UNSEEN, 0
            else:
                kinds[i, j] = REMEMBERED
    return kinds


@_compiled
def compose(
    rgb: np.ndarray,
    kinds: np.ndarray,
    fill: np.ndarray,
    memory: np.ndarray,
    face: np.ndarray,
    part_of_face: np.ndarray,
    colours: np.ndarray,
) -> None:
    """Complete `rgb` where the source does not show it, and remember the rest. Update the arm's `colours`."""
    colours *= _FORGETTING + (1 - _FORGETTING) * (colours[:, 3:] < 10)
    for i in range(0, kinds.shape[0], 2):
        for j in range(0, kinds.shape[1], 2):
            if kinds[i, j] == ARM:
                for c in range(4):
                    colours[part_of_face[face[i, j]], c] += rgb[i, j, c] if c < 3 else 1
    for i in range(kinds.shape[0]):
        for j in range(kinds.shape[1]):
            if kinds[i, j] <= THING:
                _copy(memory, rgb, i, j)
            elif kinds[i, j] == REMEMBERED:
                _copy(rgb, memory, i, j)
            elif kinds[i, j] == UNSEEN:
                _copy(rgb, fill, i, j)
            elif kinds[i, j] == UNSEEN_ARM:
                for c in range(3):
                    rgb[i, j, c] = colours[part_of_face[face[i, j]], c] / colours[part_of_face[face[i, j]], 3]


@_inlined
def _copy(to: np.ndarray, picture: np.ndarray, i: int, j: int) -> None:
    to[i, j, 0], to[i, j, 1], to[i, j, 2] = picture[i, j, 0], picture[i, j, 1], picture[i, j, 2]


@_inlined
def _in_source(m: np.ndarray, source: Source, a: float, b: float, depth: float) -> tuple[float, float, int, float]:
    """The pixel, the small copy's flat index and the z-depth at which the source has a point on a ray."""
    z = depth * (m[2, 0] * a + m[2, 1] * b + m[2, 2]) + m[2, 3]
    inverse = 1 / max(z, 1e-3)
    x = (depth * (m[0, 0] * a + m[0, 1] * b + m[0, 2]) + m[0, 3]) * inverse
    y = (depth * (m[1, 0] * a + m[1, 1] * b + m[1, 2]) + m[1, 3]) * inverse
    (u, v), (fx, fy, cx, cy), (height, width) = _pixel(source.lens, x, y), source.small_lens, source.small_size
    if not (depth > 0 and z > 0 and -0.5 < u < source.size[1] - 0.5 and -0.5 < v < source.size[0] - 0.5):
        return u, v, _OUT_OF_VIEW, z
    column, row = fx * x + cx + 0.5, fy * y + cy + 0.5
    return u, v, int(row) * width + int(column) if 0 <= column < width and 0 <= row < height else _BESIDE, z


@_inlined
def _pixel(lens: tuple[float, ...], x: float, y: float) -> tuple[float, float]:
    squared = min(x * x + y * y, _WIDEST)
    scale = 1 + squared * (lens[4] + lens[5] * squared)
    return lens[0] * scale * x + lens[2], lens[1] * scale * y + lens[3]
