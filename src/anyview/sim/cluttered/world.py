"""Draw a MuJoCo scene in the cluttered world. The physics is that of the plain one."""

from dataclasses import dataclass

import cv2
import mujoco
import numpy as np

from anyview.geometry.placement import look_at, rigid
from anyview.geometry.raster import rasterise
from anyview.robots.kinematics import link_poses
from anyview.robots.model import Robot
from anyview.sim.cluttered.layout import draw_layout
from anyview.sim.cluttered.shading import (
    SAMPLES,
    Layer,
    Lighting,
    ShadowMap,
    faces_in_view,
    lay_over,
    shade,
    transformed,
)
from anyview.sim.cluttered.solids import Batch, Solid, batch, link_solids, primitive
from anyview.sim.lens import camera_rays, project_distorted
from anyview.sim.rig import SimCamera
from anyview.sim.rough_model import misshapen
from anyview.sim.tasks.task import BOX, CYLINDER, SPHERE, Task

# Both are finer than the model that calibration draws, so that it never meets its own triangles.
_FACES_A_LINK, _FACES_A_LINK_IF_SMALL, _SMALL = 4000, 1200, 128
_LAMP_DISTANCE, _SHADOW_TEXEL = 4.0, 0.004  # Metres.
_MAP_SIDE = 1000  # Texels. A ball that rolls out of this loses its shadow.
_LIFT = 1.5 * _SHADOW_TEXEL
_ON_THE_TABLE = (
    0.003  # Metres of depth by which a flat mark wins over the table, whose edges a lens bends less exactly.
)
_SHAPE_ERRORS = 5  # Keeps these draws apart from a lab's others.
_FAR = np.finfo(np.float32).max
_NO_SHADOW = ShadowMap(np.zeros((0, 0), np.float32), np.zeros((0, 0), np.float32), 0, 0)
# For each of MuJoCo's shapes, ours, and which of its sizes are the half-sizes.
_SHAPES = {int(BOX): ("box", [0, 1, 2]), int(CYLINDER): ("cylinder", [0, 0, 1]), int(SPHERE): ("sphere", [0, 0, 0])}


@dataclass(frozen=True, eq=False)
class _Window:
    """Solids as they are rasterised, in the part of a picture that they may cover."""

    face: np.ndarray
    """An index into `numbers`, or -1."""
    depth: np.ndarray
    corner: tuple[int, int]
    """The row and column of its first pixel."""
    numbers: np.ndarray

    def depth_within(self, size: tuple[int, int], samples: int = 1) -> np.ndarray:
        """The whole picture's depth, with `_FAR` for none."""
        depth = np.full(np.multiply(size, samples), _FAR)
        (top, left), (height, width) = np.multiply(self.corner, samples), self.depth.shape
        np.copyto(depth[top : top + height, left : left + width], self.depth, where=self.face >= 0)
        return depth


@dataclass(frozen=True, eq=False)
class _Background:
    """What stands still, from one pose."""

    base_from_camera: np.ndarray
    layer: Layer
    rgb: np.ndarray
    """Without shadows."""
    limit: np.ndarray
    """For each sample, the depth beyond which it hides things."""
    depth: np.ndarray | None


class ClutteredWorld:
    """What stands still is shaded once for each camera pose. What moves, and all shadows, are drawn each frame."""

    def __init__(self, model: mujoco.MjModel, task: Task, robot: Robot, longest_side: int, gives_depth: bool) -> None:
        self._model, self._task, self._robot, self._gives_depth = model, task, robot, gives_depth
        self._links = link_solids(robot, _FACES_A_LINK_IF_SMALL if longest_side <= _SMALL else _FACES_A_LINK)
        of_the_arm = model.body_rootid == model.body_rootid[model.site("ee").bodyid]
        self._geoms = np.flatnonzero(model.geom_bodyid > np.flatnonzero(of_the_arm).max())  # The task's come last.

    def furnish(
        self, data: mujoco.MjData, lab: int, rng: np.random.Generator, look: np.random.Generator | None, fixed: bool
    ) -> None:
        """Lay out a new episode about the task's objects, as they now stand. `lab` seeds the arm's shape errors."""
        errors = np.random.default_rng([lab, _SHAPE_ERRORS])
        self._shape_errors = np.array([misshapen(link.vertices, errors) for link in self._links.values()])
        colours, hand = self._model.geom_rgba[self._geoms, :3], data.site("ee").xpos
        self.layout = layout = draw_layout(self._task, self._task.landmarks(data), hand, colours, rng, look, fixed)
        still, poses = zip(*layout.room, *layout.objects, strict=True)
        moving, objects = (
            [*self._links.values(), *map(self._solid_of, self._geoms.tolist())],
            slice(len(layout.room), None),
        )
        self._still, self._still_poses, self._object_poses = batch(still), np.array(poses), np.array(poses[objects])
        self._moving, self._casters = batch(moving), batch([*moving, *still[objects]])
        self._still_lifts = np.repeat([0, _LIFT], [len(layout.room), len(layout.objects)])
        self._backgrounds: dict[SimCamera, _Background] = {}

        centre, focal, middle = self._task.centre, _LAMP_DISTANCE / _SHADOW_TEXEL, _MAP_SIDE / 2
        lamp_from_base = np.linalg.inv(look_at(centre + _LAMP_DISTANCE * layout.light.towards, centre))
        self._map_from_base = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]]) @ lamp_from_base[:3]

    def draw(
        self, data: mujoco.MjData, camera: SimCamera, base_from_camera: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Anti-aliased colour, and the z-depth at the pixels' centres if that is wanted."""
        links = link_poses(self._robot, data.qpos[: len(self._robot.joints)])[list(self._links)] @ self._shape_errors
        geoms = rigid(data.geom_xmat[self._geoms].reshape(-1, 3, 3), data.geom_xpos[self._geoms])
        poses, background = np.concatenate([links, geoms]), self._background(camera, base_from_camera)
        lifts = np.full(len(poses), _LIFT)
        layer, _, depth = self._layer(self._moving, poses, lifts, camera, base_from_camera, background.limit)
        rgb, shadows = background.rgb.copy(), self._shadows(np.concatenate([poses, self._object_poses]))
        lay_over(rgb, background.layer, shadows, True)
        lay_over(rgb, layer, shadows, False)
        if depth is None or background.depth is None:
            return rgb, None
        depth = np.minimum(depth, background.depth)
        return rgb, np.where(depth < _FAR, depth, 0)

    def _background(self, camera: SimCamera, base_from_camera: np.ndarray) -> _Background:
        known = self._backgrounds.get(camera)
        if known is None or not np.array_equal(known.base_from_camera, base_from_camera):
            still, limit = (self._still, self._still_poses), np.full(np.multiply(camera.size, SAMPLES), _FAR)
            layer, window, depth = self._layer(*still, self._still_lifts, camera, base_from_camera, limit)
            rgb, limit = np.zeros((*camera.size, 3), np.uint8), window.depth_within(camera.size, SAMPLES)
            lay_over(rgb, layer, _NO_SHADOW, False)
            known = self._backgrounds[camera] = _Background(base_from_camera, layer, rgb, limit + _ON_THE_TABLE, depth)
        return known

    def _layer(
        self,
        solids: Batch,
        base_from_solids: np.ndarray,
        lifts: np.ndarray,
        camera: SimCamera,
        base_from_camera: np.ndarray,
        limit: np.ndarray,
    ) -> tuple[Layer, _Window, np.ndarray | None]:
        """The shaded layer, its samples, and the depth at the pixels' centres."""
        camera_from_base, light = np.linalg.inv(base_from_camera), self.layout.light
        poses = camera_from_base @ base_from_solids
        points = transformed(solids, poses)
        window = _window(project_distorted(camera, points, SAMPLES), solids.faces, camera.size, SAMPLES)
        vectors = camera_from_base[:3, :3] @ light.towards, camera_from_base[:3, 2], light.ambient, light.direct
        lamp, up, ambient, direct = map(tuple, vectors)
        lighting = Lighting(lamp, up, ambient, direct, (self._map_from_base @ base_from_camera)[None])
        samples = window.face, window.depth, window.corner, window.numbers, limit, camera_rays(camera, SAMPLES)
        surfaces = solids, poses, np.linalg.inv(poses), lifts, self.layout.textures
        layer = shade(*samples, *surfaces, lighting, 1 / camera.intrinsics[0, 0])
        if not self._gives_depth:
            return layer, window, None
        return (
            layer,
            window,
            _window(project_distorted(camera, points), solids.faces, camera.size).depth_within(camera.size),
        )

    def _shadows(self, base_from_casters: np.ndarray) -> ShadowMap:
        scaled = transformed(self._casters, self._map_from_base @ base_from_casters)
        window = _window(scaled, self._casters.faces, (_MAP_SIDE, _MAP_SIDE), margin=3)  # For the shadows' soft edges.
        depth = np.where(window.face < 0, _FAR, window.depth)
        return ShadowMap(depth, cv2.erode(depth, np.ones((3, 3), np.uint8)), *window.corner)

    def _solid_of(self, geom: int) -> Solid:
        kind, sizes = _SHAPES[self._model.geom_type[geom]]
        return primitive(kind, self._model.geom_size[geom, sizes], self._model.geom_rgba[geom, :3], 8)


def _window(scaled: np.ndarray, faces: np.ndarray, size: tuple[int, int], samples: int = 1, margin: int = 1) -> _Window:
    """Rasterise only the pixels that the vertices span. `scaled` is each one's (u z, v z, z), in samples."""
    numbers = faces_in_view(scaled, faces, (size[0] * samples, size[1] * samples))
    (u, v, z), first, last = scaled.T, np.zeros(2, int), np.array(size)
    if z.min() > 0:
        spans = np.array([(x.min(), x.max()) for x in (v / z, u / z)]).T / samples
        first = np.clip(spans[0] - margin, 0, last - 1).astype(int)
        last = np.clip(spans[1] + 1 + margin, first + 1, last).astype(int)
    (top, left), (height, width) = first.tolist(), (samples * (last - first)).tolist()
    shifted = scaled @ np.array([[1, 0, 0], [0, 1, 0], [-samples * left, -samples * top, 1.0]])
    depth, face = rasterise(shifted, faces.take(numbers, axis=0), (height, width))
    return _Window(face, depth, (top, left), numbers)
