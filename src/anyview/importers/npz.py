"""One camera's recording in a NumPy `.npz` file."""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode, Footage
from anyview.episode.units import as_metres
from anyview.errors import AnyviewError
from anyview.files import lock_folder, replacing
from anyview.importers.reader import Reader

CAMERA = "camera"
_CAMERA_ARRAYS = {keys.intrinsics(CAMERA): "K", keys.extrinsics(CAMERA): "base_from_camera"}
_CALIBRATION = _CAMERA_ARRAYS | {
    keys.EE_POSE: "base_from_ee",
    keys.JOINT_POSITIONS: "joint_positions",
    keys.JOINT_ORIGINS: "joint_origins",
}
_MOST_BYTES = 4 * 2**30  # Of one array, since the file is read whole.
_ORIGINAL = "_original"
_KEYS = ("rgb", "depth_mm", "K", "base_from_camera", "base_from_ee", "joint_positions", "joint_origins")


class NpzReader(Reader):
    def episodes(self) -> list[str]:
        return [self.path.stem]

    def read(self, name: str) -> Episode:
        return read_npz(self.path)


def read_npz(path: Path) -> Episode:
    """Read one camera's recording.

    Only `rgb` is required. `K` and `base_from_camera` may be one matrix, or one a frame.
    """
    arrays, found = read_arrays(path, _KEYS)
    if "rgb" not in arrays or arrays["rgb"].ndim != 4:
        raise AnyviewError(f"{path} needs an array `rgb` of shape (frames, height, width, 3). It has: {found}.")
    if "depth" in found and "depth_mm" not in found:
        raise AnyviewError(f"{path} has `depth`, whose unit is unknown. Store it in millimetres as `depth_mm`.")

    def each_frame(key: str, side: int) -> np.ndarray | None:
        if (values := arrays.get(key)) is None:
            return None
        return as_matrices(key, np.tile(values, (len(arrays["rgb"]), 1, 1)) if values.ndim == 2 else values, side)

    depth = arrays.get("depth_mm")
    depth = None if depth is None else as_metres(depth, "mm")
    footage = Footage(arrays["rgb"], depth, each_frame("K", 3), each_frame("base_from_camera", 4))
    hand, joints, origins = each_frame("base_from_ee", 4), *map(arrays.get, _KEYS[-2:])
    return Episode({CAMERA: footage}, base_from_ee=hand, joint_positions=joints, joint_origins=origins)


def read_arrays(path: Path, names: Sequence[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return those of these arrays of numbers that the file has, and the names of all that it has."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            assert file.zip is not None
            for member in (x for x in file.zip.infolist() if x.filename.removesuffix(".npy") in names):
                _require_room(file.zip, member)
            found, arrays = list(file), {key: file[key] for key in names if key in file}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise AnyviewError(f"Cannot read {path} as an .npz file of plain arrays: {error}.") from error
    if texts := [key for key, values in arrays.items() if values.dtype.kind not in "fiu"]:
        raise AnyviewError(f"In {path}, `{texts[0]}` must hold numbers.")
    return arrays, found


def _require_room(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Refuse an array by its header, before any memory is set aside for it."""
    with archive.open(member) as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    if (size := math.prod(shape) * dtype.itemsize) > member.file_size and not dtype.hasobject:
        raise ValueError(f"{member.filename} declares the shape {shape}, but holds only {member.file_size} bytes")
    if size > _MOST_BYTES:
        raise ValueError(f"{member.filename} is over {_MOST_BYTES // 2**30} GiB. Store it as a dataset, or in parts")


def as_matrices(key: str, values: np.ndarray, side: int) -> np.ndarray:
    """(t side side), from matrices that may be flat. A pose may lack its last row."""
    if values.shape[1:] in ((3, 4), (12,)) and side == 4:
        return np.concatenate(
            [values.reshape(-1, 3, 4), np.tile(np.eye(4, dtype=values.dtype)[3], (len(values), 1, 1))], axis=1
        )
    if values.shape[1:] not in ((side, side), (side * side,)):
        raise AnyviewError(f"{key} has shape {values.shape}. It must be a {side}×{side} matrix for each frame.")
    return values.reshape(-1, side, side)


def rewrite_npz(path: Path, columns: Mapping[str, np.ndarray] | None) -> list[str]:
    """Replace the calibration, keeping what the file first had beside it. With None, put that back."""
    with (
        lock_folder(path),
        zipfile.ZipFile(path) as source,
        replacing(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        # The other arrays are copied as bytes, whatever they hold. An empty original means that there was none.
        members = {name.removesuffix(".npy"): source.read(name) for name in source.namelist()}
        changed = [
            key
            for column, key in _CALIBRATION.items()
            if column in (columns or ()) or (columns is None and key + _ORIGINAL in members)
        ]
        if not changed:
            raise AnyviewError(f"{path} has no repair to undo.")
        for column, key in ((column, key) for column, key in _CALIBRATION.items() if key in changed):
            if columns is None:
                members[key] = members.pop(key + _ORIGINAL)
            else:
                members.setdefault(key + _ORIGINAL, members.get(key, _NOTHING))
                once = column in _CAMERA_ARRAYS and (columns[column] == columns[column][0]).all()
                members[key] = _as_npy(columns[column][0] if once else columns[column])
        for key, content in members.items():
            if content != _NOTHING or key not in changed:
                copy.writestr(f"{key}.npy", content)
    return changed


def _as_npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


_NOTHING = _as_npy(np.empty(0))
