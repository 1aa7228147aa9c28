"""A trained policy with its processors: observation in, actions out."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.processor import PolicyProcessorPipeline
from safetensors import SafetensorError

from anyview.calibration.recovery.rig import RIG_FILES, RecoveredRig
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.batch import as_batch
from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.policies.checks import require_keys, require_raw_values, require_sane_cameras
from anyview.policies.config import PREFIX, HostConfig
from anyview.policies.device import pick_device
from anyview.policies.hosts import HOSTS, read_config
from anyview.policies.stock import Stock
from anyview.policies.vla import VlaHost
from anyview.policies.weights import CONFIG, find_file
from anyview.robots.mobile import base_speeds
from anyview.runtime.chunks import Chunked, Observation, as_history
from anyview.runtime.completion import Completion
from anyview.runtime.envelopes import envelope_from_statistics
from anyview.runtime.raw import complete_raw
from anyview.runtime.safety.envelope import ENVELOPE_FILES, Envelope


class Policy(Chunked):
    """The model with no safety layer. Call it once a step with the dataset's keys, and `reset` it between episodes.

    Values are arrays or tensors, with a batch axis or without. Colour is uint8, or floats in [0, 1], with its channels
    first or last. Depth is floats in metres or integers in millimetres. Actions are in the dataset's own units.
    A vision-language model also needs its instruction, under "task".

    If training recovered the calibration or the depth, the policy does the same with each observation, and
    `required_keys` lists what is left to give: often only the pictures and the state.
    """

    def __init__(
        self,
        model: Any,
        preprocessor: PolicyProcessorPipeline,
        postprocessor: PolicyProcessorPipeline,
        rig: RecoveredRig | None = None,
        envelope: Envelope | None = None,
        checkpoint: str | Path | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.model, self._before, self._after = model.eval(), preprocessor, postprocessor
        self.model.checks_inputs = False
        self.config: HostConfig = model.config
        self.envelope = envelope
        """What the checkpoint keeps of its demonstrations. One from `lerobot-train` has none."""
        estimates = rig is not None and any(keys.depth(x) in self.config.observation_keys for x in rig.estimated)
        self.depth_source = rig.depth_source(self.config.device or "cpu") if rig is not None and estimates else None
        self._use(rig, check_cameras=envelope is None or not base_speeds(envelope.limits.action.names))

    def with_rig(self, rig: RecoveredRig | None, check_cameras: bool = True) -> Self:
        """The same model for another calibration of its rig, or with no check that the cameras stand where they did."""
        other = copy(self)
        other._use(rig, check_cameras)
        return other

    def _use(self, rig: RecoveredRig | None, check_cameras: bool) -> None:
        self.rig, reads = rig, self.config.observation_keys
        completion = None if rig is None else Completion(rig, reads, self.depth_source, (), check_cameras)
        self._completion = completion
        self.required_keys = reads if completion is None else completion.required_keys
        self.optional_keys = [] if completion is None else completion.optional_keys
        self.history = self.config.n_obs_steps + (0 if completion is None else completion.delay)
        """How many of the latest observations it uses. A late picture shows the arm where earlier joints had it."""
        Chunked.__init__(self, self.history)

    def statistical_envelope(self, spec: ActionSpec | None) -> Envelope:
        return envelope_from_statistics(self.config, self._before.steps, self._after.steps, spec)

    def compile(self) -> Self:
        """Make SmolVLA or π0.5 act through a CUDA graph, on a GPU. The first call with each shape records it."""
        if not isinstance(self.model, VlaHost):
            raise AnyviewError("Only anyview's smolvla and pi05 have a compiled path.")
        self.model.compile_acting()
        return self

    def reset(self) -> None:
        self.model.reset()
        if self._completion is not None:
            self._completion.reset()
        super().reset()

    @torch.inference_mode()
    def plan(self, observation: Observation | Sequence[Observation], checked: bool = False) -> np.ndarray:
        """The actions to run before looking again, (*b steps action). Earlier calls do not change them.

        A policy with a history takes the latest observations, oldest first, and repeats the first if there are too few.
        `checked` is for a caller that has copied, completed and checked them already.
        """
        config = self.config
        history: Sequence[Observation] = [x if checked else self._copy(x) for x in as_history(observation)]
        single = history[-1][keys.rgb(next(iter(config.cameras)))].ndim == 3
        if self._completion is not None and not checked:
            history = complete_raw(self._completion, config, history[-self.history :], single)
        history = [*[history[0]] * config.n_obs_steps, *history][-config.n_obs_steps :]
        steps = []
        for seen in history:
            arrays = {key: seen[key][None] if single else seen[key] for key in config.observation_keys}
            steps.append(as_batch(arrays, config.device))
            if not checked:
                require_sane_cameras(config, steps[-1])
                require_raw_values(config, steps[-1])
        batch: dict[str, Any] = steps[-1]
        if config.observation_delta_indices is not None:
            batch = {key: torch.stack([step[key] for step in steps], dim=1) for key in batch}
        if config.reads_task:
            task = history[-1][keys.TASK]
            batch[keys.TASK] = [task] * len(batch[keys.STATE]) if isinstance(task, str) else list(task)

        chunk = self.model.predict_action_chunk(self._before(batch))[:, : config.n_action_steps]
        actions = self._after(chunk.float()).numpy()
        if not np.isfinite(actions).all():
            raise AnyviewError("The policy's action is not finite. Its training may have diverged.")
        return actions[0] if single else actions

    def _copy(self, observation: Observation) -> dict[str, Any]:
        """Camera drivers give flipped or read-only arrays, which torch cannot take, and write over them later."""
        words = (keys.TASK,) if self.config.reads_task else ()
        require_keys(self.config, observation, [*self.required_keys, *words])
        given = {key: observation[key] for key in (*self.required_keys, *self.optional_keys) if key in observation}
        copies = {key: value.clone() if torch.is_tensor(value) else np.array(value) for key, value in given.items()}
        return copies | {key: observation[key] for key in words}


def load_policy(checkpoint: str | Path, device: str | None = None) -> Policy:
    """Load a training run's latest checkpoint, or a given one, onto `device`: by default a GPU if there is one.

    It may be from `anyview train` or `lerobot-train`. A path is always a folder; a string may name a model on the hub.
    """
    device = pick_device(device)
    if Path(checkpoint).exists():  # Pinned, in case a run that is still training moves its `last` link.
        checkpoint = find_file(checkpoint, CONFIG).parent
    if str(read_json(find_file(checkpoint, CONFIG)).get("type")).removeprefix(PREFIX) in HOSTS:
        config = read_config(checkpoint, device)
        if getattr(config, "temporal_ensemble_coeff", None) is not None:
            raise AnyviewError(f"{checkpoint} uses ACT's temporal ensembling, which only LeRobot's own commands run.")
        model = get_policy_class(config.type).from_pretrained(checkpoint, config=config)
    else:
        model = Stock(checkpoint, device)
        config = model.own_config
    try:
        on_device = {"device_processor": {"device": device}}
        processors = make_pre_post_processors(config, str(checkpoint), preprocessor_overrides=on_device)
    except (OSError, ValueError, SafetensorError) as error:
        raise AnyviewError(f"Cannot load the checkpoint's processors in {checkpoint}: {error}") from error
    rig = None if (folder := _folder_with(checkpoint, RIG_FILES)) is None else RecoveredRig.load(folder)
    envelope = None if (folder := _folder_with(checkpoint, ENVELOPE_FILES)) is None else Envelope.load(folder)
    return Policy(model, processors[0], processors[1], rig, envelope, checkpoint)


def _folder_with(checkpoint: str | Path, names: Sequence[str]) -> Path | None:
    """None if the checkpoint lacks the first of these files. From the hub, they all come into one folder."""
    found = {}
    for name in names:
        with suppress(AnyviewError):
            found[name] = find_file(checkpoint, name)
        if names[0] not in found:
            return None
    return found[names[0]].parent
