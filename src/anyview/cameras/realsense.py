"""What a RealSense knows of its own lenses. LeRobot's driver neither passes that on nor aligns depth to colour."""

from typing import Any

import numpy as np

from anyview.cameras.camera import CameraCalibration
from anyview.cameras.formats.numbers import pinhole
from anyview.cameras.lens import Lens
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid


def read_device(name: str, camera: Any) -> tuple[CameraCalibration, float]:
    """The lenses of a connected `RealSenseCamera`, and the metres in a unit of its depth."""
    import pyrealsense2 as rs

    if camera.rotation is not None:
        raise AnyviewError(f"Camera {name!r} turns its pictures, and its calibration does not. Set its rotation to 0.")
    colour = camera.rs_profile.get_stream(rs.stream.color)
    if not camera.use_depth:
        return CameraCalibration(_lens(colour)), 0.001
    depth = camera.rs_profile.get_stream(rs.stream.depth)
    between = depth.get_extrinsics_to(colour)
    colour_from_depth = rigid(np.reshape(between.rotation, (3, 3)).T, between.translation)  # Column by column.
    metres = camera.rs_profile.get_device().first_depth_sensor().get_depth_scale()
    return CameraCalibration(_lens(colour), depth_lens=_lens(depth), colour_from_depth=colour_from_depth), metres


def _lens(stream: Any) -> Lens:
    own = stream.as_video_stream_profile().get_intrinsics()
    return Lens(
        pinhole(own.fx, own.fy, own.ppx, own.ppy), (own.height, own.width), np.array(own.coeffs), own.model.name
    )
