"""When the demonstrations close and open the hand, from the fingers' joints."""

from dataclasses import dataclass

import numpy as np

from anyview.depth.workspace import Grip
from anyview.robots.kinematics import moved_links
from anyview.robots.mesh import robot_mesh
from anyview.robots.model import Robot

_LEAST_TRAVEL = 0.1  # Of a finger joint's range. Fingers that move less are not being used.
_SHUT = 0.04  # Of that range. Fingers this near its end hold nothing.
_SQUEEZE = 0.15  # Of their travel. Fingers that close this much further than in any demonstration have missed.


@dataclass(frozen=True, eq=False)
class Grasps:
    grip: Grip
    closed: np.ndarray
    """For each frame, whether the fingers are past the middle of their travel."""


def links_on_hand(robot: Robot) -> np.ndarray:
    """Tell for each link whether the arm's last joint moves it."""
    wrist = [link for link in robot.chain() if link.joint != "fixed"][-1]
    return moved_links(robot)[:, robot.joints.index(wrist)]


def find_grasps(robot: Robot, joint_positions: np.ndarray) -> Grasps | None:
    """Find when the hand is closed.

    None if the recorded joints have no finger that moves. `joint_positions` is (frames joints).
    """
    fingers = _fingers(robot)
    low, high = np.quantile(joint_positions, [0.02, 0.98], axis=0)
    travel = {i: (high[i] - low[i]) / (np.ptp(robot.joints[i].limits) or np.inf) for i in fingers}
    if not fingers or travel[joint := max(fingers, key=travel.__getitem__)] < _LEAST_TRAVEL:
        return None
    readings, middle = joint_positions[:, joint], float(low[joint] + high[joint]) / 2
    at_low, at_high = (_opening(robot, joint_positions[i], fingers) for i in (readings.argmin(), readings.argmax()))
    squeeze, (least, most) = _SQUEEZE * (high[joint] - low[joint]), robot.joints[joint].limits
    empty = _SHUT * (most - least)
    if at_low < at_high:
        return Grasps(Grip(joint, float(max(low[joint] - squeeze, least + empty)), middle), readings < middle)
    return Grasps(Grip(joint, middle, float(min(high[joint] + squeeze, most - empty))), readings > middle)


def to_middle_of_grasp(robot: Robot, joint_positions: np.ndarray) -> np.ndarray:
    """Return the way from the end effector to the middle of the fingers, (frames 3), for (frames joints) positions.

    It is zero unless one jaw swings against a fixed one, as on an SO-101, whose end effector is on the fixed jaw.
    """
    fingers, mesh = _fingers(robot), robot_mesh(robot)
    own = np.flatnonzero(moved_links(robot)[mesh.link_of_vertex][:, fingers].any(1))
    if len(fingers) != 1 or len(np.unique(mesh.link_of_vertex[own])) != 1:
        return np.zeros((len(joint_positions), 3))
    ends = np.tile(joint_positions[0], (2, 1))
    ends[:, fingers[0]] = robot.joints[fingers[0]].limits
    gaps = [np.linalg.norm(mesh.posed(x)[own] - robot.base_from_ee(x)[:3, 3], axis=1) for x in ends]
    tip = own[np.min(gaps, axis=0).argmin()]
    links = robot.base_from_links(joint_positions)
    tips = links[robot.links[mesh.link_of_vertex[tip]].name][:, :3] @ np.append(mesh.vertices[tip], 1)
    return (tips - links[robot.end_effector][:, :3, 3]) / 2


def _fingers(robot: Robot) -> list[int]:
    on_hand, arm = links_on_hand(robot), {link.name for link in robot.chain()}
    return [i for i, x in enumerate(robot.joints) if x.name not in arm and on_hand[robot.links.index(x)]]


def _opening(robot: Robot, joint_positions: np.ndarray, fingers: list[int]) -> float:
    """How far the fingers' surfaces are from the hand's axis, on average. Only its order matters."""
    mesh, hand = robot_mesh(robot), robot.base_from_ee(joint_positions)
    points = mesh.posed(joint_positions)[moved_links(robot)[mesh.link_of_vertex][:, fingers].any(1)]
    return float(np.linalg.norm((points - hand[:3, 3]) @ hand[:3, :2], axis=1).sum())
