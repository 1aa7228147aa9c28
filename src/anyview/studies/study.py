"""What a study is, and running one."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from anyview.files import claim, write_json
from anyview.report.page import write_study_report
from anyview.studies.cells import RESULTS_VERSION, Cell, Outcome, run_cells
from anyview.studies.findings import Finding, summarise
from anyview.studies.settings import StudySettings


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    about: str
    defaults: StudySettings
    """What stands wherever the user sets nothing."""
    cells: Callable[[StudySettings], list[Cell]]
    findings: Callable[[Outcome], list[Finding]]


def run_study(
    study: Study, out: str | Path, settings: StudySettings, resume: bool = False, workers: int | None = None
) -> dict[str, Any]:
    """Write `results.json` and `report.html` to `out`. With `resume`, cells that it has finished are not run again."""
    out, start, settings = Path(out), time.perf_counter(), settings.over(study.defaults)
    cells = study.cells(settings)
    with claim(out, "study.json", {"format_version": RESULTS_VERSION}, resume):
        outcome = run_cells(cells, out, workers)
        document = {
            "format_version": RESULTS_VERSION,
            "study": study.name,
            "title": study.title,
            "about": study.about,
            "settings": asdict(settings),
            "seconds": time.perf_counter() - start,
            "findings": [asdict(finding) for finding in study.findings(outcome)],
            "arms": summarise(outcome),
            "results": outcome.results,
            "training": outcome.training,
        }
        write_json(out / "results.json", document)
        write_study_report(out / "report.html", document)
    return document
