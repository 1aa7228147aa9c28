"""Refuse an observation that a policy would misread."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyview.episode import keys
from anyview.episode.validation import require_camera_poses, require_intrinsics, require_metres, require_poses
from anyview.errors import AnyviewError
from anyview.policies.config import HostConfig


def require_keys(config: HostConfig, observation: Mapping[str, Any], required: Iterable[str]) -> None:
    if absent := [key for key in required if key not in observation]:
        raise AnyviewError(
            f"The observation lacks {', '.join(absent)}, which this {config.policy} policy with geometry "
            f"{config.geometry.kind!r} needs. It has: {', '.join(observation)}."
        )


def require_sane_cameras(config: HostConfig, batch: Mapping[str, Tensor]) -> None:
    """The batch may be normalised already, since depth and calibration never are."""
    require_keys(config, batch, config.observation_keys)
    require_sane_geometry(config, batch, set(config.observation_keys))


def require_sane_geometry(config: HostConfig, batch: Mapping[str, Tensor], used: Collection[str]) -> None:
    """Check the intrinsics, poses and depth that are among `used`."""

    def matrices(key: str) -> np.ndarray:
        values = batch[key].detach().to("cpu", torch.float32).numpy()
        return values.reshape(-1, *values.shape[-2:])

    for camera in config.cameras:
        if keys.intrinsics(camera) in used:
            height, width = batch[keys.rgb(camera)].shape[-2:]
            require_intrinsics(camera, matrices(keys.intrinsics(camera)), (height, width))
        if keys.extrinsics(camera) in used:
            require_camera_poses(camera, matrices(keys.extrinsics(camera)))
        if keys.depth(camera) in used:
            if batch[keys.depth(camera)].shape[-2:] != batch[keys.rgb(camera)].shape[-2:]:
                raise AnyviewError(
                    f"Camera {camera!r}: depth and colour differ in size. Align the depth to the colour."
                )
            require_metres(camera, batch[keys.depth(camera)][..., ::4, ::4].float().cpu().numpy())
    if keys.EE_POSE in used:
        require_poses(f"The values of {keys.EE_POSE}", matrices(keys.EE_POSE))


def require_raw_values(config: HostConfig, batch: Mapping[str, Tensor]) -> None:
    """Check colour and state, before they are normalised."""
    for camera in config.cameras:
        low, high = batch[keys.rgb(camera)].aminmax()
        if not (low >= 0 and high <= 1.001):
            raise AnyviewError(f"Camera {camera!r}: colour runs from {low:.3g} to {high:.3g}. Use uint8, or 0 to 1.")
    if (feature := config.robot_state_feature) is not None:
        state = batch[keys.STATE].reshape(len(batch[keys.STATE]), -1)
        if state.shape[1] != feature.shape[0] or not state.isfinite().all():
            raise AnyviewError(f"{keys.STATE} must be {feature.shape[0]} finite numbers, not {state[0].tolist()}.")
