"""The settings of GR00T with a geometry."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.optim import CosineDecayWithWarmupSchedulerConfig
from lerobot.policies import GrootConfig

from anyview.encoders import ROPE_GEOMETRIES
from anyview.encoders.geometries import GeometryConfig, Size
from anyview.errors import AnyviewError
from anyview.policies.config import HostConfig, cosine_schedule


@PreTrainedConfig.register_subclass("anyview_groot")
@dataclass
class AnyviewGrootConfig(HostConfig, GrootConfig):
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "full": {"steps": 100_000},
        "small": {
            "steps": 500,
            "miniature": True,
            "chunk_size": 8,
            "n_action_steps": 4,
            "max_state_dim": 24,
            "max_action_dim": 24,
            "tune_llm": True,
            "tune_visual": True,
            "optimizer_lr": 2e-3,
            "length_scale": 0.05,
            "use_bf16": False,
        },
    }
    geometries = ROPE_GEOMETRIES
    encoders = ("auto",)
    reads_task = True

    geometry: GeometryConfig = field(default_factory=lambda: GeometryConfig("rope"))
    dtype: torch.dtype | None = torch.float32  # As in GrootConfig, whose default the first base hides.
    length_scale: float = 1.0
    """Metres for one radian of the fastest rotary pair."""
    miniature: bool = False
    """In place of `base_model_path`, the same architecture, tiny and untrained. It needs no download."""
    image_size: tuple[int, int] = (256, 256)  # type: ignore[assignment]
    """LeRobot's field, which it does not use. GR00T's own processor sets the size."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.geometry.correction == "full" and not self.miniature:
            raise AnyviewError("The full ΔM would be 1536×1536 for each image in GR00T. Use --correction 6x6.")

    def shrink(self, size: Size) -> Size:
        return size

    def get_scheduler_preset(self) -> CosineDecayWithWarmupSchedulerConfig:
        """LeRobot's own warms up for 5% of `max_steps`, however long the run is."""
        return cosine_schedule(self.optimizer_lr)

    @property
    def drop_n_last_frames(self) -> int:
        """The loss masks actions past the end, so a short demonstration keeps all its frames."""
        return 0
