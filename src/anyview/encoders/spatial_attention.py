"""A small convolutional encoder whose read-out says where things are."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from anyview.encoders import EncoderName
from anyview.encoders.geometries import Picture
from anyview.encoders.pointing import pointing_loss
from anyview.encoders.scaling import as_colour, read_out

_MASKED = -1e4


@dataclass(frozen=True, eq=False)
class AttentionReadout:
    features: Float[Tensor, "b d"]
    scores: Float[Tensor, "b maps cells+1"]
    """Each map's logits: one for each cell of `grid`, then one for nothing."""
    grid: torch.Size
    picture: Picture


class SpatialAttentionEncoder(nn.Module):
    """Attention maps, each of which pools the raw geometry under it as well as learned features.

    Pooling the raw values is what makes it learn in minutes: a map that finds the object yields the object's XYZ,
    or its ray, or with no geometry its pixel. The geometry also enters the features: `early`, stacked on the colour,
    or through convolutions of its own, whose output is added to the colour's (`tower`) or set beside it (`late`).
    """

    def __init__(
        self, channels: int, widths: tuple[int, int, int], maps: int, summary: int, encoder: EncoderName = "early"
    ) -> None:
        super().__init__()
        self.encoder = encoder if channels else "early"
        self.stem, self.context = _convolutions(3 + channels * (self.encoder == "early"), widths)
        if self.encoder != "early":
            self.map_stem, self.map_context = _convolutions(channels, widths)
        fine, _, coarse = (width * (2 if self.encoder == "late" else 1) for width in widths)
        self.fine_logits = nn.Conv2d(fine, maps, 1)
        self.coarse_logits = nn.Conv2d(coarse, maps, 1)
        self.summary = nn.Conv2d(coarse, summary, 1)
        # Attention may also rest on nothing, so that a hidden object reads as hidden and not as somewhere else.
        self.nothing = nn.Parameter(torch.zeros(maps, 1))
        self.width = maps * ((channels or 2) + 1 + summary)

    def forward(self, picture: Picture) -> AttentionReadout:
        fine, coarse = self._features(picture)
        logits = self.fine_logits(fine) + F.interpolate(self.coarse_logits(coarse), fine.shape[-2:])
        summary = self.summary(coarse)

        with torch.autocast(logits.device.type, enabled=False):
            logits = logits.float().contiguous() * 4
            if picture.valid is not None:
                valid = picture.valid[:, None, ::2, ::2]  # A picture with no depth at all is still read for its colour.
                logits = logits + _MASKED * (~valid & valid.any((2, 3), keepdim=True))
            scores = torch.cat([logits.flatten(2), self.nothing.expand(len(logits), -1, -1)], dim=2)
            weights = scores.softmax(2)
            attention = weights[..., :-1]
            places = attention @ _coordinates(picture).flatten(2).mT
            blocks = F.adaptive_avg_pool2d(attention.reshape(logits.shape), (coarse.shape[2], coarse.shape[3])).flatten(
                2
            )
            looks = blocks @ summary.float().flatten(2).mT * (attention.shape[-1] / blocks.shape[-1])
        features = torch.cat([places, weights[..., -1:], looks], dim=2).flatten(1)
        return AttentionReadout(features, scores, logits.shape[-2:], picture)

    def _features(self, picture: Picture) -> Sequence[Tensor]:
        layers = [picture.rgb * 4 - 2] + ([] if picture.map is None else [as_colour(picture.map)])
        if self.encoder == "early":
            return _convolve(self.stem, self.context, torch.cat(layers, dim=1))
        streams = _convolve(self.stem, self.context, layers[0]), _convolve(self.map_stem, self.map_context, layers[1])
        return [torch.cat([a, b], dim=1) if self.encoder == "late" else a + b for a, b in zip(*streams, strict=True)]

    @staticmethod
    def pointing_loss(spots: AttentionReadout, points: Float[Tensor, "b n 3"]) -> Tensor:
        """That of the first maps."""
        log_attention = spots.scores[:, : points.shape[1]].log_softmax(2)[..., :-1]
        return pointing_loss(log_attention.unflatten(2, spots.grid), spots.picture, points, stride=2)


def _convolutions(channels: int, widths: tuple[int, int, int]) -> tuple[nn.Module, nn.Module]:
    """The stem, which halves the image, and what follows it."""
    fine, middle, coarse = widths
    shapes = [(channels, fine, 3, 2), (fine, middle, 3, 2), (middle, coarse, 3, 2), (coarse, coarse, 3, 1)]
    layers = [layer for shape in shapes for layer in (nn.Conv2d(*shape, padding=1), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:2]), nn.Sequential(*layers[2:])


def _convolve(stem: nn.Module, context: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
    fine = stem(image.contiguous(memory_format=torch.channels_last))
    return fine, context(fine)


def _coordinates(picture: Picture) -> Float[Tensor, "#b c h w"]:
    """What the attention pools, at each of the stem's cells: the map, or else the place in the image."""
    if picture.map is not None:
        return read_out(picture.map, 2)
    axes = (torch.linspace(-3, 3, n, device=picture.rgb.device)[::2] for n in picture.rgb.shape[-2:])
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).unsqueeze(0)
