"""A robot's kinematics and shapes from its URDF or MJCF file."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from anyview.episode.robot import Link, Mesh, Robot, Shape
from anyview.errors import AnyviewError
from anyview.robots.mjcf import as_pose, links_of

log = logging.getLogger(__name__)

_JOINTS = {"revolute": "revolute", "continuous": "revolute", "prismatic": "prismatic", "fixed": "fixed"}


def read_robot_file(path: Path) -> Robot:
    """Read a URDF or MJCF file. Joints are in the file's order. A mesh that is not found is left out."""
    try:
        tag = ElementTree.parse(path).getroot().tag
        if tag not in ("robot", "mujoco") or "xacro:" in path.read_text(errors="replace"):
            raise AnyviewError("It is not a URDF or MJCF file. Expand a xacro file first.")
        links = list(_urdf(path) if tag == "robot" else links_of(mujoco.MjModel.from_xml_path(str(path))))
        return Robot.ending_at_last_joint(path.stem, links)
    except (ValueError, SyntaxError, KeyError) as error:
        raise AnyviewError(f"Cannot read the robot in {path}: {error}") from error


def joint_links(path: Path, robot: Robot) -> dict[str, str]:
    """For the name of each joint in the file that `robot` was read from, the link that it moves."""
    in_mjcf = {link.joint_name: link.name for link in robot.joints}
    root, moving = ElementTree.parse(path).getroot(), set(in_mjcf.values())
    in_urdf = {x.get("name", ""): child.get("link", "") for x in root.findall("joint") for child in x.findall("child")}
    return {joint: link for joint, link in (in_urdf or in_mjcf).items() if link in moving}


def _urdf(path: Path) -> Iterator[Link]:
    import yourdfpy

    robot = yourdfpy.URDF.load(str(path), build_scene_graph=False, load_meshes=False).robot
    links, waiting = {link.name: link for link in robot.links}, list(robot.joints)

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
        yield Link(joint.child, joint.parent, as_pose(joint.origin), kind, axis, limits, shapes(joint.child))  # type: ignore[arg-type]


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
    mesh = trimesh.load_mesh(file).apply_scale(1.0 if geometry.mesh.scale is None else geometry.mesh.scale)
    return Mesh("mesh", (), pose, vertices=np.array(mesh.vertices), faces=np.array(mesh.faces))
