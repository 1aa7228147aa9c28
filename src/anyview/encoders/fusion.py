"""The ways in which a map joins an image tower. Each is written once, for every host."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from anyview.encoders import EncoderName, rays
from anyview.encoders.clouds import TOKEN_ENCODERS
from anyview.encoders.geometries import unstack
from anyview.encoders.pointmaps import LightEncoder, PointmapTower
from anyview.encoders.scaling import as_colour

Grid = Float[Tensor, "b d gh gw"]
EXTRA_TOKENS: tuple[EncoderName, ...] = ("tower-concat", "pose-token", "point-mlp", "point-transformer")
_RAY_SIDE = 256  # A vision transformer's rays are encoded at this size, whatever its images' is.


@dataclass(frozen=True, eq=False)
class Tower:
    """A host's image encoder, as fusion sees it. It holds the host's own modules and owns none."""

    trunk: nn.Module
    """From images to a grid of features."""
    stem: nn.Conv2d
    """The trunk's first convolution."""
    stride: int
    """The side of a token's cell, in pixels."""
    width: int
    """A token's width."""
    pretrained: bool
    connector: nn.Module | None = None
    """In a vision-language model, from the trunk's grid to the grid of tokens."""
    raw_metres: bool = True
    """Whether convolutions get maps in metres, as published, or else scaled like colour."""

    def whole(self) -> nn.Module:
        return self.trunk if self.connector is None else nn.Sequential(self.trunk, self.connector)

    def connect(self, features: Grid) -> Grid:
        return features if self.connector is None else self.connector(features)


class Fusion(nn.Module):
    convolves = True

    def forward(self, tower: Tower, stack: Float[Tensor, "b channels h w"]) -> list[Grid]:
        """The tokens of a stacked picture: the image's grid, then any further tokens as a grid of their own."""
        rgb, maps, valid = unstack(stack)
        if self.convolves and not tower.raw_metres:
            maps = as_colour(maps)
        if tower.connector is None:  # A CNN is fastest in this layout.
            rgb, maps = (x.contiguous(memory_format=torch.channels_last) for x in (rgb, maps))
        return self._fuse(tower, rgb, maps, valid)

    def _fuse(self, tower: Tower, rgb: Tensor, maps: Tensor, valid: Tensor) -> list[Grid]:
        raise NotImplementedError


class Early(Fusion):
    """The map is stacked onto the image. A pretrained stem keeps its colour filters and gains zero ones for the map."""

    def __init__(self, tower: Tower, channels: int) -> None:
        super().__init__()
        stem = tower.stem
        self.filters = nn.Conv2d(channels, stem.out_channels, stem.kernel_size, stem.stride, stem.padding, bias=False)  # type: ignore[arg-type]
        nn.init.normal_(self.filters.weight, std=0.0 if tower.pretrained else float(stem.weight.detach().std()))

    def _fuse(self, tower: Tower, rgb: Tensor, maps: Tensor, valid: Tensor) -> list[Grid]:
        extra = self.filters(maps)
        with tower.stem.register_forward_hook(lambda _, __, colour: colour + extra.to(colour.dtype)):
            return [tower.whole()(rgb)]


class Late(Fusion):
    def __init__(self, tower: Tower, channels: int) -> None:
        super().__init__()
        widths, width = list(rays.WIDTHS), tower.stem.out_channels
        if tower.connector is None:  # As deep as the CNN, so that the two grids coincide, and no wider.
            widths, width = [min(w, tower.width) for w in widths[: round(math.log2(tower.stride))]], tower.width
            widths[0] = min(widths[0], tower.stem.out_channels)
        self.encoder = rays.RayEncoder(channels, widths)
        self.merge = rays.LateFusion(width, widths[-1], normalise=tower.connector is not None)

    def _fuse(self, tower: Tower, rgb: Tensor, maps: Tensor, valid: Tensor) -> list[Grid]:
        if tower.connector is not None:
            maps = F.interpolate(maps, (_RAY_SIDE, _RAY_SIDE), mode="area")
        return [tower.connect(self.merge(tower.trunk(rgb), self.encoder(maps)))]


class Beside(Fusion):
    """The map has an encoder of its own, whose tokens are added to the image's or follow them."""

    def __init__(self, encoder: nn.Module, add: bool) -> None:
        super().__init__()
        self.encoder, self.add, self.convolves = encoder, add, isinstance(encoder, PointmapTower)

    def _fuse(self, tower: Tower, rgb: Tensor, maps: Tensor, valid: Tensor) -> list[Grid]:
        image = tower.whole()(rgb)
        if self.add and not valid.any():
            return [image]
        tokens = self.encoder(maps, valid).to(image.dtype)
        if self.add:
            return [image + tokens]
        tokens = tokens if tokens.ndim == 4 else tokens.mT.unsqueeze(2)
        return [image, tokens * valid.flatten(1).any(1)[:, None, None, None]]


def build_fusion(name: EncoderName, tower: Tower, channels: int) -> Fusion:
    match name:
        case "early":
            return Early(tower, channels)
        case "late":
            return Late(tower, channels)
        case "tower" | "tower-concat":
            return Beside(PointmapTower(tower.whole()), add=name == "tower")
        case "light":
            return Beside(LightEncoder(tower.width, tower.stride, channels), add=True)
    return Beside(TOKEN_ENCODERS[name](tower.width), add=False)
