"""Faults to plant in a simulated recording, each with the finding that should name it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from anyview import Dataset, DatasetWriter, Episode
from anyview.cameras.lens import zoomed
from anyview.episode import keys
from anyview.episode.corrections import with_offsets
from anyview.episode.motion import Motion
from anyview.geometry.placement import rigid
from anyview.robots.panda import PANDA

Columns = dict[str, np.ndarray]
CAMERA, OTHER = "scene", "scene2"
POSE = keys.extrinsics(CAMERA)
ALL = (0, 1, 2, 3)


@dataclass(frozen=True)
class Planted:
    name: str
    kinds: tuple[str, ...]
    """The kinds of finding that name it rightly."""
    episodes: tuple[int, ...]
    change: Callable[[Columns], None]
    """Changes one episode's arrays, in place."""
    joints: dict[int, float] = field(default_factory=dict)
    """For wrong zeros, the degrees by which each joint reads high."""


def zeros(degrees: dict[int, float], episodes: tuple[int, ...] = ALL) -> Planted:
    """Some joints read high, and the hand's pose follows from them."""

    def change(columns: Columns) -> None:
        offsets = np.radians([degrees.get(i, 0) for i in range(len(PANDA.joints))])
        motion = with_offsets(Motion(columns[keys.EE_POSE], columns[keys.JOINT_POSITIONS]), PANDA, offsets)
        columns[keys.EE_POSE], columns[keys.JOINT_POSITIONS] = motion.base_from_ee, motion.joint_positions

    return Planted("one zero" if len(degrees) == 1 else "all zeros", ("joint_zeros",), episodes, change, degrees)


def sign(joint: int) -> Planted:
    def change(columns: Columns) -> None:
        joints = columns[keys.JOINT_POSITIONS]
        columns[keys.JOINT_POSITIONS] = joints * np.where(np.arange(joints.shape[1]) == joint, -1, 1)
        columns[keys.EE_POSE] = PANDA.base_from_ee(columns[keys.JOINT_POSITIONS])

    return Planted("sign", ("robot_state",), ALL, change)


def pose_off(turn: np.ndarray, shift: np.ndarray, episodes: tuple[int, ...] = ALL) -> Planted:
    """The stored pose is turned about the camera's centre by a rotation vector, and shifted."""

    def change(columns: Columns) -> None:
        poses = columns[POSE]
        columns[POSE] = rigid(Rotation.from_rotvec(turn).as_matrix() @ poses[:, :3, :3], poses[:, :3, 3] + shift)

    return Planted("pose off", ("pose_error",), episodes, change)


def inverted() -> Planted:
    return Planted("pose inverted", ("pose_inverted",), ALL, _on([POSE], np.linalg.inv))


def no_pose() -> Planted:
    def change(columns: Columns) -> None:
        del columns[POSE]

    return Planted("no pose", ("no_calibration",), ALL, change)


def depth_scale(factor: float) -> Planted:
    return Planted("depth scale", ("depth_unit",), ALL, _on([keys.depth(CAMERA)], lambda x: x * factor))


def focal(factor: float) -> Planted:
    change = _on([keys.intrinsics(CAMERA)], lambda x: zoomed(x, np.log(factor)))
    return Planted("focal length", ("intrinsics",), ALL, change)


def late(frames: int) -> Planted:
    change = _on(_streams(CAMERA), lambda x: x[(np.arange(len(x)) - frames).clip(min=0)])
    return Planted("late", ("time_offset",), ALL, change)


def frozen(episode: int, start: int, frames: int, streams: list[str] | None = None) -> Planted:
    def stall(values: np.ndarray) -> np.ndarray:
        times = np.arange(len(values))
        return values[np.where((times >= start) & (times < start + frames), start, times)]

    return Planted("frozen", ("stream_stopped",), (episode,), _on(streams or _streams(CAMERA), stall))


def swapped(episodes: tuple[int, ...]) -> Planted:
    def change(columns: Columns) -> None:
        for first, second in zip(_streams(CAMERA), _streams(OTHER), strict=True):
            if first in columns:
                columns[first], columns[second] = columns[second], columns[first]

    return Planted("swapped", ("cameras_swapped",), episodes, change)


def read_episodes(root: Path) -> list[Columns]:
    dataset = Dataset(root)
    return [dataset.episode(i).columns() for i in range(len(dataset))]


def plant(episodes: list[Columns], root: Path, *faults: Planted, robot=PANDA) -> Path:
    """Write the episodes with these faults. The second camera is kept only for a swap."""
    both = any(fault.name == "swapped" for fault in faults)
    with DatasetWriter(root, 20, robot=robot) as writer:
        for number, columns in enumerate(episodes):
            columns = {key: x for key, x in columns.items() if both or OTHER not in key}
            for fault in (x for x in faults if number in x.episodes):
                fault.change(columns)
            writer.add(Episode.from_columns(columns, dict.fromkeys(keys.cameras_in(columns), "static")))
    return root


def _streams(camera: str) -> list[str]:
    return [keys.rgb(camera), keys.depth(camera)]


def _on(names: list[str], function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Columns], None]:
    return lambda columns: columns.update({key: function(columns[key]) for key in names if key in columns})
