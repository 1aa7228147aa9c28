"""The JSON files of the hub's KarlP/droid, each keyed by an episode's id and then by a camera's serial number."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from anyview.cameras.formats.documents import droid_pose
from anyview.cameras.formats.numbers import as_lens, numbers, pinhole
from anyview.cameras.lens import Lens
from anyview.importers.reader import SettingsError

_INTRINSICS = "intrinsics.json"
_POSES = ("cam2base_extrinsics.json", "cam2base_extrinsic_superset.json")
_LANGUAGE = "droid_language_annotations.json"
_SIZE = (720, 1280)


class Corrections:
    """DROID's published lenses, poses and instructions. Any of the files may be absent."""

    def __init__(self, folder: Path | None) -> None:
        names = (_INTRINSICS, *_POSES, _LANGUAGE)
        found = [] if folder is None else [name for name in names if (folder / name).is_file()]
        if folder is not None and not found:
            raise SettingsError(f"--corrections {folder} holds none of DROID's files: {', '.join(names)}.")
        self._paths = {name: folder / name for name in found if folder}
        self._documents: dict[str, dict[str, Any]] = {}
        self.has_lenses = _INTRINSICS in found

    def lens(self, episode: str, serial: str) -> Lens | None:
        """Some entries are absent or all zero. The same camera's in another episode is nearly the same."""
        own = self._read(_INTRINSICS).get(episode, {}).get(serial)
        if (entry := own if own and own[0] else self._lens_of_serial.get(serial)) is None:
            return None
        (fx, cx, fy, cy), size = numbers(list(entry[:4]), "cameraMatrix", 4), entry[4:]
        return as_lens(serial, pinhole(fx, fy, cx, cy), size if size and all(size) else _SIZE)

    def pose(self, episode: str, serial: str) -> np.ndarray | None:
        """base_from_camera, for the left lens."""
        entries = (self._read(name).get(episode, {}).get(serial) for name in _POSES)
        return next((droid_pose(entry) for entry in entries if entry is not None), None)

    def has_pose(self, episode: str) -> bool:
        return any(episode in self._read(name) for name in _POSES)

    def instruction(self, episode: str) -> str | None:
        return self._read(_LANGUAGE).get(episode, {}).get("language_instruction1")

    @cached_property
    def _lens_of_serial(self) -> dict[str, Any]:
        return {serial: x for own in self._read(_INTRINSICS).values() for serial, x in own.items() if x and x[0]}

    def _read(self, name: str) -> dict[str, Any]:
        if name in self._paths and name not in self._documents:
            try:
                self._documents[name] = dict(json.loads(self._paths[name].read_bytes(), object_hook=_compact))
            except (ValueError, TypeError) as error:
                raise SettingsError(f"Cannot read {self._paths[name]}: {error}. Download it again.") from error
        return self._documents.get(name, {})


def _compact(fields: dict[str, Any]) -> Any:
    """Only this much of a camera's entry is kept, since the file has 200,000. The videos are undistorted already."""
    return (*fields["cameraMatrix"], fields.get("height"), fields.get("width")) if "cameraMatrix" in fields else fields
