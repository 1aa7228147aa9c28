"""Complete a recorded motion by the robot's kinematics, and test that the two agree."""

from dataclasses import replace
from itertools import compress

import numpy as np

from anyview.episode.motion import Motion
from anyview.geometry.poses import apart
from anyview.robots.model import Robot

_LOOSE = 0.01, np.radians(2)
_FURTHEST_TOOL = 0.5  # Metres from its link.


def completed(motion: Motion, robot: Robot | None) -> Motion:
    """Add to a motion whatever the model's kinematics can."""
    if robot is None or motion.joint_positions is None:
        return motion
    links = robot.base_from_links(motion.joint_positions)
    chain = [link for link in robot.chain() if link.joint != "fixed"]
    return replace(
        motion,
        base_from_ee=links[robot.end_effector] if motion.base_from_ee is None else motion.base_from_ee,
        joint_origins=np.stack([links[link.name][:, :3, 3] for link in chain], axis=1),
        base_from_hands=all_hands(motion, robot),
    )


def all_hands(motion: Motion, robot: Robot | None) -> np.ndarray | None:
    """Return (t arms 4 4) for a robot of several arms: as recorded, or else by its model once its bases are placed."""
    if motion.base_from_hands is None and motion.joint_positions is not None and robot and robot.arms and robot.placed:
        return robot.base_from_hands(motion.joint_positions)
    return motion.base_from_hands


def holds_together(motion: Motion, robot: Robot | None) -> bool:
    """Whether the stored end effector is fixed to a link that the joints move, or to the last joint origin."""
    if motion.base_from_ee is None:
        return True
    ee = motion.base_from_ee.astype(float)
    if robot is not None and motion.joint_positions is not None:
        return bool(hand_links(motion, robot))
    if motion.joint_origins is not None:
        offsets = np.einsum("tji,tnj->nti", ee[:, :3, :3], motion.joint_origins[:, -3:] - ee[:, None, :3, 3])
        spread = np.quantile(np.linalg.norm(offsets - np.median(offsets, 1, keepdims=True), axis=2), 0.8, axis=1)
        return bool(((spread < _LOOSE[0] / 3) & (np.linalg.norm(offsets[:, 0], axis=1) < _FURTHEST_TOOL)).any())
    return True


def hand_links(motion: Motion, robot: Robot) -> list[str]:
    """The links to which the stored end effector stays fixed."""
    assert motion.base_from_ee is not None and motion.joint_positions is not None
    links = robot.base_from_links(motion.joint_positions)
    offsets = np.linalg.inv(np.stack(list(links.values()))) @ motion.base_from_ee.astype(float)
    metres, radians = (np.quantile(x, 0.8, axis=1) for x in apart(offsets, offsets[:, [len(motion) // 2]], np.zeros(3)))
    near = np.linalg.norm(offsets[:, 0, :3, 3], axis=1) < _FURTHEST_TOOL
    return list(compress(links, near & (metres < _LOOSE[0]) & (radians < _LOOSE[1])))
