"""Refuse an observation that a policy would misread."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from anyview.episode import keys
from anyview.episode.observation import full_scale, require_geometry
from anyview.errors import AnyviewError
from anyview.policies.config import HostConfig


def require_keys(config: HostConfig, observation: Mapping[str, Any], required: Iterable[str]) -> None:
    if absent := [key for key in required if key not in observation]:
        raise AnyviewError(
            f"The observation lacks {', '.join(absent)}, which this {config.policy} policy with geometry "
            f"{config.geometry.kind!r} needs. It has: {', '.join(observation)}."
        )


def require_sane_cameras(config: HostConfig, batch: Mapping[str, Tensor]) -> None:
    """Check the calibration and depth that a policy reads. The batch may be normalised, since those never are."""
    require_keys(config, batch, config.observation_keys)
    sizes = {name: batch[keys.rgb(name)].shape[-2:] for name in config.cameras}
    for name in (x for x in sizes if keys.depth(x) in config.observation_keys):
        if batch[keys.depth(name)].shape[-2:] != sizes[name]:
            raise AnyviewError(f"Camera {name!r}: depth and colour differ in size. Align the depth to the colour.")
    require_geometry(batch, sizes, config.observation_keys)


def require_raw_values(config: HostConfig, batch: Mapping[str, Tensor]) -> None:
    """Check colour and state, before they are normalised."""
    for camera in config.cameras:
        full_scale(keys.rgb(camera), batch[keys.rgb(camera)])
    if (feature := config.robot_state_feature) is not None:
        state = batch[keys.STATE].reshape(len(batch[keys.STATE]), -1)
        if state.shape[1] != feature.shape[0] or not state.isfinite().all():
            raise AnyviewError(f"{keys.STATE} must be {feature.shape[0]} finite numbers, not {state[0].tolist()}.")
