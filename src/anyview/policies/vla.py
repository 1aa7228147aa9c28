"""What SmolVLA and π0.5 share: a vision transformer, a connector, and images that are padded to a square."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anyview.encoders.fusion import Grid, Tower, build_fusion
from anyview.policies.host import Host
from anyview.policies.replay import Replays

Images = tuple[list[Tensor], list[Tensor]]
"""Each camera's images as the model takes them, and its mask."""


class Patches(nn.Module):
    """A vision transformer, from square images to a grid of features."""

    def __init__(self, vision_model: nn.Module) -> None:
        super().__init__()
        self.vision_model = vision_model

    def forward(self, images: Tensor) -> Grid:
        pixels = images.to(next(self.parameters()).dtype)
        return _as_grid(self.vision_model(pixel_values=pixels).last_hidden_state)


class Connector(nn.Module):
    """A model's connector or projector, from grid to grid."""

    def __init__(self, connector: nn.Module) -> None:
        super().__init__()
        self.connector = connector

    def forward(self, features: Grid) -> Grid:
        return _as_grid(self.connector(features.flatten(2).mT.contiguous()))


class VlaHost(Host):
    model: Any

    def compile_acting(self) -> None:
        """Make the language model and every denoising step one CUDA graph, of the plain path's own kernels.

        The vision tower stays outside, since its shapes depend on values. So does the noise, so that a seed gives the
        same actions.
        """
        model, config, replays = self.model, self.config, Replays()
        plain = type(model).sample_actions

        def sample_actions(*inputs: Any, noise: Tensor | None = None, **options: Any) -> Tensor:
            def denoise(start: Tensor, *prefix: Tensor) -> Tensor:
                embedded = copy(model)  # It shares the weights.
                embedded.embed_prefix = lambda *_, **__: prefix
                return plain(embedded, *inputs, noise=start)

            last = inputs[-1]
            if (
                any(x is not None for x in options.values()) or model.rtc_processor is not None
            ):  # Real-time chunking takes gradients.
                return plain(model, *inputs, noise=noise, **options)
            if noise is None:
                noise = model.sample_noise((len(last), config.chunk_size, config.max_action_dim), last.device)
            return replays.run(denoise, noise, *model.embed_prefix(*inputs))

        model.sample_actions = sample_actions

    def forward(self, batch: dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        return super().forward(self.with_pictures(batch, from_dataset=True), *args, **kwargs)

    def _take_over(self, owner: Any, vision_model: Any, connector: nn.Module, merged: int, width: int) -> None:
        """Fuse inside `owner.embed_image`. The connector merges `merged` patches along each side into one token.

        The maps travel as further channels of the image and nothing is kept aside, so gradient checkpointing, which
        calls `embed_image` again in the backward pass, sees the same inputs.
        """
        stem = next(module for module in vision_model.modules() if isinstance(module, nn.Conv2d))
        stride = stem.stride[0] * merged
        self._tower = Tower(Patches(vision_model), stem, stride, width, self._pretrained, Connector(connector))
        self.geometry_fusion = build_fusion(self.config.geometry.encoder, self._tower, self.geometry.channels).to(
            stem.weight.device
        )
        self._embed_colour, owner.embed_image = owner.embed_image, self._embed

    def _embed(self, stack: Tensor) -> Tensor:
        if stack.shape[1] == 3:  # A blank image that stands in for a camera.
            return self._embed_colour(stack)
        return torch.cat([grid.flatten(2).mT for grid in self.geometry_fusion(self._tower, stack)], dim=1)

    def _fit_stacks(self, batch: dict[str, Tensor], fit_images: Callable[[dict[str, Tensor]], Images]) -> Images:
        """Let the host resize and pad the colour, and give the maps the same place by nearest pixel.

        The host's own function would blend a map across edges, and π0.5's clamps it to [0, 1]. So it is shown a
        white image, to see where it puts the content.
        """
        stacks = {key: batch[key] for key in self.config.image_features if key in batch}
        stacks = {key: stack[:, -1] if stack.ndim == 5 else stack for key, stack in stacks.items()}
        images, masks = fit_images(batch | {key: stack[:, :3] for key, stack in stacks.items()})
        if self.geometry.channels:
            for i, (key, stack) in enumerate(stacks.items()):
                size = stack.shape[-2:]
                if size not in self._margins:
                    white = fit_images({key: stack.new_ones(1, 3, *size)})[0][0]
                    self._margins[size] = _margins(white[0, 0] > 0)
                left, right, top, bottom = self._margins[size]
                inner = images[i].shape[-2] - top - bottom, images[i].shape[-1] - left - right
                maps = F.pad(F.interpolate(stack[:, 3:], inner, mode="nearest-exact"), (left, right, top, bottom))
                images[i] = torch.cat([images[i], maps], dim=1)
        return images, masks

    def _build(self, fresh: bool, **kwargs: Any) -> None:
        self._margins: dict[torch.Size, tuple[int, ...]] = {}


def _margins(inside: Tensor) -> tuple[int, ...]:
    """The padding to the left, right, top and bottom of a box."""
    return tuple(int(side.byte().argmax()) for line in (inside.any(0), inside.any(1)) for side in (line, line.flip(0)))


def _as_grid(tokens: Tensor) -> Grid:
    return tokens.mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1))
