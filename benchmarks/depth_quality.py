"""Estimated depth against the simulator's own, and what a frame of it costs."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from time import process_time

import numpy as np
import tyro
from timing import publish

from anyview.calibration.recovery.rig import posed_image
from anyview.depth.plane import PlaneDepth
from anyview.depth.registry import estimate_millimetres
from anyview.depth.source import PosedImage
from anyview.depth.stereo import StereoDepth
from anyview.depth.survey import survey
from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.sim.base import episode_seed
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import run_expert
from anyview.sim.rig import parse_cameras
from anyview.sim.settings import SimSettings

Frame = dict[str, np.ndarray]
Images = dict[str, PosedImage]
SIZE, EVERY = (120, 160), 8  # One frame in so many is scored.
RAISED, ON_THE_ARM = 0.01, 0.02  # Metres: above the table, and between the true depth and the model's.
NEAR_THE_WORK = 0.3  # Metres from the workspace's centre, within which pixels are scored.


def frames_of(task: str, settings: SimSettings, split: str, size: tuple[int, int] = SIZE) -> list[list[Frame]]:
    env = make_env(task, parse_cameras(settings.cameras, size), settings)
    runs = (run_expert(env, episode_seed(split, settings.seed, i)) for i in range(settings.episodes))
    return [[{key: x[t] for key, x in run.items()} for t in range(len(run[keys.ACTION]))] for run in runs]


def images_in(frame: Frame) -> Images:
    seen = Motion(joint_positions=frame[keys.JOINT_POSITIONS][None])
    return {name: posed_image(frame, name, seen.joint_positions[0]) for name in keys.cameras_in(frame)}


def surveyed(task: str, settings: SimSettings) -> PlaneDepth:
    """From demonstrations that the `fixed` camera saw, with a robot's model that is up to 3 mm off."""
    settings = replace(settings, cameras="fixed")
    robot = make_env(task, parse_cameras("fixed", SIZE), settings).rough_robot
    episodes = frames_of(task, settings, "train")
    frames, bounds = [x for episode in episodes for x in episode], np.cumsum([0, *map(len, episodes)])
    joints, rows = np.stack([x[keys.JOINT_POSITIONS] for x in frames]), list(map(slice, bounds, bounds[1:]))
    return PlaneDepth(robot, survey(robot, joints, rows, lambda row: list(images_in(frames[row]).values())).workspace)


def score(plane: PlaneDepth, estimate: Callable[[Images], np.ndarray], frames: list[Frame]) -> dict[str, float]:
    """An object's pixel is one that is raised off the table and is not the arm's. No depth counts as wrong."""
    on_objects, on_table = [], []
    for frame in frames:
        images, true = images_in(frame), frame[keys.depth("scene")]
        image, depth = images["scene"], estimate(images)
        x, y, z = image.position[:, None, None] + image.rays * true
        near = (np.hypot(x - plane.workspace.centre[0], y - plane.workspace.centre[1]) < NEAR_THE_WORK) & (true > 0)
        errors = np.abs(depth - true) * np.linalg.norm(image.rays, axis=0)
        arm = plane.split(image).arm
        on_objects.append(errors[near & (z > RAISED) & (z < NEAR_THE_WORK / 2) & (np.abs(arm - true) > ON_THE_ARM)])
        on_table.append(errors[near & (np.abs(z) < 1e-3)])
    objects, table = np.concatenate(on_objects), np.concatenate(on_table)
    return {
        "objects_median_mm": round(1000 * float(np.median(objects)), 1),
        "objects_within_2_cm": round(float((objects < 0.02).mean()), 3),
        "table_within_1_cm": round(float((table < 0.01).mean()), 3),
    }


def accuracy(task: str, settings: SimSettings) -> dict:
    plane = surveyed(task, settings)
    frames = [x for episode in frames_of(task, settings, "test") for x in episode[::EVERY]]

    def flat(images: Images) -> np.ndarray:
        layers = plane.split(images["scene"])
        return np.where(layers.arm > 0, layers.arm, layers.plane)

    sources = {
        "flat": flat,
        "plane": lambda images: plane({"scene": images["scene"]})["scene"],
        "stereo": lambda images: StereoDepth(plane)(images)["scene"],
    }
    scores = {name: score(plane, estimate, frames) for name, estimate in sources.items()}
    return {"task": task, "world": settings.world, "frames": len(frames), "height": plane.workspace.height, **scores}


def milliseconds(size: tuple[int, int], settings: SimSettings) -> float:
    """Of CPU, for one camera's frame."""
    plane = surveyed("can", replace(settings, episodes=1))
    frames = list(map(images_in, frames_of("can", replace(settings, cameras="fixed", episodes=1), "test", size)[0]))
    estimate_millimetres(plane, frames[0])
    start = process_time()
    for images in frames:
        estimate_millimetres(plane, images)
    return round(1000 * (process_time() - start) / len(frames), 2)


def main(episodes: int = 16, seed: int = 0) -> None:
    """The workspace is surveyed from `fixed`, and the depth is scored from `wide`, in other episodes."""
    worlds = [SimSettings(cameras="wide,wide", episodes=episodes, seed=seed, world=x) for x in ("plain", "cluttered")]
    rows = [accuracy(task, world) for world, task in product(worlds, ("lift", "can"))]
    times = {f"{w}x{h}": milliseconds((h, w), worlds[1]) for h, w in [(96, 96), (480, 640)]}
    publish("depth-quality", {"accuracy": rows, "cpu_milliseconds": times})


if __name__ == "__main__":
    tyro.cli(main)
