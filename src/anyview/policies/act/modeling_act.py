"""ACT, whose backbone's features are fused with the geometry before they become tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.utils.constants import OBS_IMAGES
from torch import Tensor, nn

from anyview.encoders.fusion import build_fusion
from anyview.encoders.narrow import NarrowBackbone
from anyview.encoders.pointing import pointing_loss
from anyview.episode import keys
from anyview.episode.batch import pointed_at
from anyview.policies.act.configuration_act import AnyviewACTConfig
from anyview.policies.backbones import cnn_tower, load_resnet
from anyview.policies.host import Host, stacked_into

_LEAST_WEIGHT = 1e-12


class AnyviewACTPolicy(Host, ACTPolicy):
    config_class = AnyviewACTConfig
    name = "anyview_act"
    config: AnyviewACTConfig
    model: Any

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, float]]:
        pictures = self.pictures(batch, from_dataset=True)
        if not self.config.aux_weight or keys.GRASP_POINT not in batch:
            return super().forward(stacked_into(batch, pictures))
        with self._watching() as (grids, weights):
            loss, parts = super().forward(stacked_into(batch, pictures))
        # The images' tokens come last. Each picture's own grid is followed by any that its fusion adds.
        cells = [grid.numel() for grid in grids]
        attention = weights[0][:, :2, :, -sum(cells) :].float().mean(2).clamp(min=_LEAST_WEIGHT).log()
        maps = [x.unflatten(2, grid) for x, grid in zip(attention.split(cells, dim=2), grids, strict=True)]
        each = [
            pointing_loss(own, picture, pointed_at(batch, picture.arm)[:, :2], self._tower.stride)
            for own, picture in zip(maps[:: len(maps) // len(pictures)], pictures.values(), strict=True)
        ]
        aux_loss = torch.stack(each).mean()
        parts |= {"action_loss": loss.item(), "aux_loss": aux_loss.item()}
        return loss + self.config.aux_weight * aux_loss, parts

    @torch.no_grad()
    def predict_action_chunk(self, batch: dict[str, Tensor]) -> Tensor:
        return super().predict_action_chunk(self.with_pictures(batch))

    @contextmanager
    def _watching(self) -> Iterator[tuple[list[torch.Size], list[Tensor]]]:
        """Collects the size of each grid of tokens, and the first decoder layer's attention, (b heads steps tokens)."""
        grids: list[torch.Size] = []
        weights: list[Tensor] = []
        attention, by_head = self.model.decoder.layers[0].multihead_attn, {"average_attn_weights": False}
        with (
            self.model.encoder_img_feat_input_proj.register_forward_hook(lambda _, __, x: grids.append(x.shape[2:])),
            attention.register_forward_pre_hook(lambda _, args, kwargs: (args, kwargs | by_head), with_kwargs=True),
            attention.register_forward_hook(lambda _, __, output: weights.append(output[1])),
        ):
            yield grids, weights

    def _build(self, fresh: bool, **_: Any) -> None:
        if widths := self.config.narrow_widths:
            self.model.backbone = _FeatureMap(*NarrowBackbone(widths))
            self.model.encoder_img_feat_input_proj = nn.Conv2d(widths[-1], self.config.dim_model, 1)
        elif fresh and self.config.backbone_repo:
            load_resnet(list(self.model.backbone.children()), self.config.backbone_repo)
        self._tower = cnn_tower(self.config, list(self.model.backbone.children()), self._pretrained)
        if self.config.token_places:
            self.model.encoder_img_feat_input_proj.register_forward_hook(self._add_places)

    def _add_places(self, _: nn.Module, __: object, tokens: Tensor) -> Tensor:
        return tokens + self.model.encoder_cam_feat_pos_embed(tokens).to(tokens.dtype)

    def _attach_geometry(self) -> None:
        """The model gets finished features in place of images, so that a fusion can add tokens as a further image."""
        self.geometry_fusion = build_fusion(self.config.geometry.encoder, self._tower, self.geometry.channels)
        self.model.register_forward_pre_hook(self._embed)
        self.model.backbone.forward = _as_feature_map

    def _embed(self, _: nn.Module, arguments: tuple[dict[str, Any]]) -> dict[str, Any]:
        (batch,) = arguments
        return batch | {
            OBS_IMAGES: [grid for stack in batch[OBS_IMAGES] for grid in self.geometry_fusion(self._tower, stack)]
        }


class _FeatureMap(nn.Sequential):
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return _as_feature_map(super().forward(images.contiguous(memory_format=torch.channels_last)))


def _as_feature_map(features: Tensor) -> dict[str, Tensor]:
    return {"feature_map": features}
