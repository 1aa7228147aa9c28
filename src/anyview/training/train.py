"""The training loop."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedDataParallelKwargs, DistributedType
from tqdm import tqdm

from anyview.calibration.recovery.preparation import open_source
from anyview.episode import keys
from anyview.errors import AnyviewError, require_range
from anyview.evaluation.provenance import episode_hashes, read_trained_episodes
from anyview.files import claim, read_json, require_free
from anyview.policies.device import has_fast_bfloat16, pick_device
from anyview.policies.hosts import read_config
from anyview.policies.weights import CONFIG, find_file
from anyview.robots.model import Robot
from anyview.runtime.envelopes import envelope_of
from anyview.store.contents import pictures_digest
from anyview.store.dataset import Dataset
from anyview.store.mixture import mixed, open_parts
from anyview.training.batches import Batches, Share
from anyview.training.checkpoints import Checkpoints, latest_checkpoint
from anyview.training.inputs import keep_rigs, prepared_parts, repairs_of, rig_of
from anyview.training.learner import Learner
from anyview.training.nudges import Nudges
from anyview.training.plan import make_plan
from anyview.training.settings import TrainSettings

_RUN = "run.json"
_RUN_VERSION = 1
_CHECKPOINTS = 10


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Put back the process-wide state that a run sets: torch's generators and threads, and Accelerate's settings."""
    threads, shared = torch.get_num_threads(), (AcceleratorState._shared_state, PartialState._shared_state)
    before = [dict(x) for x in shared]
    try:
        with torch.random.fork_rng():
            yield
    finally:
        torch.set_num_threads(threads)
        for state, kept in zip(shared, before, strict=True):
            state.clear()
            state.update(kept)


@_leaving_no_trace()
def train(
    dataset: str | Path | Sequence[str | Path],
    out: str | Path,
    settings: TrainSettings | None = None,
    *,
    resume: bool = False,
    save_every: int | None = None,
    device: str | None = None,
    cache: bool = True,
    options: Mapping[str, Any] | None = None,
    progress_bar: bool = True,
    robot: Robot | None = None,
    check: bool = True,
) -> dict[str, Any]:
    """Train a policy, and return its losses and cost.

    Calibration and depth that a dataset lacks are recovered into the run. The dataset is not changed.

    Args:
        dataset: A LeRobot dataset's folder, or several, which are mixed frame by frame.
        out: The run's folder.
        settings: The options of `anyview train`.
        resume: Go on from the newest checkpoint at `out`.
        save_every: The steps between checkpoints. By default, a tenth of the run.
        device: `cpu` or `cuda`. By default a GPU, if there is one.
        cache: Decode the pictures once, into the frame cache.
        options: Fields of the policy's configuration that `settings` does not cover.
        progress_bar: Whether to show one.
        robot: A model, which goes before `settings.robot`.
        check: Test the dataset's geometry on a sample, and repair it for the run or refuse.
    """
    settings, options, device = settings or TrainSettings(), options or {}, pick_device(device)
    bf16 = has_fast_bfloat16(device) if settings.precision == "auto" else settings.precision == "bf16"
    accelerator = _accelerator(device, bf16, settings.batch_size)
    is_main, share = accelerator.is_main_process, Share(accelerator.process_index, accelerator.num_processes)
    stored = open_parts(dataset)
    if is_main:
        require_free(Path(out), _RUN, resume)  # Before calibration, which takes a while.
    parts = prepared_parts(stored, Path(out), settings, options, robot, accelerator, check)
    data = mixed(parts)
    plan = make_plan(data, settings, options, device, cache, share)
    config, rows = plan.config, plan.rows
    if resume and (latest := latest_checkpoint(Path(out))):  # It goes on as it began, even if defaults have changed.
        began = read_config(latest, device)
        views = {name: getattr(began.geometry, name) for name in ("virtual_cameras", "scale")}
        config.geometry = replace(config.geometry, **views)
        for name in config.defaults_for(data, options):
            setattr(config, name, getattr(began, name))
    save_every = math.ceil(plan.steps / _CHECKPOINTS) if save_every is None else save_every
    require_range("--save-every", save_every, 1)

    offsets = config.action_delta_indices, config.observation_delta_indices
    batches = Batches(plan.frames, *offsets, plan.labels, settings.batch_size, settings.seed, Nudges.of(data, config))
    with _blaming(options):
        learner = Learner(plan, rows, settings.start_from, settings.seed, accelerator)
    trained_on = set(episode_hashes(data, np.unique(data.episode_of(rows)).tolist()))
    if settings.start_from is not None:
        trained_on |= read_trained_episodes(find_file(settings.start_from, CONFIG).parent) or set()
    rig = rig_of(parts[0])
    measured = [x for x in config.cameras if data.has_depth(x) and (rig is None or x not in rig.estimated)]
    envelope = envelope_of(data, config, _robot_of(parts[0], robot or settings.robot), config.action_spec, measured)
    checkpoints = Checkpoints(Path(out), learner, rig, envelope, sorted(trained_on), stored[0].root)
    resolved = asdict(settings) | {"policy": config.policy, "geometry": config.geometry.kind}
    resolved |= {"augment": config.geometry.augment, "size": plan.size, "steps": plan.steps}
    record = {"format_version": _RUN_VERSION, **resolved, "dataset_digest": data.digest()}
    record["options"] = {name: repr(value) for name, value in options.items()}
    begun = read_json(Path(out, _RUN)) if is_main and Path(out, _RUN).exists() else None
    if is_main and (begun is None or "pictures_digest" in begun):  # An older release noted none.
        record["pictures_digest"] = "+".join(pictures_digest(part, plan.frames.keys) for part in stored)

    with claim(Path(out), _RUN, record, resume) if is_main else nullcontext():
        pages = keep_rigs(parts, Path(out)) if is_main else []
        accelerator.wait_for_everyone()
        progress = checkpoints.restore()
        torch.set_num_threads(progress.threads)
        # On a CPU, reading ahead would only take cores from the model.
        feed = batches.training(rows, range(progress.step, plan.steps), share, read_ahead=device != "cpu")
        bar = tqdm(
            feed, "Training", plan.steps, initial=progress.step, disable=None if progress_bar and is_main else True
        )
        start, cpu_start = time.perf_counter() - progress.seconds, time.process_time() - progress.cpu_seconds
        losses = []
        for batch in bar:
            with _blaming(options if progress.step == 0 else {}):
                losses.append(learner.step(batch, progress.step))
            progress.step += 1
            if progress.step % save_every == 0 or progress.step == plan.steps:
                entry = {
                    "loss": accelerator.reduce(torch.tensor(np.mean(losses), device=accelerator.device), "mean").item(),
                    "held_out_loss": learner.mean_loss(batches.held_out(plan.held_rows)),
                }
                progress.history.append({"step": progress.step, **entry})
                progress.seconds, progress.cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
                checkpoints.save(progress, write=is_main)
                bar.set_postfix(entry)
                losses.clear()
        if is_main:
            checkpoints.mark_last(progress.step)  # A kill can fall between the last checkpoint and its link.
        accelerator.wait_for_everyone()

    return {
        "checkpoint": str(out),
        **resolved,
        "geometry_reason": plan.reason,
        "encoder": config.geometry.encoder,
        "aux_loss": config.has_aux_loss,
        "left_out": plan.left_out,
        "findings": [sentence for rig in map(rig_of, parts) if rig is not None for sentence in rig.findings],
        "repairs": [sentence for own in map(repairs_of, parts) if own is not None for sentence in own.findings],
        "calibration_pages": pages,
        "precision": "bf16" if bf16 else "fp32",
        "device": device,
        **{name: progress.history[-1][name] for name in ("loss", "held_out_loss")},
        "seconds": progress.seconds,
        "cpu_seconds": progress.cpu_seconds,
        "history": progress.history,
    }


@contextmanager
def _blaming(options: Mapping[str, Any]) -> Iterator[None]:
    """A model's libraries find out only as it is built or run that its sizes do not fit together."""
    try:
        yield
    except (AssertionError, ArithmeticError, IndexError, RuntimeError, ValueError) as error:
        if not options or isinstance(error, AnyviewError | torch.OutOfMemoryError):
            raise
        chosen = " ".join(f"{name} {value}" for name, value in options.items())
        raise AnyviewError(f"The policy does not work with --set {chosen}: {error}") from error


def _robot_of(dataset: Dataset, named: Robot | str | Path | None) -> Robot | None:
    """The model whose joints the dataset holds, if it holds any."""
    if (rig := rig_of(dataset)) is not None and rig.calibration.robot is not None:
        return rig.calibration.robot
    return open_source(dataset, named).robot if keys.JOINT_POSITIONS in dataset.columns else None


def _accelerator(device: str, bf16: bool, batch_size: int) -> Accelerator:
    # Accelerate's state is process-wide, and would hold a second run to the first one's precision.
    AcceleratorState._reset_state(reset_partial_state=not torch.distributed.is_initialized())
    unused = DistributedDataParallelKwargs(find_unused_parameters=True)  # A view with no depth skips its tower.
    accelerator = Accelerator(cpu=device == "cpu", mixed_precision="bf16" if bf16 else "no", kwargs_handlers=[unused])
    if accelerator.distributed_type == DistributedType.FSDP and not accelerator.is_fsdp2:
        raise AnyviewError("anyview shards a model with FSDP2. Give `accelerate launch` --fsdp_version 2.")
    if batch_size % accelerator.num_processes:
        raise AnyviewError(f"--batch-size {batch_size} does not divide among {accelerator.num_processes} processes.")
    return accelerator
