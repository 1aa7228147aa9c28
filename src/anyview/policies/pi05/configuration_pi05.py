"""The settings of π0.5 with a geometry."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lerobot.configs import PreTrainedConfig
from lerobot.policies import PI05Config

from anyview.policies.config import HostConfig


@PreTrainedConfig.register_subclass("anyview_pi05")
@dataclass
class AnyviewPI05Config(HostConfig, PI05Config):
    # LeRobot fixes its vision tower and vocabulary, so there is no small one.
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "full": {"steps": 20_000, "dtype": "bfloat16", "gradient_checkpointing": True}
    }
    reads_task = True
