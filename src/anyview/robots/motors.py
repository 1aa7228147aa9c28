"""Match a recording's motors to a model's joints by their names."""

import re
from collections.abc import Mapping, Sequence

_FILLERS = {"arm", "main", "follower", "joint", "pos", ""}


def match_by_name(labels: Sequence[str], links: Mapping[str, str]) -> dict[str, int]:
    """Map each link whose joint a label names to that label's entry. `links` has the link that each joint moves.

    A label may lack a joint's namespace, so `left_arm_waist` is `vx300s_left/waist`, if it is no other joint.
    """
    named: dict[str, int] = {}
    for entry, label in enumerate(labels):
        words = _words(label)
        alike = {link for joint, link in links.items() if words and _words(joint)[-len(words) :] == words}
        if len(alike := {links[label]} if label in links else alike) == 1:
            named.setdefault(alike.pop(), entry)
    return named


def _words(name: str) -> list[str]:
    return [word for word in re.split(r"[\W_]+", name.lower()) if word not in _FILLERS]


def bare_name(label: str) -> str:
    """Drop the `.pos` with which LeRobot names a motor's position."""
    return label.strip().removesuffix(".pos")


def are_motors(labels: Sequence[str]) -> bool:
    """Tell whether these are LeRobot's names for motors, which are commanded under the names that they report."""
    return bool(labels) and all(label.endswith((".pos", ".vel")) for label in labels)


def grippers_among(labels: Sequence[str]) -> tuple[int, ...]:
    """Return the numbers of the entries that are named as grippers."""
    return tuple(entry for entry, label in enumerate(labels) if "grip" in label.lower())
