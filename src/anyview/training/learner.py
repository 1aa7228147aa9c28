"""A policy with everything that it takes to improve it by one batch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.utils.constants import IMAGENET_STATS
from torch.optim.lr_scheduler import LambdaLR

from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.errors import AnyviewError
from anyview.store.statistics import describe
from anyview.training.batches import Batch
from anyview.training.plan import Plan

_IMAGENET = {name: torch.tensor(values) for name, values in IMAGENET_STATS.items()}  # As in `lerobot-train`.


class Learner:
    """All randomness comes from `seed` and the step, so there is no generator state to save."""

    def __init__(
        self, plan: Plan, rows: np.ndarray, start_from: str | None, seed: int, accelerator: Accelerator
    ) -> None:
        """`rows` are the training frames, whose statistics normalise the state and the action."""
        self._plan, self._seed, self._accelerator = plan, seed, accelerator
        config, columns = plan.config, plan.frames.dataset.columns
        stats: dict[str, Any] = {keys.rgb(camera): _IMAGENET for camera in config.cameras}
        stats |= {key: describe(columns[key][rows]) for key in (keys.STATE, keys.ACTION) if key in columns}
        torch.manual_seed(seed)
        self.policy = get_policy_class(config.type)(config, start_from=start_from, dataset_stats=stats)
        self.policy.to(accelerator.device).train()
        self.policy.checks_inputs = False  # The plan has checked the whole dataset.
        self.processors = make_pre_post_processors(config, dataset_stats=stats)

        recipe, schedule = config.get_optimizer_preset(), config.get_scheduler_preset()
        self.optimizer, self._clip = recipe.build(self.policy.get_optim_params()), recipe.grad_clip_norm
        for group in self.optimizer.param_groups:
            group["fused"] = True  # One kernel for every weight. Otherwise the update is a tenth of a small step.
        self.scheduler = (
            schedule.build(self.optimizer, plan.steps) if schedule else LambdaLR(self.optimizer, lambda _: 1)
        )
        self._model, self._optimizer = accelerator.prepare(self.policy, self.optimizer)

    def step(self, batch: Batch, step: int) -> float:
        entropy = np.random.SeedSequence([self._seed, step, self._accelerator.process_index])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        loss, reported = self._forward(batch)
        if not loss.isfinite():
            raise AnyviewError(f"The loss is {loss.item()} at step {step}. Earlier checkpoints are kept.")
        self._accelerator.backward(loss)
        self._accelerator.clip_grad_norm_(self._model.parameters(), self._clip)
        self._optimizer.step()
        self.scheduler.step()
        self._optimizer.zero_grad()
        return reported

    @torch.no_grad()
    def mean_loss(self, batches: Iterable[Batch]) -> float | None:
        torch.manual_seed(self._seed)  # The same noise each time, for the hosts that draw any.
        self._model.eval()
        pairs = [(self._forward(batch)[1], len(batch[keys.ACTION])) for batch in batches]
        self._model.train()
        return sum(loss * count for loss, count in pairs) / sum(count for _, count in pairs) if pairs else None

    def _forward(self, batch: Batch) -> tuple[torch.Tensor, float]:
        """The loss to minimise, and the part of it to report, which leaves out an auxiliary loss."""
        tensors = as_batch(batch, self._accelerator.device)
        tasks = [self._plan.frames.dataset.tasks[index] for index in batch[keys.TASK_INDEX]]
        # LeRobot's pipeline drops keys that it does not know, so the labels go round it.
        labels = {key: tensors[key] for key in (*self._plan.labels, keys.DRAWS) if key in tensors}
        loss, parts = self._model(self.processors[0](tensors | {keys.TASK: tasks}) | labels)
        return loss, (parts or {}).get("action_loss", loss.item())
