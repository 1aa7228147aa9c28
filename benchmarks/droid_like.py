"""Episodes in DROID's raw layout, filmed in the simulator by textured stereo cameras that lag as DROID's do."""

import json

import av
import h5py
import mujoco
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from anyview.geometry.placement import centred_intrinsics, look_at, rigid
from anyview.robots.panda import HOME, PANDA
from anyview.sim.render import Renderer
from anyview.sim.scene import Backdrop, build_scene, place_backdrop

STEP, LAG = 67, 55  # Milliseconds.
IDLE = 2  # Steps at the start in which the robot is not driven.
SERIALS = {"wrist": "11", "ext1": "22", "ext2": "33"}
POSES = {
    "wrist": look_at((0.08, -0.08, 0.02), (0.0, 0.0, 0.4), up=(1.0, -1.0, 0.0)),
    "ext1": look_at((0.9, 0.5, 0.5), (0.35, 0.0, 0.25)),
    "ext2": look_at((0.5, -0.7, 0.45), (0.35, 0.0, 0.25)),
}
"""The wrist's is in the flange's frame."""
WRONG = rigid(Rotation.from_euler("y", 4, degrees=True).as_matrix(), (0.04, 0.0, 0.0))
"""The error of the fixed cameras' recorded poses. The corrected ones are true."""
_NOISE = np.random.default_rng(0).uniform(0.45, 1.0, (47, 47, 47))


def flange(joints):
    links = PANDA.base_from_links(np.pad(joints, ((0, 0), (0, 2))))
    return links["link7"] @ rigid(None, (0, 0, 0.107))


def as_six(poses):
    return np.c_[
        poses[..., :3, 3].reshape(-1, 3), Rotation.from_matrix(poses[..., :3, :3]).as_euler("xyz").reshape(-1, 3)
    ]


def write_episode(folder, seed, steps, size, period=48):
    """The arm swings to and fro every `period` steps. Returns its joints and each camera's depth when it shot."""
    rng, times = np.random.default_rng(seed), np.arange(steps) * STEP
    weights = rng.uniform(-1, 1, (3, 7)) * [0.3, 0.12, 0.15, 0.15, 0.3, 0.25, 0.6]

    def joints_at(milliseconds):
        angle = 2 * np.pi * (milliseconds + LAG) / (period * STEP)
        return (
            HOME + np.array([0, -0.3, 0, 0.15, 0, -0.4, 0]) + np.cos(np.outer(angle, [1, 2, 3])) / [1, 1, 2] @ weights
        )

    read, shot = joints_at(times), joints_at(times - LAG)
    (folder / "recordings/MP4").mkdir(parents=True)
    metadata = {f"{name}_cam_serial": serial for name, serial in SERIALS.items()}
    (folder / f"metadata_LAB+{seed}.json").write_text(json.dumps(metadata | {"lab": "LAB", "current_task": "Wave."}))
    with h5py.File(folder / "trajectory.h5", "w") as file:
        hand, seen = flange(read), file.create_group("observation")
        file["action/cartesian_position"] = as_six(flange(joints_at(times + STEP)))
        file["action/gripper_position"] = seen["robot_state/gripper_position"] = np.zeros(steps)
        seen["robot_state/cartesian_position"], seen["robot_state/joint_positions"] = as_six(hand), read
        seen["timestamp/robot_state/read_start"], seen["timestamp/robot_state/read_end"] = times - 2, times + 2
        seen["timestamp/skip_action"] = np.arange(steps) < IDLE
        seen["camera_extrinsics/11_left_gripper_offset"] = as_six(np.tile(POSES["wrist"], (steps, 1, 1)))
        for name, serial in SERIALS.items():
            poses = hand @ POSES[name] if name == "wrist" else np.tile(POSES[name] @ WRONG, (steps, 1, 1))
            seen[f"camera_extrinsics/{serial}_left"] = as_six(poses)
            seen[f"timestamp/cameras/{serial}_estimated_capture"] = times - LAG
    order = np.minimum(np.arange(steps) % period, -np.arange(steps) % period)
    return shot, {name: _film(folder, name, shot[: order.max() + 1], order, size) for name in SERIALS}


def write_corrections(folder, seeds, size):
    def lens(name):
        (fx, _, cx), (_, fy, cy), _ = intrinsics(name, size)
        return {"cameraMatrix": [fx, cx, fy, cy], "distCoeffs": [0] * 12, "width": size[1], "height": size[0]}

    lenses = {serial: lens(name) for name, serial in SERIALS.items()}
    poses = {SERIALS[name]: as_six(POSES[name])[0].tolist() for name in ("ext1", "ext2")} | {"22_quality_metric": 0.9}
    folder.mkdir(exist_ok=True)
    for name, entry in [("intrinsics", lenses), ("cam2base_extrinsic_superset", poses)]:
        (folder / f"{name}.json").write_text(json.dumps({f"LAB+{seed}": entry for seed in seeds}))


def intrinsics(name, size):
    return centred_intrinsics(np.radians(52 if name == "wrist" else 69), size)


def _film(folder, name, joints, order, size):
    model = build_scene(Backdrop(), 0.01).compile()
    data, lens = mujoco.MjData(model), intrinsics(name, size)
    place_backdrop(model, data, Backdrop(), np.random.default_rng(0), fixed=True)
    render, pictures, depths = Renderer(model, lens, size), [], []
    rays = np.moveaxis(np.stack([*np.indices(size)[::-1], np.ones(size)]), 0, -1) @ np.linalg.inv(lens).T
    for data.qpos[:7], hand in zip(joints, flange(joints), strict=True):
        mujoco.mj_kinematics(model, data)
        left, eyes = hand @ POSES[name] if name == "wrist" else POSES[name], []
        for pose in (left @ rigid(None, (0.063 if name == "wrist" else 0.12, 0, 0)), left):
            rgb, depth = render(data, pose)
            points = (rays * depth[..., None]) @ pose[:3, :3].T + pose[:3, 3]
            grain = ndimage.map_coordinates(_NOISE, np.moveaxis(points, -1, 0) / 0.02, order=1, mode="grid-wrap")
            eyes.insert(0, (rgb * grain[..., None]).astype(np.uint8))
        pictures.append(np.hstack(eyes))
        depths.append(depth)
    for end, width in [("-stereo", 2 * size[1]), ("", size[1])]:
        with av.open(str(folder / f"recordings/MP4/{SERIALS[name]}{end}.mp4"), "w") as video:
            stream = video.add_stream("mpeg4", 60, {"qmax": "4"}, width=width, height=size[0])
            frames = [av.VideoFrame.from_ndarray(x[:, :width].copy()).reformat(format="yuv420p") for x in pictures]
            for number, picture in enumerate(order[:-1]):  # DROID's videos often lack the last step.
                frames[picture].pts = number
                video.mux(stream.encode(frames[picture]))
            video.mux(stream.encode())
    return [depths[picture] for picture in order]
