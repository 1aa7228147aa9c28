"""Poses that a file gives as bare matrices, which say nothing of their axes or direction."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyview.cameras.formats.entry import FileEntry
from anyview.cameras.formats.frames import HAND
from anyview.cameras.formats.numbers import numbers
from anyview.episode.episode import Mount
from anyview.errors import AnyviewError

_MOUNTS: dict[str, Mount] = {
    "eye_in_hand": "wrist",
    "eye_on_hand": "wrist",
    "eye_to_hand": "static",
    "eye_on_base": "static",
}
_ROUGHLY = 0.1  # Tells a pose from a projection. A pose is then held to the usual tolerance.


def pose_entry(name: str, matrix: np.ndarray) -> FileEntry:
    """The entry of a 3×4 or 4×4 matrix."""
    pose = matrix if len(matrix) == 4 else np.vstack([matrix, [0, 0, 0, 1]])
    notes = ["A plain matrix is taken to be in the base's frame, unless --mount wrist says otherwise."]
    return FileEntry(name, None, pose, direction=None, mount="static", notes=notes)


def keyed_poses(sections: Sequence[tuple[tuple[str, ...], dict[str, Any]]]) -> list[FileEntry]:
    """Find the poses under any key of a document's sections. Each is named by its key, if there are several."""
    found = {
        "/".join((*path, key)): (matrix, fields)
        for path, fields in sections
        for key, value in fields.items()
        if not (key == "data" and "rows" in fields) and (matrix := _as_pose(value)) is not None
    }
    entries = []
    for key, (matrix, fields) in found.items():
        entry = pose_entry(key if len(found) > 1 else "camera", matrix)
        words = (re.sub(r"\W", "_", x.lower()) for x in fields.values() if isinstance(x, str))
        if (mount := next((_MOUNTS[x] for x in words if x in _MOUNTS), None)) or HAND.search(key.lower()):
            entry = FileEntry(entry.name, None, entry.stored, direction=None, mount=mount)
        entries.append(entry)
    return entries


def _as_pose(node: Any) -> np.ndarray | None:
    try:
        values = numbers(node, "a pose")
    except AnyviewError, KeyError:
        if isinstance(node, list) and len(node) == 4 and all(isinstance(x, list) and len(x) == 4 for x in node):
            raise
        return None
    if len(values) not in (12, 16):
        return None
    matrix = values.reshape(-1, 4)
    return matrix if np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=_ROUGHLY) else None
