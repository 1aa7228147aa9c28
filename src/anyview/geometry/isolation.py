"""Make a view look the same from wherever it was seen, by way of its main surface, such as the table."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from anyview.geometry.view import View

_SAMPLED = 16  # The most pixels along a side from which the main surface is found.
_RELIEF, _TINT = 0.02, 0.1  # By how much a thing stands out from it: metres, and colour in [0, 1].
_FLOOR = 0.4  # Metres behind it, past which nothing is kept.
_SAME_SURFACE = 0.02  # Between neighbouring pixels, as a share of their depth.


def without_strays(view: View) -> View:
    """Drop each depth that fewer than two of its neighbours share. Stereo cameras scatter those behind every edge."""
    depth = view.require_depth()
    limit, shared = _SAME_SURFACE * depth, torch.zeros_like(depth, dtype=torch.uint8)
    for axis in (-1, -2):
        count = depth.shape[axis] - 1
        near = depth.diff(dim=axis).abs_() < limit.narrow(axis, 0, count)
        for start in (0, 1):
            shared.narrow(axis, start, count).add_(near.view(torch.uint8))
    return replace(view, depth=depth * (shared > 1))


def filled(view: View) -> View:
    """Continue the main surface wherever nothing was seen. All that was seen stays."""
    layers, usual = _with_main_surface(view)
    layers = layers.where(layers[..., 3:, :, :] > 0, usual)
    return View(layers[..., :3, :, :], layers[..., 3, :, :], view.camera)


def isolated(view: View) -> View:
    """Keep only what stands out from the main surface. The rest takes its colour, and has no depth."""
    depth, usual = view.require_depth(), _with_main_surface(view)[1]
    height, tint = usual[..., 3, :, :] - depth, (view.rgb - usual[..., :3, :, :]).abs().amax(-3)
    kept = (depth > 0) & (height > -_FLOOR) & ((height.abs() > _RELIEF) | (tint > _TINT))
    return View(view.rgb.where(kept.unsqueeze(-3), usual[..., :3, :, :]), depth * kept, view.camera)


def _with_main_surface(view: View) -> tuple[Float[Tensor, "*b 4 h w"], Float[Tensor, "*b 4 1 1"]]:
    """Colour stacked on depth, and their medians over what is seen."""
    layers = torch.cat([view.rgb, view.require_depth().unsqueeze(-3)], dim=-3)
    step = 1 + view.size[0] // _SAMPLED
    sample = layers[..., ::step, ::step].flatten(-2)
    usual = sample.where(sample[..., 3:, :] > 0, torch.nan).nanmedian(-1).values.nan_to_num(0.0)
    return layers, usual[..., None, None]
