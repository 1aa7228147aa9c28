"""Calibrate stock LeRobot datasets of an ALOHA and of two SO-101s, drawn from their meshes in the cluttered world.

    python benchmarks/two_arm_rigs.py OUT

The camera is a cheap one that stands anywhere in front. Without depth, each wrist has one too. The SO-101s' zeros
are off as in `so101_rigs.py`, and the second stands anywhere beside the first. Errors are distances at the
fingertips, between where the calibration and where the truth put them in the camera's frame.
"""

import json
import shutil
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import mujoco
import numpy as np
import tyro
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares
from timing import publish

from anyview.calibration.calibrate import run_calibration
from anyview.cameras.settings import SourceSettings
from anyview.episode import keys
from anyview.episode.units import as_millimetres
from anyview.robots.catalogue import CATALOGUE, Gripper, load_robot
from anyview.robots.fingertips import hand_of
from anyview.robots.mjcf import add_robot
from anyview.robots.model import Pose, Robot
from anyview.sim.cluttered.world import ClutteredWorld
from anyview.sim.depth_noise import add_depth_noise
from anyview.sim.hardware import cheap_camera
from anyview.sim.rig import EE_FROM_WRIST_CAMERA, CameraSet, SimCamera
from anyview.sim.rough_model import bare
from anyview.sim.tasks.task import BOX, RED, Task, add_loose, box_corners, put

FPS = 30
_SENSOR_NOISE = 2.5  # Grey levels.
_WRIST_SIZE = (96, 128)
_CUBES = ("left", "right")


@dataclass(frozen=True)
class Kind:
    robot_type: str
    camera: str
    wrist: str
    """A wrist camera's name, about its arm's."""
    cameras: CameraSet
    centre: tuple[float, float, float]
    rest: tuple[float, ...]
    """One arm's joints, without its fingers'."""
    fingers: tuple[float, float]
    """Their joints' position when they hold a cube, and when they are open."""
    reach: float
    """Metres from an arm's base to where it works."""
    most_offsets: tuple[float, ...]
    """Degrees, for one arm's joints."""


KINDS = {
    "bi_so101": Kind(
        "bi_so_follower", "top", "{}_wrist", CameraSet((-50, 50), (25, 55), (0.65, 0.9), jitter=0.03),
        (0.2, -0.18, 0.0), tuple(np.radians([0, -95, 90, 65, 0])), (0.1, 0.7), 0.22, (5, 5, 7, 5, 20),
    ),
    "aloha": Kind(
        "aloha", "cam_high", "cam_{}_wrist", CameraSet((60, 120), (25, 55), (1.0, 1.3), jitter=0.04), (0.0, 0.0, 0.0),
        (0, -0.96, 1.16, 0, -0.3, 0), (0.015, 0.04), 0.33, (0,) * 6,
    ),
}  # fmt: skip


def record_rig(
    out: Path, name: str, rig: int, depth: bool, episodes: int = 4, size: tuple[int, int] = (480, 640), every: int = 1
) -> tuple[Path, dict[str, np.ndarray]]:
    """Record a rig, unless that is done already, and return its dataset and its truth. It keeps `every` n-th frame."""
    folder = out / f"{name}-{'depth' if depth else 'colour'}-{rig}"
    if not (answers := folder.with_suffix(".npz")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        np.savez(answers, **_record(folder, name, rig, depth, episodes, size, every))
    return folder, dict(np.load(answers))


def _record(folder: Path, name: str, rig: int, depth: bool, episodes: int, size: tuple[int, int], every: int) -> dict:
    from lerobot.datasets import LeRobotDataset

    rng, kind, robot = np.random.default_rng([rig, 202]), KINDS[name], load_robot(name)
    if not robot.placed:
        place = rng.uniform((-0.05, -0.42, 0), (0.05, -0.3, 0))
        robot = robot.with_bases({"right": Pose(tuple(place), (0, 0, rng.uniform(-0.2, 0.5)))})
    camera = cheap_camera(SimCamera(kind.camera, "wide", size, field_of_view=45), rig, rectified=depth)
    base_from_camera = kind.cameras.draw(np.add(kind.centre, (0, 0, 0.1)), rng)
    offsets = np.zeros(len(robot.joints))
    for own in robot.arm_joints():
        offsets[own] = rng.uniform(-1, 1, len(own)) * np.radians(kind.most_offsets)
    task, model = _task(kind), _model(robot)
    data, world = mujoco.MjData(model), ClutteredWorld(model, task, robot, max(size), depth)

    names = [f"{x.name}.pos" if name != "aloha" else x.name for x in CATALOGUE[name].motors]
    motors = {"dtype": "float32", "shape": (len(names),), "names": names}
    video = {"dtype": "video", "shape": (*size, 3), "names": ["height", "width", "channels"]}
    features = {keys.ACTION: motors, keys.STATE: motors, keys.rgb(camera.name): video}
    if depth:
        features[keys.depth(camera.name)] = video | {"shape": (*size, 1), "info": {"is_depth_map": True}}
    wrists = [] if depth else [SimCamera(kind.wrist.format(x.name), "wrist", _WRIST_SIZE) for x in robot.arms]
    features |= {keys.rgb(x.name): video | {"shape": (*x.size, 3)} for x in wrists}
    dataset, shown = LeRobotDataset.create(f"local/{name}", FPS // every, features, folder, kind.robot_type), []
    for _ in range(episodes):
        joints, cubes = _demonstration(robot, kind, rng)
        state = _readings(robot, joints - offsets).astype(np.float32)
        for t in range(0, len(joints), every):
            data.qpos[: joints.shape[1]] = joints[seen := max(t - camera.latency, 0)]
            for cube, centre in zip(_CUBES, cubes[seen], strict=True):
                put(data, cube, centre)
            mujoco.mj_kinematics(model, data)
            if t == 0:
                world.furnish(data, rig, rng, np.random.default_rng(rig), fixed=True)
            rgb, metres = world.draw(data, camera, base_from_camera)
            rgb = (rgb + _SENSOR_NOISE * rng.standard_normal(rgb.shape, np.float32)).clip(0, 255).astype(np.uint8)
            frame = {keys.STATE: state[t], keys.ACTION: state[min(t + 3, len(state) - 1)], keys.rgb(camera.name): rgb}
            if depth:
                frame[keys.depth(camera.name)] = as_millimetres(add_depth_noise(metres, rng))[..., None]
            for wrist, hand in zip(wrists, robot.base_from_hands(joints[seen]), strict=False):
                frame[keys.rgb(wrist.name)] = world.draw(data, wrist, hand @ EE_FROM_WRIST_CAMERA)[0]
            dataset.add_frame(frame | {"task": "Move the red cubes."})
        dataset.save_episode(parallel_encoding=False)
        shown.append(joints[::every])
    dataset.finalize()
    (fx, _, cx), (_, fy, cy) = camera.intrinsics[:2]
    lens = {"fx": fx, "fy": fy, "ppx": cx, "ppy": cy, "height": size[0], "width": size[1]}
    folder.with_suffix(".json").write_text(json.dumps(lens))
    links = robot.base_from_links(joints := np.concatenate(shown))
    mounts = [next(links[x.name][0] for x in arm.chain() if x.shapes) for arm in robot.each_arm()]
    return {
        "base_from_camera": base_from_camera,
        "hands": robot.base_from_hands(joints)[..., 3],
        "bases": np.array(mounts),
    }


def _task(kind: Kind) -> Task:
    task = Task()
    task.centre, task.watched = np.array(kind.centre), _CUBES
    task.corners = task.centre + box_corners((-0.25, 0.25), (-0.3, 0.3), 0.0125)
    return task


def _model(robot: Robot) -> mujoco.MjModel:
    spec = mujoco.MjSpec()
    spec.compiler.boundmass = spec.compiler.boundinertia = 1e-3
    add_robot(spec, bare(robot))[robot.end_effector].add_site(name="ee")
    for cube in _CUBES:
        add_loose(spec, cube, BOX, 0.0125, RED)
    return spec.compile()


def _demonstration(robot: Robot, kind: Kind, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each arm, in its own time, carries a cube from one place to another. Returns the joints and the cubes."""
    frames, cubes = np.arange(7 * FPS), []
    joints = np.zeros((len(frames), len(robot.joints)))
    for arm, own in zip(robot.each_arm(), robot.arm_joints(), strict=True):
        base = next(x for x in arm.chain() if x.shapes)
        fingers = [i for i, x in enumerate(robot.joints) if i not in own and x.name in hand_of(arm)]
        around = rng.uniform((0.8, -0.5, 0), (1.2, 0.5, 0), (2, 3)) * kind.reach
        start, goal = np.c_[around, np.ones(2)] @ robot.base_from_links(joints[0])[base.name][:3].T * (1, 1, 0) + (
            0,
            0,
            0.0125,
        )
        up, roll, (shut, wide) = (
            np.array([0, 0, rng.uniform(0.3, 0.5) * kind.reach]),
            rng.uniform(-0.8, 0.8),
            kind.fingers,
        )
        stops = [(start + up, wide), (start, wide), (start, shut), (start + up, shut)]
        stops += [(goal + up, shut), (goal, shut), (goal, wide), (goal + up, wide)]
        rest = [*kind.rest, shut]
        poses = [rest, rest, *([*_reach(arm, own, point, roll), jaw] for point, jaw in stops), rest]
        times = np.cumsum(np.array([0, 0.5, 1.6, 0.8, 0.5, 0.7, 1.0, 0.7, 0.4, 0.5, 1.4]) * rng.uniform(0.6, 1.4, 11))
        times *= len(frames) / times[-1]
        path = PchipInterpolator(times, poses)(frames)
        joints[:, own] = path[:, :-1] + gaussian_filter1d(rng.normal(0, 0.05, (len(frames), len(own))), 6, axis=0)
        joints[:, fingers] = path[:, -1:]
        cubes.append(arm.base_from_ee(joints)[frames.clip(int(times[4]), int(times[7])), :3, 3])
    return joints, np.stack(cubes, axis=1)


def _reach(arm: Robot, own: list[int], point: np.ndarray, roll: float) -> np.ndarray:
    """IK for fingertips at a point, and pointing about down."""

    def errors(turns: np.ndarray) -> np.ndarray:
        joints = np.zeros(len(arm.joints))
        joints[own] = [*turns, roll]
        hand = arm.base_from_ee(joints)
        return np.concatenate([hand[:3, 3] - point, 0.02 * (hand[:3, 2] - (0, 0, -1)), 1e-3 * turns])

    return np.append(least_squares(errors, np.append(np.zeros(len(own) - 2), 1), bounds=(-1.6, 1.6)).x, roll)


def _readings(robot: Robot, joints: np.ndarray) -> np.ndarray:
    """What LeRobot records: an SO-101's degrees and 0 to 100, or an ALOHA's radians and 0 to 1."""
    columns, names = [], [x.joint_name for x in robot.joints]
    for motor in CATALOGUE[robot.name].motors:
        if isinstance(motor, Gripper):
            (joint, closed, opened), (_, most) = motor.joints[0], motor.readings[0]
            columns.append(most * (joints[:, names.index(joint)] - closed) / (opened - closed))
        else:
            columns.append(joints[:, names.index(motor.joint)] * (1 if robot.name == "aloha" else np.degrees(1)))
    return np.stack(columns, axis=1)


def trial(folder: Path, truth: dict[str, np.ndarray], depth: bool, out: Path | None = None) -> dict:
    """Calibrate with nothing but the dataset, and with depth its camera's intrinsics. Returns millimetres."""
    start = time.process_time()
    settings = SourceSettings(calibration=(str(folder.with_suffix(".json")),) if depth else ())
    done = run_calibration(folder, settings, None, None, False, out, 1)
    found, (_, group) = (
        done.calibration,
        max(
            ((name, x) for name, x in done.calibration.groups() if "wrist" not in name),
            key=lambda x: len(x[1].segments),
        ),
    )
    row = {
        "robot": found.robot.name,
        "trusted": not any(x for name, x in done.result["untrusted"].items() if "wrist" not in name),
        "reason": group.estimate.reason,
        "mounts": {name: x.mount for name, x in found.cameras.items()},
    }
    if group.estimate.pose is not None:
        camera_from_base, true = np.linalg.inv(group.estimate.pose), np.linalg.inv(truth["base_from_camera"])
        joints = found.true_motion(done.source.whole_motion).joint_positions
        hands, links = found.robot.base_from_hands(joints)[..., 3], found.robot.base_from_links(joints[0])
        misses = np.linalg.norm(hands @ camera_from_base.T - truth["hands"] @ true.T, axis=2)
        first, second = (next(links[x.name] for x in arm.chain() if x.shapes) for arm in found.robot.each_arm())
        # An error in a first joint's zero turns its base, so the bases are compared as the camera sees them.
        apart = (second - first)[:, 3] @ camera_from_base.T - (truth["bases"][1] - truth["bases"][0])[:, 3] @ true.T
        row |= {
            "fingertips_mm": (1000 * np.median(misses, axis=0)).round(1).tolist(),
            "second_base_mm": round(1000 * float(np.linalg.norm(apart)), 1),
        }
    return row | {"cpu_seconds": round(time.process_time() - start, 1)}


def main(
    out: tyro.conf.Positional[Path],
    rigs: tuple[int, ...] = (10, 11),
    robots: tuple[str, ...] = tuple(KINDS),
    depths: tuple[bool, ...] = (False, True),
) -> None:
    rows = {}
    for name, depth, rig in product(robots, depths, rigs):
        folder, truth = record_rig(out, name, rig, depth)
        if not (kept := folder.with_name(f"{folder.name}-result.json")).exists():
            kept.write_text(json.dumps(trial(folder, truth, depth)))
        rows[folder.name] = json.loads(kept.read_text())
        print(folder.name, rows[folder.name], flush=True)
    publish("two-arm-rigs", rows)


if __name__ == "__main__":
    tyro.cli(main)
