"""Many simulators at once, spread over processes that do not load LeRobot."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from time import process_time
from typing import Any

import numpy as np

from anyview.evaluation.supervised import SupervisedRun, sim_rig
from anyview.runtime.restore import TrainedView
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.supervisor import Rig
from anyview.sim.base import Observation, SimEnv, episode_seed
from anyview.sim.catalogue import shared_env
from anyview.sim.rig import SimCamera
from anyview.sim.settings import SimSettings
from anyview.workers import process_pool

Order = Callable[[int, SimEnv, "World", Any], list[Observation]]
Orders = Mapping[int, Sequence[tuple[Order, Any]]]
"""By slot, each with its argument."""
_RUNS: dict[int, SupervisedRun] = {}


@dataclass(frozen=True, eq=False)
class Status:
    history: list[Observation]
    """The latest observations, oldest first."""
    finished: bool
    succeeded: bool
    steps: int
    azimuth: float
    """Degrees about the workspace at which the first camera truly stands."""
    tracking: dict[str, Any]
    """With self-calibration, how it went."""
    instruction: str


@dataclass(frozen=True)
class World:
    task: str
    cameras: tuple[SimCamera, ...]
    settings: SimSettings
    history: int = 1
    """How many observations the policy looks at."""
    steps: int = 1
    """The actions in one of its chunks."""
    self_calibrate: bool = False
    calibration_move: bool = False
    strict: bool = False
    restored: Mapping[str, TrainedView] = field(default_factory=dict)
    envelope: Envelope | None = None
    """For the calibration movement."""
    rig: Rig | None = None
    """For a policy whose webcams are tracked, the rig as `serve` has it."""


class Simulators:
    """Numbered slots, each of which runs one episode at a time and always in the same process.

    If a process dies, a new one plays its episodes again up to where they were.
    """

    def __init__(self, world: World, new_pool: Callable[[], Executor], workers: int) -> None:
        self._world, self._new_pool = world, new_pool
        self._pools = [new_pool() for _ in range(workers)]
        self._so_far: dict[int, list[tuple[Order, Any]]] = {}
        self.cpu_seconds = 0.0
        """Spent in the other processes."""

    def reset(self, episodes: Mapping[int, int]) -> dict[int, Status]:
        """Start these test episodes in these slots."""
        self._so_far |= {slot: [] for slot in episodes}
        return self._run(_reset, episodes)

    def advance(self, chunks: Mapping[int, np.ndarray]) -> dict[int, Status]:
        """Run each slot's actions, and draw its cameras only after those that the policy will look at."""
        return self._run(_advance, chunks)

    def _run(self, order: Order, by_slot: Mapping[int, Any]) -> dict[int, Status]:
        orders = {slot: [(order, argument)] for slot, argument in by_slot.items()}
        if not self._pools:
            return _carry_out(self._world, orders)[0]
        for slot, own in orders.items():
            self._so_far[slot] += own
        jobs = {worker: self._submit(worker, orders) for worker in {slot % len(self._pools) for slot in orders}}
        statuses: dict[int, Status] = {}
        for worker, job in jobs.items():
            if isinstance(job.exception(), BrokenExecutor):
                self._pools[worker] = self._new_pool()
                job = self._submit(worker, self._so_far)
            done, seconds = job.result()
            statuses |= done
            self.cpu_seconds += seconds
        return {slot: statuses[slot] for slot in sorted(orders)}

    def _submit(self, worker: int, orders: Orders) -> Future:
        own = {slot: x for slot, x in orders.items() if slot % len(self._pools) == worker}
        starts = any(order is _reset for x in own.values() for order, _ in x)
        return self._pools[worker].submit(_carry_out, self._world if starts else replace(self._world, rig=None), own)


@contextmanager
def simulators(world: World, workers: int) -> Iterator[Simulators]:
    """Start the simulators of an evaluation. With one worker, the simulators run in this process."""
    with ExitStack() as stack:
        stack.callback(_RUNS.clear)
        stack.callback(shared_env.cache_clear)  # Another evaluation has other settings, and so could not use them.
        yield Simulators(world, lambda: stack.enter_context(process_pool(1, keeps_state=True)), workers * (workers > 1))


def _carry_out(world: World, orders: Orders) -> tuple[dict[int, Status], float]:
    start, statuses = process_time(), {}
    for slot, own in orders.items():
        env = shared_env(world.task, world.cameras, world.settings, slot)
        for order, argument in own:
            history = order(slot, env, world, argument)
        x, y, _ = env.true_pose(0)[:3, 3] - env.workspace.centre
        tracked = _RUNS[slot].summary() if world.self_calibrate else {}
        azimuth = float(np.degrees(np.arctan2(y, x)))
        statuses[slot] = Status(history, env.finished, env.succeeded, env.steps, azimuth, tracked, env.instruction)
    return statuses, process_time() - start


def _reset(slot: int, env: SimEnv, world: World, episode: int) -> list[Observation]:
    seed, lab = episode_seed("test", world.settings.seed, episode), world.settings.lab_of(episode)
    observation, _ = env.reset(seed=seed, options={"lab": lab})
    tracking = world.self_calibrate, world.calibration_move, world.strict
    rig = world.rig or sim_rig(env, world.steps, *tracking, world.restored, world.envelope)
    _RUNS[slot] = SupervisedRun(env, rig, world.history)
    return _RUNS[slot].until_the_policy_drives([observation])


def _advance(slot: int, env: SimEnv, world: World, chunk: np.ndarray) -> list[Observation]:
    return _RUNS[slot].until_the_policy_drives(_RUNS[slot].follow(chunk))
