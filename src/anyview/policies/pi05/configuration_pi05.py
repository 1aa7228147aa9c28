"""The settings of π0.5 with a geometry."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies import PI05Config

from anyview.errors import AnyviewError
from anyview.policies.config import HostConfig


@PreTrainedConfig.register_subclass("anyview_pi05")
@dataclass
class AnyviewPI05Config(HostConfig, PI05Config):
    # LeRobot fixes its vision tower and vocabulary, so there is no small one.
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "full": {"steps": 20_000, "dtype": torch.bfloat16, "gradient_checkpointing": True}
    }
    reads_task = True

    dtype: torch.dtype | None = torch.float32  # As in PI05Config, whose default the first base hides.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.use_visual_memory or self.use_proprioceptive_memory:
            raise AnyviewError("anyview does not give π0.5 a memory of earlier frames. Run this one with LeRobot.")
