"""Lift upright: pick up a long peg that lies flat, and turn it on end."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.sim.arm import CLOSE, Hand
from anyview.sim.tasks.push import BACKDROP, CENTRE, STAND
from anyview.sim.tasks.skills import HAND_DOWN, facing, is_closing_on, is_turned_to, reach, steer, wait
from anyview.sim.tasks.task import BOX, LIGHT, RED, Task, add_loose, box_corners, put

_HALF_SIZES = (0.12, 0.025, 0.025)
_HELD_AT = np.array([0.48, 0.0, 0.15])
_ON_END = Rotation.from_euler("y", np.pi / 2) * HAND_DOWN  # The hand points back at the robot.


class LiftUpright(Task):
    instruction = "Lift the red peg and hold it upright."
    step_limit = 450
    centre, stand, backdrop = CENTRE, STAND, BACKDROP
    corners = CENTRE + box_corners((-0.2, 0.0), (-0.1, 0.1), _HALF_SIZES[2])
    watched = ("peg",)
    extent = 0.2  # The wrist swings out low as the peg turns.
    timestep = Task.timestep / 2
    unsteadiness = 0.5

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        add_loose(spec, "peg", BOX, _HALF_SIZES, RED, **LIGHT)

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        place = CENTRE[:2] + rng.uniform((-0.2, -0.1), (0.0, 0.1))
        put(data, "peg", np.append(place, _HALF_SIZES[2]), rng.uniform(0, 2 * np.pi))

    def succeeded(self, data: mujoco.MjData) -> bool:
        return bool(abs(data.body("peg").xmat[6]) > np.cos(np.radians(20)))

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        peg = data.body("peg")
        if not is_closing_on(arm, peg.xpos, 0.04):
            rotation = facing(arm, np.arctan2(peg.xmat[3], peg.xmat[0]), np.pi)
            return reach(arm, peg.xpos, rotation, aligned=is_turned_to(arm, rotation))
        if arm.opening > 0.055:
            return wait(CLOSE)
        return steer(arm, _HELD_AT, _ON_END if peg.xpos[2] > 0.08 else None, CLOSE)
