"""The compact policy: a spotter on each picture, then an MLP to a chunk of actions."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor, nn

from anyview.encoders.clouds import TokenPool
from anyview.encoders.fusion import EXTRA_TOKENS
from anyview.encoders.geometries import Picture, unstack
from anyview.encoders.spatial_attention import AttentionReadout, SpatialAttentionEncoder
from anyview.episode import keys
from anyview.episode.batch import pointed_at
from anyview.policies.compact.configuration_compact import CompactConfig
from anyview.policies.host import ChunkHost


class CompactPolicy(ChunkHost, PreTrainedPolicy):
    """Action entries that take only two values, such as open and close, are classified and the rest regressed.

    Regressing a gripper's command leaves it halfway, and the arm then waits above the object for ever.
    """

    config_class = CompactConfig
    name = "anyview_compact"
    config: CompactConfig
    levels: Tensor

    def _build(self, fresh: bool, dataset_stats: dict[str, Any] | None = None, **_: Any) -> None:
        config = self.config
        channels, encoder, shape = (
            self.geometry.channels,
            config.geometry.encoder,
            (config.widths, config.maps, config.summary),
        )
        self.spotter = SpatialAttentionEncoder(0 if encoder in EXTRA_TOKENS else channels, *shape, encoder)
        self.apart: SpatialAttentionEncoder | TokenPool | None = None
        """Reads the map, where the colour's spotter does not."""
        if encoder == "tower-concat":
            self.apart = SpatialAttentionEncoder(channels, *shape)
        elif encoder in EXTRA_TOKENS:
            self.apart = TokenPool(encoder, config.widths[0], config.maps)
        width = self.spotter.width + (0 if self.apart is None else self.apart.width)
        state = 0 if config.robot_state_feature is None else config.robot_state_feature.shape[0]
        actions = config.output_features[keys.ACTION].shape[0]
        self.head = nn.Sequential(
            nn.Linear(len(config.image_features) * width + state, config.hidden),
            nn.SiLU(),
            nn.Linear(config.hidden, config.hidden),
            nn.SiLU(),
            nn.Linear(config.hidden, config.hidden),
            nn.SiLU(),
            nn.Linear(config.hidden, config.chunk_size * actions),
        )
        self._dataset_levels = None if dataset_stats is None else _two_levels(dataset_stats[keys.ACTION])
        self.register_buffer("levels", torch.zeros(2, actions))
        self.reset()

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, float]]:
        # The levels are normalised, so a checkpoint's hold only until it trains on another dataset.
        if self.training and self._dataset_levels is not None:
            self.levels.copy_(self._dataset_levels)
        pictures = list(self.pictures(batch, from_dataset=True).values())
        output, spots = self._run(batch, pictures)
        start, size = self._anchor(batch)
        target = (batch[keys.ACTION].reshape(output.shape) - start) / size
        low, high = self.levels
        errors = torch.where(
            high > low,
            F.binary_cross_entropy_with_logits(output, (target > (low + high) / 2).float(), reduction="none"),
            (output - target).abs(),
        )
        real = ~batch[keys.ACTION_IS_PAD]
        losses = {"action_loss": (errors.mean(2) * real).sum() / real.numel()}
        loss = losses["action_loss"]
        if self.config.aux_weight and keys.GRASP_POINT in batch:
            each = [
                SpatialAttentionEncoder.pointing_loss(spot, pointed_at(batch, spot.picture.arm)[:, : self.config.maps])
                for spot in spots
            ]
            losses["aux_loss"] = torch.stack(each).mean()
            loss = loss + self.config.aux_weight * losses["aux_loss"]
        return loss, {name: value.item() for name, value in losses.items()}

    @torch.no_grad()
    def predict_action_chunk(self, batch: dict[str, Tensor], **_: Any) -> Tensor:
        self.eval()
        output = self._run(batch, list(self.pictures(batch).values()))[0]
        low, high = self.levels
        start, size = self._anchor(batch)
        return torch.where(high > low, torch.where(output > 0, high, low), output) * size + start

    def _anchor(self, batch: dict[str, Tensor]) -> tuple[Tensor | float, Tensor | float]:
        """What the head's output is measured from, (b 1 action), and its unit."""
        if not self.config.anchors:
            return 0.0, 1.0
        state, count = batch[keys.STATE].flatten(1).float(), self.levels.shape[1]
        entries, sources, scales, offsets, moves = state.new_tensor(self.config.anchors).T
        start, size = state.new_zeros(len(state), count), state.new_ones(count)
        start[:, entries.long()], size[entries.long()] = state[:, sources.long()] * scales + offsets, moves
        return start[:, None], size

    def _run(self, batch: dict[str, Tensor], pictures: list[Picture]) -> tuple[Tensor, list[AttentionReadout]]:
        spots = [self.spotter(x if self.apart is None else Picture(x.rgb, x.camera)) for x in pictures]
        if isinstance(self.apart, SpatialAttentionEncoder):
            spots += [self.apart(replace(x, rgb=torch.zeros_like(x.rgb))) for x in pictures]
        inputs = [spot.features for spot in spots]
        if isinstance(self.apart, TokenPool):
            inputs += [self.apart(*unstack(x.stacked())[1:]) for x in pictures]
        if self.config.robot_state_feature is not None:
            state, noise = batch[keys.STATE].reshape(len(inputs[0]), -1), self.config.state_noise
            inputs.append(state + noise * torch.randn_like(state) if self.training and noise else state)
        with torch.autocast(inputs[0].device.type, enabled=False):  # bfloat16 would round positions by millimetres.
            output = self.head(torch.cat(inputs, dim=1))
        return output.unflatten(1, (self.config.chunk_size, -1)), spots


def _two_levels(stats: dict[str, Any]) -> Tensor:
    """The normalised low and high value of each entry that takes just two, and zeros for the others.

    By the Bhatia-Davis inequality, the variance equals (max - mean)(mean - min) for those entries and no others.
    """
    low, high, mean, std = (torch.as_tensor(stats[name]).double() for name in ("min", "max", "mean", "std"))
    two_valued = (std > 0) & (std**2 > 0.999 * (high - mean) * (mean - low))
    return torch.where(two_valued, (torch.stack([low, high]) - mean) / std, 0.0).float()
