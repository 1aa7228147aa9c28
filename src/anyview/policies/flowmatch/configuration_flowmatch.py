"""The settings of the flow-matching policy."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.optim import AdamWConfig, CosineDecayWithWarmupSchedulerConfig
from scipy.spatial.transform import Rotation

from anyview.encoders import ROPE_GEOMETRIES
from anyview.encoders.geometries import GeometryConfig, Size
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.errors import AnyviewError, require_range
from anyview.policies.config import ChunkConfig, cosine_schedule
from anyview.policies.flowmatch.poses import Poses, by_arm, by_step
from anyview.store.dataset import Dataset
from anyview.store.events import keypose_rows

KEYPOSE, KEYPOSE_ACTION = "keypose", "keypose_action"  # Training labels.
_SAMPLED_FRAMES = 20_000
_LEAST_HALF_RANGE = 0.01


@PreTrainedConfig.register_subclass("anyview_flowmatch")
@dataclass
class FlowmatchConfig(ChunkConfig):
    """The defaults are the published size."""

    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "small": {
            "steps": 6000,
            "backbone": None,
            "image_size": 96,
            "width": 48,
            "heads": 4,
            "length_scale": 0.1,
            "rope_base": 30.0,
            "gripper_layers": 1,
            "cross_layers": 1,
            "shared_layers": 1,
            "own_layers": 0,
            "kept_share": 0.05,
            "only_kept": True,
            "chunk_size": 8,
            "n_action_steps": 4,
            "relative": True,
            "predicts_pose": True,
            "peak_lr": 3e-3,
            "decays": True,
        },
        "full": {"steps": 300_000},
    }
    geometries = ROPE_GEOMETRIES
    encoders = ("auto",)
    reads_task = True
    needs_gripper = True

    geometry: GeometryConfig = field(default_factory=lambda: GeometryConfig("rope"))
    backbone: str | None = "resnet50_clip.openai"
    """A frozen CNN from timm, under a feature pyramid. With None, a few plain convolutions that train."""
    image_size: int | None = 256
    narrow_widths: tuple[int, int] = (16, 32)
    width: int = 120
    heads: int = 5
    """The published 8 would leave 15 channels a head, which splits rotary pairs between heads."""
    length_scale: float = 1.0
    """Metres for one radian of the fastest rotary pair."""
    rope_base: float = 10_000.0
    gripper_layers: int = 3
    cross_layers: int = 2
    shared_layers: int = 4
    own_layers: int = 2
    """Further self-attention layers for the position, and as many for the rotation."""
    kept_share: float = 0.25
    """The share of scene tokens, the most isolated in feature space, that join the self-attention."""
    only_kept: bool = False
    """Have the cross-attention too see only those, and choose them by a quick estimate."""
    keyposes: bool = False
    """Predict the next keypose and go straight to it, in place of a chunk of poses."""
    keypose_steps: int = 30
    """With `keyposes`, the actions that go towards one before the policy looks again."""
    chunk_size: int = 16
    n_action_steps: int = 8
    relative: bool = False
    """Run the flow over the change from the present pose, in place of the pose in the workspace."""
    noise_draws: int = 1
    """Noisy copies of the actions that train on each scene."""
    flow_steps: int = 5
    predicts_pose: bool = False
    """Have the network give the clean pose, from which the velocity follows. A small one learns twice as fast so."""
    peak_lr: float = 1e-4
    decays: bool = False
    """Warm the learning rate up and let it decay, in place of holding it."""
    pose_range: list[list[float]] = field(default_factory=list)
    """The lowest and highest pose vector in the data, arm after arm, which the flow sees as -1 and 1."""
    gripper_levels: list[list[float]] = field(default_factory=list)
    """Each gripper's lowest and highest command."""
    switches: list[bool] = field(default_factory=list)
    """Whether each gripper takes just those two."""
    speeds: tuple[float, float] = (0.0, 0.0)
    """Metres and radians a step on the way to a keypose: the demonstrations' 90th percentile."""
    normalization_mapping: dict[str, NormalizationMode] = field(
        default_factory=lambda: {
            "VISUAL": NormalizationMode.IDENTITY,
            "STATE": NormalizationMode.MEAN_STD,
            "ACTION": NormalizationMode.IDENTITY,
        }
    )

    def __post_init__(self) -> None:
        if self.keyposes:
            self.chunk_size = self.n_action_steps = self.keypose_steps
        super().__post_init__()
        require_range("kept_share", self.kept_share, 0, 1)
        for name in ("heads", "noise_draws", "flow_steps", "cross_layers", "shared_layers"):
            require_range(name, getattr(self, name), 1)
        if self.width % self.heads:
            raise AnyviewError(f"The width {self.width} does not divide among {self.heads} heads.")

    @property
    def spec(self) -> ActionSpec:
        spec, count = self.action_spec, self.output_features[keys.ACTION].shape[0]
        if spec is None:
            raise AnyviewError(
                "Policy flowmatch turns actions into poses, but the dataset does not say what its actions mean. Say it "
                """with --set action_spec '{"space": "ee_delta", "frame": "base", "rate": 20, "gripper": [6]}'."""
            )
        spaces = [("ee_delta", "base"), ("ee_delta", "ee"), ("ee_absolute", "base")]
        arms = self.geometry.arms
        if (spec.space, spec.frame) not in spaces or len(spec.pose_entries(count)) != arms or len(spec.gripper) % arms:
            raise AnyviewError(
                f"Policy flowmatch needs end-effector actions, six entries and the gripper's for each of the {arms} "
                f"arms whose pose is known, but these are {count} entries in {spec}. Use --policy compact or act."
            )
        return spec

    @property
    def pose_entries(self) -> list[list[int]]:
        """Each arm's."""
        return self.spec.pose_entries(self.output_features[keys.ACTION].shape[0])

    def adopt(self, dataset: Dataset) -> dict[str, np.ndarray]:
        if (key := self.geometry.hand_key) not in dataset.columns:
            raise AnyviewError(f"Policy flowmatch turns actions into poses, so the dataset needs {key}.")
        spec, actions, arms = self.spec, dataset.columns[keys.ACTION], self.geometry.arms
        poses = dataset.columns[key].reshape(-1, arms, 4, 4)
        rows = np.arange(0, dataset.frame_count, 1 + dataset.frame_count // _SAMPLED_FRAMES)
        last = dataset.bounds[dataset.episode_of(rows) + 1] - 1
        now = Poses.from_hands(torch.tensor(poses[rows]).float())
        labels = {}
        if self.keyposes:
            ahead = keypose_rows(dataset, spec.gripper)
            labels = {KEYPOSE: poses[ahead], KEYPOSE_ACTION: actions[ahead]}
            targets = Poses.from_hands(torch.tensor(poses[ahead[rows]]).float())
            moves = np.linalg.solve(poses[rows], poses[np.minimum(rows + 1, last)]).reshape(-1, 4, 4)
            sizes = np.linalg.norm(moves[:, :3, 3], axis=1), Rotation.from_matrix(moves[:, :3, :3]).magnitude()
            metres, radians = np.quantile(sizes, 0.9, axis=1).clip(min=1e-3).tolist()
            self.speeds = metres, radians
        else:
            chunks = actions[np.minimum(rows[:, None] + self.action_delta_indices, last[:, None])]
            targets = Poses.from_actions(by_arm(torch.tensor(chunks[..., self.pose_entries]).float()), now, spec)
        vectors = by_step(targets.as_vectors(now if self.relative else None), arms)
        low, high = vectors.flatten(2).flatten(0, 1).aminmax(dim=0)
        centre, half = (low + high) / 2, ((high - low) / 2).clamp(min=_LEAST_HALF_RANGE)
        self.pose_range = [(centre - half).tolist(), (centre + half).tolist()]
        commands = [np.unique(actions[:, i]).tolist() for i in spec.gripper]
        self.gripper_levels, self.switches = [[x[0], x[-1]] for x in commands], [len(x) <= 2 for x in commands]
        return labels

    def fit(self, size: Size) -> Size:
        """Whole cells of the backbone's coarsest grid."""
        cell = 4 if self.backbone is None else 32
        return cell * max(round(size[0] / cell), 1), cell * max(round(size[1] / cell), 1)

    def get_optimizer_preset(self) -> AdamWConfig:
        betas = (0.9, 0.99) if self.decays else (0.9, 0.999)
        return AdamWConfig(lr=self.peak_lr, betas=betas, weight_decay=1e-10)

    def get_scheduler_preset(self) -> CosineDecayWithWarmupSchedulerConfig | None:
        return cosine_schedule(self.peak_lr) if self.decays else None
