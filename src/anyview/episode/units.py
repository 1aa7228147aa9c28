"""The units of depth. As in LeRobot, floats are metres and integers are millimetres, unless a source says otherwise."""

from typing import Any

import numpy as np

METRES_IN = {"m": 1.0, "mm": 0.001}


def implied_unit(depth: Any) -> str:
    """Return the unit that the type of an array or a tensor implies."""
    return "m" if "float" in str(depth.dtype) else "mm"


def as_metres(depth: np.ndarray, unit: str | None = None) -> np.ndarray:
    """Convert depth in `unit`, or in the one that its type implies, to a float32 copy in metres with 0 for none."""
    metres = np.multiply(depth, METRES_IN[unit or implied_unit(depth)], dtype=np.float32, order="C")
    if depth.dtype.kind != "u":
        metres[~(np.isfinite(metres) & (metres > 0))] = 0
    return metres


def as_millimetres(metres: np.ndarray) -> np.ndarray:
    """Round depth to uint16 millimetres, as it is stored. What is missing or too far for that type becomes 0."""
    millimetres = np.rint(metres.astype(np.float32, copy=False) * 1000)
    return np.where((millimetres > 0) & (millimetres < 2**16), millimetres, 0).astype(np.uint16)
