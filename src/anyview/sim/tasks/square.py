"""Square: put a square nut over a thin peg that stands loose on the table."""

import mujoco
import numpy as np

from anyview.sim.arm import CLOSE, Hand
from anyview.sim.tasks.skills import carry, facing, is_closing_on, is_turned_to, reach, wait
from anyview.sim.tasks.task import BLUE, BOX, CYLINDER, LIGHT, Task, add_loose, box_corners, gap, put

_SPREAD, _APART = 0.18, 0.125
_PEG_RADIUS, _PEG_HEIGHT = 0.012, 0.1
_OUTER, _BAR, _THICK = 0.044, 0.0105, 0.01  # Half-sizes of the nut.
_HANDLE, _HANDLE_SIZE = 0.064, (0.02, 0.016, _THICK)
_BRASS = (0.8, 0.6, 0.15, 1)


class Square(Task):
    instruction = "Put the square nut over the blue peg."
    step_limit = 600
    corners = Task.centre + box_corners((-_SPREAD, _SPREAD), (-_SPREAD, _SPREAD), _PEG_HEIGHT / 2)
    watched = ("nut", "peg")
    extent = _HANDLE + _HANDLE_SIZE[0]
    timestep = Task.timestep / 2
    unsteadiness = 0.15  # The peg falls at a touch.

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        add_loose(spec, "peg", CYLINDER, (_PEG_RADIUS, _PEG_HEIGHT / 2), BLUE)
        nut = spec.worldbody.add_body(name="nut")
        nut.add_freejoint(name="nut")
        middle = _OUTER - _BAR
        bars = [((side * middle, 0.0, 0.0), (_BAR, _OUTER, _THICK)) for side in (-1, 1)]
        bars += [((0.0, side * middle, 0.0), (_OUTER - 2 * _BAR, _BAR, _THICK)) for side in (-1, 1)]
        for position, size in [*bars, ((_HANDLE, 0, 0), _HANDLE_SIZE)]:  # One solid geom a body, as in the scene.
            nut.add_body(pos=position).add_geom(type=BOX, size=size, rgba=_BRASS, **LIGHT)

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        while True:
            (nut, peg), yaw = self.centre[:2] + rng.uniform(-_SPREAD, _SPREAD, (2, 2)), rng.uniform(0, 2 * np.pi)
            handle = nut + _HANDLE * np.array([np.cos(yaw), np.sin(yaw)])
            if np.linalg.norm([nut - peg, handle - peg], axis=1).min() >= _APART:
                break
        put(data, "nut", np.append(nut, _THICK), yaw)
        put(data, "peg", np.append(peg, _PEG_HEIGHT / 2))

    def succeeded(self, data: mujoco.MjData) -> bool:
        nut = data.body("nut").xpos
        let_go = np.linalg.norm(data.site("ee").xpos - nut) > 0.042
        return bool(np.abs(gap(data, "nut", "peg")).max() < 0.03 and nut[2] < 0.1 and let_go)

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        nut, peg = data.body("nut"), data.body("peg").xpos
        along = nut.xmat.reshape(3, 3)[:, 0]
        grip = nut.xpos + _HANDLE * along + np.array([0, 0, 0.003])
        if not is_closing_on(arm, grip, 0.025):
            rotation = facing(arm, np.arctan2(along[1], along[0]), np.pi)
            over_it = np.linalg.norm((grip - arm.base_from_ee[:3, 3])[:2]) < 0.02
            return reach(arm, grip, rotation, 0.14, aligned=bool(over_it and is_turned_to(arm, rotation)))
        if arm.opening > 0.036:
            return wait(CLOSE)
        threaded = nut.xpos[2] < _PEG_HEIGHT + _THICK
        return carry(arm, nut.xpos, np.append(peg[:2], 0.03), 0.145, 0.02 if threaded else 0.004)
