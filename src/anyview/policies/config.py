"""The settings that every host shares, which tie it to its cameras and its geometry."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, get_args

import numpy as np
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.optim import CosineDecayWithWarmupSchedulerConfig

from anyview.encoders import MAP_GEOMETRIES, EncoderName, GeometryName
from anyview.encoders.defaults import UNDER_THE_HAND, for_each_arm, scaled, shrunk, with_whole_view
from anyview.encoders.geometries import CANONICAL, GeometryConfig, Size
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Mount
from anyview.errors import AnyviewError, require_choice, require_range
from anyview.geometry.canonical import VirtualCamera
from anyview.store.dataset import Dataset

CHECKPOINT_VERSION = 1
PREFIX = "anyview_"
_PLACEHOLDER = "empty_camera_"  # LeRobot's name for a blank image that a pretrained model expects.
AUX_WEIGHT = 0.1


@dataclass
class HostConfig(PreTrainedConfig):
    """The settings of any host.

    Goes before a LeRobot configuration among a class's bases.

    Depth and calibration stay out of `input_features`: LeRobot would normalise them, and take depth for a camera.
    """

    sizes: ClassVar[dict[str, dict[str, Any]]]
    """For each `--size`, the fields that it sets, and under "steps" how long it trains by default."""
    geometries: ClassVar[tuple[GeometryName, ...]] = MAP_GEOMETRIES
    encoders: ClassVar[tuple[EncoderName, ...]] = get_args(EncoderName)
    usual_encoder: ClassVar[EncoderName | None] = None
    """What `auto` means, if that does not depend on the geometry."""
    reads_task: ClassVar[bool] = False
    needs_state: ClassVar[bool] = True
    needs_gripper: ClassVar[bool] = False
    """Whether it reads the end effector's pose, whatever the geometry."""

    format_version: int = CHECKPOINT_VERSION
    geometry: GeometryConfig = field(default_factory=GeometryConfig)
    crop: float = 0.8
    """The smallest side of the joint random crop in training, as a share of the image's. 1 turns it off."""
    image_size: int | None = None
    """Larger images are shrunk to about this many pixels squared, keeping their shape."""
    lora_rank: int = 0
    """Above 0, only LoRA adapters of this rank and the geometry's own parts train."""
    mounts: dict[str, Mount] = field(default_factory=dict)
    action_spec: ActionSpec | None = None
    push_to_hub: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("crop", self.crop, 0.1, 1)
        require_range("The LoRA rank", self.lora_rank, 0)
        self.require_geometry(self.geometry.kind)
        require_choice(f"encoder for policy {self.policy}:", self.geometry.encoder, self.encoders)

    @classmethod
    def require_geometry(cls, kind: str) -> None:
        if kind not in cls.geometries:
            hosts = {name.removeprefix(PREFIX): host for name, host in cls.get_known_choices().items()}
            others = sorted(name for name, host in hosts.items() if kind in getattr(host, "geometries", ()))
            raise AnyviewError(
                f"Policy {cls.get_choice_name(cls).removeprefix(PREFIX)} takes the geometries "
                f"{', '.join(cls.geometries)}. Geometry {kind} works with the policies {', '.join(others)}."
            )

    @classmethod
    def defaults_for(cls, dataset: Dataset, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields of a new policy that follow from its dataset, unless the user's `options` settle them."""
        return {}

    @property
    def policy(self) -> str:
        return self.type.removeprefix(PREFIX)

    @property
    def cameras(self) -> dict[str, Size]:
        """Each real camera's name, and its (height, width) in training."""
        inputs = self._inputs()
        names = [name for name in keys.cameras_in(inputs) if not name.startswith(_PLACEHOLDER)]
        return {name: tuple(inputs[keys.rgb(name)].shape[1:]) for name in names}

    @property
    def image_features(self) -> dict[str, PolicyFeature]:
        """What LeRobot's model takes for its cameras: the geometry's pictures."""
        sizes = self.geometry.picture_sizes({name: self.shrink(size) for name, size in self.cameras.items()})
        pictures = {keys.rgb(x): PolicyFeature(FeatureType.VISUAL, (3, *self.fit(size))) for x, size in sizes.items()}
        return pictures | {key: feature for key, feature in self._inputs().items() if _PLACEHOLDER in key}

    @property
    def observation_keys(self) -> list[str]:
        own = [self.geometry.hand_key] if self.needs_gripper else []
        if self.robot_state_feature is not None:
            own.append(keys.STATE)
        return list(dict.fromkeys(self.geometry.keys(self.cameras) + own))

    @property
    def has_aux_loss(self) -> bool:
        return bool(getattr(self, "aux_weight", 0)) or self.geometry.gripper_head

    def corrects(self, camera: str) -> bool:
        """Whether this camera's rotary table gets the learned correction."""
        return self.geometry.correction is not None and camera not in self.geometry.without_depth

    def adopt(self, dataset: Dataset) -> dict[str, np.ndarray]:
        """Take what the policy must know of the dataset it will train on. Returns any labels, with a row a frame."""
        return {}

    def shrink(self, size: Size) -> Size:
        """The size at which a camera's view is taken in."""
        return shrunk(size, self.image_size)

    def fit(self, size: Size) -> Size:
        """The size at which the model wants a picture."""
        return size

    def canonical_views(self) -> list[VirtualCamera]:
        """The defaults. Each has two thirds of the sharpest camera's short side, in whole cells of a ResNet."""
        side = max(min(self.shrink(size)) for size in self.cameras.values())
        return with_whole_view(VirtualCamera(pixels=32 * min(max(round(side / 48), 2), 7), clearance=UNDER_THE_HAND))

    def starts_pretrained(self) -> bool:
        """Whether the image encoder has trained weights even with no checkpoint to start from."""
        return False

    def settle(self, pretrained: bool) -> None:
        """Check the cameras, and replace what was left open by what is used, so that the checkpoint says it."""
        geometry = self.geometry
        if not self.cameras or (self.needs_state and self.robot_state_feature is None):
            raise AnyviewError(f"Policy {self.policy} needs a camera{f' and {keys.STATE}' * self.needs_state}.")
        for name in geometry.without_depth:
            require_choice("camera", name, self.cameras)
        if geometry.needs_depth and set(geometry.without_depth) == set(self.cameras):
            raise AnyviewError(f"Geometry {geometry.kind} needs depth from at least one camera.")
        if geometry.kind == CANONICAL and not geometry.virtual_cameras:
            views = scaled(self.canonical_views(), geometry.scale)
            geometry = replace(geometry, virtual_cameras=for_each_arm(views, geometry.arms))
        if geometry.encoder == "auto" and geometry.kind in MAP_GEOMETRIES[1:]:
            usual: dict[str, EncoderName] = {"pointmap": "tower", CANONICAL: "light"}
            encoder = usual.get(geometry.kind, "late" if pretrained else "early")
            geometry = replace(geometry, encoder=self.usual_encoder or encoder)
        self.geometry = geometry

    def set_dataset_feature_metadata(self, features: Mapping[str, Any]) -> None:
        """LeRobot calls this after it has made every observation of a dataset an input."""
        inputs = self._inputs()
        wanted = [*map(keys.rgb, keys.cameras_in(inputs)), keys.STATE]
        self.input_features = {key: inputs[key] for key in wanted if key in inputs}

    def _inputs(self) -> dict[str, PolicyFeature]:
        return self.input_features or {}


@dataclass
class ChunkConfig(HostConfig):
    """The settings of a host of our own, which looks at one frame and gives a chunk of actions."""

    needs_state = False

    chunk_size: int = 8
    n_action_steps: int = 4
    """How many actions of a chunk run before the policy looks again."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("n_action_steps", self.n_action_steps, 1, self.chunk_size)

    def validate_features(self) -> None:
        """Check nothing, since `settle` does it."""

    @property
    def observation_delta_indices(self) -> None:
        return None

    @property
    def action_delta_indices(self) -> list[int]:
        return list(range(self.chunk_size))

    @property
    def reward_delta_indices(self) -> None:
        return None


def cosine_schedule(peak_lr: float) -> CosineDecayWithWarmupSchedulerConfig:
    """A 5% warm-up, then a cosine down to 1% of the peak. LeRobot shrinks a schedule that is longer than the run."""
    return CosineDecayWithWarmupSchedulerConfig(10**9 // 20, 10**9, peak_lr, peak_lr / 100)
