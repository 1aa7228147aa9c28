"""RGB-D by ray casting: no GL library is needed, and every machine draws the same picture."""

import mujoco
import numpy as np

from anyview.geometry.placement import pixel_rays
from anyview.sim.scene import HIDDEN_GROUP

FAR = 6.5
_SKY = (0.75, 0.82, 0.9)
_LIGHT = np.array([0.35, 0.25, 0.9]) / np.linalg.norm([0.35, 0.25, 0.9])
_TILE = 0.3
_VISIBLE_GROUPS = (np.arange(6) != HIDDEN_GROUP).astype(np.uint8)


class Renderer:
    def __init__(
        self,
        model: mujoco.MjModel,
        intrinsics: np.ndarray,
        size: tuple[int, int],
        tiled: bool = True,
        rays: np.ndarray | None = None,
    ) -> None:
        """A lens that distorts gives its own `rays`, (h w 3)."""
        self._model, self._size, self._tiled = model, size, tiled
        # With rays of unit z, the multiple of the ray that MuJoCo returns is z-depth.
        self._rays = pixel_rays(intrinsics, size) if rays is None else rays.reshape(-1, 3)
        self._floor = model.geom("floor").id

    def __call__(self, data: mujoco.MjData, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Colour, (h w 3) uint8, and z-depth, (h w) float32 metres with 0 where there is nothing in range."""
        position = base_from_camera[:3, 3].copy()
        rays = self._rays @ base_from_camera[:3, :3].T
        count = len(rays)
        geom, depth, normal = np.empty(count, np.int32), np.empty(count), np.empty((count, 3))
        mujoco.mj_multiRay(
            self._model,
            data,
            position,
            rays.ravel(),
            _VISIBLE_GROUPS,
            True,
            -1,
            geom,
            depth,
            normal.ravel(),
            count,
            1e3,
        )

        shade = 0.65 + 0.35 * (normal @ _LIGHT)
        on_floor = np.flatnonzero((geom == self._floor) & self._tiled)
        hits = rays[on_floor] * depth[on_floor, None] + (position - data.geom_xpos[self._floor])
        tiles = np.floor(hits @ data.geom_xmat[self._floor].reshape(3, 3)[:, :2] / _TILE).astype(int)
        shade[on_floor] *= 1 - 0.25 * ((tiles[:, 0] + tiles[:, 1]) & 1)
        shade[geom < 0] = 1.0
        palette = 255 * np.vstack([self._model.geom_rgba[:, :3], _SKY])  # A miss has geom -1: the last row.
        rgb = (palette.take(geom, axis=0) * shade[:, None]).astype(np.uint8)
        depth[(geom < 0) | (depth > FAR)] = 0.0
        return rgb.reshape(*self._size, 3), depth.astype(np.float32).reshape(self._size)
