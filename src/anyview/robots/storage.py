"""A robot's model in one small file, so that a checkpoint needs neither the catalogue nor the user's meshes."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from anyview.errors import AnyviewError
from anyview.files import replacing, require_version
from anyview.robots.mesh import robot_mesh
from anyview.robots.model import Mesh, Robot

_VERSION = 1
_PARTS = "vertices", "faces", "colour"  # The colour is the link's, or each face's.


def simplified(robot: Robot) -> Robot:
    """The robot with each link's shapes as the triangles that `robot_mesh` draws, in one mesh for each colour."""
    if not any(link.shapes for link in robot.links):
        return robot
    return _with_meshes(robot, _triangles(robot))


def save_robot(robot: Robot, path: Path) -> None:
    """Write the kinematics and the simplified meshes as a safetensors file."""
    arrays = {
        f"{number}.{part}": np.ascontiguousarray(values)
        for number, parts in _triangles(robot).items()
        for part, values in zip(_PARTS, parts, strict=True)
    }
    bare = replace(robot, links=tuple(replace(link, shapes=()) for link in robot.links))
    with replacing(path) as draft:
        save_file(arrays, draft, {"robot": json.dumps({"format_version": _VERSION, **asdict(bare)})})


def load_saved_robot(path: Path) -> Robot:
    """Read what `save_robot` wrote."""
    try:
        with safe_open(path, "np") as file:
            fields, arrays = json.loads((file.metadata() or {})["robot"]), {x: file.get_tensor(x) for x in file.keys()}  # noqa: SIM118
        require_version(path, fields.pop("format_version"), _VERSION)
        numbers = {int(name.partition(".")[0]) for name in arrays}
        return _with_meshes(Robot.from_dict(fields), {x: [arrays[f"{x}.{part}"] for part in _PARTS] for x in numbers})
    except (SafetensorError, KeyError, TypeError, IndexError, ValueError) as error:
        raise AnyviewError(f"Cannot read the robot in {path}: {error}") from error


def _triangles(robot: Robot) -> dict[int, list[np.ndarray]]:
    """The `_PARTS` of each link that has shapes, by its number."""
    if not any(link.shapes for link in robot.links):
        return {}
    mesh, found = robot_mesh(robot), {}
    for number in np.unique(mesh.link_of_vertex).tolist():
        own, faces = np.flatnonzero(mesh.link_of_vertex == number), mesh.link_of_face == number
        found[number] = [mesh.vertices[own], mesh.faces[faces] - own[0], mesh.colours[faces]]
    return found


def _with_meshes(robot: Robot, triangles: dict[int, list[np.ndarray]]) -> Robot:
    links = list(robot.links)
    for number, (vertices, faces, colours) in triangles.items():
        if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
            raise ValueError("a face names a vertex that is not there")
        colours, shapes = np.broadcast_to(colours, faces.shape), []
        for colour in np.unique(colours, axis=0):
            used, own = np.unique(faces[(colours == colour).all(1)], return_inverse=True)
            shapes.append(Mesh("mesh", (), colour=tuple(colour.tolist()), vertices=vertices[used], faces=own))
        links[number] = replace(links[number], shapes=tuple(shapes))
    return replace(robot, links=tuple(links))
