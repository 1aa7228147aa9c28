"""GR00T N1.7. The backbone is stock; the action head's attention to the images gets 3D positions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from lerobot.policies.groot.modeling_groot import GrootPolicy
from lerobot.processor import TransitionKey, create_transition
from torch import Tensor

from anyview.encoders.dit import DitRope, Placement
from anyview.encoders.geometries import Picture
from anyview.encoders.tokens import Places, place_tokens
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.policies.groot.configuration_groot import AnyviewGrootConfig
from anyview.policies.groot.processor_groot import ASIDE, image_steps
from anyview.policies.host import Host


class AnyviewGrootPolicy(Host, GrootPolicy):
    config_class = AnyviewGrootConfig
    name = "anyview_groot"
    config: AnyviewGrootConfig
    _groot_model: Any

    def forward(self, batch: dict[str, Any]) -> tuple[Tensor, dict[str, float]]:
        with self._looking(batch, from_dataset=True) as (encoded, placement):
            loss, _ = GrootPolicy.forward(self, encoded)
        losses = {"action_loss": loss}
        if placement is not None and self.config.geometry.gripper_head:
            external = [i for i, name in enumerate(self._order) if self.config.mounts.get(name) != "wrist"]
            losses["aux_loss"] = self.geometry_fusion.gripper_head(placement.summaries[:, external], placement.gripper)
        return torch.stack(list(losses.values())).sum(), {name: value.item() for name, value in losses.items()}

    def predict_action_chunk(self, batch: dict[str, Any], **kwargs: Any) -> Tensor:
        self.eval()
        with self._looking(batch) as (encoded, _):
            return super().predict_action_chunk(encoded, **kwargs)

    def _create_groot_model(self) -> Any:
        if not self.config.miniature:
            return super()._create_groot_model()
        from anyview.policies.groot.miniature import miniature_model

        return miniature_model(self.config)

    def _build(self, fresh: bool, **_: Any) -> None:
        self._pack, self._encode = image_steps(self.config)
        if self.config.miniature:
            from anyview.policies.groot.miniature import miniature_processor

            self._encode._proc = miniature_processor()
        order = keys.cameras_in(self._pack._ordered_image_keys(dict.fromkeys(map(keys.rgb, self.config.cameras))))
        self._order = order * (self._pack.video_horizon or 1)

    def _attach_geometry(self) -> None:
        dit = self._groot_model.action_head.model
        self.geometry_fusion = DitRope(dit, self.config.geometry, self.config.length_scale)

    @contextmanager
    def _looking(self, batch: dict[str, Any], from_dataset: bool = False) -> Iterator[tuple[Any, Placement | None]]:
        """Gives the batch as stock GR00T takes it, and tells the action head where the tokens are."""
        if "input_ids" in batch:
            raise AnyviewError(
                "These are stock GR00T's processors, which crop the images apart from their depth. "
                "Start from a stock checkpoint with `anyview train --from`."
            )
        pictures = self.pictures({key.removeprefix(ASIDE): x for key, x in batch.items()}, from_dataset)
        if len({picture.rgb.shape for picture in pictures.values()}) > 1:
            raise AnyviewError("GR00T needs cameras of one size. Choose such cameras with --cameras.")
        # LeRobot's step rounds colour down to bytes, which would lose a level wherever a float fell just short.
        colour = {keys.rgb(name): (x.rgb * 255).round().to(torch.uint8) for name, x in pictures.items()}
        images = create_transition(observation=colour, complementary_data={keys.TASK: batch.get(keys.TASK)})
        encoded = self._encode(self._pack(images))[TransitionKey.COMPLEMENTARY_DATA] | batch
        if self.config.geometry.kind == "rgb":
            yield encoded, None
            return
        backbone, gripper = (
            self._groot_model.backbone.model.config,
            batch[self.config.geometry.hand_key][..., :3, 3].unsqueeze(1).flatten(1, -2).mean(1),
        )
        rows, columns = (encoded["image_grid_thw"][0, 1:] // backbone.vision_config.spatial_merge_size).tolist()
        placement = Placement(
            [self._places(pictures[name], (rows, columns)) for name in self._order],
            encoded["input_ids"].to(gripper.device) == backbone.image_token_id,
            gripper,
            batch[keys.ACTION].shape[1] if from_dataset else self._groot_model.config.action_horizon,
        )
        with self.geometry_fusion.placed(placement):
            yield encoded, placement

    def _places(self, picture: Picture, grid: tuple[int, int]) -> Places:
        """The picture's points, padded and cropped as the encoding step does to its colour."""
        step, stack = self._encode, picture.stacked()[:, 3:]
        if step.letter_box_transform:
            down, across = (max(stack.shape[2:]) - side for side in stack.shape[2:])
            stack = F.pad(stack, (across // 2, across - across // 2, down // 2, down - down // 2))
        kept = step.crop_fraction or (step.image_crop_size or step.image_target_size)[0] / step.image_target_size[0]
        top, left = (round(side * max(1 - kept, 0) / 2) for side in stack.shape[2:])
        stack = stack[:, :, top : stack.shape[2] - top, left : stack.shape[3] - left]
        return place_tokens(stack[:, :3], stack[:, 3] > 0, grid)
