"""How importing scales, how fast it writes, and what DROID costs. Name any of: scaling, writing, droid."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import droid_like
import numpy as np
import other_arm
from lerobot.datasets import LeRobotDataset
from timing import clocked, megabytes, publish, run_command

from anyview import Dataset, DatasetWriter, Episode, Footage, calibrate, check
from anyview.cameras.lens import resize
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.sim.record import record
from anyview.sim.settings import SimSettings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import write_with_lerobot

DROID_STEPS, DROID_SIZE, DROID_EPISODES = 284, (720, 1280), 2


def imported(source, out, *options):
    result, seconds, peak = run_command("import", source, "--out", out, "--workers", 1, *options)
    count = result["episodes"]
    each = {f"{clock}_seconds_an_episode": round(x / count, 3) for clock, x in seconds.items()}
    return {"episodes": count, "peak_megabytes": peak, **each}


def scaling(folder):
    """LeRobot v3 with joints in degrees and no calibration: 50 frames of 48×64 an episode."""
    film = other_arm.film(0, 50, (48, 64))
    true, state = film.cameras["camera"], np.degrees(film.joint_positions)
    lens = {"name": "camera", "K": true.intrinsics[0].tolist(), "base_from_camera": true.base_from_camera[0].tolist()}
    (folder / "camera.json").write_text(json.dumps({"cameras": [lens]}))
    (folder / "arm.xml").write_text(other_arm.MJCF)
    options = ["--robot", folder / "arm.xml", "--joint-unit", "degrees", "--calibration", folder / "camera.json"]
    figures = {}
    for count in (100, 1000):
        with DatasetWriter(folder / "source", 30, resume=True) as writer:
            while len(writer) < count:
                writer.add(Episode({"camera": Footage(true.rgb)}, state, state))
        figures[f"{count}"] = imported(folder / "source", folder / f"{count}", *options, "--no-check")
        figures[f"{count}, with check"] = imported(folder / "source", folder / f"{count}-checked", *options)
    return figures


def by_lerobot(root, episodes):
    """With every default, which encodes the cameras' videos in parallel. The tests' builder turns that off."""
    save = LeRobotDataset.save_episode
    with patch.object(LeRobotDataset, "save_episode", lambda self, **_: save(self)):
        write_with_lerobot(root, episodes, "video")


def writing(folder, rounds=2):
    """The same frames in memory, from two 224×224 cameras, through each writer in turn.

    They make one long episode, so that what LeRobot spends on starting its encoders counts for less.
    """
    settings = SimSettings(cameras="front,wrist", episodes=5, depth_noise=True)
    record("lift", folder / "frames", settings, size=(224, 224), workers=1)
    dataset, figures = Dataset(folder / "frames"), {}
    for name, left_out in [("RGB-D", []), ("RGB", list(map(keys.depth, dataset.mounts)))]:
        parts = [dataset.episode(number).columns() for number in range(len(dataset))]
        arrays = [{key: np.concatenate([x[key] for x in parts]) for key in parts[0] if key not in left_out}]

        def ours(root, arrays=arrays):
            with DatasetWriter(root, 20) as writer:
                for columns in arrays:
                    writer.add(Episode.from_columns(columns, dataset.mounts))

        writers = {"ours": ours, "lerobot": partial(by_lerobot, episodes=arrays)}
        writers["lerobot, in one process"] = partial(write_with_lerobot, episodes=arrays, dtype="video")
        times = {side: [] for side in writers}
        for turn in range(rounds):
            for side, write in writers.items():
                times[side].append(clocked(lambda: write(folder / f"{name}-{side}-{turn}"))[1])  # noqa: B023
        figures[name] = {
            side: {f"frames_a_{x}_second": round(dataset.frame_count / np.median([t[x] for t in own])) for x in own[0]}
            | {"kilobytes_a_frame": round(1000 * megabytes(folder / f"{name}-{side}-0") / dataset.frame_count)}
            for side, own in times.items()
        }
    return figures | {"frames": dataset.frame_count}


def droid(folder):
    """Three stereo cameras of 1280×720. Errors are against the simulator's truth."""
    cv2.setNumThreads(1)
    source, fixes, out = folder / "raw", folder / "corrections", folder / "small"
    truths = [droid_like.write_episode(source / f"{i}", i, DROID_STEPS, DROID_SIZE)[1] for i in range(DROID_EPISODES)]
    droid_like.write_corrections(fixes, range(DROID_EPISODES), DROID_SIZE)
    figures = {}
    for name, root, options in [
        ("180×320", out, []),
        ("180×320, no depth", folder / "colour", ["--no-stereo"]),
        ("360×640", folder / "half", ["--size", 360, 640, "--episodes", 1]),
    ]:
        figures[name] = own = imported(source, root, "--corrections", fixes, "--no-check", *options)
        own["megabytes_an_episode"] = round(megabytes(root) / own["episodes"])
        footage = Dataset(root).episode(0, range(0, 48, 4)).cameras
        for camera, depth in ((name, x.depth) for name, x in footage.items() if x.depth is not None):
            true = np.stack([resize(x, depth.shape[1:]) for x in truths[0][camera][droid_like.IDLE :: 4][: len(depth)]])
            near = (true > 0) & (true < 1.5)
            own[f"{camera}_filled"] = round(float((depth[near] > 0).mean()), 2)
            own[f"{camera}_median_mm"] = round(1000 * float(np.median(np.abs(depth - true)[near & (depth > 0)])), 1)
    checked, seconds = clocked(lambda: check(out, workers=1))
    figures["check"] = {
        "cpu_seconds_an_episode": round(seconds["cpu"] / DROID_EPISODES, 1),
        "findings": checked["findings"],
    }
    solved, seconds = clocked(lambda: calibrate(out, workers=1))
    figures["calibrate"] = {"cpu_seconds_an_episode": round(seconds["cpu"] / DROID_EPISODES, 1), "poses": []}
    for entry in solved["cameras"]:
        pose, shown = entry["base_from_camera"] or entry["ee_from_camera"], {}
        if entry["trusted"]:
            point = np.array([0.4, 0, 0.3] if entry["base_from_camera"] else [0, 0, 0.2])
            metres, degrees = pose_error(np.array(pose), droid_like.POSES[entry["name"]], point)
            shown = {"mm": round(1000 * metres, 1), "degrees": round(degrees, 2)}
        figures["calibrate"]["poses"].append({x: entry[x] for x in ("name", "episodes", "trusted", "reason")} | shown)
    return figures


if __name__ == "__main__":
    for part in sys.argv[1:] or ["scaling", "writing", "droid"]:
        with tempfile.TemporaryDirectory() as scratch:
            publish(f"importing-{part}", {"scaling": scaling, "writing": writing, "droid": droid}[part](Path(scratch)))
