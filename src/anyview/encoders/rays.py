"""Late fusion of Plücker rays with a pretrained encoder's features."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

WIDTHS = (64, 128, 256, 512, 512)


class RayEncoder(nn.Sequential):
    """The published ray CNN: bias-free convolutions that each halve the image, as a ResNet's stages do."""

    def __init__(self, channels: int = 6, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        for i, pair in enumerate(pairwise([channels, *widths])):
            side = 3 if i else 7
            convolution = nn.Conv2d(*pair, side, 2, side // 2, bias=False)
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            self.extend([convolution, nn.ReLU(inplace=True)])


class LateFusion(nn.Module):
    """Concatenates ray features to the image's, and projects back to the image's width.

    `normalise` is the published form for a vision transformer: the ray features are widened to match, and each
    stream passes a LayerNorm. The projection starts by passing the image through, so pretrained features survive.
    """

    def __init__(self, width: int, ray_width: int, normalise: bool = False) -> None:
        super().__init__()
        self.widen = nn.Conv2d(ray_width, width, 1) if normalise else None
        self.merge = nn.Linear(width + (width if normalise else ray_width), width)
        nn.init.eye_(self.merge.weight)
        nn.init.zeros_(self.merge.bias)

    def forward(self, image: Float[Tensor, "b d h w"], rays: Float[Tensor, "b r rh rw"]) -> Float[Tensor, "b d h w"]:
        rays = rays if self.widen is None else self.widen(rays)  # It commutes with the pooling, and is cheaper first.
        streams = [
            x.movedim(1, -1).float() for x in (image, F.adaptive_avg_pool2d(rays, (image.shape[2], image.shape[3])))
        ]
        if self.widen is not None:
            streams = [F.layer_norm(x, x.shape[-1:]) for x in streams]
        return self.merge(torch.cat(streams, dim=-1)).movedim(-1, 1).to(image.dtype)
