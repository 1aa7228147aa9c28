"""Observations as the tensors that policies take: LeRobot's layout, with a batch axis and depth in metres."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from anyview.episode import keys
from anyview.episode.observation import channels_last
from anyview.episode.units import METRES_IN, implied_unit
from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera
from anyview.geometry.view import View


def as_batch(observation: Mapping[str, Any], device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """Make tensors of arrays or tensors that have a batch axis, and perhaps a history axis after it.

    Colour, uint8 or floats in [0, 1] with the channels first or last, becomes (*b 3 h w) floats. Depth becomes
    (*b 1 h w) metres; as in LeRobot's writer, floats are metres and integers are millimetres.
    """
    batch = {key: torch.as_tensor(value, device=device) for key, value in observation.items()}
    for camera in keys.cameras_in(batch):
        rgb = batch[keys.rgb(camera)]
        if rgb.ndim < 4 or channels_last(rgb).shape[-1] != 3:
            raise AnyviewError(f"Camera {camera!r}: an image has three channels, not the shape {tuple(rgb.shape[1:])}.")
        rgb = channels_last(rgb).movedim(-1, -3)
        batch[keys.rgb(camera)] = rgb.float() if rgb.is_floating_point() else rgb.float().div_(255)
        if (depth := batch.get(keys.depth(camera))) is not None:
            shape = (*rgb.shape[:-3], 1, *rgb.shape[-2:])
            if [n for n in depth.shape if n != 1] != [n for n in shape if n != 1]:
                raise AnyviewError(
                    f"Camera {camera!r}: depth has shape {tuple(depth.shape[1:])} but colour is "
                    f"{tuple(rgb.shape[-2:])}. Align the depth to the colour image."
                )
            depth = depth.reshape(shape)
            metres = METRES_IN[implied_unit(depth)]
            batch[keys.depth(camera)] = depth.float() if metres == 1 else depth.float().mul_(metres)
    # Whole numbers too: LeRobot's normaliser casts its statistics to the type of what it is given, and keeps them so.
    return {
        key: x.float() if x.is_floating_point() or key.startswith("observation.") else x for key, x in batch.items()
    }


def view_of(batch: Mapping[str, Tensor], camera: str) -> View:
    """One camera's part of a batch, with whatever depth and calibration the batch has for it."""
    rgb, depth = batch[keys.rgb(camera)], batch.get(keys.depth(camera))
    intrinsics, pose = batch.get(keys.intrinsics(camera)), batch.get(keys.extrinsics(camera))
    calibration = (
        None if intrinsics is None or pose is None else Camera(intrinsics, pose, (rgb.shape[-2], rgb.shape[-1]))
    )
    return View(rgb, depth.squeeze(-3) if depth is not None and depth.ndim == rgb.ndim else depth, calibration)


def pointed_at(batch: Mapping[str, Tensor], arm: int | None = None) -> Tensor:
    """Return the auxiliary loss's points, (b n 3): each arm's next grasp, then each gripper. Or only one `arm`'s."""
    grippers = grippers_of(batch)
    assert grippers is not None
    points = torch.stack([batch[keys.GRASP_POINT].view_as(grippers), grippers], dim=1)
    return points.flatten(1, 2) if arm is None else points[:, :, arm]


def hands_of(batch: Mapping[str, Tensor]) -> Tensor | None:
    """Return every arm's end effector, (*b arms 4 4), if the batch has them."""
    if keys.EE_POSES in batch:
        return batch[keys.EE_POSES]
    return batch[keys.EE_POSE].unsqueeze(-3) if keys.EE_POSE in batch else None


def grippers_of(batch: Mapping[str, Tensor]) -> Tensor | None:
    """Return every gripper's position, (*b arms 3), if the batch has them."""
    return None if (hands := hands_of(batch)) is None else hands[..., :3, 3]
