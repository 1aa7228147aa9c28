"""Roll ball: send a ball rolling over a mark that is out of the arm's reach."""

import mujoco
import numpy as np

from anyview.sim.arm import CLOSE, Hand
from anyview.sim.rig import Stand
from anyview.sim.scene import Backdrop
from anyview.sim.tasks.push import GOAL_HALF_HEIGHT, GOAL_RADIUS
from anyview.sim.tasks.skills import shove, wait
from anyview.sim.tasks.task import BLUE, SLIPPERY, SPHERE, Task, add_goal, add_loose, box_corners, gap, put, put_goal

_RADIUS = 0.035
_BALL_X, _GOAL_X, _Y = (0.3, 0.5), (1.1, 1.3), (-0.3, 0.3)


class RollBall(Task):
    instruction = "Roll the blue ball to the green mark."
    step_limit = 150
    centre = np.array([0.5, 0.0, 0.0])
    corners = box_corners((_BALL_X[0], _GOAL_X[1]), _Y, _RADIUS / 2)
    watched = ("ball", "goal")
    extent = GOAL_RADIUS
    stand = Stand((0.6, 0.7), field_of_view=90.0, from_behind=True)
    backdrop = Backdrop((1.0, 0.1), (1.209, 1.209), wooden=True)
    unsteadiness = 0.15

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        add_loose(spec, "ball", SPHERE, _RADIUS, BLUE, **SLIPPERY)
        add_goal(spec, GOAL_RADIUS, GOAL_HALF_HEIGHT)

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        put(data, "ball", (rng.uniform(*_BALL_X), rng.uniform(*_Y), _RADIUS))
        put_goal(model, data, (rng.uniform(*_GOAL_X), rng.uniform(*_Y), GOAL_HALF_HEIGHT))

    def succeeded(self, data: mujoco.MjData) -> bool:
        return bool(np.linalg.norm(gap(data, "ball")) < GOAL_RADIUS)

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        if np.linalg.norm(data.joint("ball").qvel[:2]) > 0.22:
            return wait(CLOSE)
        return shove(arm, data.body("ball").xpos, gap(data, "ball"), standoff=0.056, height=0.04, speed=0.018)
