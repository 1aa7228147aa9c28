"""Maps at the scales that a network with no pretraining learns from fastest."""

from jaxtyping import Float
from torch import Tensor


def as_colour(maps: Tensor) -> Tensor:
    """Half a metre either way spans what normalised colour does, and the far room is held to that."""
    return (maps * 4).clamp_(-2, 2)


def read_out(maps: Float[Tensor, "b c h w"], stride: int) -> Float[Tensor, "b c gh gw"]:
    """A map at the centres of a padded CNN's cells, in decimetres, with the far room held to a metre."""
    return (maps[..., ::stride, ::stride] * 10).clamp_(-10, 10)
