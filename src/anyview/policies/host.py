"""What every host does alike: turn a batch into pictures, and load weights and geometry in the right order."""

from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from lerobot.utils.import_utils import require_package
from torch import Tensor, nn

from anyview.encoders.geometries import GeometryConfig, Picture
from anyview.episode import keys
from anyview.episode.batch import grippers_of, view_of
from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.geometry.augment import DRAWS, as_if_moved
from anyview.geometry.view import View
from anyview.policies.checks import require_sane_cameras
from anyview.policies.config import HostConfig
from anyview.policies.device import pick_device
from anyview.policies.hosts import read_config
from anyview.policies.lerobot_data import adopt_dataset
from anyview.policies.weights import CONFIG, WEIGHTS, find_file, load_weights, read_weights

DRAWS_A_VIEW = 3 + DRAWS  # The crop's come first.
FUSION = "geometry_fusion"  # The name of every module that a geometry adds to a LeRobot model.
# Older LeRobot checkpoints keep their dataset's statistics among the weights. Processors hold those now.
_STATISTICS = ("normalize_inputs.", "normalize_targets.", "unnormalize_outputs.")


class Host(nn.Module):
    """What joins a model to its geometry. Goes before a LeRobot policy among a class's bases."""

    config: HostConfig

    def __init__(
        self,
        config: HostConfig,
        *,
        start_from: str | Path | None = None,
        revision: str | None = None,
        dataset_meta: Any = None,
        **kwargs: Any,
    ) -> None:
        """`start_from` is a checkpoint of ours or of stock LeRobot's, as a folder or a name on the hub."""
        self._pretrained = start_from is not None or config.starts_pretrained()
        config.settle(self._pretrained)
        self._metres_in_dataset_unit = 1.0 if dataset_meta is None else adopt_dataset(config, dataset_meta)
        stored = {} if start_from is None else read_json(find_file(start_from, CONFIG, revision))
        super().__init__(config)
        self.geometry = config.geometry.build()
        self.checks_inputs = True
        """Whoever has checked the calibration and depth already may turn this off."""
        self._build(fresh=start_from is None, **kwargs)

        # A checkpoint loads as soon as the model has the parts that it has, so a tower is copied from loaded weights.
        stages = [
            lambda: None,
            self._attach_geometry if config.geometry.kind != "rgb" else lambda: None,
            self._add_lora,
        ]
        had_geometry = stored.get("geometry", {}).get("kind", "rgb") != "rgb"
        loaded_at = 2 if stored.get("lora_rank") else int(had_geometry)
        for number, stage in enumerate(stages):
            stage()
            if start_from is not None and number == loaded_at:
                path = find_file(start_from, WEIGHTS, revision)
                weights = {key: x for key, x in read_weights(path).items() if not key.startswith(_STATISTICS)}
                load_weights(self, self.adapt(weights), path)

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: HostConfig | None = None, **kwargs: Any
    ) -> Self:
        """Load a checkpoint as LeRobot does, except that weights which do not load are an error."""
        config = config or read_config(pretrained_name_or_path, pick_device(None))
        return cls(config, start_from=pretrained_name_or_path, **kwargs).to(config.device).eval()

    def pictures(self, batch: Mapping[str, Tensor], from_dataset: bool = False) -> dict[str, Picture]:
        """Depth is in metres, or with `from_dataset` in the unit of the LeRobot dataset that is being trained on."""
        config = self.config
        used = config.observation_keys
        if keys.GRASP_POINT in batch:  # The auxiliary loss projects it, whatever the geometry.
            used += GeometryConfig("rays", arms=config.geometry.arms).keys(config.cameras)
        draws, batch = batch.get(keys.DRAWS), {key: batch[key] for key in used if key in batch}
        if from_dataset and self._metres_in_dataset_unit != 1:
            batch |= {
                key: x * self._metres_in_dataset_unit for key, x in batch.items() if key.endswith(keys.DEPTH_SUFFIX)
            }
        if self.checks_inputs:
            require_sane_cameras(config, batch)
        views = {name: view_of(batch, name).resize(config.shrink(size)) for name, size in config.cameras.items()}
        grippers = grippers_of(batch)
        if self.training and from_dataset and (config.crop < 1 or config.geometry.augment):
            views = {
                name: self._augmented(name, view, grippers, None if draws is None else draws[:, number])
                for number, (name, view) in enumerate(views.items())
            }
        return self.geometry(views, grippers, config.fit)

    def with_pictures(self, batch: Mapping[str, Tensor], from_dataset: bool = False) -> dict[str, Tensor]:
        """The batch for LeRobot's own model, in which the cameras' images are stacked pictures."""
        return stacked_into(batch, self.pictures(batch, from_dataset))

    def _augmented(self, camera: str, view: View, grippers: Tensor | None, draws: Tensor | None) -> View:
        """The frames of one sample's history share its random numbers."""
        config, (samples, *history) = self.config, view.batch_shape
        draws = torch.rand(samples, DRAWS_A_VIEW, device=view.rgb.device) if draws is None else draws
        draws = draws.view(samples, *[1] * len(history), DRAWS_A_VIEW)
        view = view.random_zoom(config.crop, draws[..., :3]) if config.crop < 1 else view
        movable = config.mounts.get(camera) != "wrist" and camera not in config.geometry.without_depth
        if config.geometry.augment and movable and grippers is not None:
            return as_if_moved(view, grippers, draws[..., 3:], config.geometry.scale)
        return view

    def _build(self, fresh: bool, **kwargs: Any) -> None:
        """Finish the model without its geometry. `fresh` says that no checkpoint will be loaded into it."""

    def _attach_geometry(self) -> None:
        """Add the fusion, and route the images through it."""

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's weights, under this model's names."""
        return weights

    def _add_lora(self) -> None:
        if not self.config.lora_rank:
            return
        if not (targets := (self._get_default_peft_targets() or {}).get("target_modules")):  # type: ignore[operator]
            raise AnyviewError(
                f"LeRobot has no LoRA targets for {self.config.policy}. Use --lora with smolvla or pi05."
            )
        require_package("peft", extra="peft")
        from peft import LoraConfig, inject_adapter_in_model

        rank = self.config.lora_rank
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), self)
        for name, parameter in self.named_parameters():
            parameter.requires_grad_("lora_" in name or FUSION in name.split("."))

    def _build_peft_config(self, cli_overrides: dict[str, Any]) -> Any:
        """Under `lerobot-train --peft`, the geometry's parts train whole and are saved with the adapter."""
        peft_config = super()._build_peft_config(cli_overrides)  # type: ignore[misc]
        if self.config.geometry.kind != "rgb":
            peft_config.modules_to_save = [*(peft_config.modules_to_save or []), FUSION]
        return peft_config


def stacked_into(batch: Mapping[str, Tensor], pictures: Mapping[str, Picture]) -> dict[str, Tensor]:
    return {**batch, **{keys.rgb(name): picture.stacked() for name, picture in pictures.items()}}


class ChunkHost(Host):
    """A host of our own, which has no LeRobot model to queue its chunks of actions."""

    def get_optim_params(self) -> Iterator[nn.Parameter]:
        return self.parameters()

    def reset(self) -> None:
        self._queue: deque[Tensor] = deque()

    def select_action(self, batch: dict[str, Tensor], **_: Any) -> Tensor:
        if not self._queue:
            self._queue.extend(self.predict_action_chunk(batch)[:, : self.config.n_action_steps].unbind(1))  # type: ignore[operator]
        return self._queue.popleft()
