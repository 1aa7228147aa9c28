"""The arm's controller and its own senses."""

from dataclasses import dataclass
from typing import Protocol

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.episode.actions import ActionSpace, ActionSpec
from anyview.errors import require_choice
from anyview.geometry.placement import rigid
from anyview.geometry.poses import steady_rotvec
from anyview.robots.panda import ARM_JOINTS, FINGER_TRAVEL, HOME, PANDA
from anyview.sim.scene import site_of

RATE = 20
ACTION_LIMITS = np.array([0.05] * 3 + [0.5] * 3 + [1.0], np.float32)
"""Of `ee_delta`."""
STATE_NAMES = ["x", "y", "z", *(f"{axis}_axis_{part}" for axis in "xy" for part in "xyz"), "opening"]
OPEN, CLOSE = -1.0, 1.0

_START_NOISE = 0.02  # Radians a joint.
_IK_STEPS = 3
_IK_DAMPING = 1e-3 * np.eye(6)
_IK_HOMING = 0.05


@dataclass(frozen=True, eq=False)
class Actions:
    """One action space. Its last entry is the gripper's."""

    spec: ActionSpec
    names: list[str]
    low: np.ndarray
    high: np.ndarray


def _actions(space: ActionSpace, names: list[str], low: ArrayLike, high: ArrayLike) -> Actions:
    spec = ActionSpec(space, "base" if space.startswith("ee") else "joints", RATE, gripper=(len(names),))
    return Actions(
        spec, [*names, "gripper"], np.append(low, -1).astype(np.float32), np.append(high, 1).astype(np.float32)
    )


_JOINTS, _POSE = PANDA.joints[:ARM_JOINTS], ["x", "y", "z", "rx", "ry", "rz"]
_ANY_POSE, _JOINT_STEP = np.repeat([1.5, 2 * np.pi], 3), np.full(ARM_JOINTS, 0.3)
ACTIONS = {
    actions.spec.space: actions
    for actions in (
        _actions("ee_delta", [f"d{name}" for name in _POSE], -ACTION_LIMITS[:6], ACTION_LIMITS[:6]),
        _actions("ee_absolute", _POSE, -_ANY_POSE, _ANY_POSE),
        _actions("joint_delta", [f"d_{joint.name}" for joint in _JOINTS], -_JOINT_STEP, _JOINT_STEP),
        _actions("joint_absolute", [joint.name for joint in _JOINTS], *np.transpose([x.limits for x in _JOINTS])),
    )
}


class Hand(Protocol):
    """What a scripted demonstrator knows of the robot."""

    @property
    def base_from_ee(self) -> np.ndarray: ...

    @property
    def base_from_command(self) -> np.ndarray: ...

    @property
    def opening(self) -> float: ...


def hand_state(base_from_ee: np.ndarray, opening: ArrayLike) -> np.ndarray:
    """The entries of STATE_NAMES, for any leading axes."""
    return np.concatenate([*(base_from_ee[..., :3, i] for i in (3, 0, 1)), np.asarray(opening)[..., None]], axis=-1)


def simulate_step(model: mujoco.MjModel, data: mujoco.MjData, rate: int = RATE) -> None:
    """Run the physics for the time of one action."""
    mujoco.mj_step(model, data, round(1 / (rate * model.opt.timestep)))
    mujoco.mj_kinematics(model, data)  # mj_step leaves the poses one substep behind the joints.


class ArmController:
    """Drives the joints to each command. A delta adds to the last one, and a pose goes through inverse kinematics."""

    state_names = STATE_NAMES

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, space: ActionSpace = "ee_delta", number: int = 0
    ) -> None:
        """Control the arm of this `number` among the model's Pandas."""
        require_choice("action space", space, ACTIONS)
        self._model, self._data, self.actions = model, data, ACTIONS[space]
        self._command = mujoco.MjData(model)
        self._site = model.site(site_of(number)).id
        first, count = number * len(PANDA.joints), len(PANDA.joints)
        self._all, self._arm = slice(first, first + count), slice(first, first + ARM_JOINTS)
        self._limits = model.jnt_range[self._arm].T
        self.offsets = np.zeros(ARM_JOINTS)
        """The errors of the joints' zeros, which only a cheap arm has."""

    def reset(self, rng: np.random.Generator) -> None:
        start = np.append(HOME + rng.normal(0, _START_NOISE, ARM_JOINTS), [FINGER_TRAVEL] * 2)
        self._data.qpos[self._all] = self._data.ctrl[self._all] = start
        self._command.qpos[:] = self._data.qpos
        mujoco.mj_kinematics(self._model, self._command)

    def express(self, delta: np.ndarray) -> np.ndarray:
        """The action in this arm's own space that does what an `ee_delta` action does."""
        space, before = self.actions.spec.space, self._command.qpos[self._arm].copy()
        if space == "ee_delta":
            return delta
        if space == "ee_absolute":
            position, orientation = self._moved_by(delta)
            turn = steady_rotvec(Rotation.from_quat(orientation, scalar_first=True))
            return np.concatenate([position, turn, delta[6:]])
        self._solve(*self._moved_by(delta))
        joints = self._command.qpos[self._arm] - before * (space == "joint_delta")
        self._set_joints(before)
        return np.append(joints, delta[6])

    def act(self, action: np.ndarray) -> None:
        """Run the physics for one action."""
        self.command(action)
        simulate_step(self._model, self._data)

    def command(self, action: np.ndarray) -> None:
        """Set the motors' targets for one action. The gripper closes if its entry is positive."""
        action = np.clip(action, self.actions.low, self.actions.high).astype(float)
        match self.actions.spec.space:
            case "ee_delta":
                self._solve(*self._moved_by(action))
            case "ee_absolute":
                self._solve(action[:3], Rotation.from_rotvec(action[3:6]).as_quat(scalar_first=True))
            case "joint_delta":
                self._set_joints(self._command.qpos[self._arm] + action[:-1])
            case "joint_absolute":
                self._set_joints(action[:-1])
        self._data.ctrl[self._all] = [*self._link_targets(), *[0.0 if action[-1] > 0 else FINGER_TRAVEL] * 2]

    @property
    def base_from_ee(self) -> np.ndarray:
        return self._pose_in(self._data)

    @property
    def base_from_command(self) -> np.ndarray:
        return self._pose_in(self._command)

    @property
    def joint_positions(self) -> np.ndarray:
        return self._data.qpos[self._all].copy()

    @property
    def opening(self) -> float:
        return float(self.joint_positions[ARM_JOINTS:].sum())

    @property
    def base_from_fingertips(self) -> np.ndarray:
        return self.base_from_ee

    def senses(self) -> dict[str, np.ndarray]:
        joints, pose = self.readings()
        return {keys.STATE: hand_state(pose, self.opening), keys.EE_POSE: pose, keys.JOINT_POSITIONS: joints}

    def readings(self) -> tuple[np.ndarray, np.ndarray]:
        """The joint positions and base_from_ee as the arm reports them. The properties above are the true ones."""
        return self.joint_positions, self.base_from_ee

    def by_eye(self, delta: np.ndarray) -> np.ndarray:
        """The `ee_delta` action that truly moves the hand by `delta`, as someone who watches it would steer."""
        return delta

    def _link_targets(self) -> np.ndarray:
        return self._command.qpos[self._arm]

    def _jacobian(self, data: mujoco.MjData) -> np.ndarray:
        full = np.empty((6, self._model.nv))
        mujoco.mj_comPos(self._model, data)
        mujoco.mj_jacSite(self._model, data, full[:3], full[3:], self._site)
        return full[:, self._arm]

    def _pose_in(self, data: mujoco.MjData) -> np.ndarray:
        return rigid(data.site_xmat[self._site].reshape(3, 3), data.site_xpos[self._site])

    def _set_joints(self, joints: np.ndarray) -> None:
        self._command.qpos[self._arm] = np.clip(joints, *self._limits)
        mujoco.mj_kinematics(self._model, self._command)

    def _moved_by(self, delta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        position, orientation = self._commanded()
        turn = np.array([1.0, 0, 0, 0])
        mujoco.mju_quatIntegrate(turn, delta[3:6].astype(float), 1.0)
        mujoco.mju_mulQuat(orientation, turn, orientation.copy())
        return position + delta[:3], orientation

    def _commanded(self) -> tuple[np.ndarray, np.ndarray]:
        orientation = np.empty(4)
        mujoco.mju_mat2Quat(orientation, self._command.site_xmat[self._site])
        return self._command.site_xpos[self._site].copy(), orientation

    def _solve(self, position: np.ndarray, orientation: np.ndarray) -> None:
        """Damped least squares, with the spare joint drawn towards home."""
        joints = self._command.qpos[self._arm]
        turn = np.empty(3)
        for step in range(_IK_STEPS):
            now_position, now_orientation = self._commanded()
            mujoco.mju_subQuat(turn, orientation, now_orientation)  # In the hand's axes.
            error = np.concatenate([position - now_position, self._command.site_xmat[self._site].reshape(3, 3) @ turn])
            jacobian = self._jacobian(self._command)
            homing = (HOME - joints) * (_IK_HOMING if step == 0 else 0.0)
            weights = np.linalg.solve(jacobian @ jacobian.T + _IK_DAMPING, error - jacobian @ homing)
            self._set_joints(joints + homing + jacobian.T @ weights)
