"""Where a picture's tokens are in the robot's frame."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Places:
    """Tokens' positions in metres, which are zero where they are not valid."""

    points: Float[Tensor, "b n 3"]
    valid: Bool[Tensor, "b n"]

    def with_summary(self) -> Places:
        """With a first token more, at the mean of the others."""
        count = self.valid.sum(1, keepdim=True)
        mean = self.points.sum(1, keepdim=True) / count.clamp(min=1).unsqueeze(2)
        return Places(torch.cat([mean, self.points], dim=1), torch.cat([count > 0, self.valid], dim=1))

    def __getitem__(self, index: Any) -> Places:
        return Places(self.points[index], self.valid[index])


def place_tokens(points: Float[Tensor, "b 3 h w"], valid: Bool[Tensor, "b h w"], grid: tuple[int, int]) -> Places:
    """For each cell of `grid`, row by row, the valid pixel that is nearest to its centre.

    An average would lie in the air wherever a cell spans two surfaces.
    """
    down, across = (
        ((torch.arange(pixels, device=valid.device) + 0.5) * (cells / pixels) % 1 - 0.5) ** 2
        for pixels, cells in zip(valid.shape[1:], grid, strict=True)
    )
    nearness, pixel = F.adaptive_max_pool2d_with_indices(valid * (1 - down.unsqueeze(1) - across), grid)
    picked = points.flatten(2).gather(2, pixel.flatten(1).unsqueeze(1).expand(-1, 3, -1))
    return Places(picked.mT.contiguous(), nearness.flatten(1) > 0)
