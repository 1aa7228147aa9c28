"""What a policy must know of a LeRobot dataset that it is about to be trained on by LeRobot's own trainer.

That trainer hands a policy the dataset's metadata alone, but the depth unit and the augmentation are the dataset's.
"""

import gc
from typing import Any

from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import LeRobotDataset, StreamingLeRobotDataset
from lerobot.transforms import ImageTransforms
from torch import nn

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.policies.config import HostConfig
from anyview.store.dataset import Dataset
from anyview.store.layout import REPAIR, Notes

# Transforms that leave every pixel where it is. Any other might not.
_COLOUR_ONLY = {
    "ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "Identity", "RandomAdjustSharpness",
    "RandomAutocontrast", "RandomChannelPermutation", "RandomEqualize", "RandomErasing", "RandomGrayscale",
    "RandomInvert", "RandomPhotometricDistort", "RandomPosterize", "RandomSolarize", "SharpnessJitter",
    "CoarseDropout", "GammaCorrection", "GaussianPatchBrightness", "JPEGCompression", "PlanckianJitter", "RandomShadow",
}  # fmt: skip


def adopt_dataset(config: HostConfig, meta: Any) -> float:
    """Take the mounts and the action spec, refuse a harmful augmentation, and return the metres in a unit of depth."""
    notes = Notes.read(meta.root)
    config.mounts, config.action_spec = config.mounts or notes.mounts, config.action_spec or notes.action_spec
    if type(config).adopt is not HostConfig.adopt:
        config.adopt(Dataset(meta.root))
    everything = gc.get_objects()
    for run in (x for x in everything if type(x) is TrainPipelineConfig and vars(x).get("policy") is config):
        if (transforms := run.dataset.image_transforms).enable and config.geometry.kind != "rgb":  # Even on the GPU.
            _require_colour_only(ImageTransforms(transforms), config.geometry.kind, streamed=False)
    for dataset in everything:
        if issubclass(type(dataset), (LeRobotDataset, StreamingLeRobotDataset)) and vars(dataset).get("meta") is meta:
            if config.geometry.kind != "rgb":
                _require_trusted(config, meta, dataset.episodes)
                _require_colour_only(
                    dataset.image_transforms, config.geometry.kind, streamed=not hasattr(dataset, "reader")
                )
            return {"m": 1.0, "mm": 0.001}[dataset._depth_output_unit]
    return 1.0


def _require_trusted(config: HostConfig, meta: Any, chosen: list[int] | None) -> None:
    if not (meta.root / REPAIR).exists():
        return
    untrusted = Dataset(meta.root).untrusted(x for x in config.cameras if keys.extrinsics(x) in config.observation_keys)
    episodes = range(meta.total_episodes) if chosen is None else chosen
    if len(trusted := sorted(set(episodes) - set(untrusted))) < len(episodes):
        raise AnyviewError(
            f"`anyview calibrate` did not trust the poses of episodes {untrusted}. Use `anyview train`, which leaves "
            f"them out, or pass --dataset.episodes={str(trusted).replace(' ', '')}."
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
