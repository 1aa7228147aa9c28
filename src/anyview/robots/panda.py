"""A seven-joint arm with Franka's published Panda kinematics and joint limits, drawn with primitives of our own."""

from math import pi

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.robots.model import Link, Pose, Robot, Shape, Vector

ARM_JOINTS = 7
FINGER_TRAVEL = 0.04
# The hand points down, 0.2 m above the base's plane.
HOME = np.array([0.0, 0.0, 0.0, -2.4, 0.0, 2.4, pi / 4])

_DARK = (0.22, 0.22, 0.25)


def _capsule(start: Vector, end: Vector, radius: float) -> Shape:
    along = np.subtract(end, start)
    turn, _ = Rotation.align_vectors([along / np.linalg.norm(along)], [(0, 0, 1)])
    pose = Pose(tuple((np.add(start, end) / 2).tolist()), tuple(turn.as_rotvec().tolist()))
    return Shape("capsule", (radius, float(np.linalg.norm(along)) / 2), pose)


def _arm_link(number: int, position: Vector, roll: float, limits: tuple[float, float], *shapes: Shape) -> Link:
    pose = Pose(position, (roll, 0.0, 0.0))
    return Link(f"link{number}", f"link{number - 1}", pose, "revolute", limits=limits, shapes=shapes)


def _finger(name: str, side: float) -> Link:
    pad = Shape("box", (0.01, 0.006, 0.027), Pose((0.0, side * 0.006, 0.027)), _DARK)
    return Link(name, "hand", Pose((0.0, 0.0, 0.0584)), "prismatic", (0.0, side, 0.0), (0.0, FINGER_TRAVEL), (pad,))


def _hub(radius: float, half_length: float, height: float = 0.0) -> Shape:
    return Shape("cylinder", (radius, half_length), Pose((0.0, 0.0, height)), _DARK)


PANDA = Robot(
    name="panda",
    end_effector="tcp",
    links=(
        Link("link0", None, shapes=(_hub(0.09, 0.07, 0.07),)),
        _arm_link(1, (0, 0, 0.333), 0, (-2.8973, 2.8973), _capsule((0, 0, -0.17), (0, 0, 0), 0.06)),
        _arm_link(2, (0, 0, 0), -pi / 2, (-1.7628, 1.7628), _hub(0.062, 0.1), _capsule((0, 0, 0), (0, -0.17, 0), 0.06)),
        _arm_link(3, (0, -0.316, 0), pi / 2, (-2.8973, 2.8973), _capsule((0, 0, -0.12), (0.0825, 0, 0), 0.055)),
        _arm_link(
            4, (0.0825, 0, 0), pi / 2, (-3.0718, -0.0698),
            _hub(0.057, 0.09), _capsule((0, 0, 0), (-0.0825, 0.12, 0), 0.055)
        ),
        _arm_link(5, (-0.0825, 0.384, 0), -pi / 2, (-2.8973, 2.8973), _capsule((0, 0, -0.25), (0, 0.04, -0.02), 0.048)),
        _arm_link(6, (0, 0, 0), pi / 2, (-0.0175, 3.7525), _hub(0.05, 0.06), _capsule((0, 0, 0), (0.088, 0, 0), 0.045)),
        _arm_link(7, (0.088, 0, 0), pi / 2, (-2.8973, 2.8973), Shape("cylinder", (0.044, 0.06), Pose((0, 0, 0.047)))),
        Link(
            "hand",
            "link7",
            Pose((0, 0, 0.107), (0, 0, -pi / 4)),
            shapes=(Shape("box", (0.028, 0.1, 0.033), Pose((0, 0, 0.033))),),
        ),
        _finger("left_finger", 1.0),
        _finger("right_finger", -1.0),
        Link("tcp", "hand", Pose((0, 0, 0.1034))),
    ),
)  # fmt: skip
