"""Two-arm lift: raise a pot by both of its handles, and keep it level."""

from collections.abc import Sequence

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.sim.arm import CLOSE, Hand
from anyview.sim.tasks.skills import HAND_DOWN, SPEED, is_closing_on, is_turned_to, reach
from anyview.sim.tasks.task import BLUE, BOX, RED, Task, add_loose, box_corners, put

_BODY = (0.05, 0.1, 0.02)  # Half-sizes. It is too wide for a hand, whose fingers open to 8 cm.
_HANDLE, _REACH = 0.02, 0.19  # A handle's half-size, and how far its centre is from the pot's.
_SPREAD, _YAW = (0.12, 0.08), np.radians(20)
_LIFTED = 0.08


class TwoArmLift(Task):
    instruction = "Lift the pot with both hands."
    step_limit = 150
    corners = Task.centre + box_corners((-0.18, 0.18), (-0.27, 0.27), _HANDLE)
    watched = ("left_handle", "right_handle")

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        add_loose(spec, "pot", BOX, _BODY, BLUE, density=500)
        for name, side in zip(self.watched, (1, -1), strict=True):
            stem = spec.body("pot").add_body(pos=(0, side * (_BODY[1] + _REACH - _HANDLE) / 2, 0))
            stem.add_geom(type=BOX, size=(0.006, (_REACH - _HANDLE - _BODY[1]) / 2, 0.006), rgba=BLUE, density=500)
            handle = spec.body("pot").add_body(name=name, pos=(0, side * _REACH, 0))
            handle.add_geom(type=BOX, size=(_HANDLE,) * 3, rgba=RED, density=500)

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        place = self.centre + np.append(rng.uniform(-1, 1, 2) * _SPREAD, _HANDLE)
        put(data, "pot", place, rng.uniform(-_YAW, _YAW))

    def succeeded(self, data: mujoco.MjData) -> bool:
        return bool((self.landmarks(data)[:, 2] - self.centre[2] > _LIFTED).all())

    def together(self, data: mujoco.MjData, arms: Sequence[Hand]) -> np.ndarray:
        """The scripted demonstrator's `ee_delta` action for each arm. Neither rises until both hold their handles."""
        handles, across = self.landmarks(data), data.body("pot").xmat.reshape(3, 3)[:, 0]
        holding = [is_closing_on(arm, x, 0.03) for arm, x in zip(arms, handles, strict=True)]
        rise = SPEED / 2 if all(holding) and max(arm.opening for arm in arms) < 0.05 else 0
        yaw = np.arctan2(across[1], across[0]) + np.pi / 2  # The fingers close across the pot's length.
        turn = Rotation.from_euler("z", yaw) * HAND_DOWN
        return np.concatenate(
            [
                np.array([0, 0, rise, 0, 0, 0, CLOSE])
                if holds
                else reach(arm, handle, turn, aligned=is_turned_to(arm, turn))
                for arm, handle, holds in zip(arms, handles, holding, strict=True)
            ]
        )
