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


def describe_device(serial: str | None, size: tuple[int, int], fps: int) -> dict[str, Any]:
    """Connect a RealSense as LeRobot does, and return a document that `--calibration` reads."""
    from lerobot.cameras.realsense import RealSenseCamera, RealSenseCameraConfig
    from lerobot.utils.import_utils import require_package

    require_package("pyrealsense2", extra="intelrealsense")
    serials = [str(x["id"]) for x in RealSenseCamera.find_cameras()]
    if serial not in serials and (serial is not None or len(serials) != 1):
        raise AnyviewError(
            f"Name one RealSense with --serial. Those that are connected: {', '.join(serials) or 'none'}."
        )
    camera = RealSenseCamera(
        RealSenseCameraConfig(serial or serials[0], fps=fps, height=size[0], width=size[1], use_depth=True)
    )
    camera.connect(warmup=False)
    try:
        found, metres = read_device(serial or serials[0], camera)
    finally:
        camera.disconnect()
    assert found.lens is not None and found.depth_lens is not None and found.colour_from_depth is not None
    turn, shift = found.colour_from_depth[:3, :3], found.colour_from_depth[:3, 3]
    between = {"rotation": turn.T.ravel().tolist(), "translation": shift.tolist()}
    return {
        "color": _fields(found.lens),
        "depth": _fields(found.depth_lens),
        "depth_to_color": between,
        "depth_scale": metres,
    }


def _fields(lens: Lens) -> dict[str, Any]:
    """A lens under librealsense's names."""
    (fx, _, ppx), (_, fy, ppy), _ = lens.intrinsics.tolist()
    own = lens.describe()
    pinhole = {"fx": fx, "fy": fy, "ppx": ppx, "ppy": ppy, "width": own["width"], "height": own["height"]}
    return pinhole | {"model": lens.model, "coeffs": own["distortion"]}


def _lens(stream: Any) -> Lens:
    own = stream.as_video_stream_profile().get_intrinsics()
    return Lens(
        pinhole(own.fx, own.fy, own.ppx, own.ppy), (own.height, own.width), np.array(own.coeffs), own.model.name
    )
