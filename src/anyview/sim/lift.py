"""Lift: pick up a cube that lies anywhere in a 0.4 m square, at any yaw."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.sim.arm import CLOSE, OPEN, Arm
from anyview.sim.scene import TABLE_CENTRE, random_yaw

_HALF_SIZES = (0.020, 0.022)
_SPREAD = 0.2
_LIFTED = 0.04

_HAND_DOWN = Rotation.from_euler("x", np.pi)
_SPEED, _TURN_SPEED, _GAIN = 0.015, 0.06, 0.35  # A step: metres, radians, and share of the way left.
_HOVER = 0.1


class Lift:
    instruction = "Lift the red cube."
    step_limit = 150
    centre = TABLE_CENTRE
    corners = TABLE_CENTRE + np.array(
        [(x, y, _HALF_SIZES[1]) for x in (-_SPREAD, _SPREAD) for y in (-_SPREAD, _SPREAD)]
    )

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        cube = spec.worldbody.add_body(name="cube")
        cube.add_freejoint(name="cube")
        # Compiled at its largest, so that MuJoCo's bounding volumes hold for every size that `reset` draws.
        size = [_HALF_SIZES[1]] * 3
        cube.add_geom(name="cube", type=mujoco.mjtGeom.mjGEOM_BOX, size=size, rgba=(0.85, 0.12, 0.1, 1))

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        half = model.geom("cube").size[:] = rng.uniform(*_HALF_SIZES)
        position = self.centre + np.append(rng.uniform(-_SPREAD, _SPREAD, 2), half)
        data.joint("cube").qpos[:] = np.concatenate([position, random_yaw(rng)])

    def landmarks(self, data: mujoco.MjData) -> np.ndarray:
        return data.body("cube").xpos[None]

    def succeeded(self, data: mujoco.MjData) -> bool:
        return bool(data.body("cube").xpos[2] - self.centre[2] > _LIFTED)

    def expert(self, data: mujoco.MjData, arm: Arm) -> np.ndarray:
        """A feedback law with no memory: descend along a funnel, close, rise. It starts over if the grasp misses."""
        cube = data.body("cube")
        command = arm.base_from_command
        miss = cube.xpos - arm.base_from_ee[:3, 3]
        aside = np.linalg.norm(miss[:2])

        closing = arm.opening < 0.075
        if closing and aside < 0.025 and abs(miss[2]) < 0.025 and arm.opening > 0.03:
            holding = arm.opening < 0.05
            return np.array([0, 0, _SPEED / 2 if holding else 0, 0, 0, 0, CLOSE])

        # The cube repeats every quarter turn, so take the face that is nearest to the hand's own yaw.
        cube_x = max(cube.xmat.reshape(3, 3).T, key=lambda axis: np.hypot(*axis[:2]))
        hand_yaw = np.arctan2(command[1, 0], command[0, 0])
        yaw = hand_yaw + (np.arctan2(cube_x[1], cube_x[0]) - hand_yaw + np.pi / 4) % (np.pi / 2) - np.pi / 4
        turn = (Rotation.from_euler("z", yaw) * _HAND_DOWN * Rotation.from_matrix(command[:3, :3]).inv()).as_rotvec()

        height = np.clip(3 * (aside - 0.01), 0, _HOVER)
        move = cube.xpos + np.array([0, 0, height]) - command[:3, 3]
        arrived = aside < 0.012 and miss[2] > -0.008
        return np.array([*_limit(_GAIN * move, _SPEED), *_limit(_GAIN * turn, _TURN_SPEED), CLOSE if arrived else OPEN])


def _limit(vector: np.ndarray, length: float) -> np.ndarray:
    return vector * length / max(float(np.linalg.norm(vector)), length)
