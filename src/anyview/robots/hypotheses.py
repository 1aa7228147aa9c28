"""The ways in which a recorded state may be a robot's joints. LeRobot stores neither the unit nor the hand."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from anyview.errors import AnyviewError
from anyview.robots.catalogue import CATALOGUE, Entry, Gripper, Motor, Unit
from anyview.robots.fingertips import hand_of, to_fingertips
from anyview.robots.joint_map import Hypothesis, JointMap
from anyview.robots.model import Link, Robot
from anyview.robots.motors import bare_name, grippers_among, match_by_name
from anyview.robots.registry import is_model_file, motor_links

_PAST_LIMITS = np.radians(35)  # A zero that is set by hand, and a stop that the model has too early.
_RANGE_STD = 0.07  # One real SO-101's ranges are 0 to 9% wider than its model's.
_LEAST_DEGREES = 2 * np.pi  # An arm whose values all stay below this is in radians, or stands bolt still.
_GRIPPER_SLACK = 0.15  # Of its range.
# LeRobot's "Backward compatibility" page: the older zero has the arm stretched out level, and the shoulder reversed.
_OLDER = {"shoulder_lift": (-1, np.pi / 2), "elbow_flex": (1, -np.pi / 2)}


def hypotheses_for(name: str | Path, robot: Robot, labels: Sequence[str], state: np.ndarray) -> list[Hypothesis]:
    """Every reading of `state`, (t entries), that keeps the robot loaded from `name` near its limits.

    `labels` are the entries' names, or empty. An error says why there is none.
    """
    labels = [_plain(label) for label in labels] if len(labels) == state.shape[1] else []
    if not np.isfinite(state).all():
        raise AnyviewError("The state has NaN or infinite values.")
    if not is_model_file(name) and robot.name in CATALOGUE:
        entry = CATALOGUE[robot.name]
        links = {x.joint_name: x.name for x in robot.joints}
    else:
        links = motor_links(name, robot)
        if robot.arms:
            entry = _by_names(robot, links, labels)
        else:
            robot, entry = _as_entry(robot, links, labels, state.shape[1])
        links |= {x.name: x.name for x in robot.joints}
    columns = _columns(entry, labels, state.shape[1], robot.name)
    found = []
    for unit in entry.units:
        joint_map = _joint_map(robot, entry, links, columns, unit, state)
        if _plausible(robot, entry, joint_map, state, columns):
            readings = [joint_map, *_reversed(joint_map, entry, columns)]
            found += [Hypothesis(robot, x, _RANGE_STD * (unit == "±100"), entry.free_roll) for x in readings]
    if not found:
        raise AnyviewError(
            f"The state is not the joints of {robot.name} in {' or '.join(entry.units)}: it would pass their "
            f"limits. Its first values are {state[0].astype(float).round(2).tolist()}. Name the right --robot, or say "
            "where the joints are and in what unit with `anyview import`."
        )
    return found


def _plain(label: str) -> str:
    return bare_name(label).removeprefix("main_").removeprefix("arm_")  # The second is LeKiwi's.


def _columns(entry: Entry, labels: list[str], count: int, robot: str) -> list[int]:
    """Each motor's entry in the state: by name if all are named, and else in order."""
    names = [motor.name for motor in entry.motors]
    if set(names) <= set(labels):
        return [labels.index(name) for name in names]
    in_space = {"x", "y", "z"} <= {label.lower().rpartition("_")[2].rpartition(".")[2] for label in labels}
    if count != len(names) or in_space:
        raise AnyviewError(
            f"{robot} has the motors {', '.join(names)}, but the state has "
            f"{', '.join(labels) or f'{count} entries'}. Name the right --robot, or say where the joints are with "
            "`anyview import`."
        )
    return list(range(count))


def _joint_map(
    robot: Robot, entry: Entry, links: dict[str, str], columns: list[int], unit: Unit, state: np.ndarray
) -> JointMap:
    """Read the state in this unit. A joint that no motor moves stays at zero."""
    terms: dict[str, tuple[int, float, float]] = {}
    for motor, column in zip(entry.motors, columns, strict=True):
        if isinstance(motor, Gripper):
            terms |= {links[x]: (column, *line) for x, line in _gripper_terms(motor, state[:, column]).items()}
        else:
            link = next(x for x in robot.joints if x.name == links[motor.joint])
            terms[link.name] = column, *_arm_terms(motor, link, unit)
    entries, scale, offset = zip(*(terms.get(x.name, (0, 0.0, 0.0)) for x in robot.joints), strict=True)
    return JointMap(entries, scale, offset, unit)


def _reversed(joint_map: JointMap, entry: Entry, columns: list[int]) -> list[JointMap]:
    """The other reading, if there is a motor that may turn either way."""
    if entry.either_way is None:
        return []
    column = columns[[motor.name for motor in entry.motors].index(entry.either_way)]
    other = joint_map.corrected(gains=np.where(np.equal(joint_map.entries, column), -1, 1))
    return [replace(other, unit=f"{joint_map.unit} with {entry.either_way} reversed")]


def _arm_terms(motor: Motor, link: Link, unit: Unit) -> tuple[float, float]:
    """The scale and the offset."""
    low, high = (-np.pi, np.pi) if motor.turns_fully else link.limits
    if unit == "radians" or link.joint == "prismatic":
        return 1.0, 0.0
    if unit == "±100":
        return (high - low) / 200, (high + low) / 2
    sign, offset = (1, 0.0) if unit == "degrees" else _OLDER.get(motor.name, (1, 0.0))
    return sign * np.pi / 180, offset


def _gripper_terms(gripper: Gripper, values: np.ndarray) -> dict[str, tuple[float, float]]:
    """Each finger joint's scale and offset."""
    for shut, wide in gripper.readings:
        if (np.abs((values - shut) / (wide - shut) - 0.5) <= 0.5 + _GRIPPER_SLACK).all():
            slopes = {joint: ((opened - closed) / (wide - shut), closed) for joint, closed, opened in gripper.joints}
            return {joint: (slope, closed - slope * shut) for joint, (slope, closed) in slopes.items()}
    return {joint: (0.0, (closed + opened) / 2) for joint, closed, opened in gripper.joints}


def _plausible(robot: Robot, entry: Entry, joint_map: JointMap, state: np.ndarray, columns: list[int]) -> bool:
    """Whether the values suit the unit, and keep the arm near its limits."""
    arm = {column: x for x, column in zip(entry.motors, columns, strict=True) if isinstance(x, Motor)}
    largest = np.abs(state[:, list(arm)]).max()
    if (joint_map.unit == "radians") != (largest <= _LEAST_DEGREES) or (joint_map.unit == "±100" and largest > 100.5):
        return False
    low, high = np.transpose([link.limits for link in robot.joints])
    stopped = [column for column, motor in arm.items() if not motor.turns_fully]
    bounded = (low < high) & np.isin(joint_map.entries, stopped) & (np.array(joint_map.scale) != 0)
    positions = joint_map(state)
    return bool(((positions > low - _PAST_LIMITS) & (positions < high + _PAST_LIMITS))[:, bounded].all())


def _by_names(robot: Robot, links: dict[str, str], labels: list[str]) -> Entry:
    """Describe a model of several arms that is not the catalogue's. Nothing says how its grippers' values move them."""
    named, wanted = match_by_name(labels, links), [robot.joints[i] for own in robot.arm_joints() for i in own]
    if lacking := [x.joint_name for x in wanted if x.name not in named]:
        raise AnyviewError(
            f"{robot.name} has several arms, and no entry of the state is named after {', '.join(lacking)}. Name a "
            "robot of the catalogue, or say where the joints are with `anyview import`."
        )
    return Entry(
        (robot.name, ""), (), tuple(Motor(labels[named[x.name]], x.name) for x in wanted), ("radians", "degrees")
    )


def _as_entry(robot: Robot, links: dict[str, str], labels: list[str], count: int) -> tuple[Robot, Entry]:
    """Describe a model that is not the catalogue's. A last joint that the gripper's entry moves is a jaw."""
    chain = [link for link in robot.chain() if link.joint != "fixed"]
    like = next((x for x in CATALOGUE.values() if x.free_roll and {m.name for m in x.motors} <= set(labels)), None)
    grips = [labels[entry] for entry in grippers_among(labels)]
    beyond = [x for x in robot.joints if x.name not in (y.name for y in chain) and x.name in hand_of(robot)]
    if len(beyond) == 1 and beyond[0].joint == "revolute" and len(chain) + 1 == count and grips:
        chain += beyond
    if like is not None and len(chain) == len(like.motors) and not set(labels) <= set(links):
        raise AnyviewError(
            f"The joints of {robot.name} are not named {', '.join(labels)}, so their zeros may not be LeRobot's. "
            "Name a robot of the catalogue, or give the maker's file for LeRobot's calibration."
        )
    jaw = chain.pop() if grips and len(chain) == count else None
    names = {link: name for name, link in links.items()}
    motors: list[Motor | Gripper] = [
        Motor(names.get(x.name, x.name), x.name, turns_fully=like is not None and x is chain[-1]) for x in chain
    ]
    closed = {}
    if jaw is not None and like is not None:
        motors.append(Gripper(grips[0], ((jaw.name, *jaw.limits),), ((0, 100),)))
        closed[jaw.name] = jaw.limits[0]
    elif count == len(chain) + 1:  # Nothing says how this gripper's value moves the fingers.
        motors.append(Gripper(grips[0] if grips else "gripper", (), ()))
    if jaw is not None:
        robot = to_fingertips(replace(robot, end_effector=chain[-1].name), closed)
    units: tuple[Unit, ...] = ("radians", "degrees") if like is None else ("radians", *like.units)
    return robot, Entry((robot.name, ""), (), tuple(motors), units)
