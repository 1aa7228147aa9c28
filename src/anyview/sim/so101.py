"""An SO-101 as LeRobot drives it: six motors in degrees, the gripper from 0 to 100, and absolute targets at 30 fps."""

from functools import cache

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.errors import require_choice
from anyview.geometry.placement import look_at, rigid
from anyview.robots.catalogue import CATALOGUE, load_robot
from anyview.robots.kinematics import joint_twists, link_poses
from anyview.robots.mjcf import add_robot
from anyview.robots.model import Robot, Vector
from anyview.robots.storage import simplified
from anyview.sim.arm import RATE, Actions, simulate_step
from anyview.sim.hardware import with_play
from anyview.sim.scene import HIDDEN_GROUP, build_world, site_of
from anyview.sim.tasks import find_task
from anyview.sim.tasks.scaled import Scaled
from anyview.sim.tasks.task import BOX, Task

NAME, ROBOT_TYPE, FPS = "so101", "so101_follower", 30
MOTORS = [f"{motor.name}.pos" for motor in CATALOGUE[NAME].motors]
EE_FROM_WRIST_CAMERA = look_at((0.0, 0.055, -0.05), (-0.01, 0.0, 0.035), up=(0.0, 1.0, 0.0))
"""About where the maker's mount holds it."""
_YAWS = {"lift": -np.pi / 2, "can": -np.pi / 2, "push": 0.0}
"""Each task's first turn of the hand. It grasps sideways, as a Panda does, and pushes with the back of a jaw."""
_SCALE, _CENTRE = 0.5, np.array([0.215, 0.0, 0.0])  # Its reach over a Panda's, and the middle of what it can reach.
_ARM_JOINTS = 5
_HOME = np.array([0.0, -0.32, 0.3, 1.5, -0.05])  # The hand points down, 9 cm above the table.
_START_NOISE = 0.02  # Radians a joint.

# The STS3215 servo as Menagerie models it. LeRobot gives the gripper's half its torque.
_SERVO, _STIFFNESS, _DAMPING, _TORQUE = {"damping": 0.6, "armature": 0.028}, 998.22, 2.731, 2.94
# What touches the objects: on each jaw's link, the middle and half-sizes of boxes within its mesh.
_PADS: dict[str, list[tuple[Vector, Vector]]] = {
    "gripper": [((-0.011, 0, -0.094), (0.003, 0.005, 0.01)), ((-0.018, 0, -0.062), (0.006, 0.01, 0.022))],
    "moving_jaw_so101_v1": [
        ((-0.0093, -0.072, 0.019), (0.003, 0.01, 0.005)),
        ((-0.002, -0.04, 0.019), (0.005, 0.022, 0.008)),
    ],
}
_FIXED_TIP = np.array([-0.008, 0.0, -0.098])  # In the gripper's link.
_GAP_AT_ZERO, _JAW_LENGTH = 0.016, 0.078  # Metres between the tips with the jaw at zero, and from its axis to its tip.
_JAW_OPEN, _JAW_SHUT, _JAW_SPEED = 0.4, -0.12, 0.13  # How a person works the leader's trigger: radians, and a step.
_LEVER = 0.02  # Metres that count as much as a radian, since five joints cannot meet every pose.


def scaled_task(name: str) -> Task:
    require_choice("task for --arm so101:", name.lower(), _YAWS)
    return Scaled(find_task(name), _SCALE, _CENTRE, RATE / FPS)


def build_scene(task: Task) -> mujoco.MjSpec:
    """Build the scene without the task's objects."""
    spec, robot = build_world(task.backdrop, task.timestep), _light_model()
    ghost = {"contype": 0, "conaffinity": 0, "mass": 0.03}
    bodies = add_robot(spec, robot, lambda link: {"range": link.limits, **_SERVO}, lambda _: ghost, shapes_apart=True)
    for holder, pads in _PADS.items():
        for middle, half in pads:
            solid = {"contype": 0, "condim": 4, "mass": 0.005, "group": HIDDEN_GROUP}
            bodies[holder].add_body(pos=middle).add_geom(type=BOX, size=half, **solid)
    for body in spec.bodies[3:]:  # After the world, the table and the floor.
        body.gravcomp = 1
    for link, torque in zip(robot.joints, [_TORQUE] * _ARM_JOINTS + [_TORQUE / 2], strict=True):
        motor = spec.add_actuator(target=link.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=(-torque, torque))
        motor.set_to_position(kp=_STIFFNESS, kv=_DAMPING)
    bodies[robot.end_effector].add_site(name=site_of(0))
    spec.compiler.boundmass, spec.compiler.boundinertia = 1e-4, 1e-9
    return spec


class So101Controller:
    """Readings and commands are the motors'. Each link is at its motor's angle plus an offset, within the play."""

    state_names = MOTORS

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, task: str, space: str | None, has_play: bool
    ) -> None:
        require_choice("action space for --arm so101:", space or "joint_absolute", ["joint_absolute"])
        self._model, self._data, self._has_play, self.robot = model, data, has_play, load_robot(NAME)
        self._limits = np.transpose([link.limits for link in self.robot.joints])
        self._hand = [link.name for link in self.robot.links].index("gripper")
        self._home = _HOME + np.array([0, 0, 0, 0, yaw := _YAWS[task.lower()]])
        self._steered = Rotation.from_euler("xz", [np.pi, -yaw]).as_matrix()  # The axes that the demonstrator turns.
        self.offsets, self._slack = np.zeros(_ARM_JOINTS), np.zeros(_ARM_JOINTS)
        low, high = (np.array([*[sign * 180] * _ARM_JOINTS, max(100 * sign, 0)], np.float32) for sign in (-1, 1))
        self.actions = Actions(ActionSpec("joint_absolute", "joints", FPS, (_ARM_JOINTS,)), MOTORS, low, high)
        self._joints, self._targets = data.qpos[: len(MOTORS)], data.ctrl

    def reset(self, rng: np.random.Generator) -> None:
        self._joints[:] = self._targets[:] = np.append(self._home + rng.normal(0, _START_NOISE, _ARM_JOINTS), _JAW_OPEN)
        self._slack[:] = 0

    def act(self, action: np.ndarray) -> None:
        """Run the physics for one action."""
        (shut, wide), links = self._limits[:, -1], np.radians(action[:-1]) + self.offsets
        if self._has_play:
            links, self._slack = with_play(links, self._targets[:-1])
        self._targets[:] = np.clip([*links, shut + action[-1] / 100 * (wide - shut)], *self._limits)
        simulate_step(self._model, self._data, FPS)

    def express(self, delta: np.ndarray) -> np.ndarray:
        """Return the motors' targets that move the hand by an `ee_delta`, as someone who watches it would steer."""
        links = link_poses(self.robot, self._targets)
        angular, linear = (x[:_ARM_JOINTS] for x in joint_twists(self.robot, links))
        jacobian = np.c_[np.cross(angular, self._between_tips(links)[:3, 3]) + linear, _LEVER * angular]
        wanted, arm = np.append(delta[:3], _LEVER * delta[3:6]), self._targets[:-1].copy()
        for _ in range(2):  # What a joint cannot do at its limit, the others take over.
            free = arm + np.linalg.solve(jacobian @ jacobian.T + 1e-5 * np.eye(_ARM_JOINTS), jacobian @ wanted)
            stopped = free.clip(*self._limits[:, :-1])
            wanted, arm = wanted - (stopped - arm) @ jacobian, stopped
            jacobian[free != stopped] = 0
        jaw = np.clip(self._targets[-1] - _JAW_SPEED * np.sign(delta[6]), _JAW_SHUT, _JAW_OPEN)
        return self._as_motors(np.append(arm, jaw))

    def by_eye(self, delta: np.ndarray) -> np.ndarray:
        return delta

    def senses(self) -> dict[str, np.ndarray]:
        joints = self._joints + np.append(self._slack - self.offsets, 0)
        state = self._as_motors(self._joints)
        return {keys.STATE: state, keys.EE_POSE: self.robot.base_from_ee(joints), keys.JOINT_POSITIONS: joints}

    @property
    def joint_positions(self) -> np.ndarray:
        return self._joints.copy()

    @property
    def base_from_fingertips(self) -> np.ndarray:
        """The true pose of the model's end effector."""
        site = self._data.site(site_of(0))
        return rigid(site.xmat.reshape(3, 3), site.xpos)

    @property
    def base_from_ee(self) -> np.ndarray:
        """The true pose midway between the jaws, which is what a demonstrator steers."""
        return self._between_tips(link_poses(self.robot, self._joints))

    @property
    def base_from_command(self) -> np.ndarray:
        return self._between_tips(link_poses(self.robot, self._targets))

    @property
    def opening(self) -> float:
        return float(_GAP_AT_ZERO + _JAW_LENGTH * np.sin(self._joints[-1]))

    def _between_tips(self, base_from_links: np.ndarray) -> np.ndarray:
        return base_from_links[self._hand] @ rigid(self._steered, _FIXED_TIP + np.array([self.opening / 2, 0, 0]))

    def _as_motors(self, links: np.ndarray) -> np.ndarray:
        shut, wide = self._limits[:, -1]
        return np.append(np.degrees(links[:-1] + self._slack - self.offsets), 100 * (links[-1] - shut) / (wide - shut))


@cache
def _light_model() -> Robot:
    return simplified(load_robot(NAME))
