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
from tqdm import tqdm

from anyview.episode import keys
from anyview.episode.observation import as_batch
from anyview.errors import AnyviewError, require_range
from anyview.files import claim
from anyview.policies.device import has_fast_bfloat16, pick_device
from anyview.store.dataset import Dataset
from anyview.store.statistics import describe
from anyview.training.batches import Batch, Batches, split_rows
from anyview.training.checkpoints import Checkpoints, Progress
from anyview.training.plan import Plan, make_plan
from anyview.training.settings import TrainSettings

_RUN = "run.json"
_RUN_VERSION = 1
_CHECKPOINTS = 10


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
    save_every = math.ceil(settings.steps / _CHECKPOINTS) if save_every is None else save_every
    require_range("--save-every", save_every, 1)
    data = Dataset(dataset)
    plan = make_plan(data, settings, options or {}, device, cache)
    bf16 = has_fast_bfloat16(device) if settings.precision == "auto" else settings.precision == "bf16"
    AcceleratorState._reset_state(reset_partial_state=not torch.distributed.is_initialized())  # It is process-wide.
    accelerator = Accelerator(cpu=device == "cpu", mixed_precision="bf16" if bf16 else "no")
    if settings.batch_size % accelerator.num_processes:
        raise AnyviewError(
            f"--batch-size {settings.batch_size} does not divide among {accelerator.num_processes} processes."
        )

    record = {"format_version": _RUN_VERSION, **asdict(settings), "dataset_digest": data.digest()}
    record["options"] = {name: repr(value) for name, value in (options or {}).items()}
    threads = torch.get_num_threads()
    with claim(Path(out), _RUN, record, resume) if accelerator.is_main_process else nullcontext():
        accelerator.wait_for_everyone()
        try:
            progress = _Trainer(plan, settings, Path(out), accelerator).run(save_every, progress_bar)
        finally:
            torch.set_num_threads(threads)
    return {
        "checkpoint": str(out),
        **asdict(settings),
        "aux_loss": bool(plan.labels),
        "precision": "bf16" if bf16 else "fp32",
        "device": device,
        **{name: progress.history[-1][name] for name in ("loss", "held_out_loss")},
        "seconds": progress.seconds,
        "cpu_seconds": progress.cpu_seconds,
        "history": progress.history,
    }


class _Trainer:
    def __init__(self, plan: Plan, settings: TrainSettings, out: Path, accelerator: Accelerator) -> None:
        self._settings, self._accelerator, self._labels = settings, accelerator, list(plan.labels)
        config, dataset = plan.config, plan.frames.dataset
        self._rows, self._held_rows = split_rows(dataset, settings.held_out, settings.seed)
        self._batches = Batches(
            plan.frames, config.action_delta_indices, plan.labels, settings.batch_size, settings.seed
        )
        self._read_ahead = accelerator.device.type != "cpu"  # On a CPU, reading would only take cores from the model.

        stats = {
            key: describe(dataset.columns[key][self._rows])
            for key in (keys.STATE, keys.ACTION)
            if key in dataset.columns
        }
        torch.manual_seed(settings.seed)
        model = get_policy_class(config.type)(config, dataset_stats=stats).to(accelerator.device)
        processors = make_pre_post_processors(config, dataset_stats=stats)
        optimizer_config = config.get_optimizer_preset()
        optimizer = optimizer_config.build(model.get_optim_params())
        self._scheduler = config.get_scheduler_preset().build(optimizer, settings.steps)
        self._checkpoints = Checkpoints(out, model, processors, optimizer, self._scheduler)
        self._progress = self._checkpoints.restore()
        self._preprocess, self._clip = processors[0], optimizer_config.grad_clip_norm
        self._model, self._optimizer = accelerator.prepare(model, optimizer)

    def run(self, save_every: int, progress_bar: bool) -> Progress:
        settings, accelerator, progress = self._settings, self._accelerator, self._progress
        torch.set_num_threads(progress.threads)
        if progress.step and accelerator.is_main_process:
            self._checkpoints.mark_last(progress.step)  # A kill can fall between a checkpoint and its link.
        share = slice(accelerator.process_index, None, accelerator.num_processes)
        batches = self._batches.training(self._rows, range(progress.step, settings.steps), share, self._read_ahead)
        shown = progress_bar and accelerator.is_main_process
        bar = tqdm(batches, "Training", settings.steps, initial=progress.step, disable=None if shown else True)
        start, cpu_start = time.perf_counter() - progress.seconds, time.process_time() - progress.cpu_seconds
        losses = []
        for batch in bar:
            losses.append(self._step(batch))
            progress.step += 1
            if progress.step % save_every == 0 or progress.step == settings.steps:
                held_out = self._mean_loss(self._batches.held_out(self._held_rows))
                entry = {"loss": float(np.mean(losses)), "held_out_loss": held_out}
                progress.history.append({"step": progress.step, **entry})
                progress.seconds, progress.cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
                if accelerator.is_main_process:
                    self._checkpoints.save(progress)
                bar.set_postfix(entry)
                losses.clear()
        accelerator.wait_for_everyone()
        return progress

    def _step(self, batch: Batch) -> float:
        place = [self._settings.seed, self._progress.step, self._accelerator.process_index]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        loss, parts = self._forward(batch)
        if not loss.isfinite():
            raise AnyviewError(
                f"The loss is {loss.item()} at step {self._progress.step}. Earlier checkpoints are kept."
            )
        self._accelerator.backward(loss)
        self._accelerator.clip_grad_norm_(self._model.parameters(), self._clip)
        self._optimizer.step()
        self._scheduler.step()
        self._optimizer.zero_grad()
        return parts["action_loss"]

    @torch.no_grad()
    def _mean_loss(self, batches: Iterable[Batch]) -> float | None:
        self._model.eval()
        pairs = [(self._forward(batch)[1]["action_loss"], len(batch[keys.ACTION])) for batch in batches]
        self._model.train()
        return sum(loss * count for loss, count in pairs) / sum(count for _, count in pairs) if pairs else None

    def _forward(self, batch: Batch) -> tuple[torch.Tensor, dict[str, float]]:
        tensors = as_batch(batch, self._accelerator.device)
        # LeRobot's pipeline drops keys that it does not know.
        return self._model(self._preprocess(tensors) | {key: tensors[key] for key in self._labels})
