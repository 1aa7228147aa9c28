"""The auxiliary loss, which shows attention where to look."""

import torch
from jaxtyping import Float
from torch import Tensor

from anyview.encoders.geometries import Picture


def pointing_loss(
    log_attention: Float[Tensor, "b n h w"], picture: Picture, points: Float[Tensor, "b n 3"], stride: int
) -> Tensor:
    """Cross-entropy between each map and the pixel of its base-frame point, where that is in the picture.

    The maps' cells are those of a padded CNN, centred on every `stride`-th pixel from the first.
    """
    if picture.camera is None:  # A camera with neither depth nor calibration, beside others that have them.
        return points.new_zeros(())
    pixels, depth = picture.camera.project(points)
    height, width = log_attention.shape[-2:]
    across, down = (
        (1 - (torch.arange(n, device=pixels.device) - pixels[..., i, None] / stride).abs()).clamp(min=0).nan_to_num(0.0)
        for i, n in enumerate((width, height))
    )
    target = (down * (depth > 0).unsqueeze(2)).unsqueeze(3) * across.unsqueeze(2)
    if picture.valid is not None:
        target = target * picture.valid[:, None, ::stride, ::stride]
    return -(target * log_attention).sum((1, 2, 3)).mean()
