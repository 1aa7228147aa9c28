"""A LeRobot robot whose observations have the dataset's keys, geometry included."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

from anyview.calibration.lens import resize
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.episode import Episode
from anyview.errors import AnyviewError, require_range
from anyview.importers.given import Given, mounts_with
from anyview.importers.joints import read_joints
from anyview.importers.robots import read_robot
from anyview.importers.settings import ImportSettings
from anyview.serving.optics import Optics, settled_files
from anyview.serving.realsense import read_device
from anyview.serving.settings import settings_from
from anyview.sim.rough_model import without_meshes
from anyview.store.writer import DatasetWriter

log = logging.getLogger(__name__)

_OPTIONS = (
    "robot", "joint_unit", "motors", "joint_signs", "joint_offsets", "end_effector",
    "calibration", "axes", "direction", "mount", "rectified", "wrist", "size",
)  # fmt: skip


class CalibratedRobot:
    """Wraps a connected robot. It adds intrinsics, aligned depth, the cameras' poses, and the joints and hand in SI.

    `options` are those of `anyview import` that describe a robot and its cameras. The state and the actions stay in the
    robot's own units, as `lerobot-record` stores them.
    """

    def __init__(self, device: Any, fps: int = 30, **options: Any) -> None:
        require_range("fps", fps, 1, 1000)
        self.device, self.fps, self._settings = device, fps, settings_from(ImportSettings, options, _OPTIONS)
        if not device.is_connected:
            raise AnyviewError(
                "Connect the robot before wrapping it, so that its cameras can be asked for their lenses."
            )
        features, settings = device.observation_features, self._settings
        self.names = {
            keys.STATE: [name for name, kind in features.items() if kind is float],
            keys.ACTION: list(device.action_features),
        }
        cameras = [name for name, shape in features.items() if isinstance(shape, tuple) and shape[2:] == (3,)]
        if not cameras:
            raise AnyviewError(f"The robot has no colour camera. It reports: {', '.join(features)}.")
        given, self._metres = settled_files(settings, cameras), dict.fromkeys(cameras, 0.001)
        self._drivers = getattr(device, "cameras", {})
        for name in cameras:
            if hasattr(self._drivers.get(name), "rs_profile"):
                (own, self._metres[name]), file = read_device(name, self._drivers[name]), given.get(name, Given())
                given[name] = replace(own, lens=file.lens or own.lens, poses=file.poses, mount=file.mount)
        self.mounts = mounts_with(dict.fromkeys(cameras, "static"), given, settings)
        self._given, self._optics = given, Optics(given, raw_depth=True)

        model = None if settings.robot is None else read_robot(settings.robot)
        first = {key: np.array([x]) for key, x in self._read().items() if not key.endswith(keys.DEPTH_SUFFIX)}
        self._joints = read_joints(Episode.from_columns(first, self.mounts), self.names, model, settings)
        self.robot = None
        if model is not None and self._joints is not None:
            cut = model.first_joints(len(self._joints.entries))
            self.robot = replace(cut, end_effector=settings.end_effector or cut.end_effector)
        elif any(file.poses and file.mount == "wrist" for file in given.values()):
            raise AnyviewError("A wrist camera's pose needs the hand's, so give the robot's URDF as `robot`.")

    def observe(self) -> dict[str, np.ndarray]:
        observation = self._read()
        if (joints := self._joints) is not None:
            positions = observation[keys.STATE][joints.entries] * joints.scale + joints.offset
            observation[keys.JOINT_POSITIONS] = positions.astype(np.float32)
            if self.robot is not None:
                observation[keys.EE_POSE] = self.robot.base_from_ee(positions).astype(np.float32)
        return self._optics(observation)

    def act(self, action: np.ndarray) -> None:
        names = self.names[keys.ACTION]
        if np.shape(action) != (len(names),) or not np.isfinite(action).all():
            raise AnyviewError(f"An action is finite numbers for {', '.join(names)}, not {action}.")
        self.device.send_action(dict(zip(names, map(float, action), strict=True)))

    def run(self, policy: Any, seconds: float, task: str = "") -> None:
        """One episode of a loaded or a remote policy."""
        policy.reset()
        for _ in self._ticks(seconds):
            self.act(policy(self.observe() | {keys.TASK: task}))

    def record(
        self,
        out: str | Path,
        teleoperator: Any,
        task: str,
        episodes: int,
        seconds: float,
        prepare: Callable[[], object] = lambda: input("Set the scene up, then press Enter. "),
        resume: bool = False,
    ) -> None:
        """Fill the dataset at `out` up to `episodes`. `lerobot-record` cannot, since it stores no matrices."""
        names = self.names[keys.ACTION]
        gripper = tuple(entry for entry, name in enumerate(names) if "gripper" in name.lower())
        motors = all(name.endswith(".pos") and name in self.names[keys.STATE] for name in names)
        spec = ActionSpec("joint_absolute", "joints", self.fps, gripper) if motors else None
        robot = None if self.robot is None else without_meshes(self.robot)
        with DatasetWriter(out, self.fps, spec, robot, self.names, resume=resume) as writer:
            for _ in trange(len(writer), episodes, desc="Recording", disable=None):
                prepare()
                frames = []
                for _ in self._ticks(seconds):
                    observation, command = self.observe(), teleoperator.get_action()
                    if lacking := [name for name in names if name not in command]:
                        raise AnyviewError(
                            f"The teleoperator gives {', '.join(command)}, but not {', '.join(lacking)}."
                        )
                    self.act(action := np.array([command[name] for name in names], np.float32))
                    frames.append(observation | {keys.ACTION: action})
                columns = {key: np.stack([frame[key] for frame in frames]) for key in frames[0]}
                writer.add(Episode.from_columns(columns, self.mounts, task))

    def _read(self) -> dict[str, np.ndarray]:
        """The robot's own observation under the dataset's keys, at the wanted size and with depth in metres."""
        raw = self.device.get_observation()
        observation = {keys.STATE: np.array([raw[name] for name in self.names[keys.STATE]], np.float32)}
        for name in self.mounts:
            rgb, depth = raw[name], raw.get(name + keys.DEPTH_SUFFIX)
            backwards = getattr(self._drivers.get(name), "color_mode", "rgb") == "bgr"
            size = self._settings.size or rgb.shape[:2]
            observation[keys.rgb(name)] = resize(np.ascontiguousarray(rgb[..., ::-1] if backwards else rgb), size)
            if (
                (lens := self._given.get(name, Given()).lens) is not None
                and lens.size is None
                and size != rgb.shape[:2]
            ):
                self._given[name] = replace(self._given[name], lens=lens.at_size(rgb.shape[:2]))
            if depth is not None:
                height, width = np.rint(np.multiply(depth.shape[:2], size) / rgb.shape[:2]).astype(int).tolist()
                unit = 1.0 if depth.dtype.kind == "f" else self._metres[name]
                metres = resize(depth.reshape(depth.shape[:2]), (height, width)).astype(np.float32) * np.float32(unit)
                observation[keys.depth(name)] = np.nan_to_num(metres, posinf=0, neginf=0)
        return observation

    def _ticks(self, seconds: float) -> Iterator[None]:
        """A step that is late is not made up for, which would jerk the arm."""
        require_range("seconds", seconds, 1 / self.fps, 10**6)
        steps, late = round(seconds * self.fps), 0
        for _ in range(steps):
            due = time.perf_counter() + 1 / self.fps
            yield
            late += (spare := due - time.perf_counter()) < 0
            time.sleep(max(spare, 0))
        if late > steps / 10:
            log.warning(
                "%d of %d steps took over 1/%d s. Lower `fps`, or give a smaller `size`.", late, steps, self.fps
            )
