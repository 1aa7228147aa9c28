"""What a training run is told. Nothing heavy is imported here, so the command line can read it at once."""

from dataclasses import dataclass
from typing import Literal

from anyview.encoders import GeometryName, Origin
from anyview.errors import require_range
from anyview.policies import PolicyName, Size


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    policy: PolicyName = "compact"
    """The host policy."""
    geometry: GeometryName = "canonical"
    """What the policy gets besides colour."""
    size: Size = "small"
    """`small` learns on a CPU in minutes; `full` is for a GPU."""
    origin: Origin = "gripper"
    """What points and rays are measured from, and what canonical views are fixed to."""
    cameras: str | None = None
    """The cameras to use, by name with commas between. By default, all."""
    steps: int = 3000
    """Optimiser steps."""
    batch_size: int = 32
    """Frames a step, over all processes."""
    seed: int = 0
    """Seeds the weights, the batches, the crops and the held-out split."""
    crop: float = 0.8
    """The smallest side of the joint random crop, as a share of the image's. 1 turns it off."""
    aux_loss: Literal["auto", "on", "off"] = "auto"
    """Point attention at the gripper and its next grasp. `auto` is on if the data have calibration and a grasp."""
    held_out: float = 0.05
    """The share of episodes kept out of training, for the held-out loss."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it. Geometry is float32 either way."""

    def __post_init__(self) -> None:
        require_range("--steps", self.steps, 1)
        require_range("--batch-size", self.batch_size, 1, 65536)
        require_range("--seed", self.seed, 0, 2**32 - 1)
        require_range("--crop", self.crop, 0.1, 1)
        require_range("--held-out", self.held_out, 0, 0.9)
