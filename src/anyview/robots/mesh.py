"""A robot's surface as one set of triangles, light enough to draw a thousand times a second."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.spatial import cKDTree

from anyview.errors import AnyviewError
from anyview.geometry.raster import rasterise
from anyview.robots.kinematics import link_poses
from anyview.robots.model import Link, Mesh, Robot, Shape

if TYPE_CHECKING:
    import trimesh

FACES_A_LINK = 1000  # Keeps the links of the catalogue's arms within about half a millimetre.
_WELD = 0.002  # Metres. Seams and finer detail, such as a motor's lettering, stall the simplifier.


@dataclass(frozen=True, eq=False)
class RobotMesh:
    robot: Robot
    vertices: np.ndarray
    """(n 3), each in its link's frame, link after link."""
    faces: np.ndarray
    """(m 3)."""
    link_of_vertex: np.ndarray
    colours: np.ndarray
    """(m 3), from 0 to 1."""

    @cached_property
    def link_of_face(self) -> np.ndarray:
        return self.link_of_vertex[self.faces[:, 0]]

    @cached_property
    def arm_of_link(self) -> np.ndarray:
        """The number of the arm whose first joint moves each link, or -1."""
        robot = self.robot
        arms = {robot.joints[own[0]].name: number for number, own in enumerate(robot.arm_joints()) if own}
        for link in robot.links:
            arms.setdefault(link.name, arms.get(link.parent or "", -1))
        return np.array([arms[link.name] for link in robot.links])

    @cached_property
    def _runs(self) -> list[tuple[int, slice]]:
        links, starts, counts = np.unique(self.link_of_vertex, return_index=True, return_counts=True)
        return [(link, slice(start, start + count)) for link, start, count in zip(links, starts, counts, strict=True)]

    def placed(self, frame_from_links: np.ndarray) -> np.ndarray:
        """The vertices, (n 3), under a 4×4 or 3×4 transform for each link."""
        points = np.empty(self.vertices.shape)
        for link, run in self._runs:
            np.matmul(self.vertices[run], frame_from_links[link, :3, :3].T, out=points[run])
            points[run] += frame_from_links[link, :3, 3]
        return points

    def posed(self, joint_positions: np.ndarray) -> np.ndarray:
        """The vertices in the base frame, (n 3)."""
        return self.placed(link_poses(self.robot, joint_positions))

    def draw(
        self, joint_positions: np.ndarray, intrinsics: np.ndarray, base_from_camera: np.ndarray, size: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the robot through a pinhole, and return each pixel's z-depth (0 for none) and face (-1 for none)."""
        pixel_from_base = intrinsics @ np.linalg.inv(base_from_camera)[:3]
        return rasterise(self.placed(pixel_from_base @ link_poses(self.robot, joint_positions)), self.faces, size)


@lru_cache(maxsize=16)
def robot_mesh(robot: Robot, faces_a_link: int = FACES_A_LINK) -> RobotMesh:
    """Triangulate all of a robot's shapes, and simplify each link to about `faces_a_link` triangles."""
    parts = {i: _link_mesh(link, faces_a_link) for i, link in enumerate(robot.links) if link.shapes}
    if not parts:
        raise AnyviewError(f"The model of robot {robot.name!r} has no shapes. Give --robot one whose meshes are found.")
    vertices, faces, colours = zip(*parts.values(), strict=True)
    counts = [len(x) for x in vertices]
    faces = tuple(own + first for own, first in zip(faces, np.cumsum([0, *counts[:-1]]), strict=True))
    return RobotMesh(
        robot,
        np.concatenate(vertices),
        np.concatenate(faces).astype(np.int32),
        np.repeat(list(parts), counts),
        np.concatenate(colours),
    )


def shape_mesh(shape: Shape, sections: int = 64) -> trimesh.Trimesh:
    """Triangulate a shape in its own frame, with `sections` sides to a circle."""
    import trimesh

    if isinstance(shape, Mesh):
        return trimesh.Trimesh(shape.vertices, shape.faces, process=False)
    if shape.kind == "box":
        return trimesh.creation.box(2 * np.array(shape.size))
    if shape.kind == "cylinder":
        return trimesh.creation.cylinder(shape.size[0], 2 * shape.size[1], sections=sections)
    return trimesh.creation.capsule(2 * sum(shape.size[1:]), shape.size[0], count=(sections // 2, sections))


def _link_mesh(link: Link, most_faces: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A link's vertices, its faces and their colours."""
    import fast_simplification
    import trimesh

    meshes = [shape_mesh(shape, 32).apply_transform(shape.pose.as_matrix()) for shape in link.shapes]
    colours = np.repeat([shape.colour for shape in link.shapes], [len(x.faces) for x in meshes], axis=0)
    whole = cast("trimesh.Trimesh", trimesh.util.concatenate(meshes))
    if len(whole.faces) <= most_faces:
        return np.array(whole.vertices), np.array(whole.faces), colours
    vertices, faces = _welded(whole.vertices, whole.faces, _WELD * FACES_A_LINK / most_faces)
    if len(faces) > most_faces:  # The simplifier's thresholds are absolute, and suit centimetres.
        vertices, faces = fast_simplification.simplify(100 * vertices, faces, target_count=most_faces, agg=5)
        vertices = vertices / 100
    nearest = cKDTree(whole.triangles_center, balanced_tree=False).query(vertices[faces].mean(1))[1]
    return vertices, faces, colours[nearest]


def _welded(vertices: np.ndarray, faces: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Merge the vertices of each voxel, and drop the faces that collapse or repeat."""
    voxels = np.rint(vertices / spacing).astype(np.int64) @ 2 ** np.array([0, 21, 42])
    _, merged, counts = np.unique(voxels, return_inverse=True, return_counts=True)
    faces = merged[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    faces = faces[np.unique(np.sort(faces, axis=1) @ 2 ** np.array([0, 21, 42]), return_index=True)[1]]
    return np.stack([np.bincount(merged, axis) / counts for axis in vertices.T], axis=1), faces
