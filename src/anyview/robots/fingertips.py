"""Where a hand's fingertips are."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode.robot import Link, Pose, Robot
from anyview.robots.kinematics import link_poses, moved_links
from anyview.robots.mesh import robot_mesh

FINGERTIPS = "fingertips"
_PAD = 0.01  # Metres from a finger's very end to where it grips.


def with_fingertips(robot: Robot, link: str, pose: Pose) -> Robot:
    """The robot with a new end effector, at `pose` within `link`."""
    return replace(robot, links=(*robot.links, Link(FINGERTIPS, link, pose)), end_effector=FINGERTIPS)


def find_fingertips(robot: Robot, closed: Mapping[str, float]) -> tuple[str, Pose]:
    """Find the far end of the closed hand along the arm's last axis, as a frame in the link that this axis turns.

    The robot's end effector is on that link, and `closed` has the positions of the finger joints that are not zero.
    """
    wrist = [link for link in robot.chain() if link.joint != "fixed"][-1]
    mesh, poses = robot_mesh(robot), link_poses(robot, np.array([closed.get(x.name, 0.0) for x in robot.joints]))
    on_hand = moved_links(robot)[mesh.link_of_vertex, robot.joints.index(wrist)]
    if not on_hand.any():
        return wrist.name, Pose()
    points = mesh.placed(np.linalg.inv(poses[robot.links.index(wrist)]) @ poses)[on_hand]
    axis = max((np.multiply(wrist.axis, sign) for sign in (1, -1)), key=lambda x: (points @ x).max())
    along = points @ axis
    tips = points[along > along.max() - _PAD]
    middle = (tips.min(0) + tips.max(0)) / 2
    position = middle + (along.max() - _PAD - middle @ axis) * axis
    turn = Rotation.align_vectors([axis], [(0, 0, 1)])[0]
    return wrist.name, Pose(tuple(position.tolist()), tuple(turn.as_rotvec().tolist()))
