"""The simulator as a Gymnasium environment: `gymnasium.make("anyview.sim.env:anyview/Lift-v0")`."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, cast

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from anyview.episode import keys
from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError, require_range
from anyview.sim.arm import RATE, STATE_NAMES, Arm
from anyview.sim.depth_noise import add_depth_noise
from anyview.sim.panda import PANDA
from anyview.sim.render import Renderer
from anyview.sim.rig import (
    CAMERA_SETS,
    EE_FROM_WRIST_CAMERA,
    Miscalibration,
    SimCamera,
    misplace,
    parse_cameras,
    require_distinct,
)
from anyview.sim.scene import build_scene, paint_backdrop, place_backdrop
from anyview.sim.settings import SimSettings
from anyview.sim.tasks import TASKS, find_task

Observation = dict[str, np.ndarray]
MISSING = "missing"
_MOST_DRAWS = 1000
_BUMP_STEPS = (8, 17)
_LOOK, _RIG = 1, 2  # Keep a lab's random draws apart.


def episode_seed(split: Literal["train", "test"], seed: int, episode: int, attempt: int = 0) -> int:
    """A different number for each combination, so that no test episode is ever a recorded one."""

    return int(split == "test") << 96 | attempt << 64 | seed << 32 | episode


class ArmEnv(gymnasium.Env[Observation, np.ndarray]):
    """An arm, a task and some cameras. Observations have the dataset's keys, and hold nothing of the objects' state.

    One seed gives the same scene whatever the cameras are. With `own_rig`, a lab keeps its cameras in one place and has
    its own colours. `reset(options={"lab": n})` moves to another lab.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": RATE}  # noqa: RUF012

    def __init__(
        self,
        task: str = "lift",
        cameras: str | Sequence[SimCamera] = "fixed",
        miscalibration: str | None = None,
        lab: int = 0,
        depth_noise: bool = False,
        render_mode: str | None = None,
        own_rig: bool = False,
        bump: str | None = None,
        actions: ActionSpace = "ee_delta",
        fixed_scene: bool = False,
        poses: int | None = None,
    ) -> None:
        self.task = find_task(task)
        cameras = parse_cameras(cameras) if isinstance(cameras, str) else cameras
        self.cameras = tuple(replace(camera, field_of_view=self.task.stand.field_of_view) for camera in cameras)
        require_distinct(self.cameras)
        require_range("The lab's number", lab, 0)
        self._reports_poses = miscalibration != MISSING
        wrong = miscalibration is not None and self._reports_poses
        self._miscalibration = Miscalibration.parse(str(miscalibration)) if wrong else None
        self._bump = None if bump is None else Miscalibration.parse_bump(bump)
        self.lab, self._depth_noise, self.render_mode = lab, depth_noise, render_mode
        self._own_rig, self._fixed_scene, self._poses = own_rig, fixed_scene, poses

        spec = build_scene(self.task.backdrop, self.task.timestep)
        self.task.add_objects(spec)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.arm = Arm(self.model, self.data, actions)
        self._renderers = [
            Renderer(self.model, x.intrinsics, x.size, not self.task.backdrop.wooden) for x in self.cameras
        ]

        def reals(*shape: int) -> spaces.Box:
            return spaces.Box(-np.inf, np.inf, shape, np.float32)

        parts: dict[str, spaces.Space] = {
            keys.STATE: reals(len(STATE_NAMES)),
            keys.EE_POSE: reals(4, 4),
            keys.JOINT_POSITIONS: reals(len(PANDA.joints)),
        }
        for camera in self.cameras:
            parts[keys.rgb(camera.name)] = spaces.Box(0, 255, (*camera.size, 3), np.uint8)
            parts[keys.depth(camera.name)] = spaces.Box(0, np.inf, camera.size, np.float32)
            parts[keys.intrinsics(camera.name)] = reals(3, 3)
            if self._reports_poses:
                parts[keys.extrinsics(camera.name)] = reals(4, 4)
        self.observation_space = cast(spaces.Space[Observation], spaces.Dict(parts))
        self.action_space = spaces.Box(self.arm.actions.low, self.arm.actions.high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.lab = (options or {}).get("lab", self.lab)
        scene_rng, camera_rng, error_rng, self._noise_rng = self.np_random.spawn(4)
        self._bump_rng = error_rng.spawn(1)[0]
        self._bump_step = self._bump_rng.integers(*_BUMP_STEPS)
        mujoco.mj_resetData(self.model, self.data)
        place_backdrop(self.model, self.data, self.task.backdrop, scene_rng, self._fixed_scene)
        if self._own_rig:
            paint_backdrop(self.model, np.random.default_rng([self.lab, _LOOK]))
        self.task.reset(self.model, self.data, scene_rng)
        self.arm.reset(scene_rng)
        mujoco.mj_kinematics(self.model, self.data)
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
            raise AnyviewError(f"An action is {len(self.arm.actions.names)} finite numbers, not {action}.")
        self.arm.act(action)
        self.steps += 1
        self.succeeded |= self.task.succeeded(self.data)
        if self._bump is not None and self.steps == self._bump_step:
            self._mounted = [self._knock(*pair, self._bump) for pair in zip(self.cameras, self._mounted, strict=True)]

    @property
    def finished(self) -> bool:
        return self.succeeded or self.steps >= self.task.step_limit

    def observe(self) -> Observation:
        observation = {
            keys.STATE: self.arm.state.astype(np.float32),
            keys.EE_POSE: self.arm.base_from_ee.astype(np.float32),
            keys.JOINT_POSITIONS: self.arm.joint_positions.astype(np.float32),
        }
        for i, camera in enumerate(self.cameras):
            rgb, depth = self._renderers[i](self.data, self.true_pose(i))
            observation[keys.rgb(camera.name)] = rgb
            observation[keys.depth(camera.name)] = (
                add_depth_noise(depth, self._noise_rng) if self._depth_noise else depth
            )
            observation[keys.intrinsics(camera.name)] = camera.intrinsics.astype(np.float32)
            if self._reports_poses:
                observation[keys.extrinsics(camera.name)] = self._in_base(camera, self._reported[i]).astype(np.float32)
        return observation

    def render(self) -> Any:
        return self._renderers[0](self.data, self.true_pose(0))[0]

    def true_pose(self, camera: int) -> np.ndarray:
        """The real base_from_camera, for scoring. A policy gets only the reported one."""
        return self._in_base(self.cameras[camera], self._mounted[camera])

    def _in_base(self, camera: SimCamera, pose: np.ndarray) -> np.ndarray:
        return self.arm.base_from_ee @ pose if camera.mount == "wrist" else pose

    def _knock(self, camera: SimCamera, pose: np.ndarray, bump: Miscalibration) -> np.ndarray:
        """As with any pose, it is drawn again if the object is out of view."""
        if camera.mount == "wrist":
            return pose
        for _ in range(_MOST_DRAWS):
            if camera.sees(self.task.landmarks(self.data), knocked := misplace(pose, bump.draw(self._bump_rng))):
                break
        return knocked

    def _place(self, camera: SimCamera, rng: np.random.Generator) -> np.ndarray:
        if camera.mount == "wrist":
            return EE_FROM_WRIST_CAMERA
        landmarks = self.task.landmarks(self.data)
        if self._own_rig or self._poses:
            number = [int(rng.integers(self._poses))] if self._poses else []
            rng = np.random.default_rng([self.lab, zlib.crc32(camera.name.encode()), _RIG, *number])
            landmarks = self.task.corners
        for _ in range(_MOST_DRAWS):
            pose = CAMERA_SETS[camera.placement].draw(self.task.centre, rng, self.task.stand)
            if camera.sees(landmarks, pose):
                return pose
        raise AnyviewError(f"Camera {camera.name!r} cannot see the task at size {camera.size}. Use a wider image.")


for _name, _task in TASKS.items():
    gymnasium.register(f"anyview/{type(_task).__name__}-v0", entry_point=f"{__name__}:ArmEnv", kwargs={"task": _name})


@lru_cache(maxsize=256)
def shared_env(task: str, cameras: tuple[SimCamera, ...], settings: SimSettings, slot: int = 0) -> ArmEnv:
    """An environment that this process keeps for reuse. Episodes that run at the same time need a `slot` each."""
    return ArmEnv(
        task,
        cameras,
        settings.miscalibration,
        settings.lab,
        settings.depth_noise,
        own_rig=settings.labs is not None,
        bump=settings.bump,
        actions=settings.actions or "ee_delta",
        fixed_scene=settings.fixed_scene,
        poses=settings.poses,
    )
