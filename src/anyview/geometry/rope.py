"""3D rotary positions: attention whose logits depend on where tokens are, relative to each other.

A token's table holds a (cos, sin) pair for each frequency and axis, and each pair turns two channels of its queries and
keys. A head gets all three axes of its own frequencies, so no pair straddles two heads.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from anyview.errors import AnyviewError, require_range

CODE = 6
"""The channels that one frequency takes: cos and sin of x, then of y, then of z."""

Table = Float[Tensor, "b n width"]
Heads = Float[Tensor, "b n heads d"]


class Rope3D(torch.nn.Module):
    """Makes the rotary tables of 3D positions.

    Frequency k of F is `base ** (-k / F) / length_scale` radians a metre. It has no weights.

    With `dealt`, the heads take the frequencies in turn, so each spans the range. Else a head's are consecutive.
    """

    def __init__(
        self, heads: int, head_size: int, length_scale: float = 1.0, base: float = 10_000.0, dealt: bool = True
    ) -> None:
        super().__init__()
        if head_size % CODE:
            raise AnyviewError(f"3D RoPE needs heads whose size is a multiple of {CODE}, not {head_size}.")
        require_range("The length scale in metres", length_scale, 1e-4, 1e4)
        self.width = heads * head_size
        count = self.width // CODE
        order = torch.arange(count, device="cpu")
        order = order.view(-1, heads).T.flatten() if dealt else order
        # A list rather than a buffer, which `module.to(torch.bfloat16)` would round.
        self._frequencies = [base ** (-k / count) / length_scale for k in order.tolist()]

    def forward(self, positions: Float[Tensor, "b n 3"], valid: Bool[Tensor, "b n"] | None = None) -> Table:
        """A token that is not `valid`, such as a word or a patch with no depth, gets the identity."""
        positions = positions.float() if valid is None else positions.float().where(valid.unsqueeze(-1), 0)
        frequencies = positions.new_tensor(self._frequencies).repeat_interleave(3)
        angles = torch.cat([positions] * len(self._frequencies), dim=-1) * frequencies
        return torch.view_as_real(torch.complex(angles.cos(), angles.sin())).flatten(-2)


def rotate(channels: Heads, table: Table | None) -> Heads:
    """Each adjacent pair (a, b) becomes (a cos - b sin, b cos + a sin), in float32. None is the identity."""
    if table is None:
        return channels
    pairs, turns = (
        torch.view_as_complex(x.contiguous().unflatten(-1, (-1, 2))) for x in (channels.flatten(-2).float(), table)
    )
    return torch.view_as_real(pairs * turns).reshape(channels.shape).to(channels.dtype)


def rope_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    query_table: Table | None = None,
    key_table: Table | None = None,
    mask: Tensor | None = None,
) -> Heads:
    """Compute attention in which queries and keys are turned by their positions' tables.

    `mask` is that of `scaled_dot_product_attention`. Values are not turned.

    Args:
        query: As `scaled_dot_product_attention` takes it, as are `key` and `value`.
        query_table: The queries' table from `Rope3D`. With None they are not turned, and likewise for `key_table`.
    """
    query, key, value = (x.transpose(1, 2) for x in (rotate(query, query_table), rotate(key, key_table), value))
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask).transpose(1, 2)
