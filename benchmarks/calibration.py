"""Self-calibration against the truth, with depth noise. Each episode is solved alone, with no first guess.

Times are CPU times. Run it with OMP_NUM_THREADS=1 for those of one core.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import other_arm
import tyro
from timing import publish

from anyview import Tracker, calibrate
from anyview.calibration.icp.bodies import model_body
from anyview.calibration.icp.frames import DepthFrames, shrink
from anyview.calibration.icp.gripper import learn_gripper
from anyview.calibration.icp.wrist import locate_wrist
from anyview.calibration.segments import keyframes, locate_segments
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.robots.panda import PANDA
from anyview.robots.registry import read_robot
from anyview.sim.demonstrate import demonstrate
from anyview.sim.env import ArmEnv, episode_seed
from anyview.sim.rig import EE_FROM_WRIST_CAMERA
from anyview.sim.rough_model import roughened


def sightings_of(episode):
    (footage,) = episode.cameras.values()
    return DepthFrames(*shrink(footage.depth, footage.intrinsics[0]), episode.motion)


def errors_of(pose, true, grippers):
    """Millimetres at the gripper, averaged over its path, and degrees."""
    return np.mean([pose_error(pose, true, gripper) for gripper in grippers], axis=0) * (1000, 1)


def solve(episodes, bodies):
    errors, seconds = [], []
    for episode, body in zip(episodes, bodies, strict=True):
        start = time.process_time()
        pieces = locate_segments(body, sightings_of(episode), 0)
        seconds.append(time.process_time() - start)
        if all(piece.estimate.trusted for piece in pieces):
            true, path = next(iter(episode.cameras.values())).base_from_camera[0], episode.motion.gripper()
            errors.append(np.max([errors_of(x.estimate.pose, true, path[x.frames]) for x in pieces], axis=0))
    errors = np.array(errors)
    return {
        "episodes": len(episodes),
        "trusted": len(errors),
        "median_mm_degrees": np.median(errors, axis=0).round(3).tolist(),
        "worst_mm_degrees": errors.max(0).round(3).tolist(),
        "trusted_over_2_cm_or_2_degrees": int((errors > (20, 2)).any(1).sum()),
        "mean_seconds": round(float(np.mean(seconds)), 3),
    }


def with_model(episodes, robot):
    """Every ten episodes get another wrong model."""
    return solve(episodes, (model_body(roughened(robot, i // 10)) for i in range(len(episodes))))


def with_hand_alone(episodes):
    start = time.process_time()
    hand = learn_gripper([keyframes(sightings_of(x)) for x in episodes[:24]])
    return {"learning_seconds": round(time.process_time() - start, 1), **solve(episodes, [hand] * len(episodes))}


def on_wrist(episodes, true):
    start, estimate = time.process_time(), locate_wrist([keyframes(sightings_of(x)) for x in episodes])
    error = errors_of(estimate.pose, true, [true[:3, 3]]).round(3).tolist()
    seconds = round(time.process_time() - start, 1)
    return {"episodes": len(episodes), "trusted": estimate.trusted, "mm_degrees": error, "seconds": seconds}


def tracking(episodes, bump, seed=0):
    """Every frame of the expert's episodes, from a pose that is wrong by 10° and 5 cm."""
    env = ArmEnv(cameras="front", depth_noise=True, miscalibration="episode:10,5", bump=bump)
    robot, ends, milliseconds = roughened(PANDA), [], {"locked": [], "locking": []}
    for episode in range(episodes):
        observation, tracker = env.reset(seed=episode_seed("test", seed, episode))[0], Tracker(robot, "scene")
        locked = False
        while not env.finished:
            start = time.process_time()
            lock = tracker.update(observation)
            steady, locked = locked and not lock.moved, lock.trusted
            milliseconds["locked" if steady else "locking"].append(1000 * (time.process_time() - start))
            observation = env.step(env.task.expert(env.data, env.arm))[0]
        error = errors_of(lock.base_from_camera, env.true_pose(0), [observation[keys.EE_POSE][:3, 3]])
        ends += [error] * lock.trusted
    return {
        "episodes": episodes,
        "trusted_at_the_end": len(ends),
        "median_mm_degrees": np.median(ends, axis=0).round(3).tolist(),
        "worst_mm_degrees": np.max(ends, axis=0).round(3).tolist(),
        **{
            f"{state}_frames_and_median_mean_most_ms": [len(ms), *np.round([np.median(ms), np.mean(ms), max(ms)], 2)]
            for state, ms in milliseconds.items()
        },
    }


def real(path):
    with np.load(path) as file, tempfile.TemporaryDirectory() as folder:
        np.savez(
            f"{folder}/blind.npz", **{x: file[x] for x in ("rgb", "depth_mm", "K", "base_from_ee", "joint_origins")}
        )
        (found,) = calibrate(f"{folder}/blind.npz")["cameras"]
        each = [
            errors_of(np.array(found["base_from_camera"]), file["base_from_camera"], [x])
            for x in file["base_from_ee"][:, :3, 3]
        ]
    figures = {"mean_mm_degrees": np.mean(each, axis=0), "worst_mm_degrees": np.max(each, axis=0)}
    return {"trusted": found["trusted"], **{name: x.round(2).tolist() for name, x in figures.items()}}


def main(episodes: int = 200, recordings: tuple[Path, ...] = ()) -> None:
    """`recordings` are .npz files of a real arm, with a reference pose."""
    env, wrist_env = (ArmEnv(cameras=cameras, depth_noise=True) for cameras in ("wide", "wrist"))
    panda, others = [demonstrate(env, 0, i) for i in range(episodes)], [other_arm.film(i) for i in range(episodes // 4)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "arm.xml").write_text(other_arm.MJCF)
        six_axes = read_robot(Path(folder, "arm.xml"))
    figures = {
        "model": with_model(panda, PANDA),
        "end effector alone": with_hand_alone([replace(x, joint_positions=None) for x in panda]),
        "other arm, model": with_model(others, six_axes),
        "other arm, end effector alone": with_hand_alone(others),
        "wrist, lift": on_wrist([demonstrate(wrist_env, 0, i) for i in range(24)], EE_FROM_WRIST_CAMERA),
        "wrist, other arm": on_wrist([other_arm.film(0, wrist=True)], other_arm.EE_FROM_WRIST_CAMERA),
        "tracking": tracking(episodes // 4, None),
        "tracking, bumped by 10° and 10 cm": tracking(episodes // 4, "10,10"),
        **{path.stem: real(path) for path in recordings},
    }
    publish("calibration", figures)


if __name__ == "__main__":
    tyro.cli(main)
