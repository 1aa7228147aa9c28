"""Surfaces as points with normals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anyview.robots.mesh import shape_mesh
from anyview.robots.model import Shape

_OVERSAMPLING = 12


@dataclass(frozen=True, eq=False)
class Surface:
    points: np.ndarray
    """(*b n 3)."""
    normals: np.ndarray
    """Unit vectors that point outwards."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Any) -> Surface:
        return Surface(self.points[index], self.normals[index])

    def moved(self, pose: np.ndarray) -> Surface:
        """Move the surface by each of the transforms in `pose`, (*b 4 4)."""
        turn = np.ascontiguousarray(pose[..., :3, :3].swapaxes(-1, -2), self.points.dtype)
        return Surface(self.points @ turn + pose[..., None, :3, 3].astype(turn.dtype), self.normals @ turn)

    @classmethod
    def join(cls, surfaces: list[Surface]) -> Surface:
        return cls(np.concatenate([x.points for x in surfaces]), np.concatenate([x.normals for x in surfaces]))


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def cells(surface: Surface, spacing: float) -> np.ndarray:
    """A number for each point, which it shares with those in its voxel that face the same way."""
    axis = np.abs(surface.normals).argmax(1)
    side = 2 * axis + (surface.normals[np.arange(len(axis)), axis] > 0)
    return np.floor(surface.points / spacing).astype(np.int64) @ (6 * 2 ** np.array([0, 18, 36])) + side


def thin(surface: Surface, spacing: float) -> Surface:
    """One of its points for each cell."""
    return surface[np.unique(cells(surface, spacing), return_index=True)[1]]


def average(surface: Surface, spacing: float) -> tuple[Surface, np.ndarray, np.ndarray]:
    """The mean of each cell's points, how many each has, and each point's cell."""
    _, cell_of, counts = np.unique(cells(surface, spacing), return_inverse=True, return_counts=True)
    points, normals = (
        np.stack([np.bincount(cell_of, axis, len(counts)) for axis in x.T], axis=1).astype(np.float32)
        for x in (surface.points, surface.normals)
    )
    means = Surface(points / counts[:, None].astype(np.float32), normals / np.linalg.norm(normals, axis=1)[:, None])
    return means, counts, cell_of


def shape_surface(shape: Shape, spacing: float) -> Surface:
    """Points about `spacing` apart on a shape, in the shape's own frame."""
    import trimesh

    mesh = shape_mesh(shape)
    count = int(min(_OVERSAMPLING * mesh.area / spacing**2, 10**6)) + 1
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=0)[:2]
    return thin(Surface(np.array(points, np.float32), mesh.face_normals[faces].astype(np.float32)), spacing)
