"""Import a source as a dataset, and check the result."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.check.check import check as check_source
from anyview.calibration.search import settle_readings
from anyview.cameras.settings import SourceSettings
from anyview.errors import AnyviewError
from anyview.importers.conversion import Conversion
from anyview.importers.episodes import ReaderEpisodes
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
    """Make a LeRobot dataset from a source of another format, and check it.

    Args:
        source: A file, a folder or a dataset's name on the hub.
        out: The new dataset's folder.
        settings: The options of `anyview import`.
        resume: Go on with the dataset at `out`, and try again the episodes that were left out.
        workers: How many processes read episodes. By default, one a core.
        check: Whether to run `anyview.check` on the result.

    Returns:
        The fields of `import --json`. `skipped` names the episodes that could not be read, and `unchecked` says why
        there is no `check`, if there is none.
    """
    start, conversion = time.perf_counter(), Conversion(source, settings or ImportSettings())
    model = SourceSettings(robot=conversion.settings.robot)
    _settle_poses(conversion, model)
    with conversion.writer(Path(out), resume) as writer:
        skipped = conversion.fill(writer, workers)
    result = {"dataset": str(out), "format": conversion.format, "episodes": len(writer), "skipped": skipped}
    result |= {"cameras": list(conversion.preparation.mounts), "check": None, "unchecked": None}
    result["remarks"] = list(conversion.reader.remarks)
    try:
        result["check"] = check_source(out, model, workers) if check else None
    except AnyviewError as error:
        result["unchecked"] = str(error)
    return result | {"seconds": time.perf_counter() - start}


def _settle_poses(conversion: Conversion, model: SourceSettings) -> None:
    """Where a file does not say which axes or direction its pose has, a few episodes decide."""
    given = conversion.preparation.given
    if not (open_ended := {name: replace(x, lens=None) for name, x in given.items() if len(x.poses) > 1}):
        return
    count = len(conversion.skipped) + _EPISODES_TO_DECIDE
    opened = Source(ReaderEpisodes(Conversion(conversion.path, replace(conversion.settings, episodes=count))), model)
    opened.given = open_ended
    settle_readings(opened, workers=1)
    for name, pose in opened.used.items():
        given[name] = replace(given[name], poses={"by the data": np.reshape(pose, (4, 4))})
