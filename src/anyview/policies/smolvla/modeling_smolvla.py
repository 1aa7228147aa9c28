"""SmolVLA. Rays join before its connector; a pointmap tower copies SigLIP with the connector."""

from typing import Any

from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from torch import Tensor

from anyview.errors import AnyviewError
from anyview.policies.smolvla.configuration_smolvla import AnyviewSmolVLAConfig
from anyview.policies.vla import Images, VlaHost


class AnyviewSmolVLAPolicy(VlaHost, SmolVLAPolicy):
    config_class = AnyviewSmolVLAConfig
    name = "anyview_smolvla"

    def prepare_images(self, batch: dict[str, Tensor]) -> Images:
        return self._fit_stacks(batch, super().prepare_images)

    def _get_action_chunk(self, batch: dict[str, Tensor], *args: Any, **kwargs: Any) -> Tensor:
        return super()._get_action_chunk(self.with_pictures(batch), *args, **kwargs)

    def _attach_geometry(self) -> None:
        if (size := self.config.resize_imgs_with_padding) is None or size[0] != size[1]:
            raise AnyviewError(f"SmolVLA's connector needs square images, but resize_imgs_with_padding is {size}.")
        owner = self.model.vlm_with_expert
        vlm = owner.get_vlm_model()
        self._take_over(
            owner, vlm.vision_model, vlm.connector, vlm.config.scale_factor, vlm.config.text_config.hidden_size
        )
