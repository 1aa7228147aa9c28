"""The formats that anyview reads, each told by what it holds. A reader is loaded only when it is needed."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import h5py

from anyview.errors import AnyviewError
from anyview.importers.reader import Reader
from anyview.importers.settings import ImportSettings
from anyview.store import layout


@dataclass(frozen=True)
class Format:
    name: str
    reader: str
    """As module:class, within this package."""
    recognises: Callable[[Path], bool]

    def open(self, path: Path, settings: ImportSettings) -> Reader:
        return resolve_name(f"{__package__}.{self.reader}")(path, settings)


def _has_groups(path: Path, parent: str, pattern: str) -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    try:
        with h5py.File(path, "r", locking=False) as file:
            return isinstance(file.get(parent), h5py.Group) and any(re.fullmatch(pattern, x) for x in file[parent])
    except (OSError, RuntimeError) as error:
        raise AnyviewError(f"Cannot open {path}, which may be cut short: {error}") from error


FORMATS = (
    Format("LeRobot", "lerobot:LeRobotReader", lambda path: (path / layout.INFO).is_file()),
    Format("robomimic", "robomimic:RobomimicReader", lambda path: _has_groups(path, "data", r"demo_\d+")),
    Format("ManiSkill", "maniskill:ManiSkillReader", lambda path: _has_groups(path, "/", r"traj_\d+")),
    Format("npz", "npz:NpzReader", zipfile.is_zipfile),
)


def format_of(path: Path) -> Format:
    if (found := next((x for x in FORMATS if x.recognises(path)), None)) is None:
        raise AnyviewError(f"{path} is in no format that anyview reads: {', '.join(x.name for x in FORMATS)}.")
    return found
