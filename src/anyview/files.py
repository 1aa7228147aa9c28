"""Writes that a crash leaves either whole or absent."""

import json
import os
import reprlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from anyview.errors import AnyviewError

_LOCK = ".anyview.lock"
_OWN_FOLDERS = ("checkpoints", "data", "datasets", "outputs", "runs")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write a file, folder or link at. It takes `path`'s place once it is on the disk."""
    draft = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        for file in [draft, *draft.rglob("*")]:
            if file.is_file():
                with file.open("ab") as stream:
                    os.fsync(stream.fileno())
        if draft.is_symlink() and path.is_dir() and not path.is_symlink():  # A copy that followed the link made it.
            remove(path)
        draft.replace(path)
    except SafetensorError as error:  # It has an error of its own for a full disk.
        raise OSError(f"Cannot write {path}: {error}") from error
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1), encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise AnyviewError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise AnyviewError(f"{path} must hold a JSON object, not a {type(document).__name__}.")
    return document


def require_no_slip(path: Path, markers: Sequence[str]) -> None:
    """Refuse to take a missing OWNER/NAME for a hub id where it is a slip, which would fetch a stranger's files.

    It is one if the folder OWNER is where the user keeps such things, which are told by the files in `markers`.
    """
    folder = path.parent
    in_use = folder.name in _OWN_FOLDERS or any(any(folder.glob(f"*/{marker}")) for marker in markers)
    in_use = in_use or any((folder / marker).exists() for marker in markers)
    if in_use and folder.is_dir() and folder.name != "lerobot":
        raise AnyviewError(
            f"{path} does not exist. It is not looked for on the hub, since {folder} is a folder of your own here. "
            "If you mean the hub's, run the command from another folder."
        )


def require_new(path: Path, suffix: str, overwrite: bool) -> None:
    if path.suffix.lower() != suffix:
        raise AnyviewError(f"{path} must end in {suffix}.")
    if path.exists() and not overwrite:
        raise AnyviewError(f"{path} already exists. Pass --overwrite, or choose another name.")


def require_version(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int) or found > newest:
        raise AnyviewError(
            f"{path} has format version {found}, but this anyview reads up to {newest}. Upgrade anyview."
        )


@contextmanager
def claim(folder: Path, record: str, settings: dict[str, Any], resume: bool) -> Iterator[None]:
    """Hold `folder` as the output of a job with these `settings`, which are kept in it as the JSON file `record`.

    A folder with anything in it is refused, unless `resume` is set and the same job left it there.
    """
    settings = json.loads(json.dumps(settings))
    require_free(folder, record, resume)  # So that no lock file is left in a folder that is not ours.
    folder.mkdir(parents=True, exist_ok=True)
    with lock_folder(folder):
        if not require_free(folder, record, resume):
            write_json(folder / record, settings)
        before = read_json(folder / record)
        require_version(folder / record, before.get("format_version"), settings["format_version"])
        if changed := list(_differences(before, settings)):
            raise AnyviewError(f"{folder} was begun with other settings: {'; '.join(changed)}. Repeat those to resume.")
        yield


def require_free(folder: Path, record: str, resume: bool) -> bool:
    """Refuse a folder that `claim` would refuse whatever the settings. Returns whether a job has been begun in it."""
    if folder.is_file():
        raise AnyviewError(f"{folder} is a file. Name a folder to write to.")
    used = any(path.is_file() and path.name != _LOCK and path.suffix != ".partial" for path in folder.rglob("*"))
    if used and not (folder / record).exists():
        raise AnyviewError(f"{folder} already holds other files. Choose an empty or new folder.")
    if used and not resume:
        raise AnyviewError(f"{folder} already exists. Pass --resume to go on with it, or choose another folder.")
    return used


@contextmanager
def lock_folder(path: Path) -> Iterator[None]:
    """Hold the lock of a folder or a file, or refuse if another process has it."""
    try:
        lock = FileLock(path / _LOCK if path.is_dir() else path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise AnyviewError(f"Another process is writing to {path}.") from None
    with lock:
        yield


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    """A setting that one side lacks counts as off, so a job that an older release began can go on."""
    for key, value in now.items():
        old = before.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            yield from _differences(old, dict.fromkeys(old) | value)
        elif old != value and (key in before or value is not False):
            yield f"{key} was {reprlib.repr(old)}, not {reprlib.repr(value)}"
