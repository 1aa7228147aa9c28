"""The robots that anyview knows by name: MuJoCo Menagerie's models, and how recorded motors map on to them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Literal

import numpy as np

from anyview.errors import AnyviewError
from anyview.robots.fingertips import find_fingertips, robot_from, with_arms, with_fingertips
from anyview.robots.model import Link, Pose, Robot, joint_link
from anyview.robots.pairs import copies_of

Unit = Literal["radians", "degrees", "±100", "degrees of LeRobot's older calibration"]
Model = tuple[str, str]
"""A robot's name in Menagerie, and one of its entry points."""


@dataclass(frozen=True)
class Motor:
    """One joint of an arm. The model's angle is `zero` + `sign` × the motor's, in radians."""

    name: str
    joint: str
    sign: int = 1
    zero: float = 0.0
    turns_fully: bool = False
    """Whether LeRobot gives it a whole turn as its range, and its zero is set by hand."""


@dataclass(frozen=True)
class Gripper:
    name: str
    joints: tuple[tuple[str, float, float], ...]
    """Each joint that it moves, with its position when closed and when open."""
    readings: tuple[tuple[float, float], ...]
    """What it may record when closed and when open, narrowest first. The first that holds a dataset's values counts."""


@dataclass(frozen=True)
class Entry:
    model: Model
    robot_types: tuple[str, ...]
    """What LeRobot datasets of this robot have as `robot_type`."""
    motors: tuple[Motor | Gripper, ...]
    """In the order in which they are recorded."""
    units: tuple[Unit, ...] = ("radians",)
    fingertips: tuple[str, Pose] | None = None
    """A link and a frame in it, with z along the fingers. By default it is found from the hand's shape."""
    hand: tuple[Model, str, Pose] | None = None
    """A hand that is a model of its own, with the link and the frame in it at which it is bolted on."""
    without: tuple[str, ...] = ()
    """Links of the model that most owners do not have."""
    either_way: str | None = None
    """A motor whose direction is not known, so that the pictures must decide."""
    arms: tuple[str, ...] = ()
    """With several arms, their names. The names of each one's links begin with its own and a slash."""
    copies: str | None = None
    """The entry of which each arm is a copy, on a base of its own that may stand anywhere."""

    @property
    def free_roll(self) -> bool:
        """Whether the arm's last joint turns fully."""
        return [motor for motor in self.motors if isinstance(motor, Motor)][-1].turns_fully


def _lerobot_arm(
    joints: str, signs: tuple[int, ...], zeros: tuple[float, ...], jaw: tuple[float, float], free_pan: bool = False
) -> tuple:
    """The six motors that LeRobot's SO and Koch arms share. Each reads zero in the middle of its range."""
    *arm, gripper = joints.split()
    names = "shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"
    motors = map(Motor, names, arm, signs, zeros, (free_pan, False, False, False, True))
    return *motors, Gripper("gripper", ((gripper, *jaw),), ((0, 100),))


def _aloha_arm(side: str) -> tuple:
    names = "waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate"
    fingers = tuple((f"{side}/{finger}_finger", 0.002, 0.041) for finger in ("left", "right"))
    return *(Motor(f"{side}_{x}", f"{side}/{x}") for x in names), Gripper(f"{side}_gripper", fingers, ((0, 1),))


_FRANKA = tuple(Motor(f"joint{i}", f"joint{i}") for i in range(1, 8))
_FRANKA_TYPES = ("franka", "panda", "franka_panda", "franka_emika_panda", "fr3")
_FRANKA_FINGERS = tuple((f"finger_joint{i}", 0.0, 0.04) for i in (1, 2))
# The 2F-85's four-bar linkage keeps its pads parallel.
_ROBOTIQ_FINGERS = tuple(
    (f"{side}_{part}_joint", closed, 0.0)
    for side in ("right", "left")
    for part, closed in [("driver", 0.8), ("coupler", 0.0), ("spring_link", 0.8), ("follower", -0.8)]
)
_SIDES = ("left", "right")
_SO_UNITS: tuple[Unit, ...] = ("degrees", "±100", "degrees of LeRobot's older calibration")

CATALOGUE = {
    "so101": Entry(
        ("robotstudio_so101", "so101"),
        ("so101", "so101_follower", "so_follower", "lekiwi", "lekiwi_client"),
        _lerobot_arm(
            "shoulder_pan shoulder_lift elbow_flex wrist_flex wrist_roll gripper", (1,) * 5, (0,) * 5, (-0.1745, 1.745)
        ),
        _SO_UNITS,
        without=("camera_mount",),
    ),
    "so100": Entry(
        ("trs_so_arm100", "so_arm100"),
        ("so100", "so100_follower", "so_follower", "lekiwi", "lekiwi_client"),
        _lerobot_arm(
            "Rotation Pitch Elbow Wrist_Pitch Wrist_Roll Jaw",
            (-1, 1, 1, 1, 1),
            (0, -1.571, 1.571, 0, 0),
            (-0.174, 1.75),
        ),
        _SO_UNITS,
    ),
    # The signs are those of gym-lowcostrobot's teleoperation. LeRobot's pull request 3913 agrees but for wrist_flex.
    "koch": Entry(
        ("low_cost_robot_arm", "low_cost_robot_arm"),
        ("koch", "koch_follower"),
        _lerobot_arm(
            "base_rotation pitch elbow wrist_pitch wrist_roll gripper",
            (-1, -1, -1, -1, -1),
            (0, -0.485, -0.06, 0, 0),
            (0.032, -1.6),
            free_pan=True,
        ),
        ("±100", "degrees"),
        either_way="wrist_flex",
    ),
    "panda": Entry(
        ("franka_emika_panda", "panda"),
        _FRANKA_TYPES,
        (*_FRANKA, Gripper("gripper", _FRANKA_FINGERS, ((0, 0.04), (0, 0.08), (0, 1)))),
        fingertips=("hand", Pose((0, 0, 0.1034))),
    ),
    "droid": Entry(
        ("franka_emika_panda", "panda_nohand"),
        (*_FRANKA_TYPES, "droid"),
        (*_FRANKA, Gripper("gripper", _ROBOTIQ_FINGERS, ((1, 0),))),
        fingertips=("base", Pose((0, 0, 0.145))),
        hand=(("robotiq_2f85", "2f85"), "link7", Pose((0, 0, 0.107), (0, 0, np.pi / 2))),
    ),
    "aloha": Entry(
        ("aloha", "aloha"),
        ("aloha", "aloha-stationary"),
        (*_aloha_arm("left"), *_aloha_arm("right")),
        fingertips=("gripper_link", Pose((0.13, 0, -0.003), (0, np.pi / 2, 0))),
        arms=_SIDES,
    ),
}


def _pair_of(single: str) -> Entry:
    """Two arms of one kind, whose motors are named as LeRobot's `bi_so_follower` names them."""
    one, motors = CATALOGUE[single], list[Motor | Gripper]()
    for side, x in product(_SIDES, one.motors):
        if isinstance(x, Motor):
            motors.append(replace(x, name=f"{side}_{x.name}", joint=f"{side}/{x.joint}"))
        else:
            joints = tuple((f"{side}/{joint}", closed, opened) for joint, closed, opened in x.joints)
            motors.append(replace(x, name=f"{side}_{x.name}", joints=joints))
    types = f"bi_{single}", f"bi_{single}_follower", "bi_so_follower"
    return Entry(one.model, types, tuple(motors), ("degrees", "±100"), arms=_SIDES, copies=single)


CATALOGUE |= {f"bi_{name}": _pair_of(name) for name in ("so101", "so100")}


def names_for(robot_type: str | None) -> list[str]:
    """The catalogue's robots that a dataset's `robot_type` may mean. An arm of Menagerie's goes by its own name."""
    wanted = str(robot_type).strip().lower()
    return [name for name, entry in CATALOGUE.items() if wanted in entry.robot_types] or [
        name for name in other_arms() if wanted in (name, name.rpartition("_")[2])
    ]


def other_arms() -> list[str]:
    """Menagerie's arms, whose joints are read as a model file's are."""
    import mujoco_menagerie

    return [robot.name for robot in mujoco_menagerie.robots("arm")]


@lru_cache(maxsize=8)
def load_robot(name: str) -> Robot:
    """Load a robot by name, with its end effector at the fingertips. Menagerie downloads a model on first use.

    A joint of the arm is zero, and turns the same way, as its motor does.
    """
    if name not in CATALOGUE:
        if name not in other_arms():
            raise AnyviewError(
                f"{name} is neither a file nor a robot that anyview knows. Give a URDF or MJCF file, or one of: "
                f"{', '.join([*CATALOGUE, *other_arms()])}."
            )
        return robot_from(name, _links(name, None))
    entry = CATALOGUE[name]
    if entry.copies is not None:
        return copies_of(name, load_robot(entry.copies), dict.fromkeys(entry.arms) | {entry.arms[0]: Pose()})
    links = _links(*entry.model)
    if entry.hand is not None:
        model, holder, place = entry.hand
        links.append(Link("hand_mount", holder, place))
        links += [replace(link, parent=link.parent or "hand_mount") for link in _links(*model)]
    motors = {joint_link(x.joint): x for x in entry.motors if isinstance(x, Motor)}
    links = [_as_motor(x, motors[x.name]) if x.name in motors else x for x in links if x.name not in entry.without]
    robot = Robot(name, tuple(links), list(motors)[-1])
    closed = {
        joint_link(joint): x for motor in entry.motors if isinstance(motor, Gripper) for joint, x, _ in motor.joints
    }
    link, pose = entry.fingertips or find_fingertips(robot, closed)
    if entry.arms:
        return with_arms(robot, {arm: with_fingertips(robot, f"{arm}/{link}", pose) for arm in entry.arms})
    return with_fingertips(robot, link, pose)


def _links(name: str, entry_point: str | None) -> list[Link]:
    import mujoco_menagerie

    from anyview.robots.mjcf import links_of

    robot = mujoco_menagerie.get(name)
    try:
        return list(links_of(robot.model(entry_point or robot.default_model)))
    except (mujoco_menagerie.MenagerieError, OSError, ValueError) as error:
        raise AnyviewError(
            f"Cannot get the model {name} from MuJoCo Menagerie: {str(error).rstrip('.')}. Without a network, give the "
            "robot's URDF or MJCF file as --robot FILE, or set MENAGERIE_ROOT to a copy of Menagerie."
        ) from error


def _as_motor(link: Link, motor: Motor) -> Link:
    """The link with its joint's zero and direction made the motor's."""
    low, high = sorted(motor.sign * (limit - motor.zero) for limit in link.limits)
    x, y, z = (motor.sign * part for part in link.axis)
    return replace(link, pose=Pose.from_matrix(link.parent_from_link(motor.zero)), axis=(x, y, z), limits=(low, high))
