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


def simplified(robot: Robot) -> Robot:
    """The robot with each link's shapes as the one mesh that `robot_mesh` draws."""
    if not any(link.shapes for link in robot.links):
        return robot
    mesh, links = robot_mesh(robot), list(robot.links)
    for number in np.unique(mesh.link_of_vertex):
        own, faces = np.flatnonzero(mesh.link_of_vertex == number), mesh.link_of_face == number
        colour = tuple(np.median(mesh.colours[faces], axis=0).tolist())
        shape = Mesh("mesh", (), colour=colour, vertices=mesh.vertices[own], faces=mesh.faces[faces] - own[0])
        links[number] = replace(links[number], shapes=(shape,))
    return replace(robot, links=tuple(links))


def save_robot(robot: Robot, path: Path) -> None:
    """Write the kinematics and the simplified meshes as a safetensors file."""
    arrays = {
        f"{number}.{part}": np.ascontiguousarray(getattr(shape, part))
        for number, link in enumerate(simplified(robot).links)
        for shape in link.shapes
        for part in ("vertices", "faces", "colour")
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
        robot = Robot.from_dict(fields)
        links = list(robot.links)
        for number in {int(name.partition(".")[0]) for name in arrays}:
            vertices, faces, colour = (arrays[f"{number}.{part}"] for part in ("vertices", "faces", "colour"))
            if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
                raise ValueError("a face names a vertex that is not there")
            shape = Mesh("mesh", (), colour=tuple(colour.tolist()), vertices=vertices, faces=faces)
            links[number] = replace(links[number], shapes=(shape,))
    except (SafetensorError, KeyError, TypeError, IndexError, ValueError) as error:
        raise AnyviewError(f"Cannot read the robot in {path}: {error}") from error
    return replace(robot, links=tuple(links))
