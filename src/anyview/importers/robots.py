"""A robot's kinematics and shapes from its URDF or MJCF file."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode.robot import Link, Mesh, Pose, Robot, Shape
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid

log = logging.getLogger(__name__)

_JOINTS = {"revolute": "revolute", "continuous": "revolute", "prismatic": "prismatic", "fixed": "fixed"}
_MJCF_JOINT = "/joint"


def read_robot(path: Path) -> Robot:
    """Joints are in the file's order. A mesh that cannot be found is left out, with a warning."""
    try:
        tag = ElementTree.parse(path).getroot().tag
        if tag not in ("robot", "mujoco") or "xacro:" in path.read_text(errors="replace"):
            raise AnyviewError("It is not a URDF or MJCF file. Expand a xacro file first.")
        links = list(_urdf(path) if tag == "robot" else _mjcf(path))
        last = max((link for link in links if link.joint == "revolute"), key=lambda link: _depth(link, links))
    except (ValueError, SyntaxError, KeyError) as error:
        raise AnyviewError(f"Cannot read the robot in {path}: {error}") from error
    return Robot(path.stem, tuple(links), last.name)


def joint_links(path: Path, robot: Robot) -> dict[str, str]:
    """For the name of each joint in the file that `robot` was read from, the link that it moves."""
    in_mjcf = {link.name.removesuffix(_MJCF_JOINT): link.name for link in robot.joints}
    root, moving = ElementTree.parse(path).getroot(), set(in_mjcf.values())
    in_urdf = {x.get("name", ""): child.get("link", "") for x in root.findall("joint") for child in x.findall("child")}
    return {joint: link for joint, link in (in_urdf or in_mjcf).items() if link in moving}


def _depth(link: Link, links: list[Link]) -> int:
    return next((1 + _depth(parent, links) for parent in links if parent.name == link.parent), 0)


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
        yield Link(joint.child, joint.parent, _pose(joint.origin), kind, axis, limits, shapes(joint.child))  # type: ignore[arg-type]


def _urdf_shape(part: Any, urdf: Path) -> Shape | None:
    import trimesh

    geometry, pose = part.geometry, _pose(part.origin)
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


def _mjcf(path: Path) -> Iterator[Link]:
    import mujoco

    model = mujoco.MjModel.from_xml_path(str(path))
    kinds = {int(mujoco.mjtJoint.mjJNT_HINGE): "revolute", int(mujoco.mjtJoint.mjJNT_SLIDE): "prismatic"}
    names: dict[int, str | None] = {0: None}
    for body in map(model.body, range(1, model.nbody)):
        joints = [model.joint(body.jntadr[0] + i) for i in range(body.jntnum[0])]
        if body.parentid[0] not in names or any(joint.type[0] not in kinds for joint in joints):
            continue  # A loose object of the scene.
        parent, pose = names[body.parentid[0]], _mujoco_pose(body.pos, body.quat)
        for joint in joints:  # A joint has a place and a rest position of its own within its body.
            name, kind, axis = f"{joint.name or joint.id}{_MJCF_JOINT}", kinds[joint.type[0]], joint.axis
            rest = -joint.qpos0[0] * axis
            undo = rigid(Rotation.from_rotvec(rest).as_matrix()) if kind == "revolute" else rigid(None, rest)
            place = _pose(pose @ rigid(None, joint.pos) @ undo)
            yield Link(name, parent, place, kind, tuple(axis.tolist()), tuple(joint.range.tolist()))  # type: ignore[arg-type]
            parent, pose = name, rigid(None, -joint.pos)
        geoms = [model.geom(body.geomadr[0] + i) for i in range(body.geomnum[0])]
        drawn = [geom for geom in geoms if geom.group[0] <= 2] or geoms  # MuJoCo shows these groups by default.
        names[body.id] = name = body.name or f"body {body.id}"
        yield Link(name, parent, _pose(pose), shapes=tuple(filter(None, (_mjcf_shape(model, x) for x in drawn))))


def _mjcf_shape(model: Any, geom: Any) -> Shape | None:
    import mujoco

    kind, pose = mujoco.mjtGeom(geom.type[0]).name[7:].lower(), _pose(_mujoco_pose(geom.pos, geom.quat))
    if kind == "mesh":
        mesh = model.mesh(geom.dataid[0])
        vertices, faces = model.mesh_vert[mesh.vertadr[0] :], model.mesh_face[mesh.faceadr[0] :]
        return Mesh(
            "mesh", (), pose, vertices=vertices[: mesh.vertnum[0]].copy(), faces=faces[: mesh.facenum[0]].copy()
        )
    sizes = {"sphere": 1, "capsule": 2, "cylinder": 2, "box": 3}
    return Shape(kind, tuple(geom.size[: sizes[kind]].tolist()), pose) if kind in sizes else None


def _mujoco_pose(position: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    return rigid(Rotation.from_quat(wxyz, scalar_first=True).as_matrix(), position)


def _pose(matrix: np.ndarray | None) -> Pose:
    if matrix is None:
        return Pose()
    return Pose(tuple(matrix[:3, 3].tolist()), tuple(Rotation.from_matrix(matrix[:3, :3]).as_rotvec().tolist()))
