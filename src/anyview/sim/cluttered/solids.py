"""Rigid triangle meshes with what shading needs: normals, colours and a texture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from anyview.robots.mesh import robot_mesh, shape_mesh
from anyview.robots.model import Robot, Shape

UNTEXTURED = -1
_CREASE = np.cos(np.radians(40))  # Faces that meet more sharply than this are not smoothed together.
# A lens bends straight edges, and only vertices go through it. At this length, in metres, an edge a metre away is
# within a tenth of a pixel of its curve.
_LONGEST_EDGE = 0.025
_SECTIONS = 32
_ARC = np.linspace(0, np.pi, 13)
# Outlines to turn about z, as (radius, height).
_PROFILES = {
    "cylinder": [(0, -1), (1, -1), (1, 0), (1, 1), (0, 1)],
    "sphere": list(zip(np.sin(_ARC), -np.cos(_ARC), strict=True)),
    "bottle": [(0, -1), (1, -1), (1, 0.2), (0.85, 0.4), (0.4, 0.65), (0.35, 1), (0, 1)],
    "cup": [(0, -1), (0.7, -1), (1, 1), (0.9, 1), (0.62, -0.85), (0, -0.85)],
}
KINDS = ("box", *_PROFILES)


@dataclass(frozen=True, eq=False)
class Solid:
    vertices: np.ndarray
    faces: np.ndarray
    """Anticlockwise from the side that is drawn."""
    normals: np.ndarray
    """(faces 3 3): one for each corner, of any length."""
    colours: np.ndarray
    """(faces 3), from 0 to 1. A texture multiplies them."""
    texture: int = UNTEXTURED
    tile: float = 1.0
    """Metres that the texture covers before it repeats."""


class Batch(NamedTuple):
    """Several solids as arrays, for the compiled loops."""

    vertices: np.ndarray
    solid_of_vertex: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
    colours: np.ndarray
    textures: np.ndarray
    tiles: np.ndarray


def batch(solids: Sequence[Solid]) -> Batch:
    counts = [len(solid.vertices) for solid in solids]
    firsts = np.cumsum([0, *counts[:-1]])
    return Batch(
        np.concatenate([solid.vertices for solid in solids], dtype=np.float32),
        np.repeat(np.arange(len(solids), dtype=np.int32), counts),
        np.concatenate([solid.faces + first for solid, first in zip(solids, firsts, strict=True)], dtype=np.int32),
        np.concatenate([solid.normals for solid in solids], dtype=np.float32),
        np.concatenate([solid.colours for solid in solids], dtype=np.float32),
        np.array([solid.texture for solid in solids]),
        np.array([solid.tile for solid in solids], float),
    )


def primitive(kind: str, half_sizes: ArrayLike, colour: ArrayLike, divisions: int = 4) -> Solid:
    """One of KINDS, centred in a box of these half-sizes. A box's sides are cut into about `divisions` strips."""
    unit, scale = _unit(kind, divisions), np.asarray(half_sizes, np.float32)
    colours = np.full(unit.faces.shape, colour, np.float32)
    return replace(unit, vertices=unit.vertices * scale, normals=unit.normals / scale, colours=colours)


def inside_out(solid: Solid) -> Solid:
    """The solid as a hollow, to be seen from within."""
    return replace(solid, faces=solid.faces[:, ::-1], normals=-solid.normals[:, ::-1])


@lru_cache(maxsize=4)
def link_solids(robot: Robot, faces_a_link: int) -> dict[int, Solid]:
    """Each link's surface in its own frame, by the link's number."""
    mesh = robot_mesh(robot, faces_a_link)
    own = {int(link): mesh.link_of_face == link for link in np.unique(mesh.link_of_face)}
    return {link: _solid(mesh.vertices[mesh.faces[x]], mesh.colours[x], _LONGEST_EDGE) for link, x in own.items()}


@cache
def _unit(kind: str, divisions: int) -> Solid:
    import trimesh

    if kind == "box":
        triangles, longest = shape_mesh(Shape("box", (1, 1, 1))).triangles, 3 / divisions
    else:
        triangles, longest = trimesh.creation.revolve(np.array(_PROFILES[kind]), sections=_SECTIONS).triangles, np.inf
    return _solid(np.array(triangles), np.ones((len(triangles), 3)), longest)


def _solid(triangles: np.ndarray, colours: np.ndarray, longest_edge: float) -> Solid:
    """From (n 3 3) corners. Long edges are halved, alike on both their sides, so that no crack opens."""
    while True:
        lengths = np.linalg.norm(triangles - np.roll(triangles, -1, axis=1), axis=2)
        if not (long := lengths.max(1) > longest_edge).any():
            break
        a, b, c = (triangles[long, (lengths[long].argmax(1) + i) % 3] for i in range(3))
        halves = [np.stack(corners, axis=1) for corners in [(a, (a + b) / 2, c), ((a + b) / 2, b, c)]]
        triangles = np.concatenate([triangles[~long], *halves])
        colours = np.concatenate([colours[~long], colours[long], colours[long]])
    vertices, corners = np.unique(triangles.reshape(-1, 3).astype(np.float32), axis=0, return_inverse=True)
    areas = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    directions = areas / np.linalg.norm(areas, axis=1, keepdims=True).clip(min=1e-20)
    by_vertex = np.argsort(corners.ravel(), kind="stable")
    normals = _corner_normals(areas, directions, by_vertex, np.append(0, np.bincount(corners.ravel()).cumsum()))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True).clip(min=1e-20)
    return Solid(vertices, corners.reshape(-1, 3).astype(np.int32), normals.astype(np.float32), colours)


@njit(cache=True)
def _corner_normals(areas: np.ndarray, directions: np.ndarray, corners: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """At each corner, sum the faces about its vertex that no crease parts from its own. `corners` is by vertex."""
    normals = np.zeros((len(areas), 3, 3))
    for vertex in range(len(starts) - 1):
        around = corners[starts[vertex] : starts[vertex + 1]]
        for corner in around:
            for other in around:
                a, b = directions[corner // 3], directions[other // 3]
                if a[0] * b[0] + a[1] * b[1] + a[2] * b[2] > _CREASE:
                    for axis in range(3):
                        normals[corner // 3, corner % 3, axis] += areas[other // 3, axis]
    return normals
