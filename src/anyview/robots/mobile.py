"""Robots whose base drives about, such as LeKiwi."""

import re
from collections.abc import Sequence

import numpy as np

MOVING_BASE = (
    "This robot's base moves. Poses are in the frame of the arm's base, so a camera that rides on the base counts as "
    "fixed. A camera that stands in the room has no one pose: leave it out with --cameras."
)
_CREEP = 0.02  # Of an entry's greatest speed. A base that is slower stands still.
_ROBOT_TYPE = re.compile(r"lekiwi|mobile|stretch|xlerobot|earthrover", re.IGNORECASE)
_ENTRY = re.compile(r"(x|y|theta)\.vel|.*wheel.*|x_mm|y_mm|base_(linear|angular).*", re.IGNORECASE)


def has_moving_base(robot_type: str | None, names: Sequence[str]) -> bool:
    """Tell by the robot's type, or by the names of the state's and the action's entries."""
    return bool(_ROBOT_TYPE.search(str(robot_type)) or base_speeds(names))


def base_speeds(names: Sequence[str]) -> list[int]:
    """Return the numbers of the entries that are speeds of a base."""
    return [i for i, name in enumerate(names) if _ENTRY.fullmatch(name)]


def is_parked(speeds: np.ndarray) -> np.ndarray:
    """Tell for each frame whether the base stands still, from its (frames entries) speeds."""
    return (np.abs(speeds) <= _CREEP * np.abs(speeds).max(0)).all(1)
