"""The settings of ACT with a geometry."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lerobot.configs import PreTrainedConfig
from lerobot.optim import LRSchedulerConfig
from lerobot.policies import ACTConfig

from anyview.errors import require_range
from anyview.policies.backbones import FULL_SIZE, SMALL_SIZE, CnnHostConfig
from anyview.policies.config import cosine_schedule


@PreTrainedConfig.register_subclass("anyview_act")
@dataclass
class AnyviewACTConfig(CnnHostConfig, ACTConfig):
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "full": FULL_SIZE,
        "small": {
            **SMALL_SIZE,
            "chunk_size": 8,
            "n_action_steps": 4,
            "dim_model": 48,
            "n_heads": 3,
            "dim_feedforward": 256,
            "n_encoder_layers": 0,
            "n_vae_encoder_layers": 1,
            "latent_dim": 8,
            "dropout": 0.0,
            "optimizer_lr": 2e-3,
            "optimizer_lr_backbone": 2e-3,
            "cosine_decay": True,
        },
    }

    cosine_decay: bool = False
    """Warm the learning rate up and let it decay, where stock ACT holds it constant."""
    token_places: bool = False
    """Add each image token's position to it. Stock ACT adds that to attention's keys alone, and not to its values."""
    aux_weight: float = 0.0
    """The weight of the loss that points one head of the decoder at the next grasp and one at the gripper."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.aux_weight:
            require_range("With the auxiliary loss, n_heads", self.n_heads, 2)

    def get_scheduler_preset(self) -> LRSchedulerConfig | None:
        return cosine_schedule(self.optimizer_lr) if self.cosine_decay else None
