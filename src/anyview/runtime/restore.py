"""Show a frozen policy what the camera that it was trained with would see."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from anyview.episode import keys
from anyview.geometry.placement import rigid
from anyview.geometry.poses import apart
from anyview.robots.model import Robot
from anyview.robots.renderer import ArmRenderer
from anyview.runtime.warp import Warp

_IN_PLACE = 0.005, np.radians(0.6)
_FINEST = 1.5  # Source pixels to a drawn one. More are thinned out.
_IN_FRONT = 0.02


@dataclass(frozen=True, eq=False)
class TrainedView:
    intrinsics: np.ndarray
    base_from_camera: np.ndarray
    size: tuple[int, int]
    background: np.ndarray | None = None
    """(h w 3) uint8: what the training pictures usually show."""
    distortion: np.ndarray | None = None
    """OpenCV's k1 and k2 and three zeros, where the policy learned from a webcam's raw pictures."""

    def is_at(self, base_from_camera: np.ndarray, intrinsics: np.ndarray, size: tuple[int, ...]) -> bool:
        """Tell whether a camera has this view already."""
        same_lens = size == self.size and np.allclose(intrinsics, self.intrinsics, atol=0.5)
        return same_lens and bool(np.less(apart(base_from_camera, self.base_from_camera, np.zeros(3)), _IN_PLACE).all())


class Restorer:
    """Each pixel comes from this frame, or else from an earlier one, or else from the training pictures' background.

    A robot model supplies the hidden parts of the arm, and keeps the arm out of what is remembered. Without one, only
    the furthest surface at each pixel is remembered.
    """

    def __init__(self, view: TrainedView, robot: Robot | None = None) -> None:
        self._view, self._renderer = view, None
        if robot is not None and any(link.shapes for link in robot.links):
            self._renderer = ArmRenderer(robot, view.intrinsics, view.base_from_camera, view.size)
        self._rgb, self._depth = np.zeros((*view.size, 3), np.uint8), np.zeros(view.size, np.float32)

    def restore(self, observation: Mapping[str, np.ndarray], camera: str) -> dict[str, np.ndarray]:
        """The camera's part of the observation. Colour is (h w 3) uint8 and depth (h w) metres, given and returned."""
        names = [name(camera) for name in (keys.rgb, keys.depth, keys.intrinsics, keys.extrinsics)]
        view, (rgb, depth, intrinsics, pose) = self._view, (observation[name] for name in names)
        warp, joints = self._warp(rgb, depth, intrinsics, pose), observation.get(keys.JOINT_POSITIONS)
        if view.is_at(pose, intrinsics, depth.shape):
            self._merge(rgb.copy(), depth.copy(), warp, joints)
        else:
            rgb, depth = warp.draw()
            self._merge(rgb, depth, warp, joints)
            background = _usual_colour(rgb, depth) if view.background is None else view.background
            cv2.copyTo(background, (depth == 0).view(np.uint8), rgb)
        calibration = view.intrinsics.astype(np.float32), view.base_from_camera.astype(np.float32)
        return dict(zip(names, (rgb, depth, *calibration), strict=True))

    def _warp(self, rgb: np.ndarray, depth: np.ndarray, intrinsics: np.ndarray, pose: np.ndarray) -> Warp:
        view = self._view
        step = max(1, int(abs(intrinsics[0, 0] / view.intrinsics[0, 0]) / _FINEST))
        intrinsics = intrinsics / [[step], [step], [1]]
        between = (
            rigid(view.intrinsics) @ np.linalg.inv(view.base_from_camera) @ pose @ np.linalg.inv(rigid(intrinsics))
        )
        rgb, depth = (np.ascontiguousarray(image[::step, ::step]) for image in (rgb, depth))
        return Warp(rgb, depth, between, min(abs(intrinsics[0, 0]), abs(view.intrinsics[0, 0])), view.size)

    def _merge(self, rgb: np.ndarray, depth: np.ndarray, warp: Warp, joints: np.ndarray | None) -> None:
        """Add the arm and what is remembered to the picture, in place, and remember the picture."""
        self._depth[warp.sees_past(self._depth)] = 0
        if self._renderer is not None and joints is not None:
            hidden = (self._depth > 0) & ((depth == 0) | (self._depth < depth - _IN_FRONT))
            self._recall(rgb, depth, hidden)
            lasting = ~self._renderer.complete(rgb, depth, joints)
        else:
            lasting = depth > self._depth - _IN_FRONT
            self._recall(rgb, depth, depth == 0)
        lasting &= depth > 0
        cv2.copyTo(rgb, lasting.view(np.uint8), self._rgb)
        cv2.copyTo(depth, lasting.view(np.uint8), self._depth)

    def _recall(self, rgb: np.ndarray, depth: np.ndarray, where: np.ndarray) -> None:
        cv2.copyTo(self._rgb, where.view(np.uint8), rgb)
        cv2.copyTo(self._depth, where.view(np.uint8), depth)


def _usual_colour(rgb: np.ndarray, depth: np.ndarray) -> np.ndarray:
    known = rgb[::8, ::8][depth[::8, ::8] > 0]
    colour = np.median(known, axis=0) if len(known) else np.zeros(3)
    return cv2.repeat(colour.astype(np.uint8)[None, None], *depth.shape)
