"""What a policy must know of a LeRobot dataset that it is about to be trained on by LeRobot's own trainer.

That trainer hands a policy the dataset's metadata alone, but the choice of episodes, the depth unit and the
augmentation are the dataset's. So a run's configuration passes them on to its policy's.
"""

from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import LeRobotDataset, StreamingLeRobotDataset
from lerobot.transforms import ImageTransforms
from torch import nn

from anyview.episode import keys
from anyview.episode.units import METRES_IN
from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.policies.config import HostConfig
from anyview.store import layout
from anyview.store.dataset import Dataset

# Transforms that leave every pixel where it is. Any other might not.
_COLOUR_ONLY = {
    "ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "Identity", "RandomAdjustSharpness",
    "RandomAutocontrast", "RandomChannelPermutation", "RandomEqualize", "RandomErasing", "RandomGrayscale",
    "RandomInvert", "RandomPhotometricDistort", "RandomPosterize", "RandomSolarize", "SharpnessJitter",
    "CoarseDropout", "GammaCorrection", "GaussianPatchBrightness", "JPEGCompression", "PlanckianJitter", "RandomShadow",
}  # fmt: skip
_READING = "_dataset_reading"


@dataclass(frozen=True)
class _Reading:
    """How a trainer reads a dataset. By default, all of it, as LeRobot does."""

    episodes: list[int] | None = None
    excluded: tuple[int, ...] = ()
    depth_unit: str | None = None
    transforms: Any = None
    streamed: bool = False


def train_on(config: HostConfig, dataset: LeRobotDataset | StreamingLeRobotDataset) -> None:
    """Tell a policy's configuration how `dataset` is read. A trainer of your own calls it before `make_policy`."""
    streamed = isinstance(dataset, StreamingLeRobotDataset)
    setattr(
        config, _READING, _Reading(dataset.episodes, (), dataset.depth_output_unit, dataset.image_transforms, streamed)
    )


def follow_lerobot_train() -> None:
    """Have `lerobot-train` do what `train_on` does, as it validates its configuration."""
    validate = TrainPipelineConfig.validate

    @wraps(validate)
    def validate_and_tell(run: TrainPipelineConfig) -> None:
        validate(run)
        if isinstance(run.policy, HostConfig):
            data, chosen = run.dataset, run.dataset.image_transforms
            transforms = ImageTransforms(chosen) if chosen.enable else None
            streamed = data.streaming and chosen.backend == "dataloader"
            reading = _Reading(
                data.episodes, tuple(data.exclude_episodes or ()), data.depth_output_unit, transforms, streamed
            )
            setattr(run.policy, _READING, reading)

    TrainPipelineConfig.validate = validate_and_tell


def adopt_dataset(config: HostConfig, meta: Any) -> float:
    """Take the mounts and the action spec, refuse what would harm, and return the metres in a unit of depth."""
    notes, reading = layout.Notes.read(meta.root), getattr(config, _READING, _Reading())
    try:
        dataset = Dataset(meta.root)
    except AnyviewError:  # Only a part of it is here. A pose that is NaN is still refused, with its batch.
        if type(config).adopt is not HostConfig.adopt or not layout.read_repair(meta.root).get("complete", True):
            raise
        dataset = None
    config.mounts = config.mounts or (notes.mounts if dataset is None else dataset.mounts)
    config.action_spec = config.action_spec or notes.action_spec
    if dataset is not None:
        config.adopt(dataset)
    if config.geometry.kind != "rgb":
        _require_trusted(config, meta, dataset, reading)
        _require_colour_only(reading.transforms, config.geometry.kind, reading.streamed)
    return METRES_IN[reading.depth_unit or _unit_of_statistics(meta)]


def _unit_of_statistics(meta: Any) -> str:
    """A LeRobot dataset rescales its metadata's statistics to the unit in which it gives depth."""
    for key in (key for key in meta.depth_keys if key in (meta.stats or {})):
        unit = (meta.features[key].get("info") or {}).get("depth_unit")
        if unit in METRES_IN and (stored := np.max(read_json(meta.root / layout.STATS)[key]["max"])) > 0:
            metres = METRES_IN[unit] * stored / float(meta.stats[key]["max"].max())
            return min(METRES_IN, key=lambda name: abs(np.log(METRES_IN[name] / metres)))
    return "mm"


def _require_trusted(config: HostConfig, meta: Any, dataset: Dataset | None, reading: _Reading) -> None:
    cameras = [x for x in config.cameras if keys.extrinsics(x) in config.observation_keys]
    noted = layout.read_repair(meta.root).get("untrusted", {})
    untrusted = (
        sorted({x for name in cameras for x in noted.get(name, ())}) if dataset is None else dataset.untrusted(cameras)
    )
    episodes = set(range(meta.total_episodes) if reading.episodes is None else reading.episodes) - set(reading.excluded)
    if len(trusted := sorted(episodes - set(untrusted))) < len(episodes):
        raise AnyviewError(
            f"Episodes {untrusted} have no trusted pose. Use `anyview train`, which leaves them out, or pass "
            f"--dataset.episodes={str(trusted).replace(' ', '')}. In Python, load those, and call "
            "anyview.policies.lerobot_data.train_on(config, dataset) before make_policy."
        )


def _require_colour_only(transform: Any, geometry: str, streamed: bool) -> None:
    if transform is None:
        return
    if streamed:
        raise AnyviewError("A streaming dataset applies its image transforms to depth too. Turn off one of the two.")
    transform = getattr(transform, "per_sample", transform)
    parts, name = getattr(transform, "transforms", None), type(transform).__name__.removeprefix("Batched")
    if parts is None and name not in _COLOUR_ONLY:
        raise AnyviewError(
            f"The image transform {name} can move colour away from the depth and calibration that "
            f"geometry {geometry!r} reads. Keep only colour transforms in --dataset.image_transforms.tfs, or disable "
            "them; --policy.crop moves all three together."
        )
    for part in parts.values() if isinstance(parts, dict | nn.ModuleDict) else parts or ():
        _require_colour_only(part, geometry, streamed)
