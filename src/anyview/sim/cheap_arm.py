"""An arm whose joint zeros are wrong and whose gears have play."""

import mujoco
import numpy as np

from anyview.episode.actions import ActionSpace
from anyview.robots.panda import ARM_JOINTS
from anyview.sim.arm import ArmController
from anyview.sim.hardware import with_play


class CheapArm(ArmController):
    """Its readings and commands are the motors'. Each link is at its motor's angle plus an offset, within the play."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, space: ActionSpace = "ee_delta") -> None:
        super().__init__(model, data, space)
        self._slack = np.zeros(ARM_JOINTS)  # How far each motor is ahead of its link.
        self._scratch = mujoco.MjData(model)

    def reset(self, rng: np.random.Generator) -> None:
        super().reset(rng)
        self._slack[:] = 0
        self._data.qpos[:ARM_JOINTS] = self._data.ctrl[:ARM_JOINTS] = self._command.qpos[:ARM_JOINTS] + self.offsets

    @property
    def base_from_command(self) -> np.ndarray:
        return self._pose_in(self._posed(self._data.ctrl))

    def readings(self) -> tuple[np.ndarray, np.ndarray]:
        joints = self.joint_positions
        joints[:ARM_JOINTS] += self._slack - self.offsets
        return joints, self._pose_in(self._posed(joints))

    def by_eye(self, delta: np.ndarray) -> np.ndarray:
        joints = np.linalg.lstsq(self._jacobian(self._posed(self._data.ctrl)), delta[:6])[0]
        return np.append(self._jacobian(self._command) @ joints, delta[6])

    def _link_targets(self) -> np.ndarray:
        motors = self._command.qpos[:ARM_JOINTS] + self.offsets
        links, self._slack = with_play(motors, self._data.ctrl[:ARM_JOINTS])
        return links

    def _posed(self, joints: np.ndarray) -> mujoco.MjData:
        self._scratch.qpos[: len(joints)] = joints
        mujoco.mj_kinematics(self._model, self._scratch)
        return self._scratch
