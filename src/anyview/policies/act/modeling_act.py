"""ACT, whose backbone's features are fused with the geometry before they become tokens."""

from typing import Any

import torch
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.utils.constants import OBS_IMAGES
from torch import Tensor, nn

from anyview.encoders.fusion import build_fusion
from anyview.encoders.narrow import NarrowBackbone
from anyview.policies.act.configuration_act import AnyviewACTConfig
from anyview.policies.backbones import cnn_tower, load_resnet
from anyview.policies.host import Host


class AnyviewACTPolicy(Host, ACTPolicy):
    config_class = AnyviewACTConfig
    name = "anyview_act"
    config: AnyviewACTConfig
    model: Any

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, float]]:
        return super().forward(self.with_pictures(batch, from_dataset=True))

    @torch.no_grad()
    def predict_action_chunk(self, batch: dict[str, Tensor]) -> Tensor:
        return super().predict_action_chunk(self.with_pictures(batch))

    def _build(self, fresh: bool, **_: Any) -> None:
        if widths := self.config.narrow_widths:
            self.model.backbone = _FeatureMap(*NarrowBackbone(widths))
            self.model.encoder_img_feat_input_proj = nn.Conv2d(widths[-1], self.config.dim_model, 1)
        elif fresh and self.config.backbone_repo:
            load_resnet(list(self.model.backbone.children()), self.config.backbone_repo)

    def _attach_geometry(self) -> None:
        """The model gets finished features in place of images, so that a fusion can add tokens as a further image."""
        self._tower = cnn_tower(self.config, list(self.model.backbone.children()), self._pretrained)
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
