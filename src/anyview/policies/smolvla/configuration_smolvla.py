"""The settings of SmolVLA with a geometry."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lerobot.configs import PreTrainedConfig
from lerobot.policies import SmolVLAConfig

from anyview.policies.config import HostConfig

_FULL = {"steps": 20_000, "load_vlm_weights": True}


@PreTrainedConfig.register_subclass("anyview_smolvla")
@dataclass
class AnyviewSmolVLAConfig(HostConfig, SmolVLAConfig):
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "full": _FULL,
        "small": {
            **_FULL,
            "steps": 3000,
            "vlm_model_name": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
            "num_vlm_layers": 4,
            "resize_imgs_with_padding": (256, 256),
            "chunk_size": 16,
            "n_action_steps": 8,
        },
    }
    reads_task = True

    def starts_pretrained(self) -> bool:
        return self.load_vlm_weights
