"""A simulator as a robot: it runs what the supervisor says, as a client of the server would."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.runtime.drive import LAST_ACTION
from anyview.runtime.movement import routes_of
from anyview.runtime.restore import TrainedView
from anyview.runtime.safety.demonstrated import Demonstrations, demonstrated_limits, limits_from_statistics
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.supervisor import Rig, Supervisor
from anyview.sim.arm import OPEN
from anyview.sim.base import Observation, SimEnv, episode_seed
from anyview.sim.demonstrate import run_expert


def sim_rig(
    env: SimEnv,
    steps: int,
    self_calibrate: bool = False,
    calibration_move: bool = False,
    strict: bool = False,
    restored: Mapping[str, TrainedView] | None = None,
    envelope: Envelope | None = None,
) -> Rig:
    """Describe a simulator as a supervisor's rig.

    Its robot model is a little wrong, and it has nothing else of the simulator's. The movement needs `envelope`.
    """
    if envelope is None:
        envelope = Envelope(limits_from_statistics(len(env.actions.names), {}, env.actions.spec))
    if not self_calibrate and not restored:
        return Rig(steps=steps, envelope=envelope)
    fixed = tuple(camera.name for camera in env.cameras if camera.mount == "static")
    return Rig(
        steps=steps,
        envelope=envelope,
        fixed=fixed if self_calibrate else tuple(name for name in fixed if name in (restored or {})),
        tracked=fixed * self_calibrate,
        robot=env.rough_robot,
        calibration_move=calibration_move,
        strict=strict,
        restored={name: view for name, view in (restored or {}).items() if name in fixed},
    )


def scripted_envelope(env: SimEnv, episodes: int = 8) -> Envelope:
    """Make an envelope from fresh demonstrations on training scenes, for a checkpoint that keeps none of its own."""
    if not env.has_expert:
        raise AnyviewError("The calibration movement follows the demonstrations, and this checkpoint holds none.")
    runs = [run_expert(env, episode_seed("train", 0, number)) for number in range(episodes)]
    numbers = runs[0].keys() & {keys.ACTION, keys.STATE, *keys.MOTION}
    columns = {key: np.concatenate([x[key] for x in runs]) for key in numbers}
    bounds, spec = np.cumsum([0, *(len(x[keys.ACTION]) for x in runs)]), env.actions.spec
    names = {keys.ACTION: env.actions.names, keys.STATE: env.state_names}
    shown = Demonstrations(columns, bounds, spec.rate, spec, names, env.robot)
    return Envelope(demonstrated_limits(shown), routes=routes_of(shown))


class SupervisedRun:
    """One episode. Holding still uses up its steps, and the calibration movement's are counted apart."""

    def __init__(self, env: SimEnv, rig: Rig, history: int = 1) -> None:
        self._env, self._history, self.supervisor = env, history, Supervisor(rig)
        self._counts = {"calibration_steps": 0, "held_steps": 0, "bumps": 0}
        self._last = np.empty(0)
        if rig.tracked and rig.robot is not None:
            self._last = env.express(np.tile([*np.zeros(6), OPEN], len(rig.robot.each_arm())))
        self._pictured = history if rig.completion is None else rig.looks
        self._recent: list[Observation] = []

    def summary(self) -> dict[str, Any]:
        found = {name: x for name, x in self.supervisor.status().items() if name in ("joint_shifts", "slipped")}
        return {"trusted": self.supervisor.trusted, **self._counts, **found}

    def until_the_policy_drives(self, history: list[Observation]) -> list[Observation]:
        """What the policy should see next."""
        while True:
            self._recent = (self._recent + history)[-self._history :]
            seen = self.supervisor.see(history if self.supervisor.rig.completion is None else self._padded())
            self._counts["bumps"] += self.supervisor.moved
            if self.supervisor.search_time and not self._env.finished and self.supervisor.mode != "calibrating":
                self._wait(self.supervisor.search_time)
                if self.supervisor.may_drive:
                    history = [self._env.observe()] * self._history
                    continue
            if self._env.finished:
                return seen
            if (chunk := self.supervisor.intervene(history[-1] | {LAST_ACTION: self._last})) is None:
                return seen
            history = self.run(chunk)

    def follow(self, chunk: np.ndarray) -> list[Observation]:
        """Run the policy's chunk."""
        return self.run(self.supervisor.for_robot(chunk))

    def run(self, chunk: np.ndarray) -> list[Observation]:
        """The cameras are drawn only after those actions that the policy will look at."""
        env, mode, history = self._env, self.supervisor.mode, []
        for done, action in enumerate(chunk, 1):
            (env.act if mode == "calibrating" else env.advance)(action)
            self._counts["calibration_steps"] += mode == "calibrating"
            self._counts["held_steps"] += mode == "holding"
            self._last = action
            if env.finished or done > len(chunk) - self._history:
                history.append(env.observe() if env.finished or done > len(chunk) - self._pictured else env.readings())
            if env.finished:
                break
        return history

    def _padded(self) -> list[Observation]:
        """The latest observations, of which those that the policy looks at have pictures."""
        recent = self._recent[:1] * (self._history - len(self._recent)) + self._recent
        return [*recent[: -self._pictured], *(recent[-1] | x for x in recent[-self._pictured :])]

    def _wait(self, seconds: float) -> None:
        """Hold the arm for as long as a search may take on a robot."""
        env, drive = self._env, self.supervisor.rig.envelope.limits.drive
        for _ in range(round(seconds * env.actions.spec.rate)):
            if not env.finished:
                env.advance(drive.still({LAST_ACTION: self._last}))
                self._counts["held_steps"] += 1
