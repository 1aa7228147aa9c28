"""π0.5. Rays join before its projector; a pointmap tower copies SigLIP with the projector."""

import re
from typing import Any

import torch
from lerobot.policies.pi05.modeling_pi05 import PI05Policy
from torch import Tensor

from anyview.policies.pi05.configuration_pi05 import AnyviewPI05Config
from anyview.policies.vla import Images, VlaHost


class AnyviewPI05Policy(VlaHost, PI05Policy):
    config_class = AnyviewPI05Config
    name = "anyview_pi05"
    _fix_pytorch_state_dict_keys: Any

    @torch.no_grad()
    def predict_action_chunk(self, batch: dict[str, Tensor], **kwargs: Any) -> Tensor:
        return super().predict_action_chunk(self.with_pictures(batch), **kwargs)

    def _preprocess_images(self, batch: dict[str, Tensor]) -> Images:
        return self._fit_stacks(batch, super()._preprocess_images)

    def _attach_geometry(self) -> None:
        owner = self.model.paligemma_with_expert
        vlm = owner.paligemma.model
        self._take_over(owner, vlm.vision_tower, vlm.multi_modal_projector, 1, vlm.config.vision_config.projection_dim)

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Checkpoints converted from openpi name some weights otherwise, and lack the prefix.

        Those written under LeRobot 0.6 have one more level of names in the vision tower and in its copies.
        """
        own = self.state_dict()
        weights = {re.sub(r"(vision_tower|vision_model)\.vision_model\.", r"\1.", key): x for key, x in weights.items()}
        if weights.keys() == own.keys():
            return weights
        renamed = self._fix_pytorch_state_dict_keys(weights, self.config)
        return {key if key in own else f"model.{key}": value for key, value in renamed.items()}
