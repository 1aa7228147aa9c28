"""A robot's kinematics and shapes from its URDF or MJCF file."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers.expat import errors

import mujoco
import numpy as np

from anyview.errors import AnyviewError
from anyview.robots.fingertips import robot_from
from anyview.robots.mjcf import as_pose, links_of
from anyview.robots.model import Link, Mesh, MimicLink, Robot, Shape

log = logging.getLogger(__name__)

MOST_JOINTS = 300
_UNBOUND_PREFIX = errors.codes[errors.XML_ERROR_UNBOUND_PREFIX]
_JOINTS = {"revolute": "revolute", "continuous": "revolute", "prismatic": "prismatic", "fixed": "fixed"}


def read_robot_file(path: Path) -> Robot:
    """Read a URDF or MJCF file. Joints are in the file's order. A mesh that is not found, or is empty, is left out."""
    try:
        root = _parse(path)
        if root.tag == "robot":
            return robot_from(path.stem, list(_urdf(path)), {link: x for x, link in _urdf_joints(root).items()})
        model = mujoco.MjModel.from_xml_path(str(path))
        _require_few(model.njnt)
        return robot_from(path.stem, list(links_of(model)))
    except (ValueError, SyntaxError) as error:
        raise AnyviewError(f"Cannot read the robot in {path}: {error}") from error
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise AnyviewError(f"Cannot read the robot in {path}: an element lacks a part ({error}).") from error


def joint_links(path: Path, robot: Robot) -> dict[str, str]:
    """Map the name of each joint in the file that `robot` was read from to the link that it moves."""
    in_mjcf = {link.joint_name: link.name for link in robot.joints}
    root, moving = _parse(path), set(in_mjcf.values())
    return {joint: link for joint, link in (_urdf_joints(root) or in_mjcf).items() if link in moving}


def _parse(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        if error.code == _UNBOUND_PREFIX:
            raise AnyviewError(f"{error}. If it is a xacro file, expand it first.") from error
        raise
    if root.tag not in ("robot", "mujoco") or any("xacro" in x.tag for x in root.iter()):
        raise AnyviewError("It is not a URDF or MJCF file. Expand a xacro file first.")
    _require_few(len(root.findall("joint")))
    return root


def _require_few(joints: int) -> None:
    if joints > MOST_JOINTS:
        raise AnyviewError(
            f"It has {joints} joints, and anyview reads up to {MOST_JOINTS}. Give the arm's model alone."
        )


def _urdf_joints(root: ElementTree.Element) -> dict[str, str]:
    return {x.get("name", ""): child.get("link", "") for x in root.findall("joint") for child in x.findall("child")}


def _urdf(path: Path) -> Iterator[Link]:
    import yourdfpy

    robot = yourdfpy.URDF.load(str(path), build_scene_graph=False, load_meshes=False).robot
    links, waiting = {link.name: link for link in robot.links}, list(robot.joints)
    joints = {joint.name: joint for joint in robot.joints if joint.type != "fixed"}

    def shapes(name: str) -> tuple[Shape, ...]:
        """What is drawn, or else what collides."""
        found = ([_urdf_shape(x, path) for x in parts] for parts in (links[name].visuals, links[name].collisions))
        return next((tuple(filter(None, x)) for x in found if any(x)), ())

    placed = set(links) - {joint.child for joint in waiting}
    yield from (Link(name, None, shapes=shapes(name)) for name in links if name in placed)
    while joint := next((x for x in waiting if x.parent in placed and x.child not in placed), None):
        placed.add(joint.child)
        if joint.type not in _JOINTS:
            raise AnyviewError(f"Joint {joint.name} is {joint.type}. Use a model whose base is fixed.")
        axis = np.array([1.0, 0, 0]) if joint.axis is None or not np.any(joint.axis) else joint.axis
        kind, axis = _JOINTS[joint.type], tuple((axis / np.linalg.norm(axis)).tolist())
        limits = (0.0, 0.0) if joint.limit is None else (joint.limit.lower or 0.0, joint.limit.upper or 0.0)
        place: tuple[Any, ...] = joint.child, joint.parent, as_pose(joint.origin)
        if joint.mimic is None or joint.mimic.joint not in joints or kind == "fixed":
            yield Link(*place, kind, axis, limits, shapes(joint.child))  # type: ignore[call-arg]
        else:
            leader, *line = _leader(joint, joints)
            yield MimicLink(*place, "fixed", axis, limits, shapes(joint.child), leader, kind, *line)  # type: ignore[call-arg]


def _leader(joint: Any, joints: dict[str, Any]) -> tuple[str, float, float]:
    """The link that a mimic joint follows in the end, with the multiplier and the offset."""
    multiplier, offset = 1.0, 0.0
    for _ in joints:
        if (mimic := joint.mimic) is None or mimic.joint not in joints:
            return joint.child, multiplier, offset
        offset += multiplier * (mimic.offset or 0.0)
        multiplier, joint = multiplier * (1.0 if mimic.multiplier is None else mimic.multiplier), joints[mimic.joint]
    raise AnyviewError(f"Joint {joint.name} mimics itself, by way of others.")


def _urdf_shape(part: Any, urdf: Path) -> Shape | None:
    import trimesh

    geometry, pose = part.geometry, as_pose(part.origin)
    if geometry.box is not None:
        return Shape("box", tuple((geometry.box.size / 2).tolist()), pose)
    if geometry.cylinder is not None:
        return Shape("cylinder", (geometry.cylinder.radius, geometry.cylinder.length / 2), pose)
    if geometry.sphere is not None:
        return Shape("sphere", (geometry.sphere.radius,), pose)
    if geometry.mesh is None:
        return None
    # A package:// name starts with its package, whose folder is somewhere above the URDF.
    name = Path(geometry.mesh.filename.split("://")[-1])
    places = [folder / tail for tail in (name, Path(*name.parts[1:])) for folder in urdf.resolve().parents[:4]]
    if (file := next((place for place in places if place.is_file()), None)) is None:
        log.warning("The mesh %s is not beside %s, so it is left out.", geometry.mesh.filename, urdf)
        return None
    try:
        mesh, unit = trimesh.load_mesh(file), _metres_a_unit(file)
    except Exception as error:  # Each format's parser has errors of its own.
        raise AnyviewError(f"Its mesh {file} cannot be read ({type(error).__name__}: {error}).") from error
    if not len(mesh.faces):
        log.warning("The mesh %s has no triangles, so it is left out.", file)
        return None
    mesh.apply_scale(unit * (1.0 if geometry.mesh.scale is None else geometry.mesh.scale))
    return Mesh("mesh", (), pose, vertices=np.array(mesh.vertices), faces=np.array(mesh.faces))


def _metres_a_unit(mesh: Path) -> float:
    """COLLADA states its unit, which trimesh does not apply. A URDF takes any other mesh to be in metres."""
    if mesh.suffix.lower() == ".dae":
        with mesh.open("rb") as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.rpartition("}")[2] == "asset":
                    unit = element.find("{*}unit")
                    return 1.0 if unit is None else float(unit.get("meter", 1))
    return 1.0
