"""Poses between named ROS frames: what the names settle, and the launch files that MoveIt's calibration writes."""

import ast
import re
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.cameras.formats.entry import FileEntry
from anyview.cameras.formats.numbers import number, quaternion_pose
from anyview.cameras.settings import Axes
from anyview.episode.episode import Mount
from anyview.errors import AnyviewError

PUBLISHER = "static_transform_publisher"
HAND = re.compile(r"wrist|tool|(?<![a-z])(ee|eef|tcp)(?![a-z])|hand|flange|gripper|effector")
_BASE = re.compile(r"base|world|link_?0$")


def frame_entry(
    name: str, parent_from_child: np.ndarray, parent: str, child: str, mount: Mount | None = None
) -> FileEntry:
    """Make an entry from a pose between two named frames.

    By ROS's REP 103, a frame named `optical` has z forward, and a camera's `link` has x forward.
    """
    axes: Axes | None = "optical" if "optical" in child.lower() else "ros" if child.lower().endswith("link") else None
    mount = mount or ("wrist" if HAND.search(parent.lower()) else "static" if _BASE.search(parent.lower()) else None)
    notes = [f"The pose is that of frame {child} in frame {parent}."]
    if axes == "ros":
        notes.append(f"By its name, {child} has ROS body axes, which are turned. Its offset to the lens is not known.")
    return FileEntry(name, None, parent_from_child, axes, mount=mount, notes=notes, parent=parent.lstrip("/"))


def read_xml_launch(root: Element) -> list[FileEntry]:
    nodes = [x for x in root.iter("node") if PUBLISHER in (x.get("type"), x.get("exec"))]
    return _named([node.get("args", "").split() for node in nodes])


def read_python_launch(text: str) -> list[FileEntry]:
    """The file is parsed, never run."""
    calls = [
        {x.arg: x.value for x in node.keywords} for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)
    ]
    nodes = [x for x in calls if "arguments" in x and getattr(x.get("executable"), "value", None) == PUBLISHER]
    return _named([list(map(str, ast.literal_eval(node["arguments"]))) for node in nodes])


def _named(publishers: list[list[str]]) -> list[FileEntry]:
    entries = []
    for words in publishers:
        if words and words[0].startswith("--"):
            given = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
        elif len(words) in (8, 9, 10):  # ROS 1's tf adds a period after the frames.
            period = re.fullmatch(r"[\d.]+", words[-1]) is not None
            turn = ["yaw", "pitch", "roll"] if len(words) - period == 8 else ["qx", "qy", "qz", "qw"]
            given = dict(zip([*"xyz", *turn, "frame-id", "child-frame-id"], words[: len(words) - period], strict=True))
        else:
            raise AnyviewError(f"Its {PUBLISHER} has {len(words)} arguments, not a pose and two frames.")
        angles = [number(given.get(name, 0), name) for name in ("roll", "pitch", "yaw")]
        turn_xyzw = (
            [given[f"q{x}"] for x in "xyzw"] if "qw" in given else list(Rotation.from_euler("xyz", angles).as_quat())
        )
        pose = quaternion_pose([given.get(axis, "0") for axis in "xyz"], list(map(str, turn_xyzw)))
        child = given["child-frame-id"]
        entries.append(frame_entry("camera" if len(publishers) == 1 else child, pose, given["frame-id"], child))
    return entries
