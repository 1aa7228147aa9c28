"""What a study is, and running one."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from anyview.files import claim, write_json
from anyview.report.page import write_study_report
from anyview.studies.cells import RESULTS_VERSION, Cell, Outcome, run_cells
from anyview.studies.findings import Arm, Finding, summarise
from anyview.studies.settings import StudySettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    about: str
    defaults: StudySettings
    """What stands wherever the user sets nothing."""
    cells: Callable[[StudySettings], list[Cell]]
    findings: Callable[[Outcome], list[Finding]]
    repeated: Callable[[Outcome], Collection[Arm]] | None = None
    """From the first seed's outcome, the arms that get the further seeds. By default, all do."""
    published: Mapping[Arm, float] = field(default_factory=dict)
    """The paper's success, in per cent."""
    differences: Mapping[str, str] = field(default_factory=dict)
    """For each size, how it departs from the paper."""
    needs: str = "a GPU"
    """What the full size needs."""


def run_study(
    study: Study, out: str | Path, settings: StudySettings, resume: bool = False, workers: int | None = None
) -> dict[str, Any]:
    """Run a study's cells, and judge its claims.

    Args:
        study: One of `anyview.studies.catalogue.STUDIES`.
        out: The folder for `results.json`, `report.html`, the datasets and the runs.
        settings: The scale.
        resume: Keep the cells that are finished.
        workers: How many cells run at once.
    """
    out, start, settings = Path(out), time.perf_counter(), settings.over(study.defaults)
    if settings.size == "full":
        log.info("At full size, this study needs %s.", study.needs)
    cells = study.cells(settings)
    log.info("It has up to %d cells.", len(cells))
    with claim(out, "study.json", {"format_version": RESULTS_VERSION}, resume):
        if study.repeated is not None:
            repeated = study.repeated(run_cells([cell for cell in cells if cell.train.seed == 0], out, workers))
            cells = [cell for cell in cells if cell.train.seed == 0 or cell.arm in repeated]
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
            "published": [
                {"condition": x, "arm": arm, "success_rate": y / 100} for (x, arm), y in study.published.items()
            ],
            "differences": study.differences.get(str(settings.size)),
            "results": outcome.results,
            "training": outcome.training,
        }
        for path in (
            out / "results.json",
            out / "studies" / f"{study.name}.json",
        ):  # The next study replaces the first.
            write_json(path, document)
        write_study_report(out / "report.html", document)
    return document
