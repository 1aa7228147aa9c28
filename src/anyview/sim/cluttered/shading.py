"""The compiled loops that turn rasterised faces into colour."""

from typing import NamedTuple

import numpy as np
from numba import njit

from anyview.sim.cluttered.solids import UNTEXTURED, Batch

SAMPLES = 2
"""Along each side of a pixel."""
_SKYLIGHT, _FACING = 0.2, 0.2  # Shares of the ambient light that need a surface to face up, and to face the camera.
_SHEEN = 0.15
_SHADOW_BIAS = 0.003  # Metres.

Vector = tuple[float, float, float]
_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(forceinline=True, fastmath=True, error_model="numpy")


class Lighting(NamedTuple):
    """The light as a camera sees it. Directions are in the camera's frame."""

    lamp: Vector
    up: Vector
    ambient: Vector
    direct: Vector
    map_from_camera: np.ndarray
    """(1 3 4), which projects into the lamp's shadow map."""


class Layer(NamedTuple):
    """The pixels that some solids cover, with a row for each. Colours are multiplied by the coverage."""

    pixels: np.ndarray
    """(row, column)."""
    coverage: np.ndarray
    ambient: np.ndarray
    direct: np.ndarray
    """What the lamp adds where it reaches."""
    in_map: np.ndarray
    """The column, row and depth in the shadow map."""


class ShadowMap(NamedTuple):
    """A window of the depth that the lamp sees."""

    depth: np.ndarray
    nearest: np.ndarray
    """The least depth among each texel and its eight neighbours."""
    top: int
    left: int


@_compiled
def transformed(solids: Batch, frame_from_solids: np.ndarray) -> np.ndarray:
    """The vertices, (n 3), under a 3×4 or 4×4 matrix for each solid."""
    vertices, solid_of_vertex, points = solids.vertices, solids.solid_of_vertex, np.empty(solids.vertices.shape)
    for i in range(len(points)):
        points[i, 0], points[i, 1], points[i, 2] = _apply(frame_from_solids, solid_of_vertex[i], _row(vertices, i), 1.0)
    return points


@_compiled
def faces_in_view(scaled: np.ndarray, faces: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The numbers of the faces that turn their front to the camera, and are not wholly off one side of its picture.

    `scaled` is each vertex's (u z, v z, z).
    """
    sides = np.empty(len(scaled), np.uint8)
    for i in range(len(scaled)):
        u, v, z = _row(scaled, i)
        sides[i] = (u < -z) | (u > size[1] * z) << 1 | (v < -z) << 2 | (v > size[0] * z) << 3
    kept, count = np.empty(len(faces), np.int32), 0
    for number in range(len(faces)):
        i, j, k = faces[number, 0], faces[number, 1], faces[number, 2]
        kept[count] = number
        volume = _dot(_row(scaled, i), _cross(_row(scaled, j), _row(scaled, k)))
        count += (volume < 0) & (sides[i] & sides[j] & sides[k] == 0)
    return kept[:count]


@_compiled
def shade(
    face: np.ndarray,
    depth: np.ndarray,
    corner: tuple[int, int],
    numbers: np.ndarray,
    limit: np.ndarray,
    rays: np.ndarray,
    solids: Batch,
    camera_from_solids: np.ndarray,
    solids_from_camera: np.ndarray,
    lifts: np.ndarray,
    textures: tuple[np.ndarray, ...],
    light: Lighting,
    pixel_angle: float,
) -> Layer:
    """Make a layer of the samples that are nearer than `limit`. Each face in a pixel is shaded once.

    `face` indexes `numbers`. It and `depth` are a window of the picture, whose first pixel is at `corner`. Shadow is
    looked for at a solid's lift off its surface, lest it shade itself.
    """
    vertices, solid_of_vertex, faces, normals, colours, texture_of_solid, tiles = solids
    lamp, up, ambient_light, direct_light, map_from_camera = light
    most, count, down, across = face.size // SAMPLES**2, 0, SAMPLES * corner[0], SAMPLES * corner[1]
    pixels, coverage = np.empty((most, 2), np.int16), np.empty(most, np.float32)
    ambients, directs, in_map = np.empty((3, most, 3), np.float32)
    seen, shares, sums = np.empty(SAMPLES**2, np.int32), np.empty(SAMPLES**2), np.empty((SAMPLES**2, 3))
    for top in range(0, face.shape[0], SAMPLES):
        for left in range(0, face.shape[1], SAMPLES):
            distinct = 0
            for i in range(top, top + SAMPLES):
                for j in range(left, left + SAMPLES):
                    if face[i, j] < 0 or depth[i, j] >= limit[down + i, across + j]:
                        continue
                    n = 0
                    while n < distinct and seen[n] != face[i, j]:
                        n += 1
                    if n == distinct:
                        seen[n], shares[n], distinct = face[i, j], 0.0, distinct + 1
                        _put(sums, n, (0.0, 0.0, 0.0))
                    shares[n] += 1
                    _put(sums, n, _mix(_row(sums, n), 1.0, _texel(rays, down + i, across + j), depth[i, j]))
            if not distinct:
                continue
            ambient = direct = lifted = (0.0, 0.0, 0.0)
            covered = 0.0
            for n in range(distinct):
                number, point, weight = numbers[seen[n]], _times(_row(sums, n), 1 / shares[n]), shares[n] / SAMPLES**2
                solid = solid_of_vertex[faces[number, 0]]
                local = _apply(solids_from_camera, solid, point, 1.0)
                local_normal = _normal_at(local, vertices, faces, normals, number)
                normal, eye = _unit(_apply(camera_from_solids, solid, local_normal, 0.0)), _unit(_times(point, -1.0))
                facing, lit, colour = abs(_dot(normal, eye)), max(_dot(normal, lamp), 0.0), _row(colours, number)
                if texture_of_solid[solid] != UNTEXTURED:
                    footprint = point[2] * pixel_angle / np.sqrt(facing + 0.01)
                    texture = textures[texture_of_solid[solid]]
                    colour = _product(colour, _paint(texture, tiles[solid], local, local_normal, footprint))
                sky = 1 + _SKYLIGHT * (_dot(normal, up) - 1) + _FACING * (facing - 1)
                sheen = _SHEEN * lit * max(_dot(normal, _unit(_mix(lamp, 1.0, eye, 1.0))), 0.0) ** 32
                ambient = _mix(ambient, 1.0, colour, weight * sky)
                direct = _mix(direct, 1.0, _mix(colour, lit, (1.0, 1.0, 1.0), sheen), weight)
                lifted, covered = _mix(point, 1.0, normal, lifts[solid]), covered + weight
            x, y, z = _apply(map_from_camera, 0, lifted, 1.0)
            pixels[count, 0], pixels[count, 1] = corner[0] + top // SAMPLES, corner[1] + left // SAMPLES
            coverage[count] = covered
            _put(ambients, count, _product(ambient, ambient_light))
            _put(directs, count, _product(direct, direct_light))
            _put(in_map, count, (x / z, y / z, z - _SHADOW_BIAS))
            count += 1
    return Layer(pixels[:count], coverage[:count], ambients[:count], directs[:count], in_map[:count])


@_compiled
def lay_over(rgb: np.ndarray, layer: Layer, shadows: ShadowMap, only_shadow: bool) -> None:
    """Light a layer and put it over a picture. With `only_shadow`, the pixels that are fully lit are left alone.

    Shadow is filtered over 3×3 texels of the map, by a quadratic B-spline.
    """
    pixels, coverage, ambient, direct, in_map = layer
    depth, nearest, top, left = shadows
    for n in range(len(pixels)):
        x, y, z, reached = in_map[n, 0] - left + 0.5, in_map[n, 1] - top + 0.5, in_map[n, 2], 1.0
        if 1 <= x < depth.shape[1] - 1 and 1 <= y < depth.shape[0] - 1 and nearest[int(y), int(x)] < z:
            column, row = int(x), int(y)
            across, down = _spline(x - column), _spline(y - row)
            for i in range(3):
                for j in range(3):
                    reached -= down[i] * across[j] * (depth[row + i - 1, column + j - 1] < z)
        elif only_shadow:
            continue
        v, u = pixels[n, 0], pixels[n, 1]
        for c in range(3):
            colour = 255 * (ambient[n, c] + reached * direct[n, c]) + (1 - coverage[n]) * rgb[v, u, c]
            rgb[v, u, c] = int(min(colour + 0.5, 255.0))


@_inlined
def _normal_at(point: Vector, vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, face: int) -> Vector:
    """The face's corner normals, mixed by the point's barycentric weights."""
    a = _row(vertices, faces[face, 0])
    ab, ac = _mix(_row(vertices, faces[face, 1]), 1.0, a, -1.0), _mix(_row(vertices, faces[face, 2]), 1.0, a, -1.0)
    ap = _mix(point, 1.0, a, -1.0)
    inverse = 1 / (_dot(ab, ab) * _dot(ac, ac) - _dot(ab, ac) ** 2 + 1e-30)
    b = min(max((_dot(ac, ac) * _dot(ap, ab) - _dot(ab, ac) * _dot(ap, ac)) * inverse, 0.0), 1.0)
    c = min(max((_dot(ab, ab) * _dot(ap, ac) - _dot(ab, ac) * _dot(ap, ab)) * inverse, 0.0), 1.0 - b)
    return (
        (1 - b - c) * normals[face, 0, 0] + b * normals[face, 1, 0] + c * normals[face, 2, 0],
        (1 - b - c) * normals[face, 0, 1] + b * normals[face, 1, 1] + c * normals[face, 2, 1],
        (1 - b - c) * normals[face, 0, 2] + b * normals[face, 1, 2] + c * normals[face, 2, 2],
    )


@_inlined
def _paint(levels: np.ndarray, tile: float, point: Vector, normal: Vector, footprint: float) -> Vector:
    """Sample a texture that is cast along the axis nearest to the normal, between the two mipmaps that suit a pixel."""
    x, y, z = abs(normal[0]), abs(normal[1]), abs(normal[2])
    s, t = (point[0], point[1]) if z >= max(x, y) else (point[1], point[2]) if x > y else (point[0], point[2])
    s, t = _mirrored(s / tile), _mirrored(t / tile)
    side = width = levels.shape[0]
    texels = footprint / tile * side
    while texels >= 2 and width > 2:
        texels, width = texels / 2, width // 2
    coarse = min(max(texels - 1, 0.0), 1.0)
    return _mix(_bilinear(levels, width, s, t), (1 - coarse) / 255, _bilinear(levels, width // 2, s, t), coarse / 255)


@_inlined
def _bilinear(levels: np.ndarray, width: int, s: float, t: float) -> Vector:
    x, y, start = max(s * width - 0.5, 0.0), max(t * width - 0.5, 0.0), 2 * (levels.shape[0] - width)
    left, top = int(x), int(y)
    right, bottom, x, y = start + min(left + 1, width - 1), min(top + 1, width - 1), x - left, y - top
    upper = _mix(_texel(levels, top, start + left), 1 - x, _texel(levels, top, right), x)
    lower = _mix(_texel(levels, bottom, start + left), 1 - x, _texel(levels, bottom, right), x)
    return _mix(upper, 1 - y, lower, y)


@_inlined
def _mirrored(x: float) -> float:
    return abs(x - 2 * np.floor(x / 2 + 0.5))


@_inlined
def _spline(x: float) -> Vector:
    return 0.5 * (1 - x) ** 2, 0.75 - (x - 0.5) ** 2, 0.5 * x**2


@_inlined
def _apply(matrices: np.ndarray, i: int, p: Vector, w: float) -> Vector:
    """`w` is 1 for a point and 0 for a direction."""
    return (
        _dot(_texel(matrices, i, 0), p) + w * matrices[i, 0, 3],
        _dot(_texel(matrices, i, 1), p) + w * matrices[i, 1, 3],
        _dot(_texel(matrices, i, 2), p) + w * matrices[i, 2, 3],
    )


@_inlined
def _row(array: np.ndarray, i: int) -> Vector:
    return np.float64(array[i, 0]), np.float64(array[i, 1]), np.float64(array[i, 2])


@_inlined
def _put(array: np.ndarray, i: int, a: Vector) -> None:
    array[i, 0], array[i, 1], array[i, 2] = a


@_inlined
def _texel(array: np.ndarray, i: int, j: int) -> Vector:
    return np.float64(array[i, j, 0]), np.float64(array[i, j, 1]), np.float64(array[i, j, 2])


@_inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inlined
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_inlined
def _product(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@_inlined
def _times(a: Vector, s: float) -> Vector:
    return a[0] * s, a[1] * s, a[2] * s


@_inlined
def _mix(a: Vector, s: float, b: Vector, t: float) -> Vector:
    return a[0] * s + b[0] * t, a[1] * s + b[1] * t, a[2] * s + b[2] * t


@_inlined
def _unit(a: Vector) -> Vector:
    return _times(a, 1 / np.sqrt(_dot(a, a) + 1e-30))
