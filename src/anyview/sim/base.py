"""What `record` and `eval` ask of a simulator, and the camera rig that every simulator gets."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.robots.model import Robot
from anyview.sim.arm import RATE, Actions
from anyview.sim.depth_noise import add_depth_noise
from anyview.sim.hardware import CameraTruth, RigTruth
from anyview.sim.miscalibration import Miscalibration, misplace
from anyview.sim.rig import CAMERA_SETS, SimCamera, Stand, require_distinct
from anyview.sim.rough_model import roughened
from anyview.sim.settings import MISSING, SimSettings

Observation = dict[str, np.ndarray]
_MOST_DRAWS = 1000
_BUMP_STEPS = (8, 17)
_LOOK, _RIG = 1, 2  # Keep a lab's random draws apart.
_roughened = lru_cache(maxsize=8)(roughened)


def episode_seed(split: Literal["train", "test"], seed: int, episode: int, attempt: int = 0) -> int:
    """A different number for each combination, so that no test episode is ever a recorded one."""

    return int(split == "test") << 96 | attempt << 64 | seed << 32 | episode


@dataclass(frozen=True, eq=False)
class Workspace:
    centre: np.ndarray
    """What the cameras look at."""
    corners: np.ndarray
    """The points, (n 3), that a camera must see if it is to serve every episode."""
    stand: Stand


class SimEnv(gymnasium.Env[Observation, np.ndarray], ABC):
    """A robot, a task and some cameras. Observations have the dataset's keys, and hold nothing of the objects' state.

    A simulator sets the attributes below, calls `__init__`, and supplies the abstract methods. Every pose and point is
    in the robot's base frame.
    """

    actions: Actions
    state_names: Sequence[str]
    robot: Robot
    """Its joints are those of the observed joint positions."""
    workspace: Workspace
    instruction: str
    """It may change at a reset, as may the workspace's centre."""
    step_limit: int
    robot_type: str | None = None
    """LeRobot's name for an arm that, with --webcam, reports no more than the real one does: its motors."""
    has_expert = True
    unsteadiness = 1.0
    """Scales the demonstrator's tremor and slips."""
    most_at_once = 256
    """How many of these an evaluation may keep in memory."""

    def __init__(self, cameras: Sequence[SimCamera], settings: SimSettings) -> None:
        require_distinct(cameras)
        self.cameras = tuple(replace(camera, field_of_view=self._field_of_view(camera)) for camera in cameras)
        self.settings, self.lab = settings, settings.lab
        wrong = settings.miscalibration not in (None, MISSING)
        self._miscalibration = Miscalibration.parse(str(settings.miscalibration)) if wrong else None
        self._bump = None if settings.bump is None else Miscalibration.parse_bump(settings.bump)
        self._slip = None if settings.slip is None else Miscalibration.parse_bump(settings.slip)

        def reals(*shape: int) -> spaces.Box:
            return spaces.Box(-np.inf, np.inf, shape, np.float32)

        parts: dict[str, spaces.Space] = {keys.STATE: reals(len(self.state_names))}
        if not self.is_stock:
            parts |= {keys.EE_POSE: reals(4, 4), keys.JOINT_POSITIONS: reals(len(self.robot.joints))}
        if self.robot.arms:
            parts[keys.EE_POSES] = reals(len(self.robot.arms), 4, 4)
        for camera in self.cameras:
            parts[keys.rgb(camera.name)] = spaces.Box(0, 255, (*camera.size, 3), np.uint8)
            if settings.gives_depth:
                parts[keys.depth(camera.name)] = spaces.Box(0, np.inf, camera.size, np.float32)
            if settings.gives_intrinsics:
                parts[keys.intrinsics(camera.name)] = reals(3, 3)
            if settings.gives_poses:
                parts[keys.extrinsics(camera.name)] = reals(4, 4)
        self.observation_space = cast(spaces.Space[Observation], spaces.Dict(parts))
        self.action_space = spaces.Box(self.actions.low, self.actions.high)

    @abstractmethod
    def _start(self, rng: np.random.Generator, look: np.random.Generator | None) -> None:
        """Lay out a new scene from `rng` alone. `look` is the lab's, for a simulator that gives labs their colours."""

    @abstractmethod
    def act(self, action: np.ndarray) -> None:
        """Run the physics for one action, which is not counted among the episode's steps."""

    @abstractmethod
    def express(self, delta: np.ndarray) -> np.ndarray:
        """The action that moves the hand by (metres, rotation vector) in the base's axes; a positive 7th closes it."""

    @abstractmethod
    def senses(self) -> Observation:
        """The state, the end effector's pose and the joint positions, under their dataset keys."""

    @abstractmethod
    def landmarks(self) -> np.ndarray:
        """The points, (n 3), that a camera must see now."""

    @abstractmethod
    def _is_success(self) -> bool: ...

    @abstractmethod
    def _draw(self, camera: int, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Colour, (h w 3) uint8, and z-depth, (h w) float32 metres with 0 for none. Unwanted depth may be None."""

    @abstractmethod
    def _own_camera(self, camera: SimCamera) -> tuple[np.ndarray, float]:
        """For a `wrist` or `own` camera: its pose in what holds it, and its vertical field of view in degrees."""

    def expert(self) -> np.ndarray:
        """The scripted demonstrator's next move, as `express` takes it. It alone may read the objects' poses."""
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.lab = (options or {}).get("lab", self.lab)
        scene_rng, camera_rng, error_rng, self._noise_rng = self.np_random.spawn(4)
        self._bump_rng = error_rng.spawn(1)[0]
        self._bump_step = round(self._bump_rng.integers(*_BUMP_STEPS) * max(self.actions.spec.rate / RATE, 1))
        self._start(scene_rng, np.random.default_rng([self.lab, _LOOK]) if self.settings.labs else None)
        self.steps, self.succeeded = 0, False

        # Each camera's pose in what holds it, the base or the hand: as it is, and as it is reported.
        self._mounted = [self._place(camera, camera_rng) for camera in self.cameras]
        self._reported = list(self._mounted)
        if self._miscalibration is not None:
            for i, camera in enumerate(self.cameras):
                lab_rng = np.random.default_rng([self.lab, zlib.crc32(camera.name.encode())])
                error = self._miscalibration.draw(lab_rng if self._miscalibration.per_lab else error_rng)
                self._reported[i] = misplace(self._mounted[i], error)
        return self.observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.advance(action)
        truncated = self.finished and not self.succeeded
        return self.observe(), float(self.succeeded), self.succeeded, truncated, {"is_success": self.succeeded}

    def advance(self, action: np.ndarray) -> None:
        """`step` without the pictures, for the middle of an action chunk."""
        if np.shape(action) != self.action_space.shape or not np.isfinite(action).all():
            raise AnyviewError(f"An action is {len(self.actions.names)} finite numbers, not {action}.")
        self.act(action)
        self.steps += 1
        self.succeeded |= self._is_success()
        if self.steps == self._bump_step:
            self._mounted = [self._knock(*pair) for pair in zip(self.cameras, self._mounted, strict=True)]

    @property
    def is_stock(self) -> bool:
        """Whether it gives only what `lerobot-record` stores of a real arm."""
        return self.robot_type is not None and self.settings.webcam

    @property
    def finished(self) -> bool:
        return self.succeeded or self.steps >= self.step_limit

    def readings(self) -> Observation:
        """Return an observation without its cameras."""
        senses = self.senses()
        return {key: senses[key].astype(np.float32) for key in ([keys.STATE] if self.is_stock else senses)}

    def observe(self) -> Observation:
        observation = self.readings()
        for i, camera in enumerate(self.cameras):
            rgb, depth = self._capture(i)
            observation[keys.rgb(camera.name)] = rgb
            if self.settings.gives_depth and depth is not None:
                observation[keys.depth(camera.name)] = (
                    add_depth_noise(depth, self._noise_rng) if self.settings.depth_noise else depth
                )
            if self.settings.gives_intrinsics:
                observation[keys.intrinsics(camera.name)] = camera.intrinsics.astype(np.float32)
            if self.settings.gives_poses:
                observation[keys.extrinsics(camera.name)] = self._in_base(camera, self._reported[i]).astype(np.float32)
        return observation

    def render(self) -> Any:
        return self._draw(0, self.true_pose(0))[0]

    def true_pose(self, camera: int) -> np.ndarray:
        """The real base_from_camera, for scoring. A policy gets only the reported one."""
        return self._in_base(self.cameras[camera], self._mounted[camera])

    @property
    def rig_truth(self) -> RigTruth:
        """The cameras and the arm as they really are now, for scoring."""
        cameras = {
            x.name: CameraTruth(self.true_pose(i), x.intrinsics, np.pad(x.distortion, (0, 3)), x.latency)
            for i, x in enumerate(self.cameras)
        }
        return RigTruth(cameras, *self._arm_truth())

    @property
    def rough_robot(self) -> Robot:
        """The model for calibration: its shapes are off by up to 3 mm from those that are drawn."""
        return _roughened(self.robot)

    def close_videos(self) -> dict[str, bytes]:
        """End the episode's videos, if its colour came through any, and return each camera's as an MP4 file."""
        return {}

    def _arm_truth(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The joints' offsets, their true positions, and the true base_from_ee."""
        senses = self.senses()
        return np.zeros(len(self.robot.joints)), senses[keys.JOINT_POSITIONS], senses[keys.EE_POSE]

    def _capture(self, camera: int) -> tuple[np.ndarray, np.ndarray | None]:
        """What the camera delivers now."""
        return self._draw(camera, self.true_pose(camera))

    def _in_base(self, camera: SimCamera, pose: np.ndarray) -> np.ndarray:
        """From the frame of what holds the camera."""
        return self.senses()[keys.EE_POSE] @ pose if camera.mount == "wrist" else pose

    def _field_of_view(self, camera: SimCamera) -> float:
        return self.workspace.stand.field_of_view if camera.placement in CAMERA_SETS else self._own_camera(camera)[1]

    def _knock(self, camera: SimCamera, pose: np.ndarray) -> np.ndarray:
        """As with any pose, it is drawn again if the object is out of view."""
        if (bump := self._slip if camera.mount == "wrist" else self._bump) is None:
            return pose
        if camera.mount == "wrist":
            return misplace(pose, bump.draw(self._bump_rng))
        for _ in range(_MOST_DRAWS):
            knocked = misplace(pose, bump.draw(self._bump_rng))
            if camera.sees(self.landmarks(), self._in_base(camera, knocked)):
                break
        return knocked

    def _place(self, camera: SimCamera, rng: np.random.Generator) -> np.ndarray:
        if camera.placement not in CAMERA_SETS:
            return self._own_camera(camera)[0]
        landmarks, poses = self.landmarks(), self.settings.poses
        if self.settings.labs or poses:
            number = [int(rng.integers(poses))] if poses else []
            rng = np.random.default_rng([self.lab, zlib.crc32(camera.name.encode()), _RIG, *number])
            landmarks = self.workspace.corners
        for _ in range(_MOST_DRAWS):
            pose = CAMERA_SETS[camera.placement].draw(self.workspace.centre, rng, self.workspace.stand)
            if camera.sees(landmarks, pose):
                return pose
        raise AnyviewError(f"Camera {camera.name!r} cannot see the task at size {camera.size}. Use a wider image.")
