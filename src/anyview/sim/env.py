"""The built-in simulator as a Gymnasium environment: `gymnasium.make("anyview.sim.env:anyview/Lift-v0")`."""

from collections import deque
from collections.abc import Sequence

import gymnasium
import mujoco
import numpy as np

from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError
from anyview.robots.model import Robot
from anyview.robots.panda import PANDA
from anyview.sim import so101
from anyview.sim.arm import RATE, ArmController
from anyview.sim.base import Observation, SimEnv, Workspace, episode_seed
from anyview.sim.cheap_arm import CheapArm
from anyview.sim.hardware import LATENCY, cheap_camera, joint_offsets, recalibration
from anyview.sim.lens import camera_rays
from anyview.sim.render import Renderer
from anyview.sim.rig import EE_FROM_WRIST_CAMERA, OWN, WRIST_FIELD_OF_VIEW, SimCamera, parse_cameras
from anyview.sim.scene import build_scene, paint_backdrop, place_backdrop
from anyview.sim.settings import ArmName, Hardware, SimSettings, WorldKind
from anyview.sim.tasks import TASKS, find_task
from anyview.sim.video import VideoStream

__all__ = ["ArmEnv", "episode_seed"]


class ArmEnv(SimEnv):
    """An arm, a task and some cameras. Observations have the dataset's keys, and hold nothing of the objects' state.

    One seed gives the same scene whatever the cameras are. With `own_rig`, a lab keeps its cameras in one place and has
    its own colours. `reset(options={"lab": n})` moves to another lab.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": RATE}  # noqa: RUF012
    robot = PANDA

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
        no_depth: bool = False,
        webcam: bool = False,
        world: WorldKind = "plain",
        hardware: Hardware = "ideal",
        settings: SimSettings | None = None,
        arm: ArmName = "panda",
    ) -> None:
        """Take the options of `anyview record` one by one, or whole as `settings`, which then count alone."""
        settings = settings or SimSettings(
            miscalibration=miscalibration,
            lab=lab,
            depth_noise=depth_noise,
            labs=1 if own_rig else None,
            bump=bump,
            actions=actions,
            fixed_scene=fixed_scene,
            poses=poses,
            no_depth=no_depth,
            webcam=webcam,
            world=world,
            hardware=hardware,
            arm=arm,
        )
        cheap = settings.hardware == "cheap"
        small, self.render_mode = settings.arm == so101.NAME, render_mode
        self.task = so101.scaled_task(task) if small else find_task(task)
        self.workspace = Workspace(self.task.centre, self.task.corners, self.task.stand)
        self.instruction, self.step_limit = self.task.instruction, self.task.step_limit
        self.unsteadiness = self.task.unsteadiness

        spec = so101.build_scene(self.task) if small else build_scene(self.task.backdrop, self.task.timestep)
        self.task.add_objects(spec)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.arm: ArmController | so101.So101Controller
        if small:
            self.arm = so101.So101Controller(self.model, self.data, task, settings.actions, has_play=cheap)
            self.robot, self.robot_type = self.arm.robot, so101.ROBOT_TYPE
        else:
            kind = CheapArm if cheap or settings.recalibrated else ArmController
            self.arm = kind(self.model, self.data, settings.actions or "ee_delta")
        self.actions, self.state_names = self.arm.actions, self.arm.state_names
        self.metadata = self.metadata | {"render_fps": self.actions.spec.rate}
        super().__init__(parse_cameras(cameras) if isinstance(cameras, str) else cameras, settings)
        self._ideal_cameras = self.cameras
        self._renderers: list[Renderer] = []
        self._videos: dict[str, VideoStream] = {}
        # The joints and the cameras' poses before each of the last few actions, for pictures that come late.
        self._past: deque[tuple[np.ndarray, list[np.ndarray]]] = deque(maxlen=LATENCY[1])
        self._earlier = mujoco.MjData(self.model) if cheap else None
        self.cluttered = None
        if settings.world == "cluttered":  # Numba and the meshes take seconds to load.
            from anyview.robots.catalogue import load_robot
            from anyview.sim.cluttered.world import ClutteredWorld

            self.robot, side = load_robot(settings.arm), max((max(x.size) for x in self.cameras), default=0)
            self.cluttered = ClutteredWorld(self.model, self.task, self.robot, side, settings.gives_depth)
        self._equip()

    def act(self, action: np.ndarray) -> None:
        if self._earlier is not None:
            self._past.append((self.data.qpos.copy(), [self.true_pose(i) for i in range(len(self.cameras))]))
        self.arm.act(action)

    def express(self, delta: np.ndarray) -> np.ndarray:
        return self.arm.express(delta)

    def expert(self) -> np.ndarray:
        return self.arm.by_eye(self.task.expert(self.data, self.arm))

    def senses(self) -> Observation:
        return self.arm.senses()

    def landmarks(self) -> np.ndarray:
        return self.task.landmarks(self.data)

    def true_pose(self, camera: int) -> np.ndarray:
        pose = self._mounted[camera]
        return self.arm.base_from_fingertips @ pose if self.cameras[camera].mount == "wrist" else pose

    @property
    def rough_robot(self) -> Robot:
        # The cluttered world draws the model wrong instead, so that the catalogue's own is the rough one.
        return super().rough_robot if self.cluttered is None and self.robot_type is None else self.robot

    def close_videos(self) -> dict[str, bytes]:
        videos, self._videos = self._videos, {}
        return {name: video.close() for name, video in videos.items()}

    def _arm_truth(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offsets = np.pad(self.arm.offsets, (0, len(self.robot.joints) - len(self.arm.offsets)))
        return offsets, self.arm.joint_positions, self.arm.base_from_fingertips

    def _equip(self) -> None:
        """Take the lab's own hardware, if it is cheap."""
        before, self.arm.offsets = self.cameras, np.zeros_like(self.arm.offsets)
        if self.settings.hardware == "cheap":
            self.arm.offsets = joint_offsets(self.lab)[: len(self.arm.offsets)]
            self.cameras = tuple(cheap_camera(x, self.lab, self.settings.gives_intrinsics) for x in self._ideal_cameras)
        if self.cluttered is None and (self.cameras != before or not self._renderers):
            tiled = not self.task.backdrop.wooden
            self._renderers = [
                Renderer(self.model, x.intrinsics, x.size, tiled, camera_rays(x) if any(x.distortion) else None)
                for x in self.cameras
            ]

    def _start(self, rng: np.random.Generator, look: np.random.Generator | None) -> None:
        self._equip()
        if self.settings.recalibrated:
            self.arm.offsets += recalibration(self.settings.recalibrated, len(self.arm.offsets), rng.spawn(1)[0])
        self._past.clear()
        self.close_videos()
        mujoco.mj_resetData(self.model, self.data)
        place_backdrop(self.model, self.data, self.task.backdrop, rng, self.settings.fixed_scene)
        if look is not None:
            paint_backdrop(self.model, look)
        self.task.reset(self.model, self.data, rng)
        self.arm.reset(rng)
        mujoco.mj_kinematics(self.model, self.data)
        if self.cluttered is not None:
            self.cluttered.furnish(self.data, self.lab, rng, look, self.settings.fixed_scene)

    def _is_success(self) -> bool:
        return self.task.succeeded(self.data)

    def _capture(self, camera: int) -> tuple[np.ndarray, np.ndarray | None]:
        if self._earlier is None:
            return super()._capture(camera)
        own, data, pose = self.cameras[camera], self.data, self.true_pose(camera)
        if self._past:  # Before the episode, everything stood still.
            data, (joints, poses) = self._earlier, self._past[-min(own.latency, len(self._past))]
            data.qpos, data.mocap_pos, data.mocap_quat = joints, self.data.mocap_pos, self.data.mocap_quat
            mujoco.mj_kinematics(self.model, data)
            pose = poses[camera]
        rgb, depth = self._draw(camera, pose, data)
        if own.name not in self._videos:
            self._videos[own.name] = VideoStream(own.size, round(self.actions.spec.rate), self._noise_rng.spawn(1)[0])
        return self._videos[own.name](rgb), depth

    def _draw(
        self, camera: int, base_from_camera: np.ndarray, data: mujoco.MjData | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self.cluttered is not None:
            return self.cluttered.draw(data or self.data, self.cameras[camera], base_from_camera)
        return self._renderers[camera](data or self.data, base_from_camera)

    def _own_camera(self, camera: SimCamera) -> tuple[np.ndarray, float]:
        if camera.placement == OWN:
            raise AnyviewError(f"Only an outside simulator's task has `{OWN}` cameras. Try `fixed`.")
        return EE_FROM_WRIST_CAMERA if self.robot_type is None else so101.EE_FROM_WRIST_CAMERA, WRIST_FIELD_OF_VIEW


for _name, _task in TASKS.items():
    gymnasium.register(f"anyview/{type(_task).__name__}-v0", entry_point=f"{__name__}:ArmEnv", kwargs={"task": _name})
