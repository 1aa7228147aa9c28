"""Maps at the scales that a network with no pretraining learns from fastest."""

from jaxtyping import Float
from torch import Tensor


def as_colour(maps: Tensor) -> Tensor:
    """Squashed smoothly into the range of normalised colour: fine near the origin, and nowhere cut off."""
    return maps / (0.5 * maps.abs()).add_(0.2)


def read_out(maps: Float[Tensor, "b c h w"], stride: int) -> Float[Tensor, "b c gh gw"]:
    """A map at the centres of a padded CNN's cells, in decimetres, with the far room held to 1.5 m."""
    return (maps[..., ::stride, ::stride] * 10).clamp_(-15, 15)
