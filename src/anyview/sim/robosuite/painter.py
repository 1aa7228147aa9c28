"""RGB-D from any pose, by MuJoCo's OpenGL renderer, so that meshes and textures look as they do in robosuite."""

import sys
import weakref
import zlib
from functools import cache
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from anyview.errors import AnyviewError
from anyview.sim.render import FAR
from anyview.sim.rig import SimCamera
from anyview.sim.robosuite.scene import DRAWN, OPENGL_AXES, Scene


def metres(model: mujoco.MjModel, normalised: np.ndarray) -> np.ndarray:
    """z-depth from OpenGL's depth buffer."""
    near, far = model.vis.map.znear * model.stat.extent, model.vis.map.zfar * model.stat.extent
    return near / (1 - normalised.astype(float) * (1 - near / far))


def in_range(depth: np.ndarray) -> np.ndarray:
    """The sky is at the far plane, and is no surface."""
    return np.where(depth < FAR, depth, 0).astype(np.float32)


class Painter:
    """Depth is drawn without anti-aliasing, which would take it from a point off the pixel's centre.

    With `smooth`, colour gets a second pass with the model's anti-aliasing, as in the files that robosuite writes.
    """

    def __init__(self, scene: Scene, cameras: tuple[SimCamera, ...], smooth: bool, sites: bool) -> None:
        self._scene, model = scene, scene.model
        size = np.max([camera.size for camera in cameras], axis=0).tolist()
        assets = [model.mesh_vert, model.tex_data, model.geom_size[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)]]
        key = (*size, model.ngeom, round(model.stat.extent, 1), *map(zlib.crc32, assets))
        self._canvases = []
        for samples in dict.fromkeys([0, model.vis.quality.offsamples * smooth]):
            canvas = _CANVASES[samples, key] = _CANVASES.get((samples, key)) or _Canvas(model, size, samples)
            self._canvases.append(canvas)
        self._geoms = mujoco.MjvScene(model, model.ngeom + model.nsite + 1000)
        self._options, self._view = mujoco.MjvOption(), mujoco.MjvCamera()
        self._options.geomgroup[:] = DRAWN
        self._options.sitegroup[:] *= sites
        self._view.type, self._view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0

    def __call__(self, camera: SimCamera, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model, data = self._scene.model, self._scene.data
        pose = self._scene.world_from_base @ base_from_camera @ OPENGL_AXES
        borrowed = data.cam_xpos[0].copy(), data.cam_xmat[0].copy(), model.cam_fovy[0]
        data.cam_xpos[0], data.cam_xmat[0], model.cam_fovy[0] = pose[:3, 3], pose[:3, :3].ravel(), camera.field_of_view
        mujoco.mjv_updateCamera(model, data, self._view, self._geoms)  # First, for the headlight follows it.
        mujoco.mjv_updateScene(model, data, self._options, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._geoms)
        data.cam_xpos[0], data.cam_xmat[0], model.cam_fovy[0] = borrowed

        _opengl().make_current()
        window = mujoco.MjrRect(0, 0, *camera.size[::-1])
        rgb, depth = np.empty((*camera.size, 3), np.uint8), np.empty(camera.size, np.float32)
        for canvas, wanted in zip(self._canvases, [depth, None], strict=False):
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, canvas.context)
            mujoco.mjr_render(window, self._geoms, canvas.context)
            mujoco.mjr_readPixels(rgb, wanted, window, canvas.context)
        return rgb[::-1].copy(), in_range(metres(model, depth[::-1]))


class _Canvas:
    """A model's meshes and textures on the graphics device. Loading them is slow, so scenes that can, share one."""

    def __init__(self, model: mujoco.MjModel, size: list[int], samples: int) -> None:
        _opengl().make_current()
        usual, model.vis.quality.offsamples = model.vis.quality.offsamples, samples
        model.vis.global_.offheight, model.vis.global_.offwidth = size
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        model.vis.quality.offsamples = usual
        _LATEST[samples] = self
        weakref.finalize(self, _free, self.context).atexit = False


_CANVASES: weakref.WeakValueDictionary[tuple[int, Any], _Canvas] = weakref.WeakValueDictionary()
_LATEST: dict[int, _Canvas] = {}  # Outlives its scene, for the next episode's.


def _free(context: mujoco.MjrContext) -> None:
    _opengl().make_current()
    context.free()


@cache
def _opengl() -> Any:
    try:
        return import_module("mujoco.egl" if sys.platform == "linux" else "mujoco").GLContext(1, 1)
    except (ImportError, AttributeError, RuntimeError) as error:
        raise AnyviewError(
            f"Cannot start OpenGL to draw robosuite's scene: {error}. With no GPU driver, install Mesa "
            "(apt install libegl1 libgl1 libgl1-mesa-dri), and leave MUJOCO_GL unset."
        ) from error
