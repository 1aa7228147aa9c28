"""Learn from a calibrated dataset what tracking from colour needs: how the arm and the fingers look."""

from collections.abc import Iterator, Sequence

import numpy as np

from anyview.calibration.icp.frames import diverse_frames
from anyview.calibration.live.appearance import Appearance
from anyview.calibration.live.fingers import Fingers, learn_fingers
from anyview.calibration.live.learning import learn_appearance
from anyview.calibration.recovery.dataset import PreparedDataset, has_calibration
from anyview.depth.grasps import find_grasps
from anyview.depth.source import PosedImage
from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.episode.sampling import evenly
from anyview.robots.model import Robot

_FRAMES, _LEAST_FRAMES = 40, 12  # That are looked at for one camera, or for one opening of the hand.
_OPENINGS, _STEPS = 3, 24  # How many of the hand's openings are learned, of so many that its travel is cut into.
_CANDIDATES = 1000


def appearances_in(view: PreparedDataset, cameras: Sequence[str]) -> dict[str, Appearance]:
    """Return how the arm looks to each of these cameras that is fixed, has a pose and measures no depth."""
    found = {}
    for name in cameras if (robot := _robot_of(view)) is not None else ():
        measures = view.source.stored.has_depth(name) and name not in view.rig.estimated
        if view.mounts[name] == "static" and not measures and has_calibration(view, name):
            assert robot is not None
            found[name] = learn_appearance(robot, [image for _, _, image in sampled_images(view, name)])
    return {name: x for name, x in found.items() if x is not None}


def sampled_images(view: PreparedDataset, camera: str) -> Iterator[tuple[int, int, PosedImage]]:
    """Yield pictures with a trusted pose from all over the dataset, each after its episode and frame."""
    rows = view.trusted_rows([camera])
    for episode, frames in _by_episode(view, rows[evenly(len(rows), _FRAMES)]):
        for frame, moment in zip(frames, view.posed_images([camera], episode, frames), strict=True):
            if np.isfinite(moment[camera].base_from_camera).all() and np.isfinite(moment[camera].joint_positions).all():
                yield episode, frame, moment[camera]


def fingers_in(view: PreparedDataset, cameras: Sequence[str]) -> dict[str, Fingers]:
    """Return where the fingers are in the picture of each of these cameras that rides on a hand and shows them."""
    found, robot = {}, _robot_of(view)
    for name in (x for x in cameras if view.mounts[x] == "wrist" and robot is not None):
        assert robot is not None
        arms, joints = robot.each_arm(), view.columns[keys.JOINT_POSITIONS]
        arm = arms[robot.arm_carrying(name)]
        if not np.isfinite(joints).all() or (grasps := find_grasps(arm, joints)) is None:
            continue
        opening, pictures = joints[:, grasps.grip.joint], {}
        step = float(np.ptp(opening)) / _STEPS
        levels, steady = np.rint(opening / step), np.abs(opening - np.roll(opening, 3)) < step
        values, counts = np.unique(levels[steady], return_counts=True)
        for level in values[np.argsort(-counts)[: min(_OPENINGS, (counts >= _LEAST_FRAMES).sum())]]:
            rows = np.flatnonzero(steady & (levels == level))
            rows = rows[evenly(len(rows), _CANDIDATES)]
            rows = np.sort(rows[diverse_frames(Motion(arm.base_from_ee(joints[rows])), _FRAMES)])
            own = [view.images(keys.rgb(name), *part) for part in _by_episode(view, rows)]
            if len(rows) >= _LEAST_FRAMES:
                pictures[float(level * step)] = np.concatenate(own)
        found[name] = learn_fingers(grasps.grip.joint, step, pictures)
    return {name: x for name, x in found.items() if x is not None}


def _robot_of(view: PreparedDataset) -> Robot | None:
    robot = view.calibration.robot
    drawable = robot is not None and keys.JOINT_POSITIONS in view.columns and any(x.shapes for x in robot.links)
    return robot if drawable else None


def _by_episode(view: PreparedDataset, rows: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    episodes = view.episode_of(rows)
    return ((x, (rows[episodes == x] - view.bounds[x]).tolist()) for x in np.unique(episodes).tolist())
