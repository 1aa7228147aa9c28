"""A narrow image backbone, with which ACT and Diffusion Policy learn on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


class NarrowBackbone(nn.Sequential):
    """A convolution that halves the image for each width, then one more. No norm, which would erase a map's metres."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        for i, pair in enumerate(pairwise([3, *widths, widths[-1]])):
            convolution = nn.Conv2d(*pair, 3, 2 if i < len(widths) else 1, 1)
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            nn.init.zeros_(convolution.get_parameter("bias"))
            self.extend([convolution, nn.ReLU(inplace=True)])
