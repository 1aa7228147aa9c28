"""Open the datasets of a run, with what they lack recovered once and then kept in the run."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from anyview.control.recovered import RecoveredRig
from anyview.encoders.geometries import GeometryConfig
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError
from anyview.files import replacing
from anyview.preparation.dataset import PreparedDataset
from anyview.preparation.recovery import Needs
from anyview.preparation.views import NO_DEPTH, open_source, prepare, to_estimate
from anyview.store.dataset import Dataset
from anyview.training.settings import TrainSettings

log = logging.getLogger(__name__)


def prepared_parts(
    parts: Sequence[Dataset],
    out: Path,
    settings: TrainSettings,
    options: Mapping[str, Any],
    robot: Robot | None,
    accelerator: Accelerator,
) -> list[Dataset]:
    """Each dataset through the rig that the run has for it, or else through one that is recovered now.

    A run that has checkpoints and no rig goes on without one.
    """
    results, device = [], accelerator.device.type
    for number, part in enumerate(parts):
        rig = None
        if accelerator.is_main_process and (folder := _rig_folder(out, number)).exists():
            rig = RecoveredRig.load(folder)
            if rig.dataset != part.digest():
                raise AnyviewError(f"{out} was begun with another dataset than {part.root}. Repeat that to resume.")
        elif accelerator.is_main_process and not (out / "checkpoints").exists():
            part = prepare(part, _needs(part, settings, options), robot or settings.robot, device=device)
            rig = rig_of(part)
        if accelerator.num_processes > 1:
            [rig] = broadcast_object_list([rig])
        if rig is not None and not isinstance(part, PreparedDataset):
            part = PreparedDataset(open_source(part.root, known=rig), rig, device)
        results.append(part)
    return results


def rig_of(dataset: Dataset) -> RecoveredRig | None:
    return dataset.rig if isinstance(dataset, PreparedDataset) else None


def keep_rigs(parts: Sequence[Dataset], out: Path) -> list[str]:
    """Write each rig into the run, and a page with the model over the calibrated video. Returns the pages."""
    pages = []
    for number, part in enumerate(parts):
        if not isinstance(part, PreparedDataset):
            continue
        folder, page = _rig_folder(out, number), out / f"calibration{_suffix(number)}.html"
        if not folder.exists():
            with replacing(folder) as draft:
                part.rig.save(draft)
        if part.rig.calibration.cameras and part.source.applied is None:
            if not page.exists():
                from anyview.report.overlay import write_overlay_page

                write_overlay_page(page, part.source, part.rig.calibration)
            log.info("Check that the model lies on the arm: %s", page)
            pages.append(str(page))
    return pages


def _needs(dataset: Dataset, settings: TrainSettings, options: Mapping[str, Any]) -> Needs:
    cameras = list(dataset.mounts) if settings.cameras is None else _named(dataset, settings.cameras)
    geometry: GeometryConfig | None = options.get("geometry")
    kind = settings.geometry if geometry is None else geometry.kind
    flat = _named(dataset, settings.without_depth) if geometry is None else geometry.without_depth
    on_points = kind is None or GeometryConfig(kind).needs_depth
    posed = [name for name in cameras if not (on_points and name in flat)]
    deep = [name for name in posed if name not in flat] if on_points or settings.ray_depth else []
    return Needs(
        poses=[] if kind == "rgb" and settings.aux_loss != "on" else posed,
        depth=to_estimate(dataset, deep, settings.depth),
        source=settings.depth,
        table_height=settings.table_height,
        insist=kind is not None or settings.depth not in (None, NO_DEPTH),
    )


def _named(dataset: Dataset, names: str | None) -> list[str]:
    """Those that this dataset has. Of several datasets, one may lack some; the plan refuses a name that is wrong."""
    return [name for name in dict.fromkeys(x.strip() for x in (names or "").split(",")) if name in dataset.mounts]


def _rig_folder(out: Path, number: int) -> Path:
    return out / f"rig{_suffix(number)}"


def _suffix(number: int) -> str:
    return f"-{number + 1}" if number else ""
