"""3D RoPE in the cross-attention of GR00T's action head, as a diffusers attention processor. It serves N1.5 to N1.7."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from anyview.encoders.corrections import GripperHead, build_correction
from anyview.encoders.geometries import GeometryConfig
from anyview.encoders.tokens import Places
from anyview.errors import AnyviewError
from anyview.geometry.rope import Rope3D, Table, rope_attention

_BASE = 100.0
_HIDDEN = 128


@dataclass(eq=False)
class Placement:
    """Where one batch's tokens are. The DiT's blocks pass no arguments on, so this is kept aside while they run."""

    views: Sequence[Places]
    image_mask: Bool[Tensor, "b n"]
    """Which of the backbone's tokens are the views', in order."""
    gripper: Float[Tensor, "b 3"]
    action_tokens: int
    summaries: Tensor = field(init=False)
    queries: Table = field(init=False)
    plain: list[Table] = field(init=False)
    keys: Table | None = None


class DitRope(nn.Module):
    """Action tokens stand at the gripper and image tokens on the scene. Text and state keep the identity."""

    def __init__(self, dit: Any, geometry: GeometryConfig, length_scale: float = 1.0) -> None:
        super().__init__()
        heads, size, width = dit.config.num_attention_heads, dit.config.attention_head_dim, dit.inner_dim
        self.rope = Rope3D(heads, size, length_scale, _BASE, dealt=False)
        self.geometry = geometry
        blocks = [block for i, block in enumerate(dit.transformer_blocks) if _sees_images(dit, i)]
        features = blocks[0].attn1.cross_attention_dim
        if geometry.per_layer:
            self.register = nn.Linear(features, width)
        if geometry.correction is not None:
            summary = width if geometry.per_layer else features
            self.correction = build_correction(geometry.correction, summary, _HIDDEN, self.rope, spread=0.0)
        if geometry.gripper_head:
            self.gripper_head = GripperHead(features, _HIDDEN)
        self._placement: Placement | None = None
        dit.register_forward_pre_hook(self._begin, with_kwargs=True)
        for block in blocks:
            block.attn1.set_processor(RopeAttnProcessor(self, first=block is blocks[0]))

    @contextmanager
    def placed(self, placement: Placement) -> Iterator[None]:
        if (placement.image_mask.sum(1) != sum(view.valid.shape[1] for view in placement.views)).any():
            raise AnyviewError("GR00T's backbone has another number of image tokens than its pictures have cells.")
        self._placement = placement
        try:
            yield
        finally:
            self._placement = None

    def tables(self, tokens: Float[Tensor, "b n d"], first: bool) -> tuple[Table, Table]:
        """The queries' and the keys', for a block whose input is `tokens`."""
        now = self._now()
        if self.geometry.per_layer:
            return now.queries, self._key_table(None if first else tokens[:, : len(now.views)])
        if now.keys is None:
            now.keys = self._key_table(None if self.geometry.correction is None else now.summaries)
        return now.queries, now.keys

    def _begin(self, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        now, tokens = self._now(), kwargs["hidden_states"]
        if now.keys is None:
            images = kwargs["encoder_hidden_states"][now.image_mask].unflatten(0, (len(tokens), -1))
            means = [part.mean(1) for part in images.split([view.valid.shape[1] for view in now.views], dim=1)]
            now.summaries = F.layer_norm(torch.stack(means, dim=1), images.shape[2:])
            now.plain = [self.rope(view.points) for view in now.views]
        if self.geometry.per_layer:  # The registers go first, because GR00T reads its actions from the end.
            tokens = torch.cat([self.register(now.summaries.to(self.register.weight)).to(tokens), tokens], dim=1)
        at_gripper = now.gripper.unsqueeze(1).expand(-1, now.action_tokens, -1)
        now.queries = self.rope(F.pad(at_gripper, (0, 0, tokens.shape[1] - now.action_tokens, 0)))
        return args, kwargs | {"hidden_states": tokens}

    def _key_table(self, summaries: Float[Tensor, "b views d"] | None) -> Table:
        now = self._now()
        tables = now.plain
        if summaries is not None:
            corrections = self.correction(summaries.flatten(0, 1)).unflatten(0, summaries.shape[:2]).unbind(1)
            tables = list(map(self.correction.correct, corrections, now.views, tables))
        identity = self.rope(now.gripper.new_zeros(1, 1, 3)).expand(*now.image_mask.shape, -1)
        return identity.index_put((now.image_mask,), torch.cat(tables, dim=1).flatten(0, 1))

    def _now(self) -> Placement:
        if self._placement is None:
            raise AnyviewError("This DiT has 3D RoPE, so it must run inside DitRope.placed.")
        return self._placement


class RopeAttnProcessor:
    """Takes the place of diffusers' `AttnProcessor2_0`."""

    def __init__(self, rope: DitRope, first: bool) -> None:
        self._rope, self._first = rope, first

    def __call__(
        self, attn: Any, hidden_states: Tensor, encoder_hidden_states: Tensor, attention_mask: Tensor | None = None
    ) -> Tensor:
        parts = attn.to_q(hidden_states), attn.to_k(encoder_hidden_states), attn.to_v(encoder_hidden_states)
        query, key, value = (x.unflatten(2, (attn.heads, -1)) for x in parts)
        mask = None if attention_mask is None else attention_mask[:, None, None]
        answer = rope_attention(query, key, value, *self._rope.tables(hidden_states, self._first), mask)
        return attn.to_out[1](attn.to_out[0](answer.flatten(2)))


def _sees_images(dit: Any, block: int) -> bool:
    """N1.5 attends to text and images together. Later versions take turns, starting with text."""
    attends_to_itself = dit.config.interleave_self_attention and block % 2 == 1
    turns = getattr(dit, "attend_text_every_n_blocks", None)
    return not attends_to_itself and (turns is None or block % (2 * turns) != 0)
