"""How points on a robot's links move with its joints."""

from functools import lru_cache

import numpy as np

from anyview.robots.model import Robot


def link_poses(robot: Robot, joint_positions: np.ndarray) -> np.ndarray:
    """base_from_link for every link in the robot's order, (*b links 4 4)."""
    return np.stack(list(robot.base_from_links(joint_positions).values()), axis=-3)


@lru_cache(maxsize=16)
def moved_links(robot: Robot) -> np.ndarray:
    """(links joints): whether each joint moves each link."""
    joints, rows = [x.name for x in robot.joints], dict[str, np.ndarray]()
    for link in robot.links:
        own = np.array([name == link.name for name in joints], bool)
        rows[link.name] = own if link.parent is None else own | rows[link.parent]
    return np.stack(list(rows.values()))


def joint_twists(robot: Robot, base_from_links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each joint's angular and linear velocity at unit speed, (*b joints 3). Point p moves at angular × p + linear."""
    poses = base_from_links[..., [i for i, link in enumerate(robot.links) if link.joint != "fixed"], :3, :]
    axes = np.einsum("...jab,jb->...ja", poses[..., :3], np.array([link.axis for link in robot.joints]))
    turns = np.array([[link.joint == "revolute"] for link in robot.joints])
    return axes * turns, np.where(turns, np.cross(poses[..., 3], axes), axes)


def point_jacobian(
    robot: Robot, base_from_links: np.ndarray, frames: np.ndarray, links: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """The velocity of each of some points for a unit speed of each joint, (n joints 3).

    `base_from_links` is (t links 4 4), from `link_poses`. `points` are (n 3) in the base frame, and `frames` and
    `links` say for each in which frame it is seen and to which link it is fixed.
    """
    angular, linear = joint_twists(robot, base_from_links)
    return (np.cross(angular[frames], points[:, None]) + linear[frames]) * moved_links(robot)[links, :, None]
