"""Keypoints that know where they are in the robot's frame."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from anyview.encoders.scaling import read_out


class KeypointGeometry(nn.Module):
    """Ours, not from the papers: what the map holds under each keypoint of a spatial softmax. It starts as a no-op.

    A spatial softmax keeps only where in the image a feature is, so it drops the metres that fusion has added.
    """

    def __init__(self, keypoints: int, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.out = nn.Linear(keypoints * channels, width, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, logits: Float[Tensor, "b k gh gw"], maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b d"]:
        with torch.autocast(logits.device.type, enabled=False):
            return self.out(
                (logits.float().flatten(2).softmax(2) @ read_out(maps, self.stride).flatten(2).mT).flatten(1)
            )
