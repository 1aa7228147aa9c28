"""Diffusion Policy, whose backbone's features are fused with the geometry before they are pooled to keypoints.

Its own history queue and random crop act on the stacked pictures, so they treat colour and geometry alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy, SpatialSoftmax
from lerobot.utils.constants import OBS_IMAGES
from torch import Tensor, nn

from anyview.encoders.fusion import Tower, build_fusion
from anyview.encoders.geometries import unstack
from anyview.encoders.keypoints import KeypointGeometry
from anyview.encoders.narrow import NarrowBackbone
from anyview.policies.backbones import cnn_tower, load_resnet
from anyview.policies.diffusion.configuration_diffusion import AnyviewDiffusionConfig
from anyview.policies.host import Host


class AnyviewDiffusionPolicy(Host, DiffusionPolicy):
    config_class = AnyviewDiffusionConfig
    name = "anyview_diffusion"
    config: AnyviewDiffusionConfig
    diffusion: Any

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, None]:
        return super().forward(self.with_pictures(batch, from_dataset=True))

    @torch.no_grad()
    def select_action(self, batch: dict[str, Tensor], *, noise: Tensor | None = None) -> Tensor:
        return super().select_action(self.with_pictures(batch), noise=noise)

    @torch.no_grad()
    def predict_action_chunk(self, batch: dict[str, Tensor], *, noise: Tensor | None = None) -> Tensor:
        from_select_action = OBS_IMAGES in batch
        return super().predict_action_chunk(batch if from_select_action else self.with_pictures(batch), noise=noise)

    def _encoders(self) -> list[Any]:
        encoders = self.diffusion.rgb_encoder
        return list(encoders) if isinstance(encoders, nn.ModuleList) else [encoders]

    def _build(self, fresh: bool, **_: Any) -> None:
        config = self.config
        for encoder in self._encoders():
            if config.narrow_widths:
                encoder.backbone = NarrowBackbone(config.narrow_widths)
                size = config.crop_shape or next(iter(config.image_features.values())).shape[1:]
                shape = encoder.backbone(torch.zeros(3, *size)).shape
                encoder.pool = SpatialSoftmax(shape, config.spatial_softmax_num_keypoints)
            elif fresh and config.backbone_repo:
                load_resnet(list(encoder.backbone), config.backbone_repo)

    def _attach_geometry(self) -> None:
        for encoder in self._encoders():
            tower = cnn_tower(self.config, list(encoder.backbone), self._pretrained)
            encoder.geometry_fusion = build_fusion(self.config.geometry.encoder, tower, self.geometry.channels)
            encoder.backbone.forward = partial(_embed, encoder, tower)
            if self.config.keypoint_geometry:
                sizes = self.config.spatial_softmax_num_keypoints, self.geometry.channels, encoder.feature_dim
                encoder.geometry_fusion.read_out = KeypointGeometry(*sizes, tower.stride)
                encoder.forward = partial(_with_keypoint_geometry, encoder, encoder.forward)

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The keypoints' coordinate grid follows from the picture's size and is not learned."""
        return weights | {key: value for key, value in self.state_dict().items() if key.endswith("pos_grid")}


def _embed(encoder: Any, tower: Tower, stack: Tensor) -> Tensor:
    return encoder.geometry_fusion(tower, stack)[0]


def _with_keypoint_geometry(encoder: Any, encode: Callable[[Tensor], Tensor], stack: Tensor) -> Tensor:
    seen: dict[str, Tensor] = {}
    with (
        encoder.backbone.register_forward_pre_hook(lambda _, inputs: seen.update(cropped=inputs[0])),
        encoder.pool.nets.register_forward_hook(lambda _, __, logits: seen.update(logits=logits)),
    ):
        features = encode(stack)
    return features + encoder.geometry_fusion.read_out(seen["logits"], unstack(seen["cropped"])[1])
