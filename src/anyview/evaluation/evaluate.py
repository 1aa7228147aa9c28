"""Run a policy in closed loop on test episodes."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from anyview.episode import keys
from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError, require_range
from anyview.evaluation.intervals import wilson_interval
from anyview.evaluation.simulators import Simulators, Status, World, simulators
from anyview.evaluation.supervised import scripted_envelope
from anyview.policies.config import HostConfig
from anyview.runtime.deployment import Deployment
from anyview.runtime.policy import Policy
from anyview.runtime.restore import TrainedView
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.settings import LiveSettings, Restoring, Tracking
from anyview.sim.base import MISSING, Observation, SimEnv
from anyview.sim.catalogue import shared_env
from anyview.sim.rig import WRIST, SimCamera, split_placements
from anyview.sim.settings import SimSettings
from anyview.workers import worker_count

_EPISODES_A_WORKER = 25  # Fewer do not repay the second that a process takes to start.


@dataclass(frozen=True, eq=False)
class Evaluation:
    result: dict[str, Any]
    """Ready for JSON."""
    films: dict[int, np.ndarray]
    """For the first few episodes, what the first camera showed each time the policy looked: (t h w 3)."""


def evaluate(
    policy: Policy,
    task: str,
    settings: SimSettings,
    *,
    self_calibrate: bool = True,
    calibration_move: bool = False,
    strict: bool = False,
    check_cameras: bool = True,
    restored: Mapping[str, TrainedView] | None = None,
    restoring: Restoring | None = None,
    batch_size: int = 32,
    workers: int | None = None,
    films: int = 0,
    progress_bar: bool = True,
) -> Evaluation:
    """Run a policy on test episodes. The outcome does not depend on the number of workers.

    Args:
        policy: As `load_policy` gives it.
        task: Such as `lift` or `robosuite:Lift`.
        settings: The cameras, the number of episodes and the faults.
        self_calibrate: Have a tracker give the poses that the policy reads.
        calibration_move: Let the arm move to help the tracker.
        strict: Drive only on a pose that has been fitted well.
        check_cameras: Use a pose from training only while the picture shows that the camera has not moved.
        restored: For some cameras, the view that the policy is shown in place of their own.
        restoring: The same for cameras without depth, whose views come from the training dataset.
        batch_size: How many episodes run at once.
        workers: How many processes to use. By default, one a core.
        films: How many episodes to keep the pictures of.
        progress_bar: Whether to show one.
    """
    require_range("--batch-size", batch_size, 1, 256)
    policy = policy.with_rig(policy.rig, check_cameras)  # The bare model, even of one that `load_policy` gave.
    spec = policy.config.action_spec
    usual: ActionSpace = "joint_absolute" if settings.arm == "so101" else "ee_delta"
    settings = replace(settings, actions=settings.actions or (usual if spec is None else spec.space))
    cameras = _cameras_for(policy.config, settings.cameras)
    tracking = Tracking(self_calibrate=self_calibrate, calibration_move=calibration_move, strict=strict)
    depth, restoring = None if policy.rig is None else policy.rig.depth, restoring or Restoring()
    if (live := _deployment(policy, replace(tracking, check_cameras=check_cameras), restoring)) is not None:
        lengths, restored = (live.policy.history, live.rig.steps), live.rig.restored
        world, policy = World(task, cameras, settings, *lengths, self_calibrate, rig=live.rig), policy.with_rig(None)
    else:
        self_calibrate = self_calibrate and _can_track(policy, cameras, settings, restored or {}, tracking)
        lengths = policy.history, policy.config.n_action_steps
        world = World(task, cameras, settings, *lengths, self_calibrate, calibration_move, strict, restored or {})
        _require_poses(policy, world)
    env = shared_env(task, world.cameras, settings, 0)  # Refuses bad settings before any process starts.
    _require_fit(policy.config, env)
    if calibration_move and live is None:
        own = policy.envelope
        world = replace(
            world, envelope=Envelope(own.limits, routes=own.routes) if own and own.routes else scripted_envelope(env)
        )
    slots = min(batch_size, settings.episodes, env.most_at_once)
    count = worker_count(workers, slots if workers else min(slots, settings.episodes // _EPISODES_A_WORKER))

    start, cpu_start = time.perf_counter(), time.process_time()
    ends: dict[int, dict[str, Any]] = {}
    shots = defaultdict(list)
    bar = tqdm(desc="Evaluating", total=settings.episodes, disable=None if progress_bar else True)
    with simulators(world, count) as sims, bar, torch.random.fork_rng():
        torch.manual_seed(settings.seed)  # For the hosts that sample their actions.
        for episode, status in _roll_out(policy, sims, settings.episodes, slots):
            if episode < films:
                shots[episode].append(status.history[-1][keys.rgb(world.cameras[0].name)])
            if status.finished:
                ends[episode] = {
                    "success": status.succeeded,
                    "steps": status.steps,
                    "azimuth": round(status.azimuth, 1),
                    **status.tracking,
                }
                bar.update()

    successes = sum(end["success"] for end in ends.values())
    options = asdict(settings)
    result = {
        "policy": policy.config.policy,
        "geometry": policy.config.geometry.kind,
        "task": task,
        "test_cameras": options.pop("cameras"),
        "robot": options.pop("arm"),  # In a study, an arm is what is compared.
        "success_rate": successes / settings.episodes,
        "interval": list(wilson_interval(successes, settings.episodes)),
        **options,
        "self_calibrate": self_calibrate,
        "calibration_move": calibration_move,
        "strict": strict,
        "restore_view": bool(restored),
        "held_steps": sum(end.get("held_steps", 0) for end in ends.values()) / settings.episodes,
        "calibration_steps": sum(end.get("calibration_steps", 0) for end in ends.values()) / settings.episodes,
        "depth": depth,
        "aux_loss": policy.config.has_aux_loss,
        "device": policy.config.device,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start + sims.cpu_seconds,
        "rollouts": [ends[episode] for episode in range(settings.episodes)],
    }
    return Evaluation(result, {episode: np.stack(frames) for episode, frames in shots.items()})


def fixed_views(config: HostConfig, task: str, settings: SimSettings) -> dict[str, TrainedView]:
    """The view to restore for a policy that learned from the simulator's `fixed` camera."""
    moved = _cameras_for(config, settings.cameras)
    cameras = tuple(x if x.mount == WRIST else replace(x, placement="fixed") for x in moved)
    same = {name: getattr(settings, name) for name in ("actions", "hardware", "lab", "webcam", "arm")}
    env = shared_env(task, cameras, SimSettings(**same))
    env.reset(seed=0)
    return {
        camera.name: TrainedView(camera.intrinsics, env.true_pose(i), camera.size)
        for i, camera in enumerate(env.cameras)
        if camera.mount == "static"
    }


def _roll_out(policy: Policy, sims: Simulators, episodes: int, slots: int) -> Iterator[tuple[int, Status]]:
    """Every episode's every status. A slot starts the next episode as soon as its own ends."""
    waiting, length = iter(range(episodes)), policy.history
    wanted = [*policy.required_keys, *policy.optional_keys]
    running = dict(enumerate(islice(waiting, slots)))
    statuses = sims.reset(running)
    live: dict[int, list[Observation]] = {}
    while statuses:
        yield from ((running[slot], status) for slot, status in statuses.items())
        live = {
            slot: (live.get(slot, status.history * length) + status.history)[-length:]
            for slot, status in statuses.items()
            if not status.finished
        }
        fresh = dict(zip((slot for slot in statuses if slot not in live), waiting, strict=False))
        running |= fresh
        tasks = [statuses[slot].instruction for slot in live]
        statuses = sims.reset(fresh)
        if live:
            history = [
                {key: np.stack([seen[key] for seen in step]) for key in wanted if key in step[0]} | {keys.TASK: tasks}
                for step in zip(*live.values(), strict=True)
            ]
            statuses |= sims.advance(dict(zip(live, policy.plan(history), strict=True)))


def _cameras_for(config: HostConfig, text: str) -> tuple[SimCamera, ...]:
    """Simulated cameras with the policy's own names and sizes. One set alone serves every static camera."""
    placements = split_placements(text)
    if len(placements) == 1 and len(config.cameras) > 1:
        placements = [WRIST if config.mounts.get(name) == WRIST else placements[0] for name in config.cameras]
    if len(placements) != len(config.cameras):
        raise AnyviewError(
            f"--cameras {text} names {len(placements)} cameras, but the policy has {len(config.cameras)}: "
            f"{', '.join(config.cameras)}."
        )
    return tuple(SimCamera(name, x, size) for x, (name, size) in zip(placements, config.cameras.items(), strict=True))


def _deployment(policy: Policy, tracking: Tracking, restoring: Restoring) -> Deployment | None:
    """The policy as `serve` runs it, if it has webcams to track or to restore."""
    rig = policy.rig
    if not restoring.restore_view and not (tracking.self_calibrate and rig and (rig.appearances or rig.fingers)):
        return None
    return Deployment(policy, LiveSettings(**vars(tracking), **vars(restoring), background=False))


def _can_track(
    policy: Policy, cameras: Sequence[SimCamera], settings: SimSettings, restored: Collection[str], tracking: Tracking
) -> bool:
    if tracking.insists and not settings.gives_depth:
        raise AnyviewError(f"{tracking.insists} needs depth, or a policy that learned how the arm looks from colour.")
    fixed, reads = [x.name for x in cameras if x.mount == "static"], policy.config.observation_keys
    stored = policy.rig is not None and (policy.rig.estimated or (policy.rig.posed and not settings.gives_poses))
    posed = any(name in restored or keys.extrinsics(name) in reads for name in fixed) and not stored
    return settings.gives_depth and (posed or bool(tracking.insists))


def _require_poses(policy: Policy, world: World) -> None:
    for camera in world.cameras if world.settings.miscalibration == MISSING else ():
        if world.self_calibrate and camera.mount == WRIST:
            raise AnyviewError("The tracker follows fixed cameras only, so a wrist camera's pose cannot be missing.")
        needs_pose = keys.extrinsics(camera.name) in policy.required_keys or camera.name in world.restored
        if needs_pose and not world.self_calibrate:
            raise AnyviewError(f"The policy needs the pose of camera {camera.name!r}. Give it, or let it be tracked.")


def _require_fit(config: HostConfig, env: SimEnv) -> None:
    actions = env.actions
    for what, feature, names in [
        ("action", config.action_feature, actions.names),
        ("state", config.robot_state_feature, env.state_names),
    ]:
        if feature is not None and feature.shape[0] != len(names):
            raise AnyviewError(
                f"The policy's {what} has {feature.shape[0]} entries, but the simulator's has {len(names)}: "
                f"{', '.join(names)}. It was trained for another robot."
            )
    if config.action_spec not in (None, actions.spec):
        raise AnyviewError(f"The policy acts in {config.action_spec}, but the simulator takes {actions.spec}.")
