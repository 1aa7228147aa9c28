"""Joint zeros, latency and depth scale from depth, on simulated rigs with cheap hardware and on ideal ones.

A cheap rig's depth is also wrong by up to 3%. Each is solved with the terms fitted, and with them held at their ideal.
The model's shapes are off by 3 mm. Times are CPU times.
"""

import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tyro
from timing import publish

from anyview import DatasetWriter
from anyview.calibration.calibrate import calibrate_source
from anyview.calibration.methods import arm_depth, wrist_depth
from anyview.calibration.terms.adjustment import Adjustment
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source
from anyview.robots.panda import PANDA
from anyview.sim.demonstrate import demonstrate
from anyview.sim.env import ArmEnv
from anyview.sim.rig import EE_FROM_WRIST_CAMERA
from anyview.sim.rough_model import bare, roughened

TASKS = ("lift", "can", "push")
METHODS = ("model", "hand", "wrist")


def record_rig(folder, rig, hardware, wrist, episodes=6):
    """Return the dataset's folder and the truth about it."""
    root, cameras = folder / f"{hardware}-{'wrist' if wrist else 'fixed'}-{rig}", "wrist" if wrist else "wide"
    if not (answers := root.with_suffix(".json")).exists():
        env = ArmEnv(TASKS[rig % 3], cameras, lab=rig, depth_noise=True, own_rig=True, hardware=hardware)
        scale = np.random.default_rng(rig).uniform(0.97, 1.03) if hardware == "cheap" else 1.0
        with DatasetWriter(root, 20) as writer:
            for episode in (demonstrate(env, rig, i) for i in range(episodes)):
                ((name, footage),) = episode.cameras.items()
                footage = replace(footage, depth=footage.depth * scale, base_from_camera=None)
                writer.add(replace(episode, cameras={name: footage}))
        camera, offsets = env.rig_truth.cameras[name], env.rig_truth.joint_offsets
        pose = EE_FROM_WRIST_CAMERA if wrist else camera.base_from_camera
        answers.write_text(json.dumps([pose.tolist(), offsets.tolist(), camera.latency, scale]))
    return root, [np.array(x) for x in json.loads(answers.read_text())]


def solve(root, truth, method, rig):
    """One rig's errors. The first joint's zero, and a wrist camera's last, cannot be seen and go into the true pose."""
    source, start = Source(root, robot=roughened(PANDA, rig) if method == "model" else bare(PANDA)), time.process_time()
    found, (pose, offsets, latency, scale) = calibrate_source(source, workers=1), truth
    ((_, camera),), joints = found.cameras.items(), source.whole_motion.joint_positions
    trusted = [group for group in camera.groups if group.estimate.trusted]
    frames = [sum(len(segment.frames) for segment in group.segments) for group in trusted]
    errors = {"trusted": sum(frames) / len(joints), "seconds": time.process_time() - start}
    if not trusted:
        return errors
    estimate, hands = trusted[int(np.argmax(frames))].estimate, PANDA.base_from_ee(joints + offsets)
    hidden = np.eye(len(offsets))[6 if method == "wrist" else 0] * offsets
    if method == "wrist":
        pose = np.linalg.inv(PANDA.base_from_ee(0 * hidden)) @ PANDA.base_from_ee(hidden) @ pose
        metres, degrees = pose_error(estimate.pose, pose, pose[:3, 3])
        errors["fingertips_mm"] = 1000 * pose_error(estimate.pose, pose, np.zeros(3))[0]
    else:
        seen = np.linalg.inv(estimate.pose) @ found.true_motion(source.whole_motion).base_from_ee
        errors["fingertips_mm"] = 1000 * np.linalg.norm((seen - np.linalg.inv(pose) @ hands)[:, :3, 3], axis=1).mean()
        pose = PANDA.base_from_ee(0 * hidden) @ np.linalg.inv(PANDA.base_from_ee(hidden)) @ pose
        metres, degrees = pose_error(estimate.pose, pose, source.whole_motion.gripper().mean(0))
    errors |= {"pose_mm": 1000 * metres, "pose_degrees": degrees, "stated_mm": 1000 * estimate.uncertainty[0]}
    errors["pose_over_stated"] = max(np.divide((metres, degrees), estimate.uncertainty))
    errors["latency_frames"] = abs((camera.latency.value if camera.latency else 0) - latency)
    errors["scale_percent"] = 100 * abs((camera.depth_scale.value if camera.depth_scale else 1) - scale)
    if found.joint_offsets is not None:
        misses = (found.joint_offsets.values - offsets)[np.isfinite(found.joint_offsets.std)]
        errors["zeros_degrees"] = np.degrees(np.abs(misses).mean())
        errors["zeros_over_stated"] = np.nanmax(np.abs(found.joint_offsets.values - offsets) / found.joint_offsets.std)
    return {name: float(x) for name, x in errors.items()}


def summarise(rigs):
    names = dict.fromkeys(name for rig in rigs for name in rig if name != "trusted")
    figures = {name: [rig[name] for rig in rigs if name in rig] for name in names}
    return {
        "rigs": len(rigs),
        "frames_trusted": round(float(np.mean([rig["trusted"] for rig in rigs])), 3),
        **{f"{name}_median_worst": np.round([np.median(x), max(x)], 2).tolist() for name, x in figures.items()},
    }


def held(ideal, *_):
    return Adjustment(ideal)


def main(rigs: int = 4, folder: Path | None = None) -> None:
    """`folder` keeps the recordings. Rigs from 100 on were used for tuning."""
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for method, hardware in ((x, y) for x in METHODS for y in ("cheap", "ideal")):
            recorded = [record_rig(folder or Path(scratch), rig, hardware, method == "wrist") for rig in range(rigs)]
            figures[f"{method}, {hardware}"] = summarise([solve(*x, method, i) for i, x in enumerate(recorded)])
            with patch.object(arm_depth, "adjust", held), patch.object(wrist_depth, "adjust", held):
                unfitted = [solve(*x, method, i) for i, x in enumerate(recorded)]
            figures[f"{method}, {hardware}, terms held"] = summarise(unfitted)
    publish("rig-terms", figures)


if __name__ == "__main__":
    tyro.cli(main)
