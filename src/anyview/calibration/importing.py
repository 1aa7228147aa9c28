"""Import a source as a dataset, and check the result."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from anyview.calibration.check.check import check as check_source
from anyview.calibration.readings import settle_readings
from anyview.cameras.settings import SourceSettings
from anyview.errors import AnyviewError
from anyview.importers.conversion import Conversion
from anyview.importers.settings import ImportSettings
from anyview.importers.source import Source

_EPISODES_TO_DECIDE = 8


def import_dataset(
    source: str | Path,
    out: str | Path,
    settings: ImportSettings | None = None,
    *,
    resume: bool = False,
    workers: int | None = None,
    check: bool = True,
) -> dict[str, Any]:
    """Episodes that cannot be read are named in `skipped`, and `resume` tries them again.

    `check` has the result of `anyview.check`. Where there is nothing to check against, `unchecked` says why.
    """
    start, conversion = time.perf_counter(), Conversion(source, settings or ImportSettings())
    model = SourceSettings(robot=conversion.settings.robot)
    _settle_poses(conversion, model, workers)
    with conversion.writer(Path(out), resume) as writer:
        skipped = conversion.fill(writer, workers)
    result = {"dataset": str(out), "format": conversion.format.name, "episodes": len(writer), "skipped": skipped}
    result |= {"cameras": list(conversion.preparation.mounts), "check": None, "unchecked": None}
    result["remarks"] = list(conversion.reader.remarks)
    try:
        result["check"] = check_source(out, model, workers) if check else None
    except AnyviewError as error:
        result["unchecked"] = str(error)
    return result | {"seconds": time.perf_counter() - start}


def _settle_poses(conversion: Conversion, model: SourceSettings, workers: int | None) -> None:
    """Where a file does not say which axes or direction its pose has, a trial import of a few episodes decides."""
    given = conversion.preparation.given
    if not (open_ended := {name: replace(x, lens=None) for name, x in given.items() if len(x.poses) > 1}):
        return
    count = len(conversion.skipped) + _EPISODES_TO_DECIDE
    trial = Conversion(conversion.path, replace(conversion.settings, episodes=count))
    with TemporaryDirectory(prefix="anyview-") as folder:
        with trial.writer(Path(folder)) as writer:
            trial.fill(writer, workers)
        opened = Source(folder, model)
        opened.given = open_ended
        settle_readings(opened, workers=1)
    for name, pose in opened.used.items():
        given[name] = replace(given[name], poses={"by the data": np.reshape(pose, (4, 4))})
