"""A simulator as a robot: it runs what the supervisor says, as a client of the server would."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anyview.control.drive import LAST_ACTION, Drive
from anyview.control.restore import TrainedView
from anyview.control.supervisor import Rig, Supervisor
from anyview.sim.arm import OPEN
from anyview.sim.base import Observation, SimEnv


def sim_rig(
    env: SimEnv,
    steps: int,
    self_calibrate: bool = False,
    calibration_move: bool = False,
    strict: bool = False,
    restored: Mapping[str, TrainedView] | None = None,
) -> Rig:
    """Its robot model is a little wrong, and it has nothing else of the simulator's."""
    if not self_calibrate and not restored:
        return Rig(steps=steps)
    fixed = tuple(camera.name for camera in env.cameras if camera.mount == "static")
    return Rig(
        steps=steps,
        fixed=fixed,
        tracked=fixed * self_calibrate,
        robot=env.rough_robot,
        drive=Drive(env.actions.spec, len(env.actions.names)),
        calibration_move=calibration_move,
        strict=strict,
        restored={name: view for name, view in (restored or {}).items() if name in fixed},
    )


class SupervisedRun:
    """One episode. Holding still uses up its steps, and the calibration movement's are counted apart."""

    def __init__(self, env: SimEnv, rig: Rig, history: int = 1) -> None:
        self._env, self._history, self.supervisor = env, history, Supervisor(rig)
        self._counts = {"calibration_steps": 0, "held_steps": 0, "bumps": 0}
        self._last = env.express(np.append(np.zeros(6), OPEN)) if rig.tracked else np.empty(0)

    def summary(self) -> dict[str, Any]:
        return {"trusted": self.supervisor.trusted, **self._counts}

    def until_the_policy_drives(self, history: list[Observation]) -> list[Observation]:
        """What the policy should see next."""
        while True:
            seen = self.supervisor.see(history)
            self._counts["bumps"] += self.supervisor.moved
            if self._env.finished:
                return seen
            if (chunk := self.supervisor.intervene(history[-1] | {LAST_ACTION: self._last})) is None:
                return seen
            history = self.run(chunk)

    def run(self, chunk: np.ndarray) -> list[Observation]:
        """The cameras are drawn only after those actions that the policy will look at."""
        env, mode, history = self._env, self.supervisor.mode, []
        for done, action in enumerate(chunk, 1):
            (env.act if mode == "calibrating" else env.advance)(action)
            self._counts["calibration_steps"] += mode == "calibrating"
            self._counts["held_steps"] += mode == "holding"
            self._last = action
            if env.finished or done > len(chunk) - self._history:
                history.append(env.observe())
            if env.finished:
                break
        return history
