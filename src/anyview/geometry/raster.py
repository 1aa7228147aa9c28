"""A z-buffer for triangles and for points, with no GL library."""

import numpy as np
from numba import njit

_NEAREST = 1e-3  # Metres. A corner nearer than this may project anywhere.


def rasterise(scaled: np.ndarray, faces: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Draw triangles from both sides, and return each pixel's z-depth (0 for none) and face (-1 for none).

    `scaled` is (n 3): each vertex's (u z, v z, z), which is `points_camera @ K.T`. A triangle may reach behind the
    camera. `size` is (height, width).
    """
    nearness, face = np.zeros(size, np.float32), np.full(size, -1, np.int32)
    _fill(np.ascontiguousarray(scaled, np.float64), np.ascontiguousarray(faces, np.int32), nearness, face)
    return np.divide(1, nearness, out=nearness, where=face >= 0), face


def splat(u: np.ndarray, v: np.ndarray, z: np.ndarray, size: tuple[int, ...], empty: float = 0.0) -> np.ndarray:
    """Draw projected points, and return each pixel's nearest z-depth, or `empty`. A z of 0 or less is no point."""
    depth = np.full(size, np.inf, np.float32)
    _splat(u.ravel(), v.ravel(), z.ravel(), depth)
    return np.nan_to_num(depth, copy=False, posinf=empty)


@njit(cache=True, nogil=True)
def _splat(us: np.ndarray, vs: np.ndarray, zs: np.ndarray, depth: np.ndarray) -> None:
    for i in range(len(zs)):
        u, v = us[i] + 0.5, vs[i] + 0.5
        if zs[i] > 0 and 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]:
            depth[int(v), int(u)] = min(depth[int(v), int(u)], zs[i])


@njit(cache=True, nogil=True, error_model="numpy")
def _fill(scaled: np.ndarray, faces: np.ndarray, nearness: np.ndarray, face: np.ndarray) -> None:
    """Keep the largest 1 / z in each pixel. Homogeneous edge functions (Olano and Greer, 1997) need no clipping."""
    height, width = face.shape
    us, vs = scaled[:, 0] / scaled[:, 2], scaled[:, 1] / scaled[:, 2]
    for number in range(len(faces)):
        i, j, k = faces[number, 0], faces[number, 1], faces[number, 2]
        az, bz, cz = scaled[i, 2], scaled[j, 2], scaled[k, 2]
        if not max(az, bz, cz) > _NEAREST:
            continue
        left, right, top, bottom = 0.0, width - 1.0, 0.0, height - 1.0
        if min(az, bz, cz) > _NEAREST:
            left, right = max(left, np.ceil(min(us[i], us[j], us[k]))), min(right, np.floor(max(us[i], us[j], us[k])))
            top, bottom = max(top, np.ceil(min(vs[i], vs[j], vs[k]))), min(bottom, np.floor(max(vs[i], vs[j], vs[k])))
        if not (left <= right and top <= bottom):
            continue
        ax, ay, bx, by, cx, cy = scaled[i, 0], scaled[i, 1], scaled[j, 0], scaled[j, 1], scaled[k, 0], scaled[k, 1]
        # A triangle beside the camera has no box in the picture, but it lies beyond one side of the frustum.
        if max(ax, bx, cx) < 0 or min(ax - width * az, bx - width * bz, cx - width * cz) > 0:
            continue
        if max(ay, by, cy) < 0 or min(ay - height * az, by - height * bz, cy - height * cz) > 0:
            continue
        # The rows of the inverse of [a b c]. Applied to (u, v, 1), they give the barycentric weights over z.
        a0, a1, a2 = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        b0, b1, b2 = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        c0, c1, c2 = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        inverse = 1 / (ax * a0 + ay * a1 + az * a2)
        if not np.isfinite(inverse):
            continue
        for v in range(int(top), int(bottom) + 1):
            a_row, b_row, c_row = a1 * v + a2, b1 * v + b2, c1 * v + c2
            entered = False
            for u in range(int(left), int(right) + 1):
                a, b, c = (a0 * u + a_row) * inverse, (b0 * u + b_row) * inverse, (c0 * u + c_row) * inverse
                if a >= 0 and b >= 0 and c >= 0:
                    entered = True
                    if a + b + c > nearness[v, u]:
                        nearness[v, u], face[v, u] = a + b + c, number
                elif entered:
                    break
