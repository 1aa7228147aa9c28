"""Can: take a can to where its ghost stands."""

import mujoco
import numpy as np

from anyview.sim.arm import CLOSE, Hand
from anyview.sim.tasks.skills import HAND_DOWN, carry, is_closing_on, reach, steer
from anyview.sim.tasks.task import CYLINDER, LIGHT, RED, Task, add_goal, add_loose, box_corners, gap, put, put_goal

_RADIUS, _HALF_HEIGHT = 0.025, 0.04
_SPREAD, _APART = 0.2, 0.15


class Can(Task):
    instruction = "Put the red can where the green one stands."
    step_limit = 600
    corners = Task.centre + box_corners((-_SPREAD, _SPREAD), (-_SPREAD, _SPREAD), _HALF_HEIGHT)
    watched = ("can", "goal")
    timestep = Task.timestep / 2
    unsteadiness = 0.5

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        add_loose(spec, "can", CYLINDER, (_RADIUS, _HALF_HEIGHT), RED, **LIGHT)
        add_goal(spec, _RADIUS, _HALF_HEIGHT)

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        places = np.zeros((2, 2))
        while np.linalg.norm(places[0] - places[1]) < _APART:
            places = self.centre[:2] + rng.uniform(-_SPREAD, _SPREAD, (2, 2))
        put(data, "can", np.append(places[0], _HALF_HEIGHT))
        put_goal(model, data, np.append(places[1], _HALF_HEIGHT))

    def succeeded(self, data: mujoco.MjData) -> bool:
        return bool(np.linalg.norm(gap(data, "can")) <= 0.05 and 0 < data.body("can").xpos[2] < 0.1)

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        can = data.body("can").xpos
        grip = can + np.array([0, 0, 0.015])
        if not is_closing_on(arm, grip, 0.04):
            return reach(arm, grip, HAND_DOWN)
        return (
            carry(arm, can, data.body("goal").xpos, 0.13, 0.02)
            if arm.opening < 0.055
            else steer(arm, grip, None, CLOSE)
        )
