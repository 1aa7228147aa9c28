"""Encoders whose output is added to an image tower's tokens, cell for cell."""

import copy

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

_SAMPLES = 4  # Along each side of a token's cell.
_SCALES = (1.0, 4.0, 16.0)  # Per metre: the room, the workspace, and the last centimetres.


class PointmapTower(nn.Module):
    """The published encoder: a trainable copy of the image tower, fed raw metres. Build it after the weights load."""

    def __init__(self, image_tower: nn.Module) -> None:
        super().__init__()
        self.tower = copy.deepcopy(image_tower).float().requires_grad_().train()

    def forward(self, points: Float[Tensor, "b 3 h w"], valid: Bool[Tensor, "b h w"]) -> Tensor:
        """Tokens in the image tower's own shape. A view with no valid pixel gives zeros."""
        tokens = self.tower(points)
        return tokens * valid.flatten(1).any(1).reshape(-1, *[1] * (tokens.ndim - 1))


class LightEncoder(nn.Module):
    """Ours, not from the papers: a small MLP over a few points of each token's cell. It starts as an exact no-op.

    `stride` is the side of a cell in pixels, and `width` the tokens' width.
    """

    def __init__(self, width: int, stride: int, channels: int = 3) -> None:
        super().__init__()
        self.stride, hidden = stride, min(256, 2 * width)
        last = nn.Linear(hidden, width)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(nn.Linear((channels * len(_SCALES) + 1) * _SAMPLES**2, hidden), nn.GELU(), last)

    def forward(self, points: Float[Tensor, "b c h w"], valid: Bool[Tensor, "b h w"]) -> Float[Tensor, "b d gh gw"]:
        """A cell that hangs over the image's edge counts, as in a padded CNN. One with no valid sample gives zeros."""
        rows, columns = (self._sampled(n, points.device) for n in points.shape[-2:])
        points, valid = points[:, :, rows[:, None], columns], valid[:, None, rows[:, None], columns]
        layers = torch.cat([*((points * scale).tanh() for scale in _SCALES), valid], dim=1)
        tokens = self.layers(F.pixel_unshuffle(layers, _SAMPLES).movedim(1, -1)).movedim(-1, 1)
        return tokens * F.max_pool2d(valid.to(tokens.dtype), _SAMPLES)

    def _sampled(self, pixels: int, device: torch.device) -> Tensor:
        count = -(-pixels // self.stride) * _SAMPLES
        return ((torch.arange(count, device=device) + 0.5) * (self.stride / _SAMPLES)).long().clamp(max=pixels - 1)
