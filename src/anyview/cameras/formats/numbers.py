"""Numbers out of a calibration file's text."""

import math
import reprlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.cameras.lens import Lens
from anyview.episode.validation import require_intrinsics
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid

MOST_NUMBERS = 1000


def number(text: Any, what: str) -> float:
    try:
        value = float(text.replace("−", "-") if isinstance(text, str) else text)
    except TypeError, ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise AnyviewError(f"For {what} it has {reprlib.repr(text)}, which is not a finite number such as 0.5.")
    return value


def numbers(node: Any, what: str, count: int | None = None) -> np.ndarray:
    """A list, nested lists, numbers with spaces between, or a matrix with its numbers under `data`."""
    values = [number(x, what) for x in islice(_leaves(node), MOST_NUMBERS)]
    if isinstance(node, dict) and "rows" in node and "cols" in node:
        count = count or round(number(node["rows"], what) * number(node["cols"], what))
    if count not in (None, len(values)):
        raise AnyviewError(f"For {what} it has {len(values)} numbers, not {count}. Decimals take a point, not a comma.")
    return np.array(values)


def pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def as_lens(
    name: str,
    matrix: np.ndarray,
    size: tuple[float, float] | None = None,
    distortion: np.ndarray | None = None,
    model: str | None = None,
) -> Lens:
    pixels = None if size is None else (round(size[0]), round(size[1]))
    about = tuple(int(2 * abs(x)) + 2 for x in matrix[1::-1, 2])
    require_intrinsics(name, matrix[None], pixels or (about[0], about[1]))
    return Lens(matrix, pixels, distortion if distortion is not None and len(distortion) else None, model)


def quaternion_pose(shift: Any, xyzw: Any) -> np.ndarray:
    quaternion = numbers(xyzw, "the quaternion", 4)
    if abs(np.linalg.norm(quaternion) - 1) > 0.02:
        raise AnyviewError(f"Its quaternion {quaternion.tolist()} does not have a length of one. Is a digit wrong?")
    return rigid(Rotation.from_quat(quaternion).as_matrix(), numbers(shift, "the translation", 3))


def _leaves(node: Any) -> Iterator[Any]:
    if isinstance(node, dict):
        yield from _leaves(node["data"])
    elif isinstance(node, list) and node:
        for item in node:
            yield from _leaves(item) if item else [item]
    elif isinstance(node, str):
        yield from node.split()
    elif node != []:
        yield node
