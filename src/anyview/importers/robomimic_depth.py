"""How a robomimic file's depth is to be read, found by holding it against the shapes of the file's own scene.

Writers differ in three ways that no file records. Rows may run upwards. Values may be OpenGL's, from 0 to 1. And with
anti-aliasing, which is MuJoCo's default, each value is that of a point up to 3/8 of a pixel off the pixel's centre.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import mujoco
import numpy as np

from anyview.geometry.placement import centred_intrinsics
from anyview.sim.robosuite.painter import in_range, metres
from anyview.sim.robosuite.scene import DRAWN, Scene

# (right, down) in pixels: none, or the first of the four standard samples, on a driver that counts rows either way.
_OFFSETS = ((0.0, 0.0), (-0.125, 0.375), (-0.125, -0.375))
_GRID = 24
_AGREES = 3e-4  # As a share of the distance.
_FEWEST = 20  # Pixels that must agree.


@dataclass(frozen=True)
class DepthReading:
    upside_down: bool
    normalised: bool
    offset: tuple[float, float] = (0.0, 0.0)

    def __call__(self, model: mujoco.MjModel, stored: np.ndarray) -> np.ndarray:
        """Upright z-depth in metres at the pixels' centres, (t h w)."""
        depth = self.upright_metres(model, stored)
        if any(self.offset):
            # Inverse depth is linear over a plane. Taking the gentler slope keeps edges sharp.
            inverse = 1 / depth.clip(min=1e-6)
            inverse -= self.offset[0] * _slope(inverse, -1) + self.offset[1] * _slope(inverse, -2)
            depth = np.where(depth > 0, 1 / inverse.clip(min=1e-6), 0)
        return in_range(depth)

    def upright_metres(self, model: mujoco.MjModel, stored: np.ndarray) -> np.ndarray:
        rows = stored[..., ::-1, :] if self.upside_down else stored
        return (metres(model, rows) if self.normalised else rows).astype(np.float32)


def find_reading(scene: Scene, pictures: Mapping[str, np.ndarray]) -> DepthReading | None:
    """Find how depth is read, from one frame of each camera, with `scene` posed as in that frame.

    None if no reading fits.
    """
    votes: dict[DepthReading, int] = {}
    for (name, stored), offset in product(pictures.items(), _OFFSETS):
        rows, columns = np.meshgrid(*(np.linspace(0, n - 1, _GRID).astype(int) for n in stored.shape))
        true = _cast(scene, name, stored.shape, columns.ravel() + offset[0], rows.ravel() + offset[1])
        for upside_down, normalised in product((False, True), (False, True)[: 1 + (stored.max() <= 1)]):
            reading = DepthReading(upside_down, normalised, offset)
            depth = reading.upright_metres(scene.model, stored)[rows, columns].ravel()
            votes[reading] = votes.get(reading, 0) + int((np.abs(depth - true) < _AGREES * true).sum())
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] >= _FEWEST else None


def _cast(scene: Scene, camera: str, size: tuple[int, int], u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Negative where a ray meets nothing."""
    pose = scene.world_from_base @ scene.base_from_camera(camera)
    intrinsics = centred_intrinsics(np.radians(scene.field_of_view(camera)), size)
    rays = np.stack([u, v, np.ones_like(u)], axis=1) @ (pose[:3, :3] @ np.linalg.inv(intrinsics)).T
    start, geom = pose[:3, 3].copy(), np.zeros(1, np.int32)
    return np.array([mujoco.mj_ray(scene.model, scene.data, start, ray, DRAWN, True, -1, geom) for ray in rays])


def _slope(values: np.ndarray, axis: int) -> np.ndarray:
    steps = np.moveaxis(np.diff(values, axis=axis), axis, 0)
    before, after = np.concatenate([steps[1:2], steps]), np.concatenate([steps, steps[-2:-1]])
    gentler = np.where(np.abs(before) < np.abs(after), before, after)
    return np.moveaxis(gentler * (before * after > 0), 0, axis)
