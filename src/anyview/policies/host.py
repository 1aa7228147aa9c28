"""What every host shares: the settings that tie it to its cameras, and the way from a batch to its views."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from lerobot.configs import PreTrainedConfig
from torch import Tensor

from anyview.calibration.sanity import require_camera_poses, require_intrinsics, require_metres, require_poses
from anyview.encoders.geometries import GeometryConfig
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Mount
from anyview.errors import AnyviewError

CHECKPOINT_VERSION = 1


@dataclass
class HostConfig(PreTrainedConfig):
    """Depth and calibration stay out of `input_features`: LeRobot would normalise them, and take depth for a camera."""

    format_version: int = CHECKPOINT_VERSION
    geometry: GeometryConfig = field(default_factory=GeometryConfig)
    crop: float = 0.8
    """The smallest side of the joint random crop in training, as a share of the image's. 1 turns it off."""
    mounts: dict[str, Mount] = field(default_factory=dict)
    action_spec: ActionSpec | None = None
    push_to_hub: bool = False

    @property
    def cameras(self) -> dict[str, tuple[int, int]]:
        """Each camera's name, and its (height, width) in training."""
        features = self.image_features
        return {name: tuple(features[keys.rgb(name)].shape[1:]) for name in keys.cameras_in(features)}

    @property
    def observation_keys(self) -> list[str]:
        return self.geometry.keys(self.cameras) + [keys.STATE] * (self.robot_state_feature is not None)

    def set_dataset_feature_metadata(self, features: Mapping[str, Any]) -> None:
        """LeRobot calls this after it has made every observation of a dataset an input."""
        inputs: dict[str, Any] = self.input_features or {}  # type: ignore[has-type]
        wanted = [*map(keys.rgb, keys.cameras_in(inputs)), keys.STATE]
        self.input_features = {key: inputs[key] for key in wanted if key in inputs}

    def require_keys(self, observation: Mapping[str, Any]) -> None:
        if absent := [key for key in self.observation_keys if key not in observation]:
            raise AnyviewError(
                f"The observation lacks {', '.join(absent)}, which this {self.geometry.kind!r} policy needs. "
                f"It has: {', '.join(observation)}."
            )

    def require_sane(self, batch: Mapping[str, Tensor]) -> None:
        """Refuse a batch, before it is normalised or after, whose cameras are impossible."""
        self.require_keys(batch)
        used = set(self.observation_keys)

        def rows(key: str) -> Any:
            values = batch[key].detach().to("cpu", torch.float32).numpy()
            return values.reshape(-1, *values.shape[-2:])

        for camera in self.cameras:
            if keys.intrinsics(camera) in used:
                height, width = batch[keys.rgb(camera)].shape[-2:]
                require_intrinsics(camera, rows(keys.intrinsics(camera)), (height, width))
                require_camera_poses(camera, rows(keys.extrinsics(camera)))
            if keys.depth(camera) in used:
                require_metres(camera, rows(keys.depth(camera)))
        if keys.EE_POSE in used:
            require_poses(f"The values of {keys.EE_POSE}", rows(keys.EE_POSE))
