"""Open the datasets of a run, with what they lack recovered once and then kept in the run."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from anyview.calibration.recovery.dataset import PreparedDataset, has_calibration
from anyview.calibration.recovery.preparation import NO_DEPTH, open_source, prepare, to_estimate
from anyview.calibration.recovery.recover import Needs
from anyview.calibration.recovery.repaired import RepairedDataset, Repairs
from anyview.calibration.recovery.rig import RecoveredRig
from anyview.encoders.geometries import GeometryConfig
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.files import replacing
from anyview.robots.model import Robot
from anyview.store import layout
from anyview.store.dataset import Dataset
from anyview.training.preflight import naming, require_columns
from anyview.training.settings import TrainSettings
from anyview.training.verification import Verification

log = logging.getLogger(__name__)


def prepared_parts(
    parts: Sequence[Dataset],
    out: Path,
    settings: TrainSettings,
    options: Mapping[str, Any],
    robot: Robot | None,
    accelerator: Accelerator,
    check: bool = True,
) -> list[Dataset]:
    """Each dataset through the repairs and the rig that the run has for it, or else through those that are found now.

    A run that has checkpoints goes on as it began, with or without them.
    """
    results, device = [], accelerator.device.type
    for number, part in enumerate(parts):
        rig, repairs = None, None
        if accelerator.is_main_process and (folder := out / f"repairs{_suffix(number)}").exists():
            _require_same((repairs := Repairs.load(folder)).dataset, part, out)
        elif accelerator.is_main_process and check and not (out / "checkpoints").exists():
            with naming(part) if len(parts) > 1 else nullcontext():
                repairs = _verified(part, settings, options, robot or settings.robot)
        if accelerator.num_processes > 1:
            [repairs] = broadcast_object_list([repairs])
        part = part if repairs is None else RepairedDataset(part, repairs)
        if accelerator.is_main_process and (folder := _rig_folder(out, number)).exists():
            _require_same((rig := RecoveredRig.load(folder)).dataset, part, out)
        elif accelerator.is_main_process and not (out / "checkpoints").exists():
            part = prepare(part, _needs(part, settings, options), robot or settings.robot, device=device)
            rig = rig_of(part)
        if accelerator.num_processes > 1:
            [rig] = broadcast_object_list([rig])
        if rig is not None and not isinstance(part, PreparedDataset):
            part = PreparedDataset(open_source(part, known=rig), rig, device)
        results.append(part)
    return results


def rig_of(dataset: Dataset) -> RecoveredRig | None:
    return dataset.rig if isinstance(dataset, PreparedDataset) else None


def repairs_of(dataset: Dataset) -> Repairs | None:
    stored = dataset.source.dataset if isinstance(dataset, PreparedDataset) else dataset
    return stored.repairs if isinstance(stored, RepairedDataset) else None


def keep_rigs(parts: Sequence[Dataset], out: Path) -> list[str]:
    """Write each dataset's repairs and rig into the run, and a page with the model over the video. Returns those."""
    pages = []
    for number, part in enumerate(parts):
        if (repairs := repairs_of(part)) is not None and not (folder := out / f"repairs{_suffix(number)}").exists():
            with replacing(folder) as draft:
                repairs.save(draft)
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


def _require_same(digest: str, dataset: Dataset, out: Path) -> None:
    if digest != dataset.digest():
        raise AnyviewError(f"{out} was begun with another dataset than {dataset.root}. Repeat that to resume.")


def _verified(
    dataset: Dataset, settings: TrainSettings, options: Mapping[str, Any], robot: str | Robot | None
) -> Repairs | None:
    """Check the stored geometry that the run will read."""
    if dataset.notes.source.get("miscalibration") and not layout.read_repair(dataset.root):
        log.info("%s was recorded with --miscalibration, so its poses are left as they are.", dataset.root)
        return None
    needs, geometry = _needs(dataset, settings, options), options.get("geometry")
    kind = settings.geometry if geometry is None else geometry.kind
    points = settings.aux_loss == "auto" and settings.policy in (None, "compact")
    wanted = needs.poses or (_chosen(dataset, settings) if points else [])
    if not (cameras := [x for x in wanted if has_calibration(dataset, x)]):
        return None
    on_points = kind is None or GeometryConfig(kind).needs_depth or settings.ray_depth
    deep = [x for x in cameras if on_points and dataset.has_depth(x) and x not in needs.depth]
    needed = [*map(keys.intrinsics, cameras), *map(keys.depth, deep), *dataset.columns.keys() & {keys.EE_POSE}]
    try:
        require_columns(dataset, cameras, needed)
    except AnyviewError:
        return None  # The plan refuses them, if it reads them.
    return Verification(dataset, cameras, deep, robot).run()


def _chosen(dataset: Dataset, settings: TrainSettings) -> list[str]:
    return list(dataset.mounts) if settings.cameras is None else _named(dataset, settings.cameras)


def _needs(dataset: Dataset, settings: TrainSettings, options: Mapping[str, Any]) -> Needs:
    cameras = _chosen(dataset, settings)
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
