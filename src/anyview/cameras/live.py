"""Lay calibration that is known beforehand over live pictures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from anyview.cameras.camera import Given, read_given
from anyview.cameras.settings import SourceSettings
from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError
from anyview.robots.model import Robot


def settled_files(settings: SourceSettings, cameras: list[str]) -> dict[str, Given]:
    """With no recording to decide between a file's readings, it must have only one."""
    given = read_given(settings, cameras)
    for name, file in given.items():
        if len(file.poses) > 1:
            raise AnyviewError(
                f"The pose in the file of camera {name!r} is ambiguous. Add one of: {'; '.join(file.poses)}."
            )
    return given


def in_robots_frames(files: Mapping[str, Given], robot: Robot | None, hand: str | None = None) -> dict[str, Given]:
    """A hand-eye file names its own link, which need not be the end effector. `hand` goes before the robot's own."""
    if robot is None:
        return dict(files)
    joints = np.zeros((1, len(robot.joints)))
    held = robot.base_from_links(joints).get(hand or "")
    return {name: x.in_frames_of(robot, Motion(held, joints)) for name, x in files.items()}


class Optics:
    """Undistorts each camera's pictures, aligns its depth, and adds its intrinsics and pose."""

    def __init__(self, given: Mapping[str, Given], raw_depth: bool = False) -> None:
        """With `raw_depth`, a depth that has a lens of its own is known not to be aligned yet."""
        self._given, self._raw_depth = given, raw_depth
        self._fitted: dict[str, tuple[object, Given]] = {}

    def __call__(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Colour is (h w 3) uint8, and depth (h w) metres."""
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
            fitted = self._fitted[name][1]
            if fitted.lens is not None:
                rgb, depth = fitted.pinhole(rgb, depth)
                result |= {keys.rgb(name): rgb[0]} | ({} if depth is None else {keys.depth(name): depth[0]})
                result[keys.intrinsics(name)] = fitted.lens.intrinsics.astype(np.float32)
            for pose in given.poses.values():
                holder = observation[keys.EE_POSE] if given.mount == "wrist" else np.eye(4)
                result[keys.extrinsics(name)] = (holder @ pose).astype(np.float32)
        return result

    def _fit(self, name: str, rgb: np.ndarray, depth: np.ndarray | None) -> Given:
        given = self._given[name]
        if not self._raw_depth or given.depth_lens is None or depth is None:
            return given.fitted(name, rgb, depth)
        return replace(given.fitted(name, rgb, None), depth_lens=given.depth_lens.at_size(depth.shape[1:3]))
