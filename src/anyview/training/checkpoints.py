"""Checkpoints in LeRobot's layout, each of which appears whole or not at all. Nothing in them is pickled."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lerobot.optim import load_optimizer_state, load_scheduler_state, save_optimizer_state, save_scheduler_state

from anyview.files import read_json, replacing, write_json
from anyview.policies.weights import WEIGHTS, load_weights, read_weights
from anyview.training.learner import Learner

_PROGRESS = "training_state/training_step.json"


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

    def save(self, progress: Progress) -> None:
        folder = self.run / "checkpoints" / f"{progress.step:06d}"
        with replacing(folder) as draft:
            for part in (self.learner.policy, *self.learner.processors):
                part.save_pretrained(draft / "pretrained_model")
            write_json(draft / _PROGRESS, vars(progress))
            save_optimizer_state(self.learner.optimizer, draft / "training_state")
            save_scheduler_state(self.learner.scheduler, draft / "training_state")
        self.mark_last(progress.step)

    def restore(self) -> Progress:
        """Load the latest checkpoint, if there is one."""
        saved = [folder for folder in self.run.glob("checkpoints/*") if folder.name.isdigit()]
        if not saved:
            return Progress()
        folder = max(saved, key=lambda folder: int(folder.name))
        load_weights(self.learner.policy, read_weights(folder / "pretrained_model" / WEIGHTS), folder)
        load_optimizer_state(self.learner.optimizer, folder / "training_state")
        load_scheduler_state(self.learner.scheduler, folder / "training_state")
        return Progress(**read_json(folder / _PROGRESS))

    def mark_last(self, step: int) -> None:
        with replacing(self.run / "checkpoints" / "last") as draft:
            draft.symlink_to(f"{step:06d}")
