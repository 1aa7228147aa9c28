"""Cameras, their points and the arm in 3D, in Rerun."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera
from anyview.geometry.maps import pointmap
from anyview.robots.model import Robot, Shape
from anyview.robots.surfaces import shape_surface

_MOST_POINTS = 20_000
_AXIS_LENGTH, _SKIN = 0.08, 0.008  # Metres.


class Viewer:
    """Shows observations in Rerun, within a `with` block.

    It writes an .rrd file, or with no `path` opens Rerun's window.
    """

    def __init__(self, path: Path | None, robot: Robot | None = None) -> None:
        try:
            import rerun
        except ImportError:
            raise AnyviewError("The 3D view needs Rerun. Install the extra: pip install '.[rerun]'.") from None
        self._rr, self._robot, self._frames = rerun, robot, Counter[str]()
        self._stream = rerun.RecordingStream("anyview")
        if path is None:
            self._stream.spawn()
        else:
            self._stream.save(path)
        self._stream.log("/", rerun.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.flush()
        self._stream.disconnect()

    def show(self, observation: Mapping[str, Any], name: str = "scene", note: str | None = None) -> None:
        """The next frame of `name`. Colour is (h w 3) uint8 and depth (h w) metres. Whatever is absent is left out."""
        self._stream.set_time("frame", sequence=self._frames[name])
        for camera in keys.cameras_in(observation):
            self._show_camera(observation, camera, name)
        if self._robot is not None and keys.JOINT_POSITIONS in observation:
            poses = self._robot.base_from_links(observation[keys.JOINT_POSITIONS])
            for link in self._robot.links:
                self._place([name, "robot", link.name], poses[link.name])
                for number, shape in enumerate(() if self._frames[name] else link.shapes):
                    self._stream.log([name, "robot", link.name, str(number)], self._skin(shape), static=True)
        if (hands := observation.get(keys.EE_POSES, observation.get(keys.EE_POSE))) is not None:
            hands = np.reshape(hands, (-1, 4, 4))
            origins, axes = hands[:, :3, 3].repeat(3, 0), _AXIS_LENGTH * hands[:, :3, :3].mT.reshape(-1, 3)
            colours = np.tile(255 * np.eye(3, dtype=np.uint8), (len(hands), 1))
            self._stream.log([name, "end effector"], self._rr.Arrows3D(origins=origins, vectors=axes, colors=colours))
        if note is not None:
            self._stream.log([name, "status"], self._rr.TextLog(note))
        self._frames[name] += 1

    def _show_camera(self, observation: Mapping[str, Any], camera: str, name: str) -> None:
        rr, rgb, place = self._rr, observation[keys.rgb(camera)], [name, "cameras", camera]
        depth, intrinsics, pose = (observation.get(x(camera)) for x in (keys.depth, keys.intrinsics, keys.extrinsics))
        self._stream.log([*place, "picture"], rr.Image(rgb).compress(jpeg_quality=90))
        if intrinsics is None or pose is None:
            return
        self._place(place, pose)
        corner = intrinsics + np.outer([0.5, 0.5, 0], [0, 0, 1])  # Rerun counts pixels from the picture's corner.
        lens = rr.Pinhole(image_from_camera=corner, resolution=rgb.shape[1::-1], image_plane_distance=0.15)
        self._stream.log([*place, "picture"], lens)
        if depth is not None:
            points, valid = pointmap(
                torch.tensor(depth), Camera(torch.tensor(intrinsics), torch.tensor(pose), depth.shape)
            )
            kept = np.flatnonzero(valid.numpy())[:: 1 + depth.size // _MOST_POINTS]
            cloud = rr.Points3D(points.flatten(1).numpy().T[kept], colors=rgb.reshape(-1, 3)[kept])
            self._stream.log([name, "points", camera], cloud)

    def _place(self, path: list[Any], pose: np.ndarray) -> None:
        self._stream.log(path, self._rr.Transform3D(translation=pose[:3, 3], mat3x3=pose[:3, :3]))

    def _skin(self, shape: Shape) -> Any:
        points = shape_surface(shape, _SKIN).moved(shape.pose.as_matrix()).points
        return self._rr.Points3D(points, radii=_SKIN / 2, colors=np.multiply(shape.colour, 255).astype(np.uint8))
