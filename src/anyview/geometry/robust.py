"""What lets a policy that learned from one camera work from others, with nothing but that camera's recording."""

import math
from dataclasses import replace

import roma
import torch
from jaxtyping import Float
from torch import Tensor

from anyview.geometry.camera import matmul
from anyview.geometry.maps import pointmap
from anyview.geometry.view import View

DRAWS = 16
"""How many random numbers `as_if_moved` takes for a sample."""

_SAME_SURFACE = 0.015, 1.75  # Neighbours' depths differ by under this share of theirs, or this many pixel widths.
_LEAST_NEIGHBOURS = 2  # Even a steep plane has these, along its contour.
_ELEVATION = math.radians(25), math.radians(65)
_SHADOW, _SHADOW_START = (0.03, 0.1), 0.04  # Metres: half the hand's width, and the most that it starts above the tips.
_FRAME, _AIM, _BELOW = (0.25, 0.5), 0.15, 0.1  # Metres: half the picture's side, and where its centre is.
_SHIFT, _TURN = 0.009, 0.017  # Metres and radians an axis, at most: about twice what self-calibration leaves.


def without_flying_pixels(view: View) -> View:
    """Drop the depth of pixels that float between two surfaces. Seen from elsewhere, they smear an object's outline."""
    depth, focal = view.require_depth(), view.require_camera().intrinsics[..., :1, :1].abs()
    tolerance = depth * (_SAME_SURFACE[1] / focal).clamp(min=_SAME_SURFACE[0])
    neighbours = torch.zeros_like(depth, dtype=torch.uint8)
    same, onward = (slice(None), slice(None)), (slice(-1), slice(1, None))
    for rows, columns in [(same, onward), (onward, same), (onward, onward), (onward, onward[::-1])]:
        one, other = ((..., *pair) for pair in zip(rows, columns, strict=True))
        near = (depth[one] - depth[other]).abs_() < tolerance[one]
        neighbours[one] += near
        neighbours[other] += near
    return replace(view, depth=depth * (neighbours >= _LEAST_NEIGHBOURS))


def as_if_moved(view: View, gripper: Float[Tensor, "*b 3"], draws: Float[Tensor, "#*b 16"]) -> View:
    """Keep what a camera in a random direction would have seen too, and misplace it a little. `draws` are in [0, 1).

    Half the samples lose the depth of what the hand would hide, and half of what would be out of the picture.
    """
    camera, depth = view.require_camera(), view.require_depth()
    heading, height, shaded, width, start, framed, side, aim_x, aim_y, size = draws[..., :10].unbind(-1)
    azimuth, elevation = 2 * math.pi * heading, _between(_ELEVATION, height)
    right = [-azimuth.sin(), azimuth.cos(), 0 * azimuth]
    up = [-elevation.sin() * azimuth.cos(), -elevation.sin() * azimuth.sin(), elevation.cos()]
    axes = torch.stack([*right, *up, 0 * azimuth, 0 * azimuth, 1 + 0 * azimuth], dim=-1).unflatten(-1, (3, 3))

    # A pointmap is linear in the pose, so this one gives each pixel's place in that camera's picture, and its height.
    from_gripper = camera.shift(-gripper).base_from_camera
    skewed = torch.cat([matmul(axes, from_gripper[..., :3, :]), from_gripper[..., 3:, :]], dim=-2)
    x, y, z = pointmap(depth, replace(camera, base_from_camera=skewed))[0].unbind(-3)
    half_shadow, start, half_frame, aim_x, aim_y = (
        value[..., None, None]
        for value in (
            _between(_SHADOW, width) * (shaded < 0.5),
            _SHADOW_START * start,
            torch.where(framed < 0.5, _between(_FRAME, side), math.inf),
            _between((-_AIM, _AIM), aim_x),
            _between((-_AIM, _AIM), aim_y) - _BELOW,
        )
    )
    hidden = (x.abs() < half_shadow) & (y > start) & (z < 0)
    hidden |= torch.maximum((x - aim_x).abs_(), (y - aim_y).abs_()) > half_frame

    error = (2 * draws[..., 10:] - 1) * size.unsqueeze(-1)
    with torch.autocast(depth.device.type, enabled=False):
        turned = matmul(roma.rotvec_to_rotmat(_TURN * error[..., :3]), from_gripper[..., :3, :])
    misplaced = replace(camera, base_from_camera=torch.cat([turned, from_gripper[..., 3:, :]], dim=-2))
    return View(view.rgb, depth * ~hidden, misplaced.shift(gripper + _SHIFT * error[..., 3:]))


def _between(bounds: tuple[float, float], share: Tensor) -> Tensor:
    return bounds[0] + (bounds[1] - bounds[0]) * share
