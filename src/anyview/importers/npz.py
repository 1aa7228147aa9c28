"""One camera's recording in a NumPy `.npz` file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from anyview.episode.episode import Episode, Footage
from anyview.errors import AnyviewError

CAMERA = "camera"
_KEYS = ("rgb", "depth_mm", "K", "base_from_camera", "base_from_ee", "joint_positions")


def read_npz(path: Path) -> Episode:
    """Only `rgb` is required. `K` and `base_from_camera` may be one matrix, or one a frame."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            found, arrays = list(file), {key: file[key] for key in _KEYS if key in file}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise AnyviewError(f"Cannot read {path} as an .npz file of plain arrays: {error}.") from error
    if "rgb" not in arrays or arrays["rgb"].ndim != 4:
        raise AnyviewError(f"{path} needs an array `rgb` of shape (frames, height, width, 3). It has: {found}.")
    if "depth" in found and "depth_mm" not in found:
        raise AnyviewError(f"{path} has `depth`, whose unit is unknown. Store it in millimetres as `depth_mm`.")
    if texts := [key for key, values in arrays.items() if values.dtype.kind not in "fiu"]:
        raise AnyviewError(f"In {path}, `{texts[0]}` must hold numbers.")

    def each_frame(key: str) -> np.ndarray | None:
        values = arrays.get(key)
        return np.tile(values, (len(arrays["rgb"]), 1, 1)) if values is not None and values.ndim == 2 else values

    depth = arrays.get("depth_mm")
    depth = None if depth is None else np.nan_to_num(depth.astype(np.float32) / 1000, posinf=0, neginf=0)
    footage = Footage(arrays["rgb"], depth, each_frame("K"), each_frame("base_from_camera"))
    return Episode(
        {CAMERA: footage}, base_from_ee=arrays.get("base_from_ee"), joint_positions=arrays.get("joint_positions")
    )
