"""The settings of Diffusion Policy with a geometry."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lerobot.configs import PreTrainedConfig
from lerobot.policies import DiffusionConfig

from anyview.encoders.fusion import EXTRA_TOKENS
from anyview.encoders.geometries import Size
from anyview.policies.backbones import FULL_SIZE, SMALL_SIZE, CnnHostConfig


@PreTrainedConfig.register_subclass("anyview_diffusion")
@dataclass
class AnyviewDiffusionConfig(CnnHostConfig, DiffusionConfig):
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "full": FULL_SIZE,
        "small": {
            **SMALL_SIZE,
            "keypoint_geometry": True,
            "n_obs_steps": 1,
            "horizon": 8,
            "n_action_steps": 4,
            "drop_n_last_frames": 0,
            "down_dims": (32, 64),
            "kernel_size": 3,
            "diffusion_step_embed_dim": 32,
            "spatial_softmax_num_keypoints": 16,
            "noise_scheduler_type": "DDIM",
            "num_inference_steps": 5,
            "prediction_type": "sample",
            "optimizer_lr": 2e-3,
            "scheduler_warmup_steps": 200,
        },
    }
    # It pools each image's grid to keypoints, and has no tokens that further ones could follow.
    encoders = tuple(name for name in CnnHostConfig.encoders if name not in EXTRA_TOKENS)

    keypoint_geometry: bool = False
    """Ours: also read the map under each keypoint. Keypoints alone say where in the image a thing is, and no more."""
    n_obs_steps: int = DiffusionConfig.n_obs_steps  # Else the first base would bring back PreTrainedConfig's.

    def fit(self, size: Size) -> Size:
        """Return the size at which the model wants a picture.

        Its pictures must share one size. Made at that size, they pass its own resize, which blends, untouched.
        """
        cameras = {name: self.shrink(size) for name, size in self.cameras.items()}
        height, width = self.resize_shape or next(iter(self.geometry.picture_sizes(cameras).values()))
        return height, width
