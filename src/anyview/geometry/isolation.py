"""Reduce a view to what stands out from its main surface, which looks the same from wherever it was seen."""

from dataclasses import replace

import torch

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


def isolated(view: View) -> View:
    """The main surface has the median colour and depth of what is seen."""
    depth = view.require_depth()
    layers = torch.cat([view.rgb, depth.unsqueeze(-3)], dim=-3)
    step = 1 + view.size[0] // _SAMPLED
    sample = layers[..., ::step, ::step].flatten(-2)
    usual = sample.where(sample[..., 3:, :] > 0, torch.nan).nanmedian(-1).values.nan_to_num(0.0)[..., None, None]
    height, tint = usual[..., 3, :, :] - depth, (view.rgb - usual[..., :3, :, :]).abs().amax(-3)
    kept = (depth > 0) & (height > -_FLOOR) & ((height.abs() > _RELIEF) | (tint > _TINT))
    return View(view.rgb.where(kept.unsqueeze(-3), usual[..., :3, :, :]), depth * kept, view.camera)
