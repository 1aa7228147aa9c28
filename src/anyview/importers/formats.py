"""The formats that anyview reads, each told by what it holds. A reader is loaded only when it is needed."""

import logging
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name

import h5py

from anyview.errors import AnyviewError
from anyview.files import require_no_slip
from anyview.importers.options import (
    DroidOptions,
    FormatOptions,
    KeyOptions,
    LeRobotOptions,
    ManiSkillOptions,
    RobomimicOptions,
)
from anyview.importers.reader import Reader
from anyview.importers.settings import ImportSettings
from anyview.store import layout

log = logging.getLogger(__name__)

_SUFFIXES = (".h5", ".hdf5", ".npz")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?")


@dataclass(frozen=True)
class Format:
    name: str
    reader: str
    """As module:class, within this package."""
    recognises: Callable[[Path], bool]
    options: tuple[type, ...] = ()
    """The classes of its own options."""

    @staticmethod
    def named(name: str) -> Format:
        return next(x for x in FORMATS if x.name == name)

    def warn_of_unused(self, settings: ImportSettings) -> None:
        own = {field.name for options in self.options for field in fields(options)}
        own |= {"corrections"} if DroidOptions in self.options else set()
        for name in sorted({"corrections", *(field.name for field in fields(FormatOptions))} - own):
            if getattr(settings, name) != getattr(ImportSettings, name):
                log.warning("--%s is ignored: it does not apply to %s.", name.replace("_", "-"), self.name)

    def open(self, path: Path, settings: ImportSettings) -> Reader:
        return resolve_name(f"{__package__}.{self.reader}")(path, settings)


def files_in(folder: Path) -> Iterator[Path]:
    return (x for x in folder.rglob("*") if x.suffix.lower() in _SUFFIXES and x.is_file() and x.name[0] != ".")


def droid_episodes(folder: Path) -> Iterator[Path]:
    """The metadata file of each, in order."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        own = sorted(x for x in files if x.startswith("metadata_") and x.endswith(".json"))
        if own and ("trajectory.h5" in files or "recordings" in folders):
            folders.clear()
            yield Path(parent, own[0])
        folders.sort()


def rlds_folder(path: Path) -> Path | None:
    """Find an RLDS dataset: at `path`, or in its folder of the newest version."""
    versions = {tuple(map(int, x.name.split("."))): x for x in path.glob("*") if re.fullmatch(r"\d+\.\d+\.\d+", x.name)}
    folders = [path, *(versions[version] for version in sorted(versions, reverse=True))]
    return next((x for x in folders if (x / "features.json").is_file() and (x / "dataset_info.json").is_file()), None)


def _has_groups(path: Path, parent: str, pattern: str) -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    try:
        with h5py.File(path, "r", locking=False) as file:
            return isinstance(file.get(parent), h5py.Group) and any(re.fullmatch(pattern, x) for x in file[parent])
    except (OSError, RuntimeError) as error:
        raise AnyviewError(f"Cannot open {path}, which may be cut short: {error}") from error


FORMATS = (
    Format("LeRobot", "lerobot:LeRobotReader", lambda path: (path / layout.INFO).is_file(), (LeRobotOptions,)),
    Format(
        "robomimic",
        "robomimic:RobomimicReader",
        lambda path: _has_groups(path, "data", r"demo_\d+"),
        (RobomimicOptions,),
    ),
    Format(
        "ManiSkill", "maniskill:ManiSkillReader", lambda path: _has_groups(path, "/", r"traj_\d+"), (ManiSkillOptions,)
    ),
    Format("npz", "npz:NpzReader", lambda path: path.is_file() and zipfile.is_zipfile(path)),
    Format("RLDS", "rlds:RldsReader", lambda path: rlds_folder(path) is not None, (KeyOptions,)),
    Format(
        "DROID",
        "droid.reader:DroidReader",
        lambda path: any(droid_episodes(path)),
        (DroidOptions,),
    ),
    Format(
        "a folder of HDF5 or npz files",
        "folder:FolderReader",
        lambda path: any(files_in(path)),
        (RobomimicOptions, ManiSkillOptions),
    ),
)


def format_of(path: Path) -> Format:
    if (found := next((x for x in FORMATS if x.recognises(path)), None)) is None:
        names = ", ".join(x.name for x in FORMATS)
        raise AnyviewError(f"{path} is empty, cut short, or in no format that anyview reads: {names}.")
    return found


def locate(source: str | Path) -> Path:
    """A path, or a LeRobot dataset's id as OWNER/NAME or OWNER/NAME@REVISION, which is downloaded if need be."""
    path, hub = Path(source), _HUB_ID.fullmatch(Path(source).as_posix())
    if path.exists():
        return path.resolve()
    if hub is None or path.suffix in _SUFFIXES:
        raise AnyviewError(f"{source} does not exist. Name a dataset's folder or file, or a hub id as OWNER/NAME.")
    import huggingface_hub
    from lerobot.utils.constants import HF_LEROBOT_HOME

    if (HF_LEROBOT_HOME / path / layout.INFO).is_file():  # Where lerobot-record leaves it.
        return (HF_LEROBOT_HOME / path).resolve()
    require_no_slip(path, [layout.INFO])
    try:
        return Path(huggingface_hub.snapshot_download(hub[1], repo_type="dataset", revision=hub[2])).resolve()
    except (OSError, ValueError) as error:
        raise AnyviewError(
            f"{source} does not exist here, and the hub does not give it either: {str(error).splitlines()[0]} "
            "Check the spelling, or log in with `hf auth login`."
        ) from error
