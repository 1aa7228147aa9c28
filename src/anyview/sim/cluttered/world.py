"""Draw a MuJoCo scene in the cluttered world. The physics is that of the plain one."""

from dataclasses import dataclass

import mujoco
import numpy as np

from anyview.episode.robot import Robot
from anyview.geometry.placement import look_at, rigid
from anyview.geometry.raster import rasterise
from anyview.robots.kinematics import link_poses
from anyview.sim.cluttered.layout import draw_layout
from anyview.sim.cluttered.shading import SAMPLES, compose, shade, transformed
from anyview.sim.cluttered.solids import Batch, Solid, batch, link_solids, primitive
from anyview.sim.lens import camera_rays, project
from anyview.sim.panda import PANDA
from anyview.sim.rig import SimCamera
from anyview.sim.tasks.task import BOX, CYLINDER, SPHERE, Task

# Both are finer than the model that calibration draws, so that it never meets its own triangles.
_FACES_A_LINK, _FACES_A_LINK_IF_SMALL, _SMALL = 4000, 1200, 128
_LAMP_DISTANCE, _SHADOW_TEXEL = 4.0, 0.004  # Metres.
_LIFT = 1.5 * _SHADOW_TEXEL
_ON_THE_TABLE = 0.003  # Metres of depth by which a flat mark wins over the table, whose edges a lens bends less exactly.
# For each of MuJoCo's shapes, ours, and which of its sizes are the half-sizes.
_SHAPES = {int(BOX): ("box", [0, 1, 2]), int(CYLINDER): ("cylinder", [0, 0, 1]), int(SPHERE): ("sphere", [0, 0, 0])}


@dataclass(frozen=True, eq=False)
class _Background:
    """The room from one pose."""

    base_from_camera: np.ndarray
    layer: np.ndarray
    limit: np.ndarray
    """For each sample, the depth beyond which the room hides things."""
    depth: np.ndarray | None


class ClutteredWorld:
    """The room is shaded once for each camera pose. The arm and the objects, which cast shadows, are drawn each frame."""

    def __init__(self, model: mujoco.MjModel, task: Task, robot: Robot, longest_side: int, gives_depth: bool) -> None:
        self._model, self._task, self._robot, self._gives_depth = model, task, robot, gives_depth
        self._links = link_solids(robot, _FACES_A_LINK_IF_SMALL if longest_side <= _SMALL else _FACES_A_LINK)
        self._geoms = np.flatnonzero(model.geom_bodyid > model.body(PANDA.end_effector).id)  # The task's come last.

    def furnish(
        self, data: mujoco.MjData, rng: np.random.Generator, lab: np.random.Generator | None, fixed: bool
    ) -> None:
        """Lay out a new episode about the task's objects, as they now stand."""
        colours, hand = self._model.geom_rgba[self._geoms, :3], data.site("ee").xpos
        self.layout = draw_layout(self._task, self._task.landmarks(data), hand, colours, rng, lab, fixed)
        room, room_poses = zip(*self.layout.room, strict=True)
        objects, object_poses = zip(*self.layout.objects, strict=True)
        self._room, self._room_poses, self._object_poses = batch(room), np.array(room_poses), np.array(object_poses)
        self._things = batch([*self._links.values(), *map(self._solid_of, self._geoms), *objects])
        self._backgrounds: dict[SimCamera, _Background] = {}

    def draw(
        self, data: mujoco.MjData, camera: SimCamera, base_from_camera: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Anti-aliased colour, and the z-depth at the pixels' centres if that is wanted."""
        links = link_poses(self._robot, data.qpos[: len(self._robot.joints)])[list(self._links)]
        geoms = rigid(data.geom_xmat[self._geoms].reshape(-1, 3, 3), data.geom_xpos[self._geoms])
        poses = np.concatenate([links, geoms, self._object_poses])
        background, light = self._background(camera, base_from_camera), self.layout.light
        layer, _, depth = self._layer(self._things, poses, camera, base_from_camera, background.limit, _LIFT)
        shadow_map, map_from_base = self._shadow_map(poses)
        matrix = (map_from_base @ base_from_camera)[None]
        rgb = compose(layer, background.layer, shadow_map, matrix, tuple(light.ambient), tuple(light.direct))
        if depth is not None and background.depth is not None:
            depth = np.where((depth > 0) & (depth < background.depth), depth, background.depth)
        return rgb, depth

    def _background(self, camera: SimCamera, base_from_camera: np.ndarray) -> _Background:
        known = self._backgrounds.get(camera)
        if known is None or not np.array_equal(known.base_from_camera, base_from_camera):
            limit = np.full(np.multiply(camera.size, SAMPLES), np.finfo(np.float32).max)
            layer, samples, depth = self._layer(self._room, self._room_poses, camera, base_from_camera, limit, 0.0)
            known = self._backgrounds[camera] = _Background(base_from_camera, layer, samples + _ON_THE_TABLE, depth)
        return known

    def _layer(
        self,
        solids: Batch,
        base_from_solids: np.ndarray,
        camera: SimCamera,
        base_from_camera: np.ndarray,
        limit: np.ndarray,
        lift: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The shaded layer, the depth of its samples, and the depth at the pixels' centres."""
        camera_from_base = np.linalg.inv(base_from_camera)
        poses = camera_from_base @ base_from_solids
        points = transformed(solids, poses)
        samples, face = _rasterise(camera, points, solids.faces, SAMPLES)
        lamp, up = tuple(camera_from_base[:3, :3] @ self.layout.light.towards), tuple(camera_from_base[:3, 2])
        surfaces = solids, poses, np.linalg.inv(poses), self.layout.textures
        rays, pixel_angle = camera_rays(camera, SAMPLES), 1 / camera.intrinsics[0, 0]
        layer = shade(face, samples, limit, rays, *surfaces, lamp, up, pixel_angle, lift)
        return layer, samples, _rasterise(camera, points, solids.faces, 1)[0] if self._gives_depth else None

    def _shadow_map(self, base_from_things: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The things' depth from the lamp, and the 3×4 matrix that projects into it.

        It is cropped to the things by whole texels, so the shadow of what stands still does not shimmer.
        """
        centre, focal = self._task.centre, _LAMP_DISTANCE / _SHADOW_TEXEL
        base_from_lamp = look_at(centre + _LAMP_DISTANCE * self.layout.light.towards, centre)
        projection = np.diag([focal, focal, 1]) @ np.linalg.inv(base_from_lamp)[:3]
        x, y, z = transformed(self._things, projection @ base_from_things).T
        u, v, reach = x / z, y / z, focal / 2  # A ball may roll on for ever.
        left, top = (int(max(values.min(), -reach)) - 4 for values in (u, v))
        right, bottom = (int(min(values.max(), reach)) + 4 for values in (u, v))
        projection = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ projection
        scaled = transformed(self._things, projection @ base_from_things)
        depth, face = rasterise(scaled, self._things.faces, (bottom - top, right - left))
        return np.where(face < 0, np.finfo(np.float32).max, depth), projection

    def _solid_of(self, geom: int) -> Solid:
        kind, sizes = _SHAPES[self._model.geom_type[geom]]
        return primitive(kind, self._model.geom_size[geom, sizes], self._model.geom_rgba[geom, :3], 8)


def _rasterise(camera: SimCamera, points: np.ndarray, faces: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
    scaled, size = project(camera, points, samples), (camera.size[0] * samples, camera.size[1] * samples)
    u, v, z = scaled.T
    if z.min() <= 0:  # A triangle that reaches behind the camera costs a whole picture, so drop those out of view.
        sides = np.packbits([u < -z, u > size[1] * z, v < -z, v > size[0] * z], axis=0)[0]
        out = (sides[faces[:, 0]] & sides[faces[:, 1]] & sides[faces[:, 2]]) > 0
        faces = np.where(out[:, None], np.int32(z.argmin()), faces)
    return rasterise(scaled, faces, size)
