"""Show a frozen policy what the webcam that it was trained with would see, with no depth camera."""

from collections.abc import Mapping
from functools import lru_cache

import cv2
import numpy as np

from anyview.calibration.live.appearance import part_of_face
from anyview.calibration.methods.colour.camera import CameraParameters, parameters_of
from anyview.cameras.calibration import Estimate
from anyview.cameras.lens import Lens
from anyview.depth.plane import PlaneDepth
from anyview.depth.source import PosedImage
from anyview.episode import keys
from anyview.geometry.projection import in_camera_frame
from anyview.geometry.raster import rasterise
from anyview.robots.kinematics import link_poses
from anyview.robots.mesh import robot_mesh
from anyview.runtime import redrawing
from anyview.runtime.restore import TrainedView

_ESTIMATE_WIDTH = 240  # Pixels. A wider picture's depth is estimated from every second or third.
_FILL_WIDTH = 40  # The same for the colours that fill what no picture has shown.
_NEARBY = 0.3  # A camera that is within this share of its distance from its old place sees the room much as it did.
_SOLID = 0.7  # How deep a thing is taken to be, over its width.


class ColourRestorer:
    """Draws the table as a plane, things as solids that stand on it, and the arm from its model.

    Each pixel comes from this frame, or else from an earlier one, or else from the training pictures' background.
    """

    def __init__(self, view: TrainedView, plane: PlaneDepth, lens: Lens | None) -> None:
        """`lens` is that of the raw pictures, where the observations have them."""
        self._view, self._plane, self._lens, self._mesh = view, plane, lens, robot_mesh(plane.robot)
        self._camera, self._rays, self._table, self._within = _seen_from(view, plane)
        self._located: tuple[object, np.ndarray, np.ndarray] | None = None  # The table, from the latest pose.
        self._memory = np.zeros((*view.size, 3), np.uint8), np.zeros(view.size, np.float32)
        self._colours = np.zeros((2 * len(plane.robot.links), 4))  # Each part's summed colours, and their count.
        np.add.at(
            self._colours,
            part_of_face(self._mesh),
            np.pad(255 * self._mesh.colours, [(0, 0), (0, 1)], constant_values=1),
        )
        self._colours /= self._colours[:, 3:].clip(min=1)

    def restore(self, observation: Mapping[str, np.ndarray], camera: str) -> dict[str, np.ndarray]:
        """Return the camera's picture, (h w 3) uint8, and its calibration, from the trained view."""
        view, rgb = self._view, observation[keys.rgb(camera)]
        intrinsics, pose = (observation[key(camera)].astype(float) for key in (keys.intrinsics, keys.extrinsics))
        raw, lens = rgb, Lens(intrinsics, rgb.shape[:2])
        if self._lens is not None and view.distortion is not None and keys.raw(camera) in observation:
            raw, lens = observation[keys.raw(camera)], self._lens.at_size(rgb.shape[:2])
        same_lens = lens.distorts == (view.distortion is not None)
        if not (same_lens and view.is_at(pose, intrinsics, rgb.shape[:2])):
            step = -(-rgb.shape[1] // _ESTIMATE_WIDTH)
            joints, small = observation[keys.joints_seen(camera)], intrinsics / [[step], [step], [1]]
            raw = self._redraw(raw, lens, PosedImage(rgb[::step, ::step], small, pose, joints))
        calibration = view.intrinsics.astype(np.float32), view.base_from_camera.astype(np.float32)
        return dict(
            zip((x(camera) for x in (keys.rgb, keys.intrinsics, keys.extrinsics)), (raw, *calibration), strict=True)
        )

    def _redraw(self, raw: np.ndarray, lens: Lens, image: PosedImage) -> np.ndarray:
        view, plane, mesh = self._view, self._plane, self._mesh
        layers = plane.split(image)
        cylinders, blobs = plane.stand(image, layers.blobs), layers.blobs
        fronts = plane.draw(image, layers, cylinders).ravel()[blobs.pixels]
        floors = layers.plane.ravel()[blobs.pixels]
        standing = (fronts > 0) & ((cylinders.height[blobs.labels] > 0) | (fronts < floors - 1e-3))
        pixels, fronts = blobs.pixels[standing], fronts[standing]
        backs = np.minimum(fronts + _SOLID * cylinders.width[blobs.labels[standing]], floors[standing])

        to_view = np.linalg.inv(view.base_from_camera)
        things, own = np.zeros(view.size, np.float32), _terms(self._camera, view.size)
        rays = image.rays.reshape(3, -1)[:, pixels].T @ to_view[:3, :3].T
        origin = in_camera_frame(image.position, view.base_from_camera)
        redrawing.sweep(things, own, origin, rays, fronts, backs, 1 / image.focal)
        placed = mesh.placed(to_view @ link_poses(plane.robot, image.joint_positions))
        arm, face = rasterise(self._camera.project(placed, view.size), mesh.faces, view.size)

        covered = cv2.dilate((layers.arm > 0).view(np.uint8), np.ones((3, 3), np.uint8)).ravel() * np.uint8(
            redrawing.ARM
        )
        covered[pixels] = redrawing.THING
        small = tuple(image.intrinsics.ravel()[[0, 4, 2, 5]].tolist())
        terms = _terms(parameters_of(Estimate(image.base_from_camera, lens=lens)), size := (raw.shape[0], raw.shape[1]))
        source = redrawing.Source(terms, size, small, image.size)
        to_source = (np.linalg.inv(image.base_from_camera) @ view.base_from_camera)[:3]
        distance = np.linalg.norm(
            [*image.position[:2] - plane.workspace.centre, image.position[2] - plane.workspace.height]
        )
        table = self._table if np.linalg.norm(origin) < _NEARBY * distance else self._within
        if self._located is None or self._located[0] != (source, to_source.tobytes()):
            self._located = (source, to_source.tobytes()), *redrawing.locate_table(self._rays, table, to_source, source)
        holding = any(grip.holds(image.joint_positions) for grip in plane.workspace.grips)
        places, depths = self._located[1].copy(), (table, things, arm, self._memory[1])
        seen = to_source, source, covered, layers.arm.ravel()
        kinds = redrawing.look_up(places, self._located[2], self._rays, depths, *seen, holding)

        rgb = cv2.remap(raw, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        fill = self._fill(rgb, kinds == redrawing.TABLE)
        redrawing.compose(rgb, kinds, fill, self._memory[0], face, part_of_face(mesh), self._colours)
        return rgb

    def _fill(self, rgb: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The training pictures' background, tinted as the known pixels nearby are."""
        step, background = max(rgb.shape[1] // _FILL_WIDTH // 3, 1), self._view.background
        background = np.full_like(rgb, 128) if background is None else background
        weights = known[::step, ::step, None].astype(np.float32)
        sums = np.dstack([(rgb[::step, ::step] - background[::step, ::step].astype(np.float32)) * weights, weights])
        sums = cv2.resize(sums, None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA)
        sums = cv2.blur(sums, (3, 3)) + 0.01 * cv2.blur(sums, (11, 11)) + 1e-4 * sums.mean((0, 1))
        tint = cv2.resize(cv2.convertScaleAbs(sums[..., :3] / (sums[..., 3:] + 1e-9) / 2 + 128), rgb.shape[1::-1])
        return cv2.addWeighted(background, 1, tint, 2, -256)


@lru_cache(maxsize=8)
def _seen_from(view: TrainedView, plane: PlaneDepth) -> tuple[CameraParameters, np.ndarray, np.ndarray, np.ndarray]:
    """The camera, its pixels' rays, their z-depth on the plane, and that depth with 0 outside the workspace.

    A ray that meets the plane far away or never is taken to end on a wall.
    """
    lens, pose, workspace = (
        Lens(view.intrinsics, view.size, view.distortion, "plumb_bob"),
        view.base_from_camera,
        plane.workspace,
    )
    camera = parameters_of(Estimate(pose, lens=lens))
    rays = camera.rays(np.indices(view.size)[::-1].reshape(2, -1).T, view.size).reshape(*view.size, 3)
    above, turned = max(pose[2, 3] - workspace.height, 1e-3), rays @ pose[:3, :3].T
    wall = np.linalg.norm([*pose[:2, 3] - workspace.centre, above]) + workspace.side
    depth = above / np.maximum(-turned[..., 2], above / wall)
    places = pose[:2, 3] + turned[..., :2] * depth[..., None]
    within = (np.abs(places - workspace.centre).max(2) < workspace.side / 2) & (depth < 0.99 * wall)
    return camera, rays[..., :2].astype(np.float32), depth.astype(np.float32), (depth * within).astype(np.float32)


def _terms(camera: CameraParameters, size: tuple[int, int]) -> tuple[float, ...]:
    """fx, fy, cx, cy, k1 and k2."""
    return tuple(np.concatenate([*camera.pinhole(size), camera.radial]).tolist())
