"""Faults to plant in one camera's recording. Each changes a dict of arrays in place, and has the kinds that name it."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.geometry.placement import rigid

BODY_FROM_OPTICAL = rigid([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def change(*keys, by):
    def plant(arrays):
        for key in keys:
            arrays[key] = by(arrays[key])

    return plant


def turned(poses, turn):
    poses = poses.copy()
    poses[:, :3, :3] = turn(Rotation.from_matrix(poses[:, :3, :3])).as_matrix()
    return poses


def in_millimetres(poses):
    return poses * np.array([[1, 1, 1, 1000]] * 3 + [[1] * 4])


def as_wxyz(poses):
    return turned(poses, lambda r: Rotation.from_quat(r.as_quat(scalar_first=True)))


def shifted(poses):
    error = Rotation.from_rotvec(np.radians(5) * np.array([0.6, 0, 0.8]))
    return turned(poses, lambda r: error * r) + np.pad([[0.03], [0.04], [0]], ((0, 1), (3, 0)))


def on_valid(function):
    return lambda depth: np.where(depth > 0, function(np.maximum(depth, 1e-3)), 0).astype(np.float32)


def halve(arrays):
    for key in ("rgb", "depth"):
        arrays[key] = arrays[key][:, ::2, ::2]


def as_range(arrays):
    v, u = np.indices(arrays["depth"].shape[1:])
    rays = np.stack([u, v, np.ones_like(u)], axis=2) @ np.linalg.inv(arrays["K"][0]).T
    arrays["depth"] = (arrays["depth"] * np.linalg.norm(rays, axis=2)).astype(np.float32)


def through_jpeg(depth):
    codes = [cv2.imencode(".jpg", (frame.clip(0, 4) * 255 / 4).round().astype(np.uint8))[1] for frame in depth]
    return np.stack([cv2.imdecode(x, 0) for x in codes]).astype(np.float32) * 4 / 255


def knock(arrays, degrees=3):
    """Turn the camera about its own y axis for the second half, which needs no new rendering."""
    intrinsics, (height, width) = arrays["K"][0], arrays["depth"].shape[1:]
    warp = intrinsics @ Rotation.from_euler("y", degrees, degrees=True).as_matrix() @ np.linalg.inv(intrinsics)
    v, u = np.indices((height, width))
    stretch = (np.stack([u, v, np.ones_like(u)], axis=2) @ warp[2]).astype(np.float32)
    arrays["rgb"], arrays["depth"] = arrays["rgb"].copy(), arrays["depth"].copy()
    for frame in range(len(arrays["rgb"]) // 2, len(arrays["rgb"])):
        for key, image in [("rgb", arrays["rgb"][frame]), ("depth", arrays["depth"][frame] * stretch)]:
            arrays[key][frame] = cv2.warpPerspective(image, warp, (width, height), flags=cv2.INTER_NEAREST)


def drop(*keys):
    return lambda arrays: [arrays.pop(key) for key in keys]


FAULTS = {
    "pose off": (change("pose", by=shifted), "pose_error"),
    "euler": (
        change("pose", by=lambda x: turned(x, lambda r: Rotation.from_euler("XYZ", r.as_euler("xyz")))),
        "euler_convention",
    ),
    "rows flipped": (change("rgb", "depth", by=lambda x: x[:, ::-1]), "image_flipped"),
    "mirrored": (change("rgb", "depth", by=lambda x: x[:, :, ::-1]), "image_flipped"),
    "colour flipped": (change("rgb", by=lambda x: x[:, ::-1]), "image_flipped"),
    "depth flipped": (change("depth", by=lambda x: x[:, ::-1]), "image_flipped"),
    "depth buffer": (change("depth", by=on_valid(lambda z: (1 - 0.01 / z) / (1 - 0.01 / 50))), "depth_meaning"),
    "disparity": (change("depth", by=on_valid(lambda z: 1 / z)), "depth_meaning"),
    "range": (as_range, "depth_meaning"),
    "12-bit codes": (
        change("depth", by=on_valid(lambda z: np.rint(4095 * np.log(z / 0.01) / np.log(1000)) / 1000)),
        "depth_meaning",
    ),
    "opengl": (change("pose", by=lambda x: x @ np.diag([1, -1, -1, 1])), "pose_axes"),
    "body axes": (change("pose", by=lambda x: x @ BODY_FROM_OPTICAL.T), "pose_axes"),
    "inverse": (change("pose", by=np.linalg.inv), "pose_inverted"),
    "inverse opengl": (change("pose", by=lambda x: np.linalg.inv(x @ np.diag([1, -1, -1, 1]))), "pose_inverted"),
    "transposed": (change("pose", by=lambda x: x.swapaxes(1, 2)), "pose_transposed"),
    "y up": (change("pose", by=lambda x: rigid([[1, 0, 0], [0, 0, 1], [0, -1, 0]]) @ x), "pose_frame"),
    "pose in mm": (change("pose", by=in_millimetres), "pose_unit"),
    "quaternion": (change("pose", by=as_wxyz), "quaternion_order"),
    "depth in mm": (change("depth", by=lambda z: z * 1000), "depth_unit"),
    "depth in m": (change("depth", by=lambda z: z / 1000), "depth_unit"),
    "depth a fifth too large": (change("depth", by=lambda z: z * 1.2), "depth_unit"),
    "resized": (halve, "intrinsics"),
    "depth's focal length": (
        change("K", by=lambda k: k * np.array([[385 / 607, 1, 1], [1, 385 / 607, 1], [1] * 3])),
        "intrinsics",
    ),
    "depth shifted": (change("depth", by=lambda z: np.roll(z, 4, axis=2)), "depth_misaligned"),
    "8-bit video": (change("depth", by=through_jpeg), "depth_lossy"),
    "knocked": (knock, "camera_moved"),
    "pictures late": (change("rgb", "depth", by=lambda x: np.concatenate([x[:1], x[:1], x[:-2]])), "time_offset"),
    "hand inverted": (change("ee", by=np.linalg.inv), "robot_state"),
    "hand in mm": (change("ee", by=in_millimetres), "robot_state"),
    "hand's quaternion": (change("ee", by=as_wxyz), "robot_state"),
    "no pose": (drop("pose"), "no_calibration"),
    "no intrinsics": (drop("K", "pose"), "no_calibration"),
}


def arrays_of(episode, camera):
    footage = episode.cameras[camera]
    arrays = {"rgb": footage.rgb, "depth": footage.depth, "K": footage.intrinsics, "pose": footage.base_from_camera}
    arrays |= {"ee": episode.base_from_ee, "joints": episode.joint_positions, "origins": episode.joint_origins}
    return {key: values for key, values in arrays.items() if values is not None}


def save_npz(path, arrays):
    names = {"pose": "base_from_camera", "ee": "base_from_ee", "joints": "joint_positions", "origins": "joint_origins"}
    named = {names.get(key, key): values for key, values in arrays.items() if key != "depth"}
    np.savez(path, **named, **({"depth_mm": arrays["depth"] * 1000} if "depth" in arrays else {}))
    return path
