"""A LeRobot robot whose observations have the dataset's keys, geometry included."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anyview.cameras.camera import CameraCalibration
from anyview.cameras.files import in_robots_frames, mounts_with, settled_files
from anyview.cameras.lens import resize
from anyview.cameras.live import LiveCameras
from anyview.cameras.realsense import read_device
from anyview.episode import keys
from anyview.episode.episode import Episode
from anyview.errors import AnyviewError, require_range
from anyview.importers.joints import read_joints
from anyview.importers.settings import ImportSettings
from anyview.robots.fingertips import recorded_part
from anyview.robots.registry import read_robot
from anyview.runtime.commentary import Commentary
from anyview.runtime.drive import LAST_ACTION
from anyview.runtime.motors import hardware_limits, places_of
from anyview.runtime.recording import Events, Recorder, keyboard, ticks
from anyview.runtime.safety.guarded import Guarded
from anyview.runtime.safety.limiter import Limiter
from anyview.runtime.safety.limits import Limits
from anyview.runtime.settings import settings_from
from anyview.store.writer import DatasetWriter

_PAUSE = 0.2  # Seconds without a command, after which the arm may be somewhere else.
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
        """`fps` is for recording, and for a policy that does not know its own rate."""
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
                (own, self._metres[name]), file = (
                    read_device(name, self._drivers[name]),
                    given.get(name, CameraCalibration()),
                )
                placed = {x: getattr(file, x) for x in ("poses", "mount", "parent", "joint_offsets")}
                given[name] = replace(own, lens=file.lens or own.lens, **placed)
        self.mounts = mounts_with(dict.fromkeys(cameras, "static"), given, settings)
        self._given = given

        model = None if settings.robot is None else read_robot(settings.robot)
        first = {key: np.array([x]) for key, x in self._read().items() if not key.endswith(keys.DEPTH_SUFFIX)}
        self._joints = read_joints(Episode.from_columns(first, self.mounts), self.names, model, settings)
        self.robot = None
        if model is not None and self._joints is not None:
            self.robot = recorded_part(model, len(self._joints.entries), settings.end_effector)
        elif any(file.poses and file.mount == "wrist" for file in given.values()):
            raise AnyviewError("A wrist camera's pose needs the hand's, so give the robot's URDF as `robot`.")
        self._given = in_robots_frames(self._given, self.robot)
        self._cameras = LiveCameras(self._given, self.robot, raw_depth=True)
        in_degrees = getattr(getattr(device, "config", None), "use_degrees", None)
        stated = "normalised" if settings.joint_unit == "limits" else settings.joint_unit
        unit = stated if in_degrees is None else "degrees" if in_degrees else "normalised"
        if stated not in (None, unit):
            raise AnyviewError(f"joint_unit is {settings.joint_unit}, but the robot has use_degrees={in_degrees}.")
        self._limits = hardware_limits(
            self.names[keys.ACTION], self.names[keys.STATE], fps, unit, self.robot, self._joints
        )
        self._sent: np.ndarray | None = None
        self._sent_at = 0.0

    def observe(self) -> dict[str, np.ndarray]:
        observation = self._read()
        if (joints := self._joints) is not None:
            positions = observation[keys.STATE][joints.entries] * joints.scale + joints.offset
            observation[keys.JOINT_POSITIONS] = positions.astype(np.float32)
            if self.robot is not None:
                observation[keys.EE_POSE] = self.robot.base_from_ee(positions).astype(np.float32)
                if self.robot.arms and self.robot.placed:
                    observation[keys.EE_POSES] = self.robot.base_from_hands(positions).astype(np.float32)
        return self._cameras(observation)

    def act(self, action: np.ndarray) -> None:
        """Send a command in the robot's own order, kept within the model's joint limits and a motor's top speed."""
        self._send_within(self._limits, action)

    def run(self, policy: Any, seconds: float, task: str = "") -> dict[str, Any]:
        """Run one episode of a loaded or a remote policy, at its own rate and with its motors matched by name.

        Returns the number of `steps` and of `held_steps`, and the `longest_step_ms`.
        """
        limits = policy.limits if isinstance(policy, Guarded) else None
        state, action, rate = self._match(limits)
        policy.reset()
        self._read_steadily(limits, state)
        commentary, steps, longest = Commentary(), 0, 0.0
        for _ in ticks(seconds, rate):
            began = time.perf_counter()
            observation = self.observe()
            if self.robot is not None and limits is not None and limits.hand != self.robot.end_effector:
                links = self.robot.base_from_links(observation[keys.JOINT_POSITIONS])
                observation[keys.EE_POSE] = links.get(limits.hand or "", observation[keys.EE_POSE]).astype(np.float32)
            command = policy(observation | {keys.STATE: observation[keys.STATE][state], keys.TASK: task})
            if limits is not None:
                commentary.tell(policy.status)
                command = np.asarray(command)[np.argsort(action)]
            if limits is not None and np.isfinite(limits.action.high).all():
                self._send(command)
            else:  # With no statistics in a checkpoint, only the robot's own limits are known.
                self.act(command)
            steps, longest = steps + 1, max(longest, time.perf_counter() - began)
        return {"steps": steps, "held_steps": commentary.held_steps, "longest_step_ms": 1000 * longest}

    def record(
        self,
        out: str | Path,
        teleoperator: Any,
        task: str,
        episodes: int,
        seconds: float,
        prepare: Callable[[], object] | None = None,
        resume: bool = False,
        events: Events | None = None,
    ) -> None:
        """Fill the dataset at `out` up to `episodes`. `lerobot-record` cannot, since it stores no matrices.

        The arm follows the teleoperator throughout, also while `prepare` runs before each episode. `events` has the
        flags `exit_early`, `rerecord_episode` and `stop_recording`. With neither, the keyboard does both jobs.
        """
        names = self.names[keys.ACTION]
        spec, endless = self._limits.drive.spec, np.full(len(names), np.inf)
        # A person may know the arm's reach better than its model does.
        limits = replace(self._limits, action=replace(self._limits.action, low=-endless, high=endless))
        # Such a pose holds only with the file's joint zeros, and the joints are recorded as they are read.
        unsure = {
            keys.extrinsics(name)
            for name, file in self._given.items()
            if any(x for x, _ in file.joint_offsets.values())
        }

        def observe() -> dict[str, np.ndarray]:
            return {key: x for key, x in self.observe().items() if key not in unsure}

        def follow() -> dict[str, np.ndarray]:
            command = teleoperator.get_action()
            if lacking := [name for name in names if name not in command]:
                raise AnyviewError(f"The teleoperator gives {', '.join(command)}, but not {', '.join(lacking)}.")
            return {keys.ACTION: self._send_within(limits, np.array([command[name] for name in names]))}

        with ExitStack() as stack:
            writer = stack.enter_context(DatasetWriter(out, self.fps, spec, self.robot, self.names, resume=resume))
            writer.require_fit(observe() | {keys.ACTION: np.zeros(len(names), np.float32)}, self.mounts)
            if prepare is None:
                pressed, prepare = stack.enter_context(keyboard())
                events = pressed if events is None else events
            recorder = Recorder(writer, self.mounts, observe, follow, self.fps)
            recorder.record(task, episodes, seconds, prepare, {} if events is None else events)

    def _match(self, limits: Limits | None) -> tuple[list[int], list[int], float]:
        """Where the policy's state and action are among the robot's, and the rate to run it at."""
        states, actions = self.names[keys.STATE], self.names[keys.ACTION]
        if limits is None:
            return list(range(len(states))), list(range(len(actions))), self.fps
        action = places_of(limits.action.names, actions, "action")
        if sorted(action) != list(range(len(actions))) or len(action) != limits.drive.size:
            raise AnyviewError(f"The policy drives {limits.drive.size} motors, but the robot has {', '.join(actions)}.")
        if None not in (limits.unit, self._limits.unit) and limits.unit != self._limits.unit:
            raise AnyviewError(
                f"The policy's motors are in {limits.unit} units and the robot's in {self._limits.unit}. "
                "Set the robot's use_degrees as it was for the demonstrations."
            )
        rate = limits.rate or self.fps
        return places_of(() if limits.state is None else limits.state.names, states, "state"), action, rate

    def _read_steadily(self, limits: Limits | None, order: list[int]) -> None:
        """Refuse to start from motors whose readings jump while the arm stands still."""
        readings = [self._read()[keys.STATE] for _ in range(2)]
        bounds = None if limits is None else limits.state
        most = bounds.step if bounds is not None and len(bounds.step) == len(order) else np.inf
        if (bad := np.abs(np.subtract(*readings))[order] > most).any():
            name = self.names[keys.STATE][order[int(bad.argmax())]]
            raise AnyviewError(f"{name} gave two very different readings in a row. Check that motor.")
        self._sent = None

    def _send_within(self, limits: Limits, action: np.ndarray) -> np.ndarray:
        """The speed counts from the last command, or after a pause from where the arm stands."""
        limiter, recent = Limiter(limits), time.monotonic() - self._sent_at < _PAUSE
        limiter.read({LAST_ACTION: self._sent} if recent and self._sent is not None else self._read())
        return self._send(limiter.limit(action))

    def _send(self, action: np.ndarray) -> np.ndarray:
        self.device.send_action(dict(zip(self.names[keys.ACTION], map(float, action), strict=True)))
        self._sent, self._sent_at = action, time.monotonic()
        return action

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
                (lens := self._given.get(name, CameraCalibration()).lens) is not None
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
