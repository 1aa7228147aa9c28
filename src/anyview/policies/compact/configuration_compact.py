"""The settings of the compact policy."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.optim import AdamWConfig, CosineDecayWithWarmupSchedulerConfig

from anyview.encoders.defaults import COMPACT_IMAGE_SIZE, compact_views
from anyview.encoders.fusion import EXTRA_TOKENS
from anyview.errors import require_range
from anyview.geometry.canonical import VirtualCamera
from anyview.policies.config import AUX_WEIGHT, ChunkConfig, cosine_schedule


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

    def canonical_views(self) -> list[VirtualCamera]:
        return compact_views(self.image_size or 224)

    def get_optimizer_preset(self) -> AdamWConfig:
        return AdamWConfig(lr=self.peak_lr, betas=(0.9, 0.99), weight_decay=self.weight_decay, grad_clip_norm=1.0)

    def get_scheduler_preset(self) -> CosineDecayWithWarmupSchedulerConfig:
        return cosine_schedule(self.peak_lr)
