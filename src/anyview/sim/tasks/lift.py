"""Lift: pick up a cube that lies anywhere in a 0.4 m square, at any yaw."""

import mujoco
import numpy as np

from anyview.sim.arm import CLOSE, Hand
from anyview.sim.tasks.skills import SPEED, facing, is_closing_on, reach
from anyview.sim.tasks.task import BOX, RED, Task, add_loose, box_corners, put

_HALF_SIZES = (0.020, 0.022)
SPREAD = 0.2
_LIFTED = 0.04


class Lift(Task):
    instruction = "Lift the red cube."
    step_limit = 150
    corners = Task.centre + box_corners((-SPREAD, SPREAD), (-SPREAD, SPREAD), _HALF_SIZES[1])
    watched = ("cube",)

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        # Compiled at its largest, so that MuJoCo's bounding volumes hold for every size that `reset` draws.
        add_loose(spec, "cube", BOX, _HALF_SIZES[1], RED)

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        half = model.geom("cube").size[:] = rng.uniform(*_HALF_SIZES)
        put(data, "cube", self.centre + np.append(rng.uniform(-SPREAD, SPREAD, 2), half), rng.uniform(0, 2 * np.pi))

    def succeeded(self, data: mujoco.MjData) -> bool:
        return bool(data.body("cube").xpos[2] - self.centre[2] > _LIFTED)

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        return pick_up(arm, data.body("cube").xpos, data.body("cube").xmat.reshape(3, 3))


def pick_up(arm: Hand, cube: np.ndarray, axes: np.ndarray) -> np.ndarray:
    if is_closing_on(arm, cube, 0.03):
        return np.array([0, 0, SPEED / 2 if arm.opening < 0.05 else 0, 0, 0, 0, CLOSE])
    side = max(axes.T, key=lambda axis: np.hypot(*axis[:2]))
    return reach(arm, cube, facing(arm, np.arctan2(side[1], side[0]), np.pi / 2))
