"""Between a robot and MuJoCo: read one from a compiled model, and add one to a model that is being built."""

from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.geometry.placement import rigid
from anyview.robots.model import Link, Mesh, Pose, Robot, Shape, joint_link

_JOINTS = {int(mujoco.mjtJoint.mjJNT_HINGE): "revolute", int(mujoco.mjtJoint.mjJNT_SLIDE): "prismatic"}
_SIZES = {"sphere": 1, "capsule": 2, "cylinder": 2, "box": 3}


def links_of(model: mujoco.MjModel, root: int = 0, groups: tuple[int, ...] | None = None) -> Iterator[Link]:
    """All that hangs from body `root`, in its frame.

    Shapes are the geoms in `groups`. By default they are those that MuJoCo shows, or else all of their body's.
    """

    def shapes(body: Any) -> tuple[Shape, ...]:
        geoms = [model.geom(body.geomadr[0] + i) for i in range(body.geomnum[0])]
        drawn = [geom for geom in geoms if geom.group[0] in (groups or (0, 1, 2))]
        return tuple(filter(None, (_shape(model, x) for x in (drawn if drawn or groups else geoms))))

    names: dict[int, str | None] = {root: model.body(root).name if root else None}
    if root:
        yield Link(model.body(root).name, None, shapes=shapes(model.body(root)))
    for body in map(model.body, range(root + 1, model.nbody)):
        joints = [model.joint(body.jntadr[0] + i) for i in range(body.jntnum[0])]
        if body.parentid[0] not in names or any(joint.type[0] not in _JOINTS for joint in joints):
            continue  # A loose object of the scene.
        parent, pose = names[body.parentid[0]], from_mujoco(body.pos, body.quat)
        for joint in joints:  # A joint has a place and a rest position of its own within its body.
            name, kind, axis = joint_link(joint.name or joint.id), _JOINTS[joint.type[0]], joint.axis
            rest = -joint.qpos0[0] * axis
            undo = rigid(Rotation.from_rotvec(rest).as_matrix()) if kind == "revolute" else rigid(None, rest)
            place = as_pose(pose @ rigid(None, joint.pos) @ undo)
            yield Link(name, parent, place, kind, tuple(axis.tolist()), tuple(joint.range.tolist()))  # type: ignore[arg-type]
            parent, pose = name, rigid(None, -joint.pos)
        names[body.id] = name = body.name or f"body {body.id}"
        yield Link(name, parent, as_pose(pose), shapes=shapes(body))


def add_robot(
    spec: mujoco.MjSpec,
    robot: Robot,
    joint_options: Callable[[Link], dict[str, Any]] = lambda link: {},
    geom_options: Callable[[Link], dict[str, Any]] = lambda link: {},
    shapes_apart: bool = False,
) -> dict[str | None, mujoco.MjsBody]:
    """Add a body for each of a robot's links, and return those by name. Each joint takes its link's name.

    The options give MuJoCo's further attributes for a link's joint and its geoms. With `shapes_apart`, each shape has
    a body of its own.
    """
    bodies: dict[str | None, mujoco.MjsBody] = {None: spec.worldbody}
    for link in robot.links:
        body = bodies[link.name] = bodies[link.parent].add_body(name=link.name, gravcomp=1, **_placed(link.pose))
        if link.joint != "fixed":
            kind = mujoco.mjtJoint.mjJNT_HINGE if link.joint == "revolute" else mujoco.mjtJoint.mjJNT_SLIDE
            body.add_joint(name=link.name, type=kind, axis=link.axis, **joint_options(link))
        for shape in link.shapes:
            holder, place = (body.add_body(**_placed(shape.pose)), {}) if shapes_apart else (body, _placed(shape.pose))
            solid = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}")
            geom = holder.add_geom(type=solid, rgba=(*shape.colour, 1), **place, **geom_options(link))
            if isinstance(shape, Mesh):
                geom.meshname = str(len(spec.meshes))
                mesh = spec.add_mesh(name=geom.meshname, uservert=shape.vertices.ravel(), userface=shape.faces.ravel())
                mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            else:
                geom.size[: len(shape.size)] = shape.size
    return bodies


def _placed(pose: Pose) -> dict[str, np.ndarray]:
    return {"pos": np.array(pose.position), "quat": Rotation.from_rotvec(pose.rotation).as_quat(scalar_first=True)}


def from_mujoco(position: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    return rigid(Rotation.from_quat(wxyz, scalar_first=True).as_matrix(), position)


def as_pose(matrix: np.ndarray | None) -> Pose:
    return Pose() if matrix is None else Pose.from_matrix(matrix)


def _shape(model: mujoco.MjModel, geom: Any) -> Shape | None:
    kind, pose = mujoco.mjtGeom(geom.type[0]).name[7:].lower(), as_pose(from_mujoco(geom.pos, geom.quat))
    colour = tuple((geom.rgba if geom.matid[0] < 0 else model.mat_rgba[geom.matid[0]])[:3].tolist())
    if kind == "mesh":
        mesh = model.mesh(geom.dataid[0])
        vertices, faces = model.mesh_vert[mesh.vertadr[0] :], model.mesh_face[mesh.faceadr[0] :]
        return Mesh(
            "mesh", (), pose, colour, vertices=vertices[: mesh.vertnum[0]].copy(), faces=faces[: mesh.facenum[0]].copy()
        )
    return Shape(kind, tuple(geom.size[: _SIZES[kind]].tolist()), pose) if kind in _SIZES else None
