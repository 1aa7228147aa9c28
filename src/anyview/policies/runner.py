"""A trained policy with its processors: observation in, actions out."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from draccus.utils import DraccusException
from lerobot.configs import PreTrainedConfig
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.processor import PolicyProcessorPipeline
from safetensors import SafetensorError
from safetensors.torch import load_model

import anyview.policies.hosts  # noqa: F401
from anyview.episode import keys
from anyview.episode.observation import as_batch
from anyview.errors import AnyviewError
from anyview.files import read_json, require_version
from anyview.policies.device import pick_device
from anyview.policies.host import CHECKPOINT_VERSION, HostConfig

WEIGHTS = "model.safetensors"


class Policy:
    """Call it once a control step with the dataset's keys, and `reset` it between episodes.

    Values are arrays or tensors, with a batch axis or without. Colour is uint8, or floats in [0, 1], with its channels
    first or last. Depth is floats in metres or integers in millimetres. Actions are in the dataset's own units.
    """

    def __init__(
        self, model: PreTrainedPolicy, preprocessor: PolicyProcessorPipeline, postprocessor: PolicyProcessorPipeline
    ) -> None:
        self.model, self._before, self._after = model.eval(), preprocessor, postprocessor
        self.config: HostConfig = model.config
        self._queue: deque[np.ndarray] = deque()

    def reset(self) -> None:
        self.model.reset()
        self._queue.clear()

    def __call__(self, observation: Mapping[str, Any]) -> np.ndarray:
        """The next action. The model runs only when the last chunk is used up."""
        if not self._queue:
            self._queue.extend(np.moveaxis(self.plan(observation), -2, 0))
        return self._queue.popleft()

    select_action = __call__

    @torch.inference_mode()
    def plan(self, observation: Mapping[str, Any]) -> np.ndarray:
        """The actions to run before looking again, (*b steps action). It keeps no state."""
        self.config.require_keys(observation)
        # The copy makes a flipped or read-only array, as camera drivers give, one that torch can take.
        given = {key: observation[key] for key in self.config.observation_keys}
        given = {key: value if torch.is_tensor(value) else np.array(value) for key, value in given.items()}
        single = given[keys.rgb(next(iter(self.config.cameras)))].ndim == 3
        batch = as_batch({key: value[None] if single else value for key, value in given.items()}, self.config.device)
        self._require_usable(batch)
        chunk = self.model.predict_action_chunk(self._before(batch))[:, : self.config.n_action_steps]
        actions = self._after(chunk).numpy()
        if not np.isfinite(actions).all():
            raise AnyviewError("The policy's action is not finite. Its training may have diverged.")
        return actions[0] if single else actions

    def _require_usable(self, batch: dict[str, torch.Tensor]) -> None:
        self.config.require_sane(batch)
        for camera in self.config.cameras:
            low, high = batch[keys.rgb(camera)].aminmax()
            if not (low >= 0 and high <= 1.001):
                raise AnyviewError(
                    f"Camera {camera!r}: colour runs from {low:.3g} to {high:.3g}. Use uint8, or 0 to 1."
                )
        if (feature := self.config.robot_state_feature) is not None:
            state = batch[keys.STATE].reshape(len(batch[keys.STATE]), -1)
            if state.shape[1] != feature.shape[0] or not state.isfinite().all():
                raise AnyviewError(f"{keys.STATE} must be {feature.shape[0]} finite numbers, not {state[0].tolist()}.")


def find_model(checkpoint: str | Path) -> Path:
    """The folder with the weights, given that folder, its checkpoint, or the whole training run."""
    for inside in (".", "pretrained_model", "checkpoints/last/pretrained_model"):
        if (Path(checkpoint) / inside / "config.json").is_file():
            return (Path(checkpoint) / inside).resolve()
    raise AnyviewError(f"There is no checkpoint in {checkpoint}. Name the folder that `anyview train --out` wrote.")


def load_weights(model: PreTrainedPolicy, folder: Path) -> None:
    try:
        load_model(model, folder / WEIGHTS, strict=True)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise AnyviewError(f"Cannot load the weights in {folder / WEIGHTS}: {error}") from error


def load_policy(checkpoint: str | Path, device: str | None = None) -> Policy:
    """Load a training run's latest checkpoint, or a given one, onto `device`: by default a GPU if there is one."""
    folder, device = find_model(checkpoint), pick_device(device)
    stored = read_json(folder / "config.json")
    if not str(stored.get("type")).startswith("anyview_"):
        raise AnyviewError(f"{folder} holds a policy of type {stored.get('type')!r}, which anyview did not train.")
    require_version(folder / "config.json", stored.get("format_version"), CHECKPOINT_VERSION)
    try:
        config = PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={device}"])
        on_device = {"device_processor": {"device": device}}
        processors = make_pre_post_processors(config, str(folder), preprocessor_overrides=on_device)
    except (DraccusException, OSError, ValueError, SafetensorError) as error:
        raise AnyviewError(f"Cannot load the checkpoint in {folder}: {error}") from error
    model = get_policy_class(config.type)(config)
    load_weights(model, folder)
    return Policy(model.to(device), *processors)
