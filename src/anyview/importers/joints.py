"""Recorded joint values, in whatever order and unit, as the positions of a robot model's joints."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from anyview.cameras.formats.numbers import number
from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.errors import AnyviewError, require_choice
from anyview.files import read_json
from anyview.importers.settings import ImportSettings
from anyview.robots.fingertips import find_wrists
from anyview.robots.model import Link, Robot
from anyview.robots.motors import bare_name, grippers_among, match_by_name
from anyview.robots.registry import motor_links

log = logging.getLogger(__name__)

_STEPS_A_TURN = 4095  # As LeRobot counts them for the motors of the SO-100, SO-101 and Koch arms.
_MOST_RADIANS = 4 * np.pi
_SLICE = f"--keys '{keys.JOINT_POSITIONS}={keys.STATE}[0:6]'"


@dataclass(frozen=True, eq=False)
class Joints:
    key: str
    entries: list[int]
    scale: np.ndarray
    offset: np.ndarray
    names: list[str]

    def __call__(self, episode: Episode) -> np.ndarray:
        return episode.columns()[self.key][:, self.entries] * self.scale + self.offset


def read_joints(
    sample: Episode, names: Mapping[str, Sequence[str]], robot: Robot | None, settings: ImportSettings
) -> Joints | None:
    """Work out how a source's recorded values become the joints' positions.

    None if there is nothing to convert: only the source's own `observation.joint_positions` has a known unit.
    """
    key = keys.STATE if sample.joint_positions is None else keys.JOINT_POSITIONS
    mapped = any(x.partition("=")[0].strip() == keys.JOINT_POSITIONS for x in settings.keys)
    asked = settings.joint_unit or settings.motors or settings.joint_signs or settings.joint_offsets
    if settings.end_effector is not None and robot is None:
        raise AnyviewError("--end-effector names a link of --robot, which is not given.")
    if not (mapped or asked or (robot is not None and key == keys.STATE)):
        if robot is not None and sample.joint_positions is not None:
            _require_plausible(sample.joint_positions, "radians")
        return None
    if (values := sample.columns().get(key)) is None or values.ndim != 2:
        raise AnyviewError(f"The source has no vector {keys.STATE}. Say where the joints are, as {_SLICE}.")
    if settings.joint_unit is None:
        first = values[0].astype(float).round(2).tolist()
        raise AnyviewError(
            f"The source does not say what unit its joints are in. The first values are {first}. Pass "
            "--joint-unit radians, degrees or normalised. LeRobot records degrees if the robot's use_degrees was on."
        )
    labels = [bare_name(str(x)) for x in names.get(key, ())]
    labels = labels if len(labels) == values.shape[1] else []
    slots = _entries(values.shape[1], labels, key, robot, settings)
    entries, recorded = [x for x in slots if x is not None], np.array([x is not None for x in slots], bool)
    labels = [labels[i] for i in entries] if labels else []
    every = [Link("", None, joint="revolute")] * len(slots) if robot is None else robot.counting(len(slots)).joints
    links = list(compress(every, recorded))
    scale, offset = _to_radians(links, labels, settings)
    turns = np.array([link.joint == "revolute" for link in links])
    _require_plausible(values[:, entries][:, turns], settings.joint_unit)
    signs, shifts = settings.joint_signs or (1,) * len(links), settings.joint_offsets or (0,) * len(links)
    if not len(signs) == len(shifts) == len(links) or set(signs) - {1, -1} or not np.isfinite(shifts).all():
        raise AnyviewError(f"--joint-signs (1 or -1) and --joint-offsets each need {len(links)} values, one a joint.")
    if robot is not None:
        pairs = (f"{labels[i] if labels else entries[i]} moves {link.name}" for i, link in enumerate(links))
        log.info("In %s, %s.", key, ", ".join(pairs))
    scales, offsets = np.zeros(len(slots)), np.array([link.rest for link in every[: len(slots)]])
    scales[recorded], offsets[recorded] = scale * signs, offset * signs + np.radians(shifts) * turns
    named = iter(labels)
    names_now = [link.joint_name if x is None else next(named) for x, link in zip(slots, every, strict=False) if labels]
    return Joints(key, [x or 0 for x in slots], scales, offsets, names_now)


def _entries(
    count: int, labels: list[str], key: str, robot: Robot | None, settings: ImportSettings
) -> list[int | None]:
    """The entry of each of the model's first joints, by name if the names agree and else in order.

    A gripper has a unit of its own, so it is left out. None is a joint that is not recorded, such as a finger's.
    """
    entries: list[int | None] = [i for i in range(count) if i not in grippers_among(labels)]
    if robot is None or settings.robot is None:
        return entries
    robot = robot.counting(len(entries)) if key == keys.JOINT_POSITIONS else robot
    order = [link.name for link in robot.joints]
    named = {x: i for x, i in match_by_name(labels, motor_links(settings.robot, robot)).items() if i in entries}
    if named and named.keys() == set(order[: len(named)]) and (len(named) == len(entries) or _reaches(robot, named)):
        return [named[link] for link in order[: len(named)]]
    wrists = find_wrists(robot.links)
    if len(wrists) > 1 and all(_reaches(replace(robot, end_effector=x), named) for x in wrists):
        return [named.get(link) for link in order]
    if len(entries) > len(order if key == keys.JOINT_POSITIONS else [x for x in robot.chain() if x.joint != "fixed"]):
        raise AnyviewError(
            f"{key} has {len(entries)} entries, but {settings.robot} has fewer joints. Say which they are, as {_SLICE}."
        )
    robot.require_in_order(len(entries))
    for link, entry in named.items():
        if order[entries.index(entry)] != link:
            raise AnyviewError(
                f"Only some entries of {key} are named as joints of {settings.robot}, and in their order "
                f"{labels[entry]} would move {order[entries.index(entry)]}. Say which they are, as {_SLICE}."
            )
    return entries


def _reaches(robot: Robot, moved: Mapping[str, int]) -> bool:
    """Whether these links make up the arm, but perhaps for a jaw at its end."""
    return all(link.name in moved for link in [x for x in robot.chain() if x.joint != "fixed"][:-1])


def _to_radians(links: list[Link], labels: list[str], settings: ImportSettings) -> tuple[np.ndarray, np.ndarray]:
    """A scale and an offset for each joint. One that slides is in metres."""
    zeros = np.zeros(len(links))
    motor_scales = None if settings.motors is None else _motor_scales(settings.motors, labels)
    if (settings.motors is None) == (settings.joint_unit == "normalised"):
        raise AnyviewError(
            "--joint-unit normalised and --motors go together: ±100 are the ends of each motor's range, which is in "
            "~/.cache/huggingface/lerobot/calibration/robots. Without it, --joint-unit limits takes the model's limits."
        )
    if motor_scales is not None:
        return np.array(motor_scales), zeros
    if settings.joint_unit == "limits":
        low, high = np.transpose([link.limits for link in links])
        if (low >= high).any():
            raise AnyviewError("--joint-unit limits needs a --robot whose every recorded joint has limits.")
        return (high - low) / 200, (high + low) / 2
    degrees = settings.joint_unit == "degrees"
    return np.array([np.pi / 180 if degrees and link.joint == "revolute" else 1.0 for link in links]), zeros


def _motor_scales(path: Path, labels: list[str]) -> list[float]:
    """These give the angles that LeRobot records with use_degrees: zero is the middle of the motor's range."""
    motors, scales = read_json(path), []
    if isinstance(motors.get("motor_names"), list):
        raise AnyviewError(
            f"{path} has LeRobot's older layout, with a list for each field and no ranges. Arms calibrated so "
            "record degrees: leave --motors out and pass --joint-unit degrees, or run `anyview calibrate` on the "
            "dataset as it is, which also knows that layout's zeros."
        )
    if not labels:
        raise AnyviewError(f"The source's joints have no names, so they cannot be found in {path}.")
    for label in labels:
        label = label if label in motors else label.removeprefix("main_")
        require_choice(f"motor of {path}", label, motors)
        fields = motors[label] if isinstance(motors[label], dict) else {}
        low, high, flipped = (number(fields.get(x), f"{label}'s {x}") for x in ("range_min", "range_max", "drive_mode"))
        scales.append((-1 if flipped else 1) * (high - low) / 200 * 2 * np.pi / _STEPS_A_TURN)
    return scales


def _require_plausible(angles: np.ndarray, unit: str) -> None:
    largest = float(np.abs(angles).max(initial=0))
    if unit == "radians" and largest > _MOST_RADIANS:
        raise AnyviewError(
            f"A joint reaches {largest:.4g}, which is no angle in radians. Give its unit with --joint-unit."
        )
    if unit in ("normalised", "limits") and largest > 100.5:
        raise AnyviewError(f"A joint reaches {largest:.4g}, but normalised ones stay within ±100. Are they degrees?")
    if unit != "radians" and largest < np.pi:
        log.warning("No joint passes ±%.2f at first, which looks like radians. Check --joint-unit.", largest)
