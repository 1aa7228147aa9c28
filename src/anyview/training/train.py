"""The training loop."""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.utils.constants import IMAGENET_STATS
from torch.optim.lr_scheduler import LambdaLR
from tqdm import tqdm

from anyview.episode import keys
from anyview.episode.observation import as_batch
from anyview.errors import AnyviewError, require_range
from anyview.files import claim
from anyview.policies.device import has_fast_bfloat16, keep_freed_memory, pick_device
from anyview.store.dataset import Dataset
from anyview.store.statistics import describe
from anyview.training.batches import Batch, Batches, split_rows
from anyview.training.checkpoints import Checkpoints, Progress
from anyview.training.plan import Plan, make_plan
from anyview.training.settings import TrainSettings

_RUN = "run.json"
_RUN_VERSION = 1
_CHECKPOINTS = 10
_IMAGENET = {name: torch.tensor(values) for name, values in IMAGENET_STATS.items()}  # As in `lerobot-train`.


def train(
    dataset: str | Path,
    out: str | Path,
    settings: TrainSettings | None = None,
    *,
    resume: bool = False,
    save_every: int | None = None,
    device: str | None = None,
    cache: bool = True,
    options: Mapping[str, Any] | None = None,
    progress_bar: bool = True,
) -> dict[str, Any]:
    """Train a policy into the folder `out`, and return its losses and cost.

    `options` sets fields of the policy's configuration that `settings` does not cover.
    """
    settings, device = settings or TrainSettings(), pick_device(device)
    keep_freed_memory()
    data = Dataset(dataset)
    plan = make_plan(data, settings, options or {}, device, cache)
    save_every = math.ceil(plan.steps / _CHECKPOINTS) if save_every is None else save_every
    require_range("--save-every", save_every, 1)
    resolved = asdict(settings) | {"policy": plan.config.policy, "size": plan.size, "steps": plan.steps}
    bf16 = has_fast_bfloat16(device) if settings.precision == "auto" else settings.precision == "bf16"
    AcceleratorState._reset_state(reset_partial_state=not torch.distributed.is_initialized())  # It is process-wide.
    accelerator = Accelerator(cpu=device == "cpu", mixed_precision="bf16" if bf16 else "no")
    if settings.batch_size % accelerator.num_processes:
        raise AnyviewError(
            f"--batch-size {settings.batch_size} does not divide among {accelerator.num_processes} processes."
        )

    record = {"format_version": _RUN_VERSION, **resolved, "dataset_digest": data.digest()}
    record["options"] = {name: repr(value) for name, value in (options or {}).items()}
    trainer, threads = _Trainer(plan, settings, accelerator), torch.get_num_threads()
    with claim(Path(out), _RUN, record, resume) if accelerator.is_main_process else nullcontext():
        accelerator.wait_for_everyone()
        try:
            progress = trainer.run(Path(out), save_every, progress_bar)
        finally:
            torch.set_num_threads(threads)
    return {
        "checkpoint": str(out),
        **resolved,
        "encoder": plan.config.geometry.encoder,
        "aux_loss": bool(plan.labels),
        "precision": "bf16" if bf16 else "fp32",
        "device": device,
        **{name: progress.history[-1][name] for name in ("loss", "held_out_loss")},
        "seconds": progress.seconds,
        "cpu_seconds": progress.cpu_seconds,
        "history": progress.history,
    }


class _Trainer:
    def __init__(self, plan: Plan, settings: TrainSettings, accelerator: Accelerator) -> None:
        self._settings, self._accelerator, self._steps = settings, accelerator, plan.steps
        config, dataset = plan.config, plan.frames.dataset
        dropped = getattr(config, "drop_n_last_frames", 0)
        self._rows, self._held_rows = split_rows(dataset, settings.held_out, settings.seed, dropped)
        offsets = config.action_delta_indices, config.observation_delta_indices
        self._batches = Batches(plan.frames, *offsets, plan.labels, settings.batch_size, settings.seed)

        stats: dict[str, Any] = {keys.rgb(camera): _IMAGENET for camera in config.cameras}
        stats |= {
            key: describe(dataset.columns[key][self._rows])
            for key in (keys.STATE, keys.ACTION)
            if key in dataset.columns
        }
        torch.manual_seed(settings.seed)
        self._policy = get_policy_class(config.type)(config, start_from=settings.start_from, dataset_stats=stats)
        self._policy.to(accelerator.device).train().checks_inputs = False  # The plan has checked the whole dataset.
        self._processors = make_pre_post_processors(config, dataset_stats=stats)

    def run(self, out: Path, save_every: int, progress_bar: bool) -> Progress:
        accelerator, config = self._accelerator, self._policy.config
        optimizer_config, schedule = config.get_optimizer_preset(), config.get_scheduler_preset()
        optimizer, self._clip = optimizer_config.build(self._policy.get_optim_params()), optimizer_config.grad_clip_norm
        self._scheduler = (
            LambdaLR(optimizer, lambda _: 1) if schedule is None else schedule.build(optimizer, self._steps)
        )
        checkpoints = Checkpoints(out, self._policy, self._processors, optimizer, self._scheduler)
        progress = self._progress = checkpoints.restore()
        self._model, self._optimizer = accelerator.prepare(self._policy, optimizer)
        read_ahead = accelerator.device.type != "cpu"  # On a CPU, reading would only take cores from the model.
        torch.set_num_threads(progress.threads)
        if progress.step and accelerator.is_main_process:
            checkpoints.mark_last(progress.step)  # A kill can fall between a checkpoint and its link.
        share = slice(accelerator.process_index, None, accelerator.num_processes)
        batches = self._batches.training(self._rows, range(progress.step, self._steps), share, read_ahead)
        shown = progress_bar and accelerator.is_main_process
        bar = tqdm(batches, "Training", self._steps, initial=progress.step, disable=None if shown else True)
        start, cpu_start = time.perf_counter() - progress.seconds, time.process_time() - progress.cpu_seconds
        losses = []
        for batch in bar:
            losses.append(self._step(batch))
            progress.step += 1
            if progress.step % save_every == 0 or progress.step == self._steps:
                held_out = self._mean_loss(self._batches.held_out(self._held_rows))
                entry = {"loss": float(np.mean(losses)), "held_out_loss": held_out}
                progress.history.append({"step": progress.step, **entry})
                progress.seconds, progress.cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
                if accelerator.is_main_process:
                    checkpoints.save(progress)
                bar.set_postfix(entry)
                losses.clear()
        accelerator.wait_for_everyone()
        return progress

    def _step(self, batch: Batch) -> float:
        place = [self._settings.seed, self._progress.step, self._accelerator.process_index]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        loss, action_loss = self._forward(batch)
        if not loss.isfinite():
            raise AnyviewError(
                f"The loss is {loss.item()} at step {self._progress.step}. Earlier checkpoints are kept."
            )
        self._accelerator.backward(loss)
        self._accelerator.clip_grad_norm_(self._model.parameters(), self._clip)
        self._optimizer.step()
        self._scheduler.step()
        self._optimizer.zero_grad()
        return action_loss

    @torch.no_grad()
    def _mean_loss(self, batches: Iterable[Batch]) -> float | None:
        torch.manual_seed(self._settings.seed)  # The same noise each time, for the hosts that draw any.
        self._model.eval()
        pairs = [(self._forward(batch)[1], len(batch[keys.ACTION])) for batch in batches]
        self._model.train()
        return sum(loss * count for loss, count in pairs) / sum(count for _, count in pairs) if pairs else None

    def _forward(self, batch: Batch) -> tuple[torch.Tensor, float]:
        """The loss to minimise, and the part of it to report, which leaves out an auxiliary loss."""
        tensors = as_batch(batch, self._accelerator.device)
        tasks = [self._batches.frames.dataset.tasks[index] for index in batch[keys.TASK_INDEX]]
        labels = {
            key: tensors[key] for key in self._batches.labels
        }  # LeRobot's pipeline drops keys that it does not know.
        loss, parts = self._model(self._processors[0](tensors | {keys.TASK: tasks}) | labels)
        return loss, (parts or {}).get("action_loss", loss.item())
