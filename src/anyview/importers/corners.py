"""A board's detected corners, with the arm's pose in each capture, in a NumPy `.npz` file."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anyview.episode.motion import Motion
from anyview.errors import AnyviewError
from anyview.importers.npz import CAMERA, as_matrices, read_arrays

_KEYS = ("corners", "board", "joint_positions", "base_from_ee")
_WIDTHS = 0.005, 2.0  # Metres. A board that is wider is in another unit.


@dataclass(frozen=True, eq=False)
class Captures:
    pixels: dict[str, np.ndarray]
    """(captures corners 2) for each camera, as its lens distorts them. NaN where a corner was not found."""
    board: np.ndarray
    """(corners 3) metres."""
    motion: Motion

    @property
    def width(self) -> float:
        return float(np.ptp(self.board, axis=0).max())


def holds_corners(path: Path) -> bool:
    """Whether this is a file of corners, and not one of pictures."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as file:
        return "corners.npy" in file.namelist() and "rgb.npy" not in file.namelist()


def read_corners(path: Path) -> Captures:
    """Read the file. One camera is named `camera`, and several `camera_0`, `camera_1` and so on."""
    arrays, found = read_arrays(path, _KEYS)
    corners, board, joints, hands = (arrays[key].astype(float) if key in arrays else None for key in _KEYS)
    if corners is None or board is None or (joints is None and hands is None):
        raise AnyviewError(
            f"{path} needs `corners`, `board`, and `joint_positions` in radians or `base_from_ee`. It has: {found}."
        )
    if (
        corners.ndim not in (3, 4)
        or not corners.size
        or (corners.shape[-1], board.shape) != (2, (corners.shape[-2], 3))
    ):
        raise AnyviewError(
            f"In {path}, `corners` must have the shape (captures, cameras, corners, 2), and `board` (corners, 3). "
            f"They have {corners.shape} and {board.shape}."
        )
    for key, values in zip(_KEYS[2:], (joints, hands), strict=True):
        if values is not None and (values.shape[:1] != corners.shape[:1] or not np.isfinite(values).all()):
            raise AnyviewError(f"In {path}, `{key}` needs finite values for each of the {len(corners)} captures.")
    views = corners.reshape(len(corners), -1, *corners.shape[-2:]).swapaxes(0, 1)
    pixels = {CAMERA if len(views) == 1 else f"{CAMERA}_{i}": x for i, x in enumerate(views)}
    captures = Captures(pixels, board, Motion(None if hands is None else as_matrices(_KEYS[3], hands, 4), joints))
    if not _WIDTHS[0] < captures.width < _WIDTHS[1]:
        raise AnyviewError(f"In {path}, `board` is {captures.width:.4g} wide. Give its corners in metres.")
    return captures
