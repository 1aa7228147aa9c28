"""The arm's controller and its own senses."""

import mujoco
import numpy as np

from anyview.episode.actions import ActionSpec
from anyview.geometry.placement import rigid
from anyview.sim.panda import ARM_JOINTS, FINGER_TRAVEL, HOME, PANDA

RATE = 20
ACTION_SPEC = ActionSpec("ee_delta", "base", RATE, gripper=(6,))
ACTION_NAMES = ["dx", "dy", "dz", "drx", "dry", "drz", "gripper"]
ACTION_LIMITS = np.array([0.05] * 3 + [0.5] * 3 + [1.0], np.float32)
STATE_NAMES = ["x", "y", "z", *(f"{axis}_axis_{part}" for axis in "xy" for part in "xyz"), "opening"]
OPEN, CLOSE = -1.0, 1.0

_START_NOISE = 0.02  # Radians a joint.
_IK_STEPS = 3
_IK_DAMPING = 1e-3 * np.eye(6)
_IK_HOMING = 0.05


class Arm:
    """Adds each action to the last commanded pose, and drives the joints there by inverse kinematics."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model, self._data = model, data
        self._command = mujoco.MjData(model)
        self._site = model.site("ee").id
        self._limits = model.jnt_range[:ARM_JOINTS].T

    def reset(self, rng: np.random.Generator) -> None:
        start = np.append(HOME + rng.normal(0, _START_NOISE, ARM_JOINTS), [FINGER_TRAVEL] * 2)
        self._data.qpos[: len(start)] = self._data.ctrl[:] = start
        self._command.qpos[:] = self._data.qpos
        mujoco.mj_kinematics(self._model, self._command)

    def act(self, action: np.ndarray) -> None:
        """Run the physics for one action. The gripper closes if its entry is positive."""
        action = np.clip(action, -ACTION_LIMITS, ACTION_LIMITS).astype(float)
        position, orientation = self._commanded()
        turn = np.array([1.0, 0, 0, 0])
        mujoco.mju_quatIntegrate(turn, action[3:6], 1.0)
        mujoco.mju_mulQuat(orientation, turn, orientation.copy())
        self._solve(position + action[:3], orientation)
        self._data.ctrl[:ARM_JOINTS] = self._command.qpos[:ARM_JOINTS]
        self._data.ctrl[ARM_JOINTS:] = 0.0 if action[6] > 0 else FINGER_TRAVEL
        mujoco.mj_step(self._model, self._data, round(1 / (RATE * self._model.opt.timestep)))
        mujoco.mj_kinematics(self._model, self._data)  # mj_step leaves the poses one substep behind the joints.

    @property
    def base_from_ee(self) -> np.ndarray:
        return self._pose_in(self._data)

    @property
    def base_from_command(self) -> np.ndarray:
        return self._pose_in(self._command)

    @property
    def joint_positions(self) -> np.ndarray:
        return self._data.qpos[: len(PANDA.joints)].copy()

    @property
    def opening(self) -> float:
        return float(self.joint_positions[ARM_JOINTS:].sum())

    @property
    def state(self) -> np.ndarray:
        pose = self.base_from_ee
        return np.concatenate([pose[:3, 3], pose[:3, 0], pose[:3, 1], [self.opening]])

    def _pose_in(self, data: mujoco.MjData) -> np.ndarray:
        return rigid(data.site_xmat[self._site].reshape(3, 3), data.site_xpos[self._site])

    def _commanded(self) -> tuple[np.ndarray, np.ndarray]:
        orientation = np.empty(4)
        mujoco.mju_mat2Quat(orientation, self._command.site_xmat[self._site])
        return self._command.site_xpos[self._site].copy(), orientation

    def _solve(self, position: np.ndarray, orientation: np.ndarray) -> None:
        """Damped least squares, with the spare joint drawn towards home."""
        joints = self._command.qpos[:ARM_JOINTS]
        full, turn = np.empty((6, self._model.nv)), np.empty(3)
        for step in range(_IK_STEPS):
            now_position, now_orientation = self._commanded()
            mujoco.mju_subQuat(turn, orientation, now_orientation)  # In the hand's axes.
            error = np.concatenate([position - now_position, self._command.site_xmat[self._site].reshape(3, 3) @ turn])
            mujoco.mj_comPos(self._model, self._command)
            mujoco.mj_jacSite(self._model, self._command, full[:3], full[3:], self._site)
            jacobian = full[:, :ARM_JOINTS]
            homing = (HOME - joints) * (_IK_HOMING if step == 0 else 0.0)
            weights = np.linalg.solve(jacobian @ jacobian.T + _IK_DAMPING, error - jacobian @ homing)
            joints[:] = np.clip(joints + homing + jacobian.T @ weights, *self._limits)
            mujoco.mj_kinematics(self._model, self._command)
