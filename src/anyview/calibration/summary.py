"""A calibration in words."""

from collections.abc import Sequence
from textwrap import shorten

import numpy as np

from anyview.cameras.calibration import CLEARLY
from anyview.cameras.storage import Document

_MOST_POSES = 20


def summary_lines(document: Document) -> list[str]:
    """Say what a document of `as_document` holds: the robot, each pose, and the terms that were fitted with them."""
    lines = []
    if document["joint_map"] is not None:
        lines.append(f"The robot is {document['robot']}, with its joints in {document['joint_map']['unit']}.")
    entries = sorted(document["cameras"], key=lambda entry: entry["trusted"])
    lines += [f"{_name(x)}, {episodes_in_words(x['episodes'])}: {_verdict(x)}" for x in entries[:_MOST_POSES]]
    if len(entries) > _MOST_POSES:
        lines.append(f"And {len(entries) - _MOST_POSES} more; --json has them all.")
    lines += [f"{name} is not calibrated. {why}" for name, why in document["skipped"].items()]
    return lines + _term_lines(document)


def episodes_in_words(numbers: Sequence[int]) -> str:
    listed = shorten(", ".join(map(str, numbers[:30])), 40, placeholder=f" … ({len(numbers)})")
    return f"episode{'s' * (len(numbers) > 1)} {listed}"


def offsets_in_words(document: Document) -> str | None:
    """Name the joints whose zeros are clearly off, worst first. None if there is none."""
    off = {name: x for name, x in document["joint_offsets"].items() if _is_off(x)}
    named = [f"{name} by {_angle(off[name])}" for name in sorted(off, key=lambda name: -abs(off[name]["value"]))]
    return f"Joint zeros are off: {', '.join(named)}" if named else None


def latency_in_words(term: Document) -> str:
    side = "behind" if term["value"] >= 0 else "ahead of"
    return f"{abs(term['value']):.1f} ± {max(term['std'], 0.1):.1f} frames {side} the robot's state"


def _term_lines(document: Document) -> list[str]:
    lines, fitted = [], [x for x in document["joint_offsets"].values() if x["std"] is not None]
    if sets := document["episode_offsets"]:
        lines.append("The joints' zeros change. The poses hold once each episode's are added to its recorded joints.")
        lines += [f"  In {episodes_in_words(x['episodes'])}: {offsets_in_words(x) or 'None is off'}." for x in sets]
    elif (named := offsets_in_words(document)) is not None:
        lines.append(f"{named}. The poses hold once that is added to the recorded joints.")
    elif fitted:
        loosest = np.degrees(max(x["std"] for x in fitted))
        lines.append(f"No joint's zero is clearly off. The least certain is known to ±{loosest:.1f}°.")
    for name, term in document["latency"].items():
        if term is not None and term["std"] is not None:
            lines.append(f"{name}'s pictures are {latency_in_words(term)}.")
    for name, term in document["depth_scale"].items():
        if term is not None and term["std"] is not None:
            lines.append(f"{name}'s depth is {term['value']:.3f} ± {term['std']:.3f} times the true depth.")
    if document["inseparable"]:
        pairs = "; ".join(f"{first} from {second}" for first, second in document["inseparable"])
        lines.append(f"The data cannot tell {pairs}.")
    return lines


def _is_off(term: Document) -> bool:
    return term["std"] is not None and abs(term["value"]) > CLEARLY * term["std"]


def _angle(term: Document) -> str:
    if term["unit"] == "metres":
        return f"{1000 * term['value']:+.1f} ± {1000 * term['std']:.1f} mm"
    return f"{np.degrees(term['value']):+.1f}° ± {np.degrees(term['std']):.1f}°"


def _name(entry: Document) -> str:
    return f"{entry['name']} (on the wrist)" if entry["mount"] == "wrist" else entry["name"]


def _verdict(entry: Document) -> str:
    def amounts(part: Document) -> str:
        return f"{1000 * part['metres']:.1f} mm and {part['degrees']:.2f}°"

    if not entry["trusted"]:
        return f"not trusted. {entry['reason']}"
    place = ", ".join(f"{row[3]:.3f}" for row in (entry["base_from_camera"] or entry["ee_from_camera"])[:3])
    words = f"trusted, at ({place}) m, give or take {amounts(entry['uncertainty'])}"
    if entry["K"] is not None:
        words += f"; focal lengths {entry['K'][0][0]:.0f} and {entry['K'][1][1]:.0f} pixels"
    if any(entry["distortion"] or ()):
        words += f", k1 {entry['distortion'][0]:.2f}"
    if entry["kept"]:
        words += "; that is the stored pose"
    elif entry.get("change"):
        words += f"; the stored pose is off by {amounts(entry['change'])}"
    return f"{words}."
