"""The ways in which a pose gets stored wrongly, each with the conversion that undoes it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.cameras.formats.entry import STORED_FROM_OPTICAL
from anyview.geometry.placement import rigid
from anyview.geometry.poses import is_pose

_ANGLES = {
    "xyz": "extrinsic xyz angles",
    "XYZ": "intrinsic XYZ angles",
    "zyx": "extrinsic zyx angles",
    "ZYX": "intrinsic ZYX angles",
    "vector": "a rotation vector",
}
_AXES = {"opengl": "OpenGL's axes (z back, y up)", "ros": "ROS body axes (x forward, z up)"}


@dataclass(frozen=True, eq=False)
class Conversion:
    kind: str
    cause: str
    """Reads on from "The pose"."""
    poses: np.ndarray


def conversions(stored: np.ndarray, rare: bool = True) -> Iterator[Conversion]:
    """What (t 4 4) poses would be, had each mistake been made. The likeliest come first, and only real poses."""
    for conversion in _candidates(stored.astype(float), rare):
        if all(map(is_pose, conversion.poses)):
            yield conversion


def _candidates(stored: np.ndarray, rare: bool) -> Iterator[Conversion]:
    yield Conversion("pose_transposed", "is transposed: it was stored column by column", stored.swapaxes(1, 2))
    turns, shifts, inverse = stored[:, :3, :3], stored[:, :3, 3], np.linalg.pinv(stored)

    yield Conversion("pose_inverted", "goes the wrong way: it is the inverse of what it should be", inverse)
    for name, words in _AXES.items():
        fix = STORED_FROM_OPTICAL[name]  # type: ignore[index]
        yield Conversion("pose_axes", f"has {words} in place of OpenCV's (z forward, y down)", stored @ fix)
        yield Conversion("pose_inverted", f"goes the wrong way, and has {words}", inverse @ fix)
    for unit, metres in [("millimetres", 0.001), ("centimetres", 0.01), ("inches", 0.0254), ("kilometres", 1000)]:
        yield Conversion("pose_unit", f"has its position in {unit}", rigid(turns, shifts * metres))
    if (np.linalg.det(turns) > 0.5).all():
        yield Conversion("pose_transposed", "has its rotation transposed", rigid(turns.swapaxes(1, 2), shifts))
        rotations = Rotation.from_matrix(turns)
        for roll, mistake in [(-1, "wxyz was read as xyzw"), (1, "xyzw was read as wxyz")]:
            fixed = Rotation.from_quat(np.roll(rotations.as_quat(), roll, axis=1)).as_matrix()
            yield Conversion("quaternion_order", f"came from a quaternion whose {mistake}", rigid(fixed, shifts))
        for read, meant in permutations(_ANGLES, 2) if rare else [("XYZ", "xyz"), ("xyz", "XYZ")]:
            cause = f"came from {_ANGLES[meant]}, read as {_ANGLES[read]}"
            angles = _as_angles(rotations, read)
            fixed = Rotation.from_rotvec(angles) if meant == "vector" else Rotation.from_euler(meant, angles)
            yield Conversion("euler_convention", cause, rigid(fixed.as_matrix(), shifts))
    for order, signs in list(product(permutations(range(3)), product((1, -1), repeat=3)))[1:] if rare else ():
        swap = rigid(np.eye(3)[:, order] * signs)
        axes = ", ".join("-" * (sign < 0) + "xyz"[axis] for axis, sign in zip(order, signs, strict=True))
        yield Conversion("pose_axes", f"has other axes of its own: x, y and z should be its {axes}", stored @ swap)
        yield Conversion(
            "pose_frame", f"is in a base with other axes: x, y and z should be its {axes}", swap.T @ stored
        )


def _as_angles(rotations: Rotation, convention: str) -> np.ndarray:
    if convention == "vector":
        return rotations.as_rotvec()
    with warnings.catch_warnings(action="ignore"):  # In gimbal lock, any answer is as good a guess as another.
        return rotations.as_euler(convention)
