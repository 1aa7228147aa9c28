"""The settings of the compact policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.optim import AdamWConfig, CosineDecayWithWarmupSchedulerConfig

from anyview.encoders.defaults import COMPACT_IMAGE_SIZE, compact_views
from anyview.encoders.fusion import EXTRA_TOKENS
from anyview.episode import keys
from anyview.errors import require_range
from anyview.geometry.canonical import VirtualCamera
from anyview.policies.config import AUX_WEIGHT, ChunkConfig, cosine_schedule
from anyview.robots.motors import grippers_among
from anyview.store.dataset import Dataset

_USUAL_RATE = 20
_STATE_NOISE = 0.25


@PreTrainedConfig.register_subclass("anyview_compact")
@dataclass
class CompactConfig(ChunkConfig):
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "small": {"steps": 3000},
        "full": {
            "steps": 20_000,
            "image_size": 224,
            "widths": (32, 96, 192),
            "maps": 16,
            "summary": 16,
            "hidden": 512,
            "peak_lr": 1e-3,
        },
    }
    encoders = ("auto", "early", "late", "tower", *EXTRA_TOKENS)
    usual_encoder = "early"

    image_size: int | None = COMPACT_IMAGE_SIZE
    widths: tuple[int, int, int] = (16, 32, 48)
    maps: int = 4
    summary: int = 8
    hidden: int = 256
    aux_weight: float = AUX_WEIGHT
    """The weight of the loss that points one attention map at the next grasp and one at the gripper."""
    anchors: list[list[float]] = field(default_factory=list)
    """For each motor's target that is predicted from its reading: its entries in the action and in the state, and the
    scale and offset from the one to the other and the size of a usual move, all as they are normalised."""
    state_noise: float = 0.0
    """In training, the head gets the state with this many standard deviations of noise. Otherwise it steers motors by
    their readings, which tell where a demonstration was going, and too little by the pictures."""
    peak_lr: float = 3e-3
    weight_decay: float = 0.01
    normalization_mapping: dict[str, NormalizationMode] = field(
        default_factory=lambda: {
            "VISUAL": NormalizationMode.IDENTITY,
            "STATE": NormalizationMode.MEAN_STD,
            "ACTION": NormalizationMode.MEAN_STD,
        }
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("maps", self.maps, 2)

    @classmethod
    def defaults_for(cls, dataset: Dataset, options: Mapping[str, Any]) -> dict[str, Any]:
        """Give a chunk the time that it has at 20 fps, and predict the targets of motors from their readings."""
        steps = round(cls.n_action_steps * max(dataset.fps / _USUAL_RATE, 1))
        given = options.keys() & {"chunk_size", "n_action_steps"}
        fields: dict[str, Any] = {} if given else {"n_action_steps": steps, "chunk_size": 2 * steps}
        anchors = _anchors(dataset, steps)
        return fields | {"anchors": anchors, "state_noise": _STATE_NOISE if anchors else 0.0}

    def canonical_views(self) -> list[VirtualCamera]:
        return compact_views(self.image_size or 224)

    def get_optimizer_preset(self) -> AdamWConfig:
        return AdamWConfig(lr=self.peak_lr, betas=(0.9, 0.99), weight_decay=self.weight_decay, grad_clip_norm=1.0)

    def get_scheduler_preset(self) -> CosineDecayWithWarmupSchedulerConfig:
        return cosine_schedule(self.peak_lr)


def _anchors(dataset: Dataset, steps: int) -> list[list[float]]:
    """A gripper is left out, since it stops on the object and its target does not."""
    if keys.STATE not in dataset.columns or keys.ACTION not in dataset.columns:
        return []
    actions, states, anchors = dataset.names(keys.ACTION), dataset.names(keys.STATE), []
    for entry, name in enumerate(actions):
        if not name.endswith(".pos") or name not in states or entry in grippers_among(actions):
            continue
        target, reading = dataset.columns[keys.ACTION][:, entry], dataset.columns[keys.STATE][:, states.index(name)]
        rows = np.arange(len(target))
        ahead = np.minimum(rows + steps, dataset.bounds[dataset.episode_of(rows) + 1] - 1)
        if (std := float(target.std())) > 0 and (move := float((target[ahead] - reading).std())) < std:
            line = float(reading.std()) / std, float(reading.mean() - target.mean()) / std
            anchors.append([entry, states.index(name), *line, move / std])
    return anchors
