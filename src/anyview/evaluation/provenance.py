"""Which episodes a checkpoint was trained on."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from anyview.episode import keys
from anyview.files import read_json, require_version, write_json
from anyview.store.episodes import EpisodeSource

_FILE = "trained_episodes.json"
_VERSION = 1


def episode_hashes(dataset: EpisodeSource, episodes: Iterable[int]) -> list[str]:
    """Hash each episode's actions, which stay the same when it is calibrated, copied or mixed with others."""
    actions = (np.ascontiguousarray(dataset.columns[keys.ACTION][dataset.rows(x)], np.float32) for x in episodes)
    return [hashlib.blake2b(x.data, digest_size=8).hexdigest() for x in actions]


def write_trained_episodes(folder: Path, hashes: Iterable[str]) -> None:
    write_json(folder / _FILE, {"format_version": _VERSION, "hashes": list(hashes)})


def read_trained_episodes(folder: Path) -> set[str] | None:
    """The hashes beside a checkpoint's weights, or None if it has none, as one from `lerobot-train` does not."""
    if not (folder / _FILE).exists():
        return None
    document = read_json(folder / _FILE)
    require_version(folder / _FILE, document.get("format_version"), _VERSION)
    return set(document.get("hashes", ()))
