"""The flow's network: read the scene once, then denoise poses against it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import cast

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from anyview.encoders.corrections import Correction, GripperHead, build_correction
from anyview.encoders.geometries import Picture
from anyview.encoders.tokens import Places, place_tokens
from anyview.geometry.rope import Rope3D, Table
from anyview.policies.flowmatch.configuration_flowmatch import FlowmatchConfig
from anyview.policies.flowmatch.layers import Layer
from anyview.policies.flowmatch.poses import POSE
from anyview.policies.flowmatch.scene import Narrow, Pyramid, Words, image_places, most_isolated

_GRIPPER_TOKENS = 3
_TIME_RATES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)


@dataclass(frozen=True, eq=False)
class Tokens:
    """One camera's. Without a geometry they have no places or table."""

    features: Float[Tensor, "b n d"]
    places: Places | None = None
    plain: Table | None = None
    correction: Tensor | None = None

    def take(self, samples: Int[Tensor, "k"], tokens: Int[Tensor, "k m"] | None = None) -> Tokens:
        index = samples if tokens is None else (samples.unsqueeze(1), tokens)
        if self.places is None or self.plain is None:
            return Tokens(self.features[index])
        correction = None if self.correction is None else self.correction[samples]
        return Tokens(self.features[index], self.places[index], self.plain[index], correction)


@dataclass(frozen=True, eq=False)
class Scene:
    features: Float[Tensor, "b n d"]
    table: Table | None
    kept: list[Tokens]
    """For each camera, its summary and then the tokens that join the self-attention."""
    words: Float[Tensor, "b w d"]
    word_mask: Bool[Tensor, "b w"]
    condition: Float[Tensor, "b d"]


class FlowNetwork(nn.Module):
    def __init__(self, config: FlowmatchConfig, state_size: int, download: bool) -> None:
        super().__init__()
        self.config, width, cameras = config, config.width, len(config.cameras)
        arms = config.geometry.arms

        def layers(count: int, conditioned: bool = True) -> nn.ModuleList:
            return nn.ModuleList(Layer(width, config.heads, conditioned) for _ in range(count))

        def mlp(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(nn.Linear(inputs, 4 * width), nn.SiLU(), nn.Linear(4 * width, outputs))

        backbone = config.backbone
        self.eyes = Narrow(config.narrow_widths, width) if backbone is None else Pyramid(backbone, width, download)
        self.words, self.to_words = Words(width), Layer(width, config.heads, conditioned=False)
        self.gripper_tokens = nn.Parameter(torch.randn(arms * _GRIPPER_TOKENS, width))
        self.state = mlp(arms * POSE + state_size, width)
        self.gripper_layers = layers(config.gripper_layers, conditioned=False)
        self.from_gripper, self.from_time = mlp(arms * _GRIPPER_TOKENS * width, width), mlp(2 * len(_TIME_RATES), width)
        self.from_pose = nn.Linear(POSE, width)
        self.order = nn.Parameter(torch.randn(arms * (1 if config.keyposes else config.chunk_size), width))
        self.cross_layers, self.shared_layers = layers(config.cross_layers), layers(config.shared_layers)
        self.position_layers, self.rotation_layers = layers(config.own_layers), layers(config.own_layers)
        commands = (
            len(config.spec.gripper) // arms * (1 + config.keyposes)
        )  # A keypose has one for the way and one for there.
        self.to_position, self.to_rotation = mlp(width, 3 + commands), mlp(width, POSE - 3)
        # Last, so that every geometry starts the parts that they share from the same weights.
        self.from_image = nn.Linear(10, cameras * width) if config.geometry.kind == "rgb" else None

    def attach_geometry(self) -> None:
        config, geometry = self.config, self.config.geometry
        self.from_image = None
        self.rope = Rope3D(config.heads, config.width // config.heads, config.length_scale, config.rope_base)
        self.geometry_fusion = nn.ModuleDict()
        if geometry.correction is not None:
            correction = build_correction(geometry.correction, config.width, config.width, self.rope, spread=0.01)
            self.geometry_fusion["correction"] = correction
        if geometry.gripper_head:
            self.geometry_fusion["gripper_head"] = GripperHead(config.width, config.width)

    def read(
        self,
        pictures: Mapping[str, Picture],
        tasks: Sequence[str],
        state: Float[Tensor, "b s"],
        grippers: Float[Tensor, "b arms 3"],
    ) -> Scene:
        views, kept = zip(*(self._tokens(name, picture) for name, picture in pictures.items()), strict=True)
        features, table = _join([view.features for view in views]), self._table(views)
        tokens = (self.gripper_tokens + self.state(state).unsqueeze(1)).unsqueeze(1)
        here = self._rotary(grippers.repeat_interleave(_GRIPPER_TOKENS, dim=1).unsqueeze(1))
        for layer in self.gripper_layers:
            tokens = layer(tokens, None, here, features, table)
        words, word_mask = self.words(tasks)
        return Scene(features, table, list(kept), words, word_mask, self.from_gripper(tokens.flatten(1)))

    def denoise(
        self,
        scene: Scene,
        noisy: Float[Tensor, "b draws t 9"],
        metres: Float[Tensor, "b draws t 3"],
        time: Float[Tensor, "b draws"],
    ) -> tuple[Float[Tensor, "b draws t 9"], Float[Tensor, "b draws t grippers"], Float[Tensor, "b draws cameras d"]]:
        """The flow's output, the grippers' logits and the cameras' summaries. `metres` is where the noisy poses are.

        `t` runs over the steps, and within each over the arms, which so attend to each other.
        """
        angles = time.unsqueeze(2) * time.new_tensor(_TIME_RATES)
        condition = scene.condition.unsqueeze(1) + self.from_time(torch.cat([angles.sin(), angles.cos()], dim=2))
        tokens, own = self.from_pose(noisy) + self.order + condition.unsqueeze(2), self._rotary(metres)
        condition = F.silu(condition)
        tokens = self.to_words(tokens, context=scene.words, mask=scene.word_mask)
        for layer in self.cross_layers:
            tokens = layer(tokens, condition, own, scene.features, scene.table)

        draws, steps = noisy.shape[1:3]
        each_draw = torch.arange(len(noisy), device=noisy.device).repeat_interleave(draws)
        kept = [view.take(each_draw) for view in scene.kept]
        starts = list(accumulate((view.features.shape[1] for view in kept[:-1]), initial=steps))
        tokens = torch.cat([tokens, *(view.features.unflatten(0, (-1, draws)) for view in kept)], dim=2)

        def table(summaries: Tensor | None = None) -> Tensor | None:
            scenery = self._table(kept, summaries)
            return None if own is None or scenery is None else torch.cat([own, scenery.unflatten(0, (-1, draws))], 2)

        per_layer = self.config.geometry.per_layer
        once = None if per_layer else table()

        def through(layers: nn.ModuleList, tokens: Tensor) -> Tensor:
            for layer in layers:
                tokens = layer(tokens, condition, table(tokens[:, :, starts].flatten(0, 1)) if per_layer else once)
            return tokens

        tokens = through(self.shared_layers, tokens)
        ends = through(self.position_layers, tokens), through(self.rotation_layers, tokens)
        with torch.autocast(noisy.device.type, enabled=False):  # bfloat16 would round positions by millimetres.
            position = self.to_position(ends[0][:, :, :steps].float())
            rotation = self.to_rotation(ends[1][:, :, :steps].float())
        return torch.cat([position[..., :3], rotation], dim=3), position[..., 3:], tokens[:, :, starts]

    def _tokens(self, camera: str, picture: Picture) -> tuple[Tokens, Tokens]:
        """Those for the cross-attention and those for the self-attention. The first of each is the camera's summary."""
        config, grid = self.config, self.eyes(picture.rgb)
        features = grid.permute(0, 2, 3, 1).flatten(1, 2)
        count = math.ceil(config.kept_share * features.shape[1])
        kept = F.pad(1 + most_isolated(features, count, config.only_kept), (1, 0))
        every = torch.arange(len(kept), device=kept.device)
        features = torch.cat([features.mean(1, keepdim=True), features], dim=1)
        index = (every.unsqueeze(1), kept) if config.only_kept else (slice(None), slice(None))
        features = features[index]
        if self.from_image is not None:
            places = F.pad(image_places(grid.shape[2:], grid.device), (0, 0, 1, 0)).expand(len(kept), -1, -1)[index]
            own = self.from_image(places).unflatten(2, (-1, config.width))[:, :, list(config.cameras).index(camera)]
            tokens = Tokens(features + own)
        else:
            assert picture.map is not None and picture.valid is not None
            located = place_tokens(picture.map, picture.valid, grid.shape[2:]).with_summary()[index]
            correction = self.geometry_fusion["correction"](features[:, 0]) if config.corrects(camera) else None
            tokens = Tokens(features, located, self.rope(located.points), correction)
        return tokens, tokens if config.only_kept else tokens.take(every, kept)

    def _table(self, views: Sequence[Tokens], summaries: Float[Tensor, "b cameras d"] | None = None) -> Table | None:
        """With `summaries`, the corrections are predicted again from those."""
        tables = []
        for i, view in enumerate(views):
            if view.places is None or view.plain is None:
                return None
            if view.correction is None:
                tables.append(view.plain)
                continue
            head = cast(Correction, self.geometry_fusion["correction"])
            correction = view.correction if summaries is None else head(summaries[:, i])
            tables.append(head.correct(correction, view.places, view.plain))
        return _join(tables)

    def _rotary(self, metres: Float[Tensor, "b draws t 3"]) -> Tensor | None:
        return None if self.from_image is not None else self.rope(metres)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
