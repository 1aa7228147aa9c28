"""The compiled loops that draw a webcam's picture again from another place."""

import numpy as np
from numba import njit

TABLE, THING, ARM, UNSEEN_ARM, REMEMBERED, UNSEEN = range(6)
"""What a pixel of the new picture shows. The first three are in the webcam's picture."""
_SAME_SURFACE = 0.03  # As a share of the depth. The arm's model is off by millimetres, and is drawn coarsely.
_WIDEST = 3.0  # The squared tangent of a ray, past which a lens's polynomial means nothing.
_FORGETTING = 0.7  # Of the arm's colours, from one frame to the next.

_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(forceinline=True, fastmath=True, error_model="numpy")


@_compiled
def sweep(
    depth: np.ndarray,
    lens: np.ndarray,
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
def look_up(
    rays: np.ndarray,
    table: np.ndarray,
    things: np.ndarray,
    arm: np.ndarray,
    memory: np.ndarray,
    to_source: np.ndarray,
    lens: np.ndarray,
    size: tuple[int, int],
    covered: np.ndarray,
    source_arm: np.ndarray,
    pinhole: np.ndarray,
    holding: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's place in the source picture and its kind, and keep in `memory` the depth of what is seen.

    Args:
        rays: (h w 2): each pixel's x / z and y / z.
        table: The z-depth of the table, or 0. `things`, `arm` and `memory` are alike.
        to_source: (3 4), into the source camera's frame.
        lens: The source's, for pictures of this `size`.
        covered: What hides the table in a small, undistorted copy of the source, whose intrinsics are `pinhole`.
        source_arm: The arm's z-depth in that copy.
        holding: Whether the hand holds something, which then is no longer where it is remembered.
    """
    places, kinds = np.empty(rays.shape, np.float32), np.empty(table.shape, np.uint8)
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            kind, depth, a, b = TABLE, table[i, j], rays[i, j, 0], rays[i, j, 1]
            if things[i, j] > 0:
                kind, depth = THING, things[i, j]
            if arm[i, j] > 0 and (kind == TABLE or arm[i, j] < depth):
                kind, depth = ARM, arm[i, j]
            x, y, z = _moved(to_source, a, b, depth)
            u, v = _pixel(lens, x, y)
            places[i, j, 0], places[i, j, 1] = u, v
            row, column = _cell(pinhole, covered, x, y)
            shown = depth > 0 and z > 0 and -0.5 < u < size[1] - 0.5 and -0.5 < v < size[0] - 0.5
            if kind == ARM:
                if not shown or (row >= 0 and not z * (1 - _SAME_SURFACE) < source_arm[row, column]):
                    kind = UNSEEN_ARM
                kinds[i, j] = kind
                continue
            was_thing = 0 < memory[i, j] < table[i, j]
            if kind == TABLE and was_thing and not holding:
                x, y, _ = _moved(to_source, a, b, memory[i, j])
                behind, beside = _cell(pinhole, covered, x, y)
                if behind >= 0 and covered[behind, beside] == ARM:
                    kinds[i, j] = REMEMBERED
                    continue
            if kind == THING or (shown and (row < 0 or covered[row, column] == TABLE)):
                memory[i, j] = depth
            elif was_thing or memory[i, j] == 0:
                kind, memory[i, j] = UNSEEN, 0
            else:
                kind = REMEMBERED
            kinds[i, j] = kind
    return places, kinds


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
            kind = kinds[i, j]
            for c in range(3):
                if kind <= THING:
                    memory[i, j, c] = rgb[i, j, c]
                elif kind == REMEMBERED:
                    rgb[i, j, c] = memory[i, j, c]
                elif kind == UNSEEN:
                    rgb[i, j, c] = fill[i, j, c]
                elif kind == UNSEEN_ARM:
                    rgb[i, j, c] = colours[part_of_face[face[i, j]], c] / colours[part_of_face[face[i, j]], 3]


@_inlined
def _moved(m: np.ndarray, a: float, b: float, depth: float) -> tuple[float, float, float]:
    """x / z, y / z and z of a ray's point in another frame."""
    z = depth * (m[2, 0] * a + m[2, 1] * b + m[2, 2]) + m[2, 3]
    inverse = 1 / max(z, 1e-3)
    x = depth * (m[0, 0] * a + m[0, 1] * b + m[0, 2]) + m[0, 3]
    return x * inverse, (depth * (m[1, 0] * a + m[1, 1] * b + m[1, 2]) + m[1, 3]) * inverse, z


@_inlined
def _pixel(lens: np.ndarray, x: float, y: float) -> tuple[float, float]:
    squared = min(x * x + y * y, _WIDEST)
    scale = 1 + squared * (lens[4] + lens[5] * squared)
    return lens[0] * scale * x + lens[2], lens[1] * scale * y + lens[3]


@_inlined
def _cell(pinhole: np.ndarray, picture: np.ndarray, x: float, y: float) -> tuple[int, int]:
    """The row and column of a ray, with -1 outside the picture."""
    u, v = pinhole[0, 0] * x + pinhole[0, 2] + 0.5, pinhole[1, 1] * y + pinhole[1, 2] + 0.5
    return (int(v), int(u)) if 0 <= u < picture.shape[1] and 0 <= v < picture.shape[0] else (-1, -1)
