"""Where a model's arms end, and where their fingertips are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.errors import AnyviewError
from anyview.robots.mesh import shape_mesh
from anyview.robots.model import Arm, Link, Pose, Robot

FINGERTIPS = "fingertips"
_PAD = 0.01  # Metres from a finger's very end to where it grips.
_ON_AXIS = 0.02  # Metres. A tool's frame lies this near the arm's last axis, and a camera's does not.
_FINGER = re.compile(r"finger|jaw|knuckle|thumb|grasp|grip(?!.*(roll|rot|pitch|yaw))", re.IGNORECASE)
_MOST_FINGER_JOINTS = 4
_LEAST_ARM_JOINTS = 3


def with_fingertips(robot: Robot, link: str, pose: Pose) -> Robot:
    """Give the robot a new end effector, at `pose` within `link`."""
    others = (x for x in robot.links if x.name != FINGERTIPS)
    return replace(robot, links=(*others, Link(FINGERTIPS, link, pose)), end_effector=FINGERTIPS)


def with_arms(robot: Robot, ended: Mapping[str, Robot]) -> Robot:
    """Give the robot named arms. `ended` has it once for each, ending at its fingertips. The first's is the robot's."""
    links, arms = list(robot.links), []
    for name, own in ended.items():
        arms.append(Arm(name, f"{name}/{FINGERTIPS}" if own.end_effector == FINGERTIPS else own.end_effector))
        links += [replace(x, name=arms[-1].fingertips) for x in own.links if x.name == FINGERTIPS]
    return Robot(robot.name, tuple(links), arms[0].fingertips, tuple(arms))


def robot_from(name: str, links: Sequence[Link], joint_names: Mapping[str, str] | None = None) -> Robot:
    """Build a robot whose arms end at their fingertips. `joint_names` has each moving link's joint.

    A limb that is clearly shorter than the longest, such as a neck, is no arm.
    """
    if not (wrists := find_wrists(links, joint_names)):
        raise AnyviewError("It has no arm: no joint in it turns.")
    limbs = [Robot(name, tuple(links), wrist) for wrist in wrists]
    longest = max(sum(x.joint != "fixed" for x in limb.chain()) for limb in limbs)
    arms = [limb for limb in limbs if sum(x.joint != "fixed" for x in limb.chain()) == longest]
    if len(arms) == 1 or longest < _LEAST_ARM_JOINTS:
        return to_fingertips(arms[0], {})
    return with_arms(arms[0], {name: to_fingertips(arm, {}) for name, arm in zip(_arm_names(arms), arms, strict=True)})


def _arm_names(arms: Sequence[Robot]) -> list[str]:
    """Name each arm by the first word of its wrist's name that no other wrist has, or else by its number."""
    words = [re.findall(r"[a-z0-9]+", arm.end_effector.lower()) for arm in arms]
    own = [[word for word in x if sum(word in other for other in words) == 1] for x in words]
    return [x[0] for x in own] if all(own) else [f"arm{i}" for i in range(len(arms))]


def recorded_part(model: Robot, joints: int, end_effector: str | None = None) -> Robot:
    """The part of a model that its first so many `joints` move. It ends at the fingertips, or at the link named."""
    robot = model.first_joints(joints)
    if end_effector is not None:
        return replace(robot, end_effector=end_effector)
    if robot.end_effector == model.end_effector:
        return robot
    if not any(link.joint != "fixed" for link in robot.chain()):
        return robot
    # What was taken for the arm's last joint is not recorded, so it is a jaw.
    ended = to_fingertips(replace(model, end_effector=robot.end_effector), {})
    return ended.first_joints(joints)


def find_wrists(links: Sequence[Link], joint_names: Mapping[str, str] | None = None) -> list[str]:
    """The last turning link of each arm. A finger's joint is told by its name, or as one of a fork's short tines."""
    above: dict[str | None, list[Link]] = {None: []}
    for link in links:
        above[link.name] = above[link.parent] + ([link] if link.moves else [])
    moving = [link for link in links if link.moves]
    fingers = {
        x.name for x in moving if _FINGER.search((joint_names or {}).get(x.name, x.joint_name).rpartition("/")[2])
    }
    for link in moving:
        depth = len(above[link.name])
        below = [above[x.name] for x in moving if above[x.name][depth - 1 : depth] == [link] and x is not link]
        tines = {own[depth].name for own in below}
        if depth >= _LEAST_ARM_JOINTS and len(tines) > 1 and max(map(len, below)) <= depth + _MOST_FINGER_JOINTS:
            fingers |= tines
    turning = [x for x in moving if x.joint == "revolute"]
    arms = [x for x in turning if not fingers.intersection(own.name for own in above[x.name])] or turning
    inner = {own.name for x in arms for own in above[x.name][:-1]}
    return [x.name for x in arms if x.name not in inner]


def to_fingertips(robot: Robot, closed: Mapping[str, float]) -> Robot:
    """Move the end effector from the arm's last link to the fingertips, or with no fingers to the tool's frame."""
    robot = replace(robot, links=tuple(x for x in robot.links if x.name != FINGERTIPS))
    wrist, held = _wrist(robot), hand_of(robot, closed)
    hand, (link, tips) = [x for x in robot.links if x.name in held], find_fingertips(robot, closed)
    has_shapes = any(x.shapes for x in hand)
    if has_shapes and any(x.moves for x in hand[1:]):
        return with_fingertips(robot, link, tips)
    places = {x.name: held[x.name][:3, 3] for x in hand if _is_fixed_to(robot, x, wrist)}
    axis = tips.as_matrix()[:3, 2] if has_shapes else _outwards(robot, np.array(list(places.values())))
    reach = {name: x @ axis for name, x in places.items() if np.linalg.norm(np.cross(x, axis)) < _ON_AXIS}
    frame = max(reach, key=reach.__getitem__)
    if has_shapes and reach[frame] < tips.position @ axis:
        return with_fingertips(robot, link, tips)
    return replace(robot, end_effector=frame)


def find_fingertips(robot: Robot, closed: Mapping[str, float]) -> tuple[str, Pose]:
    """Find the far end of the closed hand along the arm's last axis, as a frame in the link that this axis turns.

    The robot's end effector is on that link, and `closed` has the positions of the finger joints that are not zero.
    """
    wrist, held, parts = _wrist(robot), hand_of(robot, closed), []
    for link in (x for x in robot.links if x.name in held):
        parts += [shape_mesh(x, 32).apply_transform(held[link.name] @ x.pose.as_matrix()).vertices for x in link.shapes]
    if not parts:
        return wrist.name, Pose()
    points = np.concatenate(parts)
    axis = _outwards(robot, points)
    along = points @ axis
    tips = points[along > along.max() - _PAD]
    middle = (tips.min(0) + tips.max(0)) / 2
    position = middle + (along.max() - _PAD - middle @ axis) * axis
    turn = Rotation.align_vectors([axis], [(0, 0, 1)])[0]
    return wrist.name, Pose(tuple(position.tolist()), tuple(turn.as_rotvec().tolist()))


def hand_of(robot: Robot, closed: Mapping[str, float] | None = None) -> dict[str, np.ndarray]:
    """wrist_from_link for the link that the arm's last joint turns, and for every link beyond it."""
    wrist, closed = _wrist(robot), closed or {}
    poses, names = robot.base_from_links(np.array([closed.get(x.name, x.rest) for x in robot.joints])), {wrist.name}
    for link in robot.links:
        if link.parent in names:
            names.add(link.name)
    return {name: np.linalg.inv(poses[wrist.name]) @ poses[name] for name in names}


def _outwards(robot: Robot, points: np.ndarray) -> np.ndarray:
    """The arm's last axis, pointing away from the joint before, or else to where the hand's `points` reach."""
    *inner, wrist = [link for link in robot.chain() if link.joint != "fixed"]
    poses, axis = robot.base_from_links(np.zeros(len(robot.joints))), np.array(wrist.axis)
    behind = (np.linalg.inv(poses[wrist.name]) @ poses[[wrist, *inner][-1].name])[:3, 3] @ axis
    if abs(behind) > _ON_AXIS:
        return -np.sign(behind) * axis
    return max((axis, -axis), key=lambda x: (points @ x).max())


def _wrist(robot: Robot) -> Link:
    return [link for link in robot.chain() if link.joint != "fixed"][-1]


def _is_fixed_to(robot: Robot, link: Link, wrist: Link) -> bool:
    return [x for x in replace(robot, end_effector=link.name).chain() if x.moves][-1] is wrist
