"""Test a source's geometry against the robot's own motion, and name the likely cause of what is wrong."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anyview.calibration.check.diagnose import Diagnosed, diagnose
from anyview.calibration.check.findings import findings_of, unverified_episodes
from anyview.cameras.settings import SourceSettings
from anyview.cameras.storage import as_document
from anyview.importers.source import Source


@dataclass(eq=False)
class Checked(Diagnosed):
    result: dict[str, Any]
    """Ready for JSON."""


def check(
    source: str | Path, settings: SourceSettings | None = None, workers: int | None = None, marker: float | None = None
) -> dict[str, Any]:
    """Test every camera's geometry against the robot's own motion, and return the fields of `check --json`.

    Those are `ok`, the `findings`, and in `unverified` the episodes that show too little to judge. Cameras without
    depth are calibrated, and `calibration` has that result. One with nothing stored is at fault only if it cannot be
    found.

    Args:
        source: A dataset, or a file of another format.
        settings: Calibration files, the robot's name and the wrist cameras.
        workers: How many processes to use. By default, one a core.
        marker: The side in metres of the printed marker, to be used in place of the arm.
    """
    return examine_source(source, settings, workers, marker).result


def examine_source(
    source: str | Path, settings: SourceSettings | None = None, workers: int | None = None, marker: float | None = None
) -> Checked:
    """Do what `check` does, and keep what a report needs."""
    start = time.perf_counter()
    diagnosed = diagnose(Source(source, settings), workers, marker)
    findings, found = findings_of(diagnosed), diagnosed.solution.found
    shown = {name: x for name, x in found.cameras.items() if marker or not diagnosed.source.has_depth(name)}
    result = {
        "ok": not findings,
        "findings": findings,
        "unverified": unverified_episodes(diagnosed),
        "calibration": as_document(replace(found, cameras=shown)) if shown else None,
        "episodes": len(diagnosed.source),
        "seconds": time.perf_counter() - start,
    }
    return Checked(**vars(diagnosed), result=result)
