"""Push: slide a cube on to a round mark."""

import mujoco
import numpy as np

from anyview.sim.arm import Hand
from anyview.sim.rig import Stand
from anyview.sim.scene import Backdrop
from anyview.sim.tasks.skills import shove
from anyview.sim.tasks.task import BLUE, BOX, SLIPPERY, Task, add_goal, add_loose, box_corners, gap, put, put_goal

GOAL_RADIUS, GOAL_HALF_HEIGHT = 0.1, 0.0005
# ManiSkill's table, and the paper's cameras for it.
CENTRE, STAND = np.array([0.615, 0.0, 0.0]), Stand((0.45, 0.7), field_of_view=np.degrees(1))
BACKDROP = Backdrop((0.615, 0.0), (0.6045, 1.209), shift=0.0, wooden=True)
_HALF = 0.02


class Push(Task):
    instruction = "Push the blue cube on to the green mark."
    step_limit = 150
    centre, stand, backdrop = CENTRE, STAND, BACKDROP
    corners = CENTRE + box_corners((-0.1, 0.1), (-0.2, 0.2), _HALF / 2)
    watched = ("cube", "goal")
    extent = GOAL_RADIUS
    unsteadiness = 0.5

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        add_loose(spec, "cube", BOX, _HALF, BLUE, **SLIPPERY)
        add_goal(spec, GOAL_RADIUS, GOAL_HALF_HEIGHT)

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        cube, goal = CENTRE[:2] + rng.uniform([(-0.1, -0.2), (0.05, -0.2)], [(-0.05, 0.2), (0.1, 0.2)])
        put(data, "cube", np.append(cube, _HALF), float(np.arctan2(*(goal - cube)[::-1])))
        put_goal(model, data, np.append(goal, GOAL_HALF_HEIGHT))

    def succeeded(self, data: mujoco.MjData) -> bool:
        return bool(np.linalg.norm(gap(data, "cube")) < GOAL_RADIUS and data.body("cube").xpos[2] < 0.025)

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        return shove(arm, data.body("cube").xpos, gap(data, "cube"), standoff=0.06, height=0.017, speed=0.008)
