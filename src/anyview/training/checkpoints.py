"""Checkpoints in LeRobot's layout, each of which appears whole or not at all. Nothing in them is pickled."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from huggingface_hub import save_torch_state_dict
from lerobot.optim import load_scheduler_state, save_optimizer_state, save_scheduler_state
from lerobot.utils.constants import OPTIMIZER_PARAM_GROUPS, OPTIMIZER_STATE
from lerobot.utils.utils import unflatten_dict
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from anyview.calibration.recovery.rig import RecoveredRig
from anyview.errors import AnyviewError
from anyview.evaluation.provenance import write_trained_episodes
from anyview.files import read_json, replacing, write_json
from anyview.policies.weights import WEIGHTS, load_weights, read_weights
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.training_data import note_dataset
from anyview.training.learner import Learner

_PROGRESS = "training_state/training_step.json"
_ONE_FILE = 2**60  # Bytes.


@dataclass
class Progress:
    step: int = 0
    threads: int = field(default_factory=torch.get_num_threads)
    """A CPU's sums depend on how many threads share them, so a resumed run keeps the number."""
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Checkpoints:
    run: Path
    learner: Learner
    rig: RecoveredRig | None
    envelope: Envelope
    trained_on: list[str]
    """The hashes of the episodes."""
    dataset: Path
    """The first one's folder."""

    def save(self, progress: Progress, write: bool) -> None:
        """Every process calls it, since each may hold a part of the model, and one writes. FSDP leaves no trace."""
        policy = self.learner.policy
        sharded = any(isinstance(x, DTensor) for x in policy.state_dict().values())
        weights, optimizer = (_whole(x.state_dict()) if sharded else None for x in (policy, self.learner.optimizer))
        if not write:
            return
        folder = self.run / "checkpoints" / f"{progress.step:06d}"
        with _room_for(folder), replacing(folder) as draft:
            policy.config.save_pretrained(draft / "pretrained_model")  # The policy's own would gather the shards again.
            save_torch_state_dict(weights or policy.state_dict(), draft / "pretrained_model", max_shard_size=_ONE_FILE)
            for processor in self.learner.processors:
                processor.save_pretrained(draft / "pretrained_model")
            if self.rig is not None:
                self.rig.save(draft / "pretrained_model")
            self.envelope.save(draft / "pretrained_model")
            write_trained_episodes(draft / "pretrained_model", self.trained_on)
            note_dataset(draft / "pretrained_model", self.dataset)
            write_json(draft / _PROGRESS, vars(progress))
            gathered = SimpleNamespace(state_dict=lambda: optimizer) if sharded else self.learner.optimizer
            save_optimizer_state(gathered, draft / "training_state")
            save_scheduler_state(self.learner.scheduler, draft / "training_state")
        self.mark_last(progress.step)

    def restore(self) -> Progress:
        """Load the latest checkpoint, if there is one."""
        if (folder := latest_checkpoint(self.run)) is None:
            return Progress()
        policy = self.learner.policy
        own, weights = policy.state_dict(), policy.adapt(read_weights(folder / "pretrained_model" / WEIGHTS))
        load_weights(policy, {key: _sharded_as(own.get(key), x) for key, x in weights.items()}, folder)
        _load_optimizer(self.learner.optimizer, folder / "training_state")
        for parameter, state in self.learner.optimizer.state.items():
            state |= {name: _sharded_as(parameter, x) for name, x in state.items()}
        load_scheduler_state(self.learner.scheduler, folder / "training_state")
        return Progress(**read_json(folder / _PROGRESS))

    def mark_last(self, step: int) -> None:
        with replacing(self.run / "checkpoints" / "last") as draft:
            draft.symlink_to(f"{step:06d}")


def latest_checkpoint(run: Path) -> Path | None:
    """Find a run's newest checkpoint by its number. A kill may have left the `last` link behind, or unmade."""
    saved = (folder for folder in run.glob("checkpoints/*") if folder.name.isdigit())
    return max(saved, key=lambda folder: int(folder.name), default=None)


@contextmanager
def _room_for(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AnyviewError(
            f"The checkpoint {folder} is not saved. {error}. The earlier ones are whole: make room, and pass --resume."
        ) from error


def _load_optimizer(optimizer: torch.optim.Optimizer, folder: Path) -> None:
    """LeRobot's own loader refuses options that another release saved with other names or types."""
    state = unflatten_dict(read_weights(folder / OPTIMIZER_STATE)).get("state", {})
    saved = json.loads((folder / OPTIMIZER_PARAM_GROUPS).read_bytes())
    groups = [now | before for now, before in zip(optimizer.state_dict()["param_groups"], saved, strict=True)]
    optimizer.load_state_dict({"state": {int(key): x for key, x in state.items()}, "param_groups": groups})


def _whole(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _whole(value) for key, value in state.items()}
    return state.full_tensor().cpu() if isinstance(state, DTensor) else state


def _sharded_as(model: Tensor | None, whole: Tensor) -> Tensor:
    if not isinstance(model, DTensor) or model.shape != whole.shape:
        return whole
    return distribute_tensor(whole, model.device_mesh, model.placements, src_data_rank=None)
