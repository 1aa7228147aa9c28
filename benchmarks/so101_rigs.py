"""Draw SO-101 rigs as `lerobot-record` would store them, calibrate each, and score the result against its truth.

    python benchmarks/so101_rigs.py OUT --rigs 0 1

Rig N is a dataset OUT/N with motor values and one webcam's video: even rigs in degrees, odd ones in ±100. The arm
is moved without physics through the cluttered world. OUT/N.json has the truth, which no calibration may read.
Rigs 0 to 3 and those from 100 up were used for tuning.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import mujoco
import mujoco_menagerie
import numpy as np
import tyro
from colour_rigs import summarise, trial
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares
from timing import publish
from webcam_rigs import CAMERA, Truth

from anyview.episode import keys
from anyview.robots.catalogue import CATALOGUE, load_robot
from anyview.robots.model import Robot
from anyview.sim.cluttered.world import ClutteredWorld
from anyview.sim.hardware import cheap_camera
from anyview.sim.rig import CameraSet, SimCamera
from anyview.sim.tasks.task import BOX, RED, Task, add_loose, box_corners, put

FPS = 30
_CAMERAS = CameraSet((-90, 90), (20, 55), (0.5, 0.8), jitter=0.04)
_REST = np.radians([0, -95, 90, 65, 0, -10])
_OPEN, _SHUT, _CUBE = 0.7, 0.1, 0.0125
_MOST_OFFSETS = np.radians([5, 5, 7, 5, 20, 0])  # The roll's zero is set by eye.
_MOST_WIDER = 0.09  # A motor's recorded range, over the model's.
_SENSOR_NOISE = 2.5  # Grey levels.


class _Pick(Task):
    centre = np.array([0.22, 0.0, 0.0])
    corners = centre + box_corners((-0.06, 0.06), (-0.13, 0.13), _CUBE)
    watched = ("cube",)


def record_rig(out: Path, rig: int, episodes: int = 4, size: tuple[int, int] = (480, 640)) -> tuple[Path, Truth]:
    """Record a rig, unless that is done already, and return its dataset and its truth."""
    folder, answers = out / str(rig), out / f"{rig}.json"
    if not answers.exists():
        shutil.rmtree(folder, ignore_errors=True)
        _record(folder, rig, episodes, size).save(answers)
    return folder, Truth.load(answers)


def _record(folder: Path, rig: int, episodes: int, size: tuple[int, int]) -> Truth:
    from lerobot.datasets import LeRobotDataset

    rng, robot, unit = np.random.default_rng([rig, 101]), load_robot("so101"), "±100" if rig % 2 else "degrees"
    camera = cheap_camera(SimCamera(CAMERA, "wide", size, field_of_view=45), rig, rectified=False)
    base_from_camera = _CAMERAS.draw(np.array([0.15, 0, 0.08]), rng)
    offsets, widths = rng.uniform(-1, 1, 6) * _MOST_OFFSETS, 1 + rng.uniform(0, _MOST_WIDER, 6)
    model = _model()
    data, world = mujoco.MjData(model), ClutteredWorld(model, _Pick(), _printed(robot, rng), max(size), False)

    motors = {"dtype": "float32", "shape": (6,), "names": [f"{x.name}.pos" for x in CATALOGUE["so101"].motors]}
    video = {"dtype": "video", "shape": (*size, 3), "names": ["height", "width", "channels"]}
    features = {keys.ACTION: motors, keys.STATE: motors, keys.rgb(CAMERA): video}
    dataset, shown = LeRobotDataset.create("local/so101", FPS, features, folder, "so101_follower"), []
    for _ in range(episodes):
        joints, cubes = _demonstration(robot, rng)
        state = _readings(robot, joints - offsets, unit, widths).astype(np.float32)
        for t in range(len(joints)):
            data.qpos[:6] = joints[max(t - camera.latency, 0)]
            put(data, "cube", cubes[max(t - camera.latency, 0)])
            mujoco.mj_kinematics(model, data)
            if t == 0:
                world.furnish(data, rig, rng, np.random.default_rng(rig), fixed=True)
            rgb = world.draw(data, camera, base_from_camera)[0]
            rgb = (rgb + _SENSOR_NOISE * rng.standard_normal(rgb.shape, np.float32)).clip(0, 255).astype(np.uint8)
            frame = {keys.STATE: state[t], keys.ACTION: state[min(t + 3, len(state) - 1)], keys.rgb(CAMERA): rgb}
            dataset.add_frame(frame | {"task": "Move the red cube."})
        dataset.save_episode(parallel_encoding=False)
        shown.append(joints)
    dataset.finalize()
    lens = camera.intrinsics, np.array([*camera.distortion, 0, 0, 0]), np.array(camera.latency)
    joints = np.concatenate(shown)
    return Truth(base_from_camera, *lens, offsets, joints, robot.base_from_ee(joints)[:, :3, 3])


def _model() -> mujoco.MjModel:
    spec = mujoco_menagerie.get("robotstudio_so101").spec("so101")
    spec.site("gripperframe").name = "ee"
    add_loose(spec, "cube", BOX, _CUBE, RED)
    return spec.compile()


def _printed(robot: Robot, rng: np.random.Generator) -> Robot:
    """The arm in a plastic of any colour. Its motors stay black."""
    plastic = tuple(rng.uniform(0.1, 0.95, 3).tolist())
    shapes = ([replace(x, colour=plastic) if max(x.colour) > 0.5 else x for x in link.shapes] for link in robot.links)
    return replace(robot, links=tuple(replace(x, shapes=tuple(y)) for x, y in zip(robot.links, shapes, strict=True)))


def _demonstration(robot: Robot, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """From rest, carry the cube from one place to another, and go back. Returns the joints and the cube's centres."""
    start, goal = rng.uniform(_Pick.corners.min(0), _Pick.corners.max(0), (2, 3))
    up, roll = np.array([0, 0, rng.uniform(0.06, 0.12)]), rng.uniform(-0.8, 0.8)
    stops = [(start + up, _OPEN), (start, _OPEN), (start, _SHUT), (start + up, _SHUT)]
    stops += [(goal + up, _SHUT), (goal, _SHUT), (goal, _OPEN), (goal + up, _OPEN)]
    poses = [_REST, _REST, *(_reach(robot, point, roll, jaw) for point, jaw in stops), _REST]
    times = np.cumsum(np.array([0, 0.5, 1.6, 0.8, 0.5, 0.7, 1.0, 0.7, 0.4, 0.5, 1.4]) * rng.uniform(0.8, 1.2, 11)) * FPS
    frames = np.arange(int(times[-1]))
    tremor = gaussian_filter1d(rng.normal(0, 0.05, (len(frames), 6)), 6, axis=0)
    joints = PchipInterpolator(times, poses)(frames) + tremor
    return joints, robot.base_from_ee(joints)[frames.clip(int(times[4]), int(times[7])), :3, 3]


def _reach(robot: Robot, point: np.ndarray, roll: float, jaw: float) -> np.ndarray:
    """IK for fingertips at a point, and pointing about down."""

    def errors(arm: np.ndarray) -> np.ndarray:
        hand = robot.base_from_ee(np.array([*arm, roll, jaw]))
        return np.concatenate([hand[:3, 3] - point, 0.02 * (hand[:3, 2] - (0, 0, -1))])

    return np.array([*least_squares(errors, [0, 0, 0, 1], bounds=(-1.6, 1.6)).x, roll, jaw])


def _readings(robot: Robot, joints: np.ndarray, unit: str, widths: np.ndarray) -> np.ndarray:
    """What LeRobot records for these angles from the middle of each motor's range."""
    low, high = np.transpose([link.limits for link in robot.joints])
    halves = np.append(((high - low) / 2 * widths)[:4], np.pi)  # LeRobot gives the roll a whole turn.
    arm = np.degrees(joints[:, :5]) if unit == "degrees" else (100 * joints[:, :5] / halves).clip(-100, 100)
    return np.column_stack([arm, (100 * (joints[:, 5] - low[5]) / ((high - low) * widths)[5]).clip(0, 100)])


def main(out: tyro.conf.Positional[Path], rigs: tuple[int, ...] = tuple(range(4, 10))) -> None:
    rows = []
    for rig in rigs:
        rows.append(trial(*record_rig(out, rig), robot=None))
        print(rig, rows[-1], flush=True)
    publish("so101-rigs", summarise(rows) | {"each": dict(zip(rigs, rows, strict=True))})


if __name__ == "__main__":
    tyro.cli(main)
