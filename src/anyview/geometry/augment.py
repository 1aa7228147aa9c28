"""What lets a policy that learned from one camera work from others, with nothing but that camera's recording."""

import math
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from anyview.geometry.camera import matmul
from anyview.geometry.maps import pointmap
from anyview.geometry.view import View

DRAWS = 9
"""How many random numbers `as_if_moved` takes for a sample."""

_ELEVATION = math.radians(25), math.radians(65)
_SHADED, _FRAMED = 0.7, 0.5  # Shares of the samples.
_SHADOW, _SHADOW_START = (0.03, 0.1), (-0.03, 0.03)  # Metres: half the hand's width, and its edge above the tips.
_FRAME, _AIM, _BELOW = (0.25, 0.5), 0.15, 0.1  # Metres: half the picture's side, and where its centre is.


def as_if_moved(
    view: View, grippers: Float[Tensor, "*b arms 3"], draws: Float[Tensor, "#*b 9"], scale: float = 1.0
) -> View:
    """Keep the depth of what a camera in a random direction would have seen too. `draws` are in [0, 1).

    Most samples lose what a hand that comes from above would hide, and half what would be out of the picture.
    `scale` is the size of the arm and its workspace over a Panda's.
    """
    camera, depth = view.require_camera(), view.require_depth()
    azimuth, elevation = 2 * math.pi * draws[..., 0], _between(_ELEVATION, draws[..., 1])
    zero = torch.zeros_like(azimuth)
    right = [-azimuth.sin(), azimuth.cos(), zero]
    up = [-elevation.sin() * azimuth.cos(), -elevation.sin() * azimuth.sin(), elevation.cos()]
    axes = torch.stack([*right, *up, zero, zero, zero + 1], dim=-1).unflatten(-1, (3, 3)) / scale

    # A pointmap is linear in the pose, so this one gives each pixel's place in that camera's picture, and its height.
    gripper = grippers.mean(-2)  # The picture is framed about their middle.
    from_gripper = camera.shift(-gripper).base_from_camera
    skewed = torch.cat([matmul(axes, from_gripper[..., :3, :]), from_gripper[..., 3:, :]], dim=-2)
    x, y, z = pointmap(depth, replace(camera, base_from_camera=skewed))[0].unbind(-3)

    shaded, width, start, framed, side, aim_x, aim_y = draws[..., 2:, None, None].unbind(-3)
    half_width, edge = _between(_SHADOW, width) * (shaded < _SHADED), _between(_SHADOW_START, start)
    hidden = torch.zeros_like(x, dtype=torch.bool)
    for offset in matmul(grippers - gripper.unsqueeze(-2), axes.mT).unbind(-2):
        hand_x, hand_y, hand_z = offset[..., None, None].unbind(-3)
        hidden |= ((x - hand_x).abs_() < half_width) & (y > edge + hand_y) & (z < hand_z)
    across, down = x - _between((-_AIM, _AIM), aim_x), y + _BELOW - _between((-_AIM, _AIM), aim_y)
    hidden |= torch.maximum(across.abs_(), down.abs_()) > torch.where(
        framed < _FRAMED, _between(_FRAME, side), math.inf
    )
    return replace(view, depth=depth * ~hidden)


def _between(bounds: tuple[float, float], share: Tensor) -> Tensor:
    return bounds[0] + (bounds[1] - bounds[0]) * share
