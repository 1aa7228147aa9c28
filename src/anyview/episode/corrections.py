"""The robot's recorded motion, corrected for its joints' zeros and for a camera's latency."""

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode.kinematics import hand_links
from anyview.episode.motion import Motion
from anyview.geometry.placement import rigid
from anyview.robots.model import Robot


def with_offsets(motion: Motion, robot: Robot | None, offsets: np.ndarray | None) -> Motion:
    """Add `offsets` to the joints, and move the end effector and the joints' origins with them."""
    if offsets is None or not offsets.any():
        return motion
    assert robot is not None and motion.joint_positions is not None
    joints = motion.joint_positions + offsets
    before, after = robot.base_from_links(motion.joint_positions), robot.base_from_links(joints)
    hands, origins = motion.base_from_ee, motion.joint_origins
    if hands is not None:
        hand = hand_link(motion, robot)
        hands = after[hand] @ np.linalg.inv(before[hand]) @ hands
    if origins is not None:
        origins = np.stack([after[x.name][:, :3, 3] for x in robot.chain() if x.joint != "fixed"], axis=1)
    if (every := motion.base_from_hands) is not None and robot.arms:
        shifts = [after[arm.fingertips] @ np.linalg.inv(before[arm.fingertips]) for arm in robot.arms]
        every = np.stack(shifts, axis=1) @ every
    return Motion(hands, joints, origins, every)


def hand_link(motion: Motion, robot: Robot) -> str:
    """The link to which the recorded end effector is fixed. A model may end elsewhere, such as in a finger."""
    held = hand_links(motion, robot)
    return next((link.name for link in reversed(robot.chain()) if link.name in held), robot.end_effector)


def at_times(motion: Motion, times: np.ndarray) -> Motion:
    """Interpolate one episode's motion at fractional frames. Before its first and after its last, it stands still."""
    times = np.clip(times, 0, len(motion) - 1)
    earlier = np.floor(times).astype(int)
    first, second, share = motion.take(earlier), motion.take(np.ceil(times).astype(int)), times - earlier
    if not share.any():
        return first

    def between(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
        return None if a is None or b is None else a + (b - a) * share.reshape(-1, *[1] * (a.ndim - 1))

    ee, joints, origins, hands = map(between, vars(first).values(), vars(second).values())
    return Motion(_nearest_rigid(ee), joints, origins, _nearest_rigid(hands))


def _nearest_rigid(poses: np.ndarray | None) -> np.ndarray | None:
    if poses is None:
        return None
    turns = Rotation.from_matrix(poses[..., :3, :3].reshape(-1, 3, 3)).as_matrix()
    return rigid(turns.reshape(*poses.shape[:-2], 3, 3), poses[..., :3, 3])


def delayed(motion: Motion, latency: float) -> Motion:
    """One episode's motion as each picture shows it, where the pictures are `latency` frames late."""
    return at_times(motion, np.arange(len(motion)) - latency) if latency else motion
