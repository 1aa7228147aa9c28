"""The transformer layer of the flow."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from anyview.geometry.rope import Table, rope_attention


class Layer(nn.Module):
    """Attention, then an MLP. A condition, if there is one, enters each through an adaptive layer norm."""

    def __init__(self, width: int, heads: int, conditioned: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))
        if conditioned:
            self.modulation = nn.Linear(width, 4 * width)
            nn.init.zeros_(self.modulation.weight)
            nn.init.zeros_(self.modulation.bias)

    def forward(
        self,
        tokens: Float[Tensor, "b draws n d"],
        condition: Float[Tensor, "b draws d"] | None = None,
        table: Table | None = None,
        context: Float[Tensor, "b m d"] | None = None,
        context_table: Table | None = None,
        mask: Bool[Tensor, "b m"] | None = None,
    ) -> Float[Tensor, "b draws n d"]:
        """Every draw attends to the one `context`, or without it to itself. `table` has a row for each of `tokens`."""
        changes = [None] * 4 if condition is None else self.modulation(condition).unsqueeze(2).chunk(4, dim=3)
        asking = _normalise(tokens, *changes[:2])
        if context is None:
            context = asking = asking.flatten(0, 1)
            context_table = table = None if table is None else table.flatten(0, 1)
        else:
            asking, table = asking.flatten(1, 2), None if table is None else table.flatten(1, 2)
        parts = [x.unflatten(2, (self.heads, -1)) for x in (self.query(asking), self.key(context), self.value(context))]
        if tokens.is_cpu:  # With heads this small, a CPU attends three times faster in float32 than in bfloat16.
            parts = [x.float() for x in parts]
        query, key, value = parts
        with torch.autocast("cpu", enabled=False):
            answer = rope_attention(
                query, key, value, table, context_table, None if mask is None else mask[:, None, None]
            )
        tokens = tokens + self.out(answer.flatten(2)).view_as(tokens)
        return tokens + self.mlp(_normalise(tokens, *changes[2:]))


def _normalise(tokens: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    normal = F.layer_norm(tokens, tokens.shape[-1:])
    return normal if scale is None or shift is None else shift.addcmul(normal, 1 + scale)
