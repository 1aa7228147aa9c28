"""What a training run is told. Nothing heavy is imported here, so the command line can read it at once."""

from dataclasses import dataclass
from typing import Annotated, Literal

from tyro.conf import arg

from anyview.encoders import CorrectionName, EncoderName, GeometryName, Origin
from anyview.errors import AnyviewError, require_range
from anyview.policies import PolicyName, Size


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The options of `anyview train` that define a run."""

    policy: PolicyName | None = None
    """The host policy. By default `compact`, or with --from the checkpoint's."""
    geometry: GeometryName | None = None
    """What the policy gets besides colour. By default, the best that the data allow."""
    size: Size | None = None
    """`small` learns on a CPU; `full` is for a GPU. By default our own hosts are small and LeRobot's are full."""
    start_from: Annotated[str | None, arg(name="from", metavar="CHECKPOINT")] = None
    """Fine-tune this checkpoint, ours or stock LeRobot's: a folder, or a name on the hub."""
    lora: int = 0
    """With a rank above 0, train only LoRA adapters and the geometry's own parts."""
    encoder: EncoderName = "auto"
    """How the geometry enters the host."""
    ray_depth: bool = False
    """With `rays`, add depth as a further channel."""
    correction: CorrectionName | None = None
    """With `rope-delta`: ΔM for all frequencies alike, which is the default, ΔM across them, or a rigid motion."""
    per_layer: bool = False
    """With `rope-delta`, predict the correction again before each layer."""
    gripper_head: bool = False
    """With `rope` or `rope-delta`, add the loss of a head that tells the gripper's position from each camera."""
    augment: Literal["on", "off"] | None = None
    """Train as if the fixed cameras had moved: hide what others would miss. By default, on for `canonical`."""
    origin: Origin = "gripper"
    """What points and rays are measured from, and what canonical views are fixed to."""
    cameras: str | None = None
    """The cameras to use, by name with commas between. By default, all."""
    without_depth: str | None = None
    """Cameras that have no depth, by name with commas between. They give colour alone."""
    robot: Annotated[str | None, arg(metavar="NAME|FILE")] = None
    """The robot's name, or its URDF or MJCF file, where calibration or depth is missing. By default, the dataset's."""
    depth: Annotated[str | None, arg(metavar="plane|stereo|none|MODEL")] = None
    """How to estimate the fixed cameras' depth. By default `plane`, or `stereo` for several, where they have none."""
    table_height: Annotated[float | None, arg(metavar="METRES")] = None
    """The table's height above the robot's base, for estimated depth. By default, it is found from the data."""
    steps: int | None = None
    """Optimiser steps. By default, the policy's own number for its size."""
    batch_size: int = 32
    """Frames a step, over all processes."""
    seed: int = 0
    """Seeds the weights, the batches, the crops and the held-out split."""
    crop: float = 0.8
    """The smallest side of the joint random crop, as a share of the image's. 1 turns it off."""
    aux_loss: Literal["auto", "on", "off"] = "auto"
    """Point attention at the gripper and its next grasp. `auto` is on in `compact` if the data allow, off in `act`."""
    held_out: float = 0.05
    """The share of episodes kept out of training, for the held-out loss."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it. Geometry is float32 either way."""

    def __post_init__(self) -> None:
        require_range("--steps", 1 if self.steps is None else self.steps, 1)
        if self.lora and self.start_from is None:
            raise AnyviewError("--lora adapts a trained policy, so it needs --from.")
        require_range("--batch-size", self.batch_size, 1, 65536)
        require_range("--seed", self.seed, 0, 2**32 - 1)
        require_range("--table-height in metres", self.table_height or 0, -2, 2)
        require_range("--crop", self.crop, 0.1, 1)
        require_range("--held-out", self.held_out, 0, 0.9)
