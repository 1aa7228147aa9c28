"""Robots whose base drives about, such as LeKiwi."""

import re
from collections.abc import Mapping
from typing import Any

from anyview.episode import keys
from anyview.store.catalogue import names_in

MOVING_BASE = (
    "This robot's base moves. Poses are in the frame of the arm's base, so a fixed camera is one that is bolted to the "
    "base and rides with it. A camera that stands in the room has no one pose: leave it out with --cameras. The "
    "background moves with the base, so calibration and estimated depth hold only while the robot is parked."
)
_ROBOT_TYPE = re.compile(r"lekiwi|mobile|stretch|xlerobot|earthrover", re.IGNORECASE)
_ENTRY = re.compile(r"(x|y|theta)\.vel|.*wheel.*|x_mm|y_mm|base_(linear|angular).*", re.IGNORECASE)


def has_moving_base(robot_type: str | None, features: Mapping[str, dict[str, Any]]) -> bool:
    """Tell by the robot's name, or by entries of the state or the action that drive a base."""
    entries = (name for key in (keys.STATE, keys.ACTION) for name in names_in(features.get(key, {})))
    return bool(_ROBOT_TYPE.search(str(robot_type))) or any(map(_ENTRY.fullmatch, entries))
