"""Lay calibration that is known beforehand over live pictures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from anyview.cameras.camera import CameraCalibration
from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError
from anyview.robots.model import Robot


class LiveCameras:
    """Undistorts each camera's pictures, aligns its depth, and adds its intrinsics and pose."""

    def __init__(self, given: Mapping[str, CameraCalibration], robot: Robot | None, raw_depth: bool = False) -> None:
        """With `raw_depth`, a depth that has a lens of its own is known not to be aligned yet."""
        self._given, self._robot, self._raw_depth = given, robot, raw_depth
        self._fitted: dict[str, tuple[object, CameraCalibration]] = {}

    def __call__(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Apply each camera's calibration. Colour is (h w 3) uint8, and depth (h w) metres."""
        result = dict(observation)
        for name, given in self._given.items():
            rgb, depth = observation[keys.rgb(name)][None], observation.get(keys.depth(name))
            depth = None if depth is None else depth[None]
            sizes = rgb.shape, None if depth is None else depth.shape
            if self._fitted.get(name, [None])[0] != sizes:
                try:
                    self._fitted[name] = sizes, self._fit(name, rgb, depth)
                except AnyviewError as error:
                    raise AnyviewError(f"{keys.rgb(name)}: {error}") from None
            hand = hand_carrying(name, observation, self._robot) if given.mount == "wrist" and given.poses else None
            result |= self._fitted[name][1].apply_live(observation, name, hand)
        return result

    def _fit(self, name: str, rgb: np.ndarray, depth: np.ndarray | None) -> CameraCalibration:
        given = self._given[name]
        if not self._raw_depth or given.depth_lens is None or depth is None:
            return given.fitted(name, rgb, depth)
        return replace(given.fitted(name, rgb, None), depth_lens=given.depth_lens.at_size(depth.shape[1:3]))


def hand_carrying(camera: str, observation: Mapping[str, Any], robot: Robot | None) -> np.ndarray:
    """Return the pose, in one observation, of the hand that carries a wrist camera."""
    motion = Motion.from_columns({key: observation[key][None] for key in keys.MOTION if key in observation})
    if (hands := motion.carrying(camera, robot).base_from_ee) is None:
        raise AnyviewError(
            f"Camera {camera!r} is on a wrist, so the observation needs that hand's pose, or the joints."
        )
    return hands[0]
