"""Robots that are several copies of one arm."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.geometry.placement import rigid
from anyview.robots.model import Arm, Link, Pose, Robot


def copies_of(name: str, single: Robot, bases: Mapping[str, Pose | None]) -> Robot:
    """Build a robot with a copy of one arm on each of these named bases. One that is None is yet to be placed."""
    links, arms = [], []
    for arm, pose in bases.items():
        links.append(Link(f"{arm}/mount", None, pose or Pose()))
        links += [replace(x, name=f"{arm}/{x.name}", parent=f"{arm}/{x.parent or 'mount'}") for x in single.links]
        arms.append(Arm(arm, f"{arm}/{single.end_effector}", None if pose else f"{arm}/mount", pose is not None))
    return Robot(name, tuple(links), arms[0].fingertips, tuple(arms))


def floating(robot: Robot, arm: Arm) -> tuple[Robot, np.ndarray, int]:
    """Put an arm's base on six joints, so that it can be fitted as joints' zeros are.

    They are x, y, z, yaw, pitch and roll. Returns the robot, their present positions, and the first's number.
    """
    at = next(i for i, link in enumerate(robot.links) if link.name == arm.base)
    mount, joints = robot.links[at], list[Link]()
    for number, axis in enumerate(np.eye(3)[[0, 1, 2, 2, 1, 0]].tolist()):
        kind: Literal["prismatic", "revolute"] = "prismatic" if number < 3 else "revolute"
        joints.append(Link(f"{mount.name}/{number}", joints[-1].name if joints else None, Pose(), kind, tuple(axis)))
    links = (*robot.links[:at], *joints, replace(mount, parent=joints[-1].name, pose=Pose()), *robot.links[at + 1 :])
    positions = np.r_[mount.pose.position, Rotation.from_rotvec(mount.pose.rotation).as_euler("ZYX")]
    return replace(robot, links=links), positions, sum(link.joint != "fixed" for link in robot.links[:at])


def pose_of(positions: np.ndarray) -> Pose:
    """Return the base's pose for the positions of `floating`'s six joints."""
    return Pose.from_matrix(rigid(Rotation.from_euler("ZYX", positions[3:]).as_matrix(), positions[:3]))
