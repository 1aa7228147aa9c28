"""The compiled loops that turn rasterised faces into colour.

A layer is (h w 10): each pixel's coverage, its colour under ambient light, its colour under the lamp, and the point
at which to look for shadow. Colours are multiplied by the coverage. Where that is 0, the rest is undefined.
"""

import numpy as np
from numba import njit

from anyview.sim.cluttered.solids import UNTEXTURED, Batch

SAMPLES = 2
"""Along each side of a pixel."""
_COVERAGE, _AMBIENT, _DIRECT, _POINT = 0, 1, 4, 7
_SKYLIGHT, _FACING = 0.2, 0.2  # Shares of the ambient light that need a surface to face up, and to face the camera.
_SHEEN = 0.15
_SHADOW_BIAS = 0.003  # Metres.

Vector = tuple[float, float, float]
_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(forceinline=True, fastmath=True, error_model="numpy")


@_compiled
def transformed(solids: Batch, frame_from_solids: np.ndarray) -> np.ndarray:
    """The vertices, (n 3), under a 3×4 or 4×4 matrix for each solid."""
    vertices, solid_of_vertex, points = solids.vertices, solids.solid_of_vertex, np.empty(solids.vertices.shape)
    for i in range(len(points)):
        points[i, 0], points[i, 1], points[i, 2] = _apply(frame_from_solids, solid_of_vertex[i], _row(vertices, i), 1.0)
    return points


@_compiled
def shade(
    face: np.ndarray,
    depth: np.ndarray,
    limit: np.ndarray,
    rays: np.ndarray,
    solids: Batch,
    camera_from_solids: np.ndarray,
    solids_from_camera: np.ndarray,
    textures: tuple[np.ndarray, ...],
    lamp: Vector,
    up: Vector,
    pixel_angle: float,
    lift: float,
) -> np.ndarray:
    """Make a layer of the samples that are nearer than `limit`. A pixel inside one face is shaded once.

    Directions and points are in the camera's frame. Points are lifted off their surface by `lift`, lest it shade itself.
    """
    vertices, solid_of_vertex, faces, normals, colours, texture_of_solid, tiles = solids
    layer = np.empty((face.shape[0] // SAMPLES, face.shape[1] // SAMPLES, 10), np.float32)
    for v in range(layer.shape[0]):
        for u in range(layer.shape[1]):
            top, left, seen, alike = SAMPLES * v, SAMPLES * u, 0, True
            for i in range(top, top + SAMPLES):
                for j in range(left, left + SAMPLES):
                    seen += (face[i, j] >= 0) & (depth[i, j] < limit[i, j])
                    alike &= face[i, j] == face[top, left]
            layer[v, u, _COVERAGE] = seen / SAMPLES**2
            if not seen:
                continue
            whole = alike and seen == SAMPLES**2
            ambient = direct = (0.0, 0.0, 0.0)
            for sample in range(1 if whole else SAMPLES**2):
                i, j = top + sample // SAMPLES, left + sample % SAMPLES
                if face[i, j] < 0 or depth[i, j] >= limit[i, j]:
                    continue
                number, point = face[i, j], _hit(rays, depth, i, j)
                if whole:
                    point = _mix(point, 0.5, _hit(rays, depth, i + SAMPLES - 1, j + SAMPLES - 1), 0.5)
                solid = solid_of_vertex[faces[number, 0]]
                local = _apply(solids_from_camera, solid, point, 1.0)
                local_normal = _normal_at(local, vertices, faces, normals, number)
                normal, eye = _unit(_apply(camera_from_solids, solid, local_normal, 0.0)), _unit(_times(point, -1.0))
                facing = _dot(normal, eye)
                if facing < 0:
                    normal, facing = _times(normal, -1.0), -facing
                colour = _row(colours, number)
                if texture_of_solid[solid] != UNTEXTURED:
                    footprint = point[2] * pixel_angle / np.sqrt(facing + 0.01)
                    paint = _paint(textures[texture_of_solid[solid]], tiles[solid], local, local_normal, footprint)
                    colour = colour[0] * paint[0], colour[1] * paint[1], colour[2] * paint[2]
                weight, lit = 1.0 if whole else 1 / SAMPLES**2, max(_dot(normal, lamp), 0.0)
                sky = 1 + _SKYLIGHT * (_dot(normal, up) - 1) + _FACING * (facing - 1)
                sheen = _SHEEN * lit * max(_dot(normal, _unit(_mix(lamp, 1.0, eye, 1.0))), 0.0) ** 32
                ambient = _mix(ambient, 1.0, colour, weight * sky)
                direct = _mix(direct, 1.0, _mix(colour, lit, (1.0, 1.0, 1.0), sheen), weight)
                point = _mix(point, 1.0, normal, lift)
                layer[v, u, _POINT], layer[v, u, _POINT + 1], layer[v, u, _POINT + 2] = point
            layer[v, u, _AMBIENT], layer[v, u, _AMBIENT + 1], layer[v, u, _AMBIENT + 2] = ambient
            layer[v, u, _DIRECT], layer[v, u, _DIRECT + 1], layer[v, u, _DIRECT + 2] = direct
    return layer


@_compiled
def compose(
    front: np.ndarray,
    back: np.ndarray,
    shadow_map: np.ndarray,
    map_from_camera: np.ndarray,
    ambient: Vector,
    direct: Vector,
) -> np.ndarray:
    """Light two layers and put one over the other, as (h w 3) uint8. `map_from_camera` is (1 3 4)."""
    rgb = np.empty((front.shape[0], front.shape[1], 3), np.uint8)
    for v in range(rgb.shape[0]):
        for u in range(rgb.shape[1]):
            colour, cover = (0.0, 0.0, 0.0), front[v, u, _COVERAGE]
            if cover > 0:
                colour = _lit(front, v, u, shadow_map, map_from_camera, ambient, direct)
            if cover < 1 and back[v, u, _COVERAGE] > 0:
                colour = _mix(colour, 1.0, _lit(back, v, u, shadow_map, map_from_camera, ambient, direct), 1 - cover)
            rgb[v, u, 0], rgb[v, u, 1], rgb[v, u, 2] = _byte(colour[0]), _byte(colour[1]), _byte(colour[2])
    return rgb


@_inlined
def _lit(
    layer: np.ndarray, v: int, u: int, shadow_map: np.ndarray, matrix: np.ndarray, ambient: Vector, direct: Vector
) -> Vector:
    """A pixel's colour. Its shadow is filtered over 3×3 texels of the map, by a quadratic B-spline."""
    x, y, z = _apply(matrix, 0, (layer[v, u, _POINT], layer[v, u, _POINT + 1], layer[v, u, _POINT + 2]), 1.0)
    x, y, reached = x / z + 0.5, y / z + 0.5, 1.0
    if 1 <= x < shadow_map.shape[1] - 1 and 1 <= y < shadow_map.shape[0] - 1:
        column, row = int(x), int(y)
        across, down = _spline(x - column), _spline(y - row)
        for i in range(3):
            for j in range(3):
                reached -= down[i] * across[j] * (shadow_map[row + i - 1, column + j - 1] < z - _SHADOW_BIAS)
    return (
        layer[v, u, _AMBIENT] * ambient[0] + layer[v, u, _DIRECT] * direct[0] * reached,
        layer[v, u, _AMBIENT + 1] * ambient[1] + layer[v, u, _DIRECT + 1] * direct[1] * reached,
        layer[v, u, _AMBIENT + 2] * ambient[2] + layer[v, u, _DIRECT + 2] * direct[2] * reached,
    )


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
def _byte(x: float) -> int:
    return int(min(255 * x + 0.5, 255.0))


@_inlined
def _hit(rays: np.ndarray, depth: np.ndarray, i: int, j: int) -> Vector:
    return _times(_texel(rays, i, j), depth[i, j])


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
def _texel(array: np.ndarray, i: int, j: int) -> Vector:
    return np.float64(array[i, j, 0]), np.float64(array[i, j, 1]), np.float64(array[i, j, 2])


@_inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inlined
def _times(a: Vector, s: float) -> Vector:
    return a[0] * s, a[1] * s, a[2] * s


@_inlined
def _mix(a: Vector, s: float, b: Vector, t: float) -> Vector:
    return a[0] * s + b[0] * t, a[1] * s + b[1] * t, a[2] * s + b[2] * t


@_inlined
def _unit(a: Vector) -> Vector:
    return _times(a, 1 / np.sqrt(_dot(a, a) + 1e-30))
