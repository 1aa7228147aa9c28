"""Where a cell's demonstrations come from."""

import hashlib
import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from anyview.calibration.calibrate import calibrate
from anyview.calibration.importing import import_dataset
from anyview.errors import AnyviewError
from anyview.importers.settings import ImportSettings
from anyview.robots.panda import PANDA
from anyview.sim.record import record
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings
from anyview.store.layout import read_repair


@dataclass(frozen=True)
class Recording:
    """The built-in simulator's expert."""

    task: str
    settings: SimSettings
    name: str | None = None
    """Its folder. By default, one that is named after its settings."""
    self_calibrated: bool = False
    """Whether `calibrate` repairs it, and at test a tracker gives the poses, with its calibration movement."""
    side: int | None = None
    """The pictures' side in pixels, if not the usual."""

    @property
    def cameras(self) -> str:
        return self.settings.cameras

    @property
    def tasks(self) -> list[str]:
        return [self.task]

    def prepare(self, out: Path, workers: int | None) -> list[Path]:
        named = asdict(self) | {"settings": self.settings.identity()}
        folder = out / (self.name or f"datasets/{self.task}-{digest(named)}")
        size: dict[str, Any] = {} if self.side is None else {"size": (self.side, self.side)}
        record(self.task, folder, self.settings, resume=True, workers=workers, **size)
        if self.self_calibrated and not read_repair(folder).get("complete"):
            calibrate(folder, robot=roughened(PANDA), apply=True, workers=workers)
        return [folder]


@dataclass(frozen=True)
class Replay:
    """A folder of robomimic-style files, one a task, whose simulator states are drawn from our cameras."""

    source: Path
    cameras: str
    side: int
    demonstrations: int
    """From each file."""
    self_calibrated = False

    @property
    def files(self) -> list[Path]:
        if not (files := sorted(self.source.resolve().rglob("*.hdf5"))):
            raise AnyviewError(f"{self.source} is not a folder with .hdf5 files of demonstrations in it.")
        return files

    @property
    def tasks(self) -> list[str]:
        return [f"robosuite:{file}" for file in self.files]

    def prepare(self, out: Path, workers: int | None) -> list[Path]:
        settings = ImportSettings(replay=self.cameras, size=(self.side,) * 2, episodes=self.demonstrations)
        folders = []
        for file in self.files:
            named = digest([str(file), file.stat().st_size, file.stat().st_mtime_ns, asdict(settings)])
            folders.append(out / f"datasets/replay-{named}")
            if skipped := import_dataset(file, folders[-1], settings, resume=True, workers=workers, check=False)[
                "skipped"
            ]:
                raise AnyviewError("Cannot replay {episode} of {}: {reason}".format(file, **skipped[0]))
        return folders


def digest(settings: Any) -> str:
    """A name for these settings. One that is off does not count, so adding a setting renames nothing."""
    text = json.dumps([version("lerobot_policy_anyview"), settings], default=repr)
    chosen = json.loads(text, object_pairs_hook=lambda pairs: sorted(x for x in pairs if _is_on(x[1])))
    return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:10]


def _is_on(value: object) -> bool:
    return value is not None and value is not False
