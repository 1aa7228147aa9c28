"""The arm as a camera would see it, drawn from the robot's model in the colours that it has been seen to have."""

from functools import lru_cache

import cv2
import mujoco
import numpy as np

from anyview.geometry.placement import pixel_rays
from anyview.robots.mjcf import add_robot
from anyview.robots.model import Robot

_SAME_SURFACE = 0.01
_IN_FRONT = 0.02  # Metres by which the model must be nearer than a real pixel to hide it.
_FRINGE = 0.012  # Metres around the arm that count as the arm.
_SAMPLES, _FORGETTING, _PRIOR = 600, 0.9, 3.0
_FROM_ABOVE = np.array([0, 0, 0.25, 0.7])  # How brightness follows the normal, until a part has been seen.


class ArmRenderer:
    """Each part's colour is a linear function of the normal, fitted to the pixels where the picture shows that part."""

    def __init__(
        self, robot: Robot, intrinsics: np.ndarray, base_from_camera: np.ndarray, size: tuple[int, int]
    ) -> None:
        self._model = _compiled(robot)
        self._data, self._origin = mujoco.MjData(self._model), base_from_camera[:3, 3].astype(float)
        self._joints = [self._model.joint(link.name).qposadr[0] for link in robot.joints]
        self._focal = abs(intrinsics[0, 0])
        self._rays = _rays(tuple((intrinsics @ np.linalg.inv(base_from_camera[:3, :3])).ravel()), size)
        self._prior = 255 * _FROM_ABOVE[:, None] * self._model.geom_rgba[:, None, :3]
        self._sums = np.zeros((self._model.ngeom, 4, 7))

    def complete(self, rgb: np.ndarray, depth: np.ndarray, joints: np.ndarray) -> np.ndarray:
        """Add what the picture lacks of the arm, in place. Returns the pixels that are on the arm or its fringe."""
        pixels, parts, z, normals = self._cast(joints)
        colours, depths = rgb.reshape(-1, 3), depth.ravel()
        gap = np.where(depths[pixels] > 0, depths[pixels], np.inf) - z
        terms = np.c_[normals, np.ones(len(z))]
        seen = np.flatnonzero(np.abs(gap) < _SAME_SURFACE)
        seen = seen[:: 1 + len(seen) // _SAMPLES]
        shading = self._learn(parts[seen], terms[seen], colours[pixels[seen]])
        lacking = gap > _IN_FRONT
        colours[pixels[lacking]] = np.einsum("ni,nij->nj", terms[lacking], shading[parts[lacking]]).clip(0, 255)
        depths[pixels[lacking]] = z[lacking]

        near, far = np.full_like(depth, np.inf), np.zeros_like(depth)
        near.flat[pixels] = far.flat[pixels] = z
        box = np.ones((2 * round(_FRINGE * self._focal / z.mean()) + 1 if len(z) else 1,) * 2, np.uint8)
        return (depth > cv2.erode(near, box) - _IN_FRONT) & (depth < cv2.dilate(far, box) + _IN_FRONT)

    def _learn(self, parts: np.ndarray, terms: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """(parts 4 3)."""
        products = (terms[:, :, None] * np.c_[terms, colours][:, None]).reshape(-1, 28)
        members = parts == np.arange(len(self._sums))[:, None]
        self._sums *= np.where(members.any(1), _FORGETTING, 1)[:, None, None]
        self._sums += (members @ products).reshape(self._sums.shape)
        return np.linalg.solve(self._sums[..., :4] + _PRIOR * np.eye(4), self._sums[..., 4:] + _PRIOR * self._prior)

    def _cast(self, joints: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arm's pixels, with each one's part, z-depth and normal."""
        model, data = self._model, self._data
        data.qpos[self._joints] = joints
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        rays, count = self._rays, len(self._rays)
        parts, z, normals = np.empty(count, np.int32), np.empty(count), np.empty((count, 3))
        mujoco.mj_multiRay(
            model, data, self._origin, rays.ravel(), None, True, -1, parts, z, normals.ravel(), count, 1e3
        )
        hit = np.flatnonzero(parts >= 0)
        return hit, parts[hit], z[hit], normals[hit]


@lru_cache(maxsize=8)
def _rays(pixel_from_ray: tuple[float, ...], size: tuple[int, int]) -> np.ndarray:
    """Of unit z-depth, in base axes."""
    return pixel_rays(np.reshape(pixel_from_ray, (3, 3)), size)


@lru_cache(maxsize=8)
def _compiled(robot: Robot) -> mujoco.MjModel:
    """Each shape has a body of its own, since `mj_multiRay` culls body by body."""
    spec = mujoco.MjSpec()
    spec.compiler.boundmass = spec.compiler.boundinertia = 1e-3
    add_robot(spec, robot, shapes_apart=True)
    return spec.compile()
