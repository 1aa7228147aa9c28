"""Observations as the tensors that policies take: LeRobot's layout, with a batch axis and depth in metres."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera
from anyview.geometry.view import View


def as_batch(observation: Mapping[str, Any], device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """From arrays or tensors that have a batch axis, and perhaps a history axis after it.

    Colour, uint8 or floats in [0, 1] with the channels first or last, becomes (*b 3 h w) floats. Depth becomes
    (*b 1 h w) metres; as in LeRobot's writer, floats are metres and integers are millimetres.
    """
    batch = {key: torch.as_tensor(value, device=device) for key, value in observation.items()}
    for camera in keys.cameras_in(batch):
        rgb = batch[keys.rgb(camera)]
        if rgb.ndim < 4 or 3 not in (rgb.shape[-3], rgb.shape[-1]):
            raise AnyviewError(f"Camera {camera!r}: an image has three channels, not the shape {tuple(rgb.shape[1:])}.")
        rgb = rgb.movedim(-1, -3) if rgb.shape[-1] == 3 else rgb
        batch[keys.rgb(camera)] = rgb.float() if rgb.is_floating_point() else rgb.float().div_(255)
        if (depth := batch.get(keys.depth(camera))) is not None:
            shape = (*rgb.shape[:-3], 1, *rgb.shape[-2:])
            if [n for n in depth.shape if n != 1] != [n for n in shape if n != 1]:
                raise AnyviewError(
                    f"Camera {camera!r}: depth has shape {tuple(depth.shape[1:])} but colour is "
                    f"{tuple(rgb.shape[-2:])}. Align the depth to the colour image."
                )
            depth = depth.reshape(shape)
            batch[keys.depth(camera)] = depth.float() if depth.is_floating_point() else depth.float().div_(1000)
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


def pointed_at(batch: Mapping[str, Tensor]) -> Tensor:
    """The auxiliary loss's points, (b 2 3): the next grasp, and the gripper."""
    return torch.stack([batch[keys.GRASP_POINT], batch[keys.EE_POSE][:, :3, 3]], dim=1)


def gripper_of(batch: Mapping[str, Tensor]) -> Tensor | None:
    return batch[keys.EE_POSE][..., :3, 3] if keys.EE_POSE in batch else None
