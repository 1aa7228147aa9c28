"""The built-in simulator as a Gymnasium environment: `gymnasium.make("anyview.sim.env:anyview/Lift-v0")`."""

from collections.abc import Sequence

import gymnasium
import mujoco
import numpy as np

from anyview.episode import keys
from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError
from anyview.sim.arm import RATE, STATE_NAMES, Arm
from anyview.sim.base import Observation, SimEnv, Workspace, episode_seed
from anyview.sim.panda import PANDA
from anyview.sim.render import Renderer
from anyview.sim.rig import EE_FROM_WRIST_CAMERA, OWN, WRIST_FIELD_OF_VIEW, SimCamera, parse_cameras
from anyview.sim.scene import build_scene, paint_backdrop, place_backdrop
from anyview.sim.settings import SimSettings
from anyview.sim.tasks import TASKS, find_task

__all__ = ["ArmEnv", "episode_seed"]


class ArmEnv(SimEnv):
    """An arm, a task and some cameras. Observations have the dataset's keys, and hold nothing of the objects' state.

    One seed gives the same scene whatever the cameras are. With `own_rig`, a lab keeps its cameras in one place and has
    its own colours. `reset(options={"lab": n})` moves to another lab.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": RATE}  # noqa: RUF012
    robot, state_names = PANDA, STATE_NAMES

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
    ) -> None:
        self.task, self.render_mode = find_task(task), render_mode
        self.workspace = Workspace(self.task.centre, self.task.corners, self.task.stand)
        self.instruction, self.step_limit = self.task.instruction, self.task.step_limit
        self.unsteadiness = self.task.unsteadiness

        spec = build_scene(self.task.backdrop, self.task.timestep)
        self.task.add_objects(spec)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.arm = Arm(self.model, self.data, actions)
        self.actions = self.arm.actions
        settings = SimSettings(
            miscalibration=miscalibration,
            lab=lab,
            depth_noise=depth_noise,
            labs=1 if own_rig else None,
            bump=bump,
            fixed_scene=fixed_scene,
            poses=poses,
            no_depth=no_depth,
            webcam=webcam,
        )
        super().__init__(parse_cameras(cameras) if isinstance(cameras, str) else cameras, settings)
        self._renderers = [
            Renderer(self.model, x.intrinsics, x.size, not self.task.backdrop.wooden) for x in self.cameras
        ]

    def act(self, action: np.ndarray) -> None:
        self.arm.act(action)

    def express(self, delta: np.ndarray) -> np.ndarray:
        return self.arm.express(delta)

    def expert(self) -> np.ndarray:
        return self.task.expert(self.data, self.arm)

    def senses(self) -> Observation:
        arm = self.arm
        return {keys.STATE: arm.state, keys.EE_POSE: arm.base_from_ee, keys.JOINT_POSITIONS: arm.joint_positions}

    def landmarks(self) -> np.ndarray:
        return self.task.landmarks(self.data)

    def _start(self, rng: np.random.Generator, look: np.random.Generator | None) -> None:
        mujoco.mj_resetData(self.model, self.data)
        place_backdrop(self.model, self.data, self.task.backdrop, rng, self.settings.fixed_scene)
        if look is not None:
            paint_backdrop(self.model, look)
        self.task.reset(self.model, self.data, rng)
        self.arm.reset(rng)
        mujoco.mj_kinematics(self.model, self.data)

    def _is_success(self) -> bool:
        return self.task.succeeded(self.data)

    def _draw(self, camera: int, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._renderers[camera](self.data, base_from_camera)

    def _own_camera(self, camera: SimCamera) -> tuple[np.ndarray, float]:
        if camera.placement == OWN:
            raise AnyviewError(f"Only an outside simulator's task has `{OWN}` cameras. Try `fixed`.")
        return EE_FROM_WRIST_CAMERA, WRIST_FIELD_OF_VIEW


def make(task: str, cameras: Sequence[SimCamera], settings: SimSettings) -> ArmEnv:
    names = ("lab", "depth_noise", "bump", "fixed_scene", "poses", "no_depth", "webcam")
    same = {name: getattr(settings, name) for name in names}
    actions = settings.actions or "ee_delta"
    return ArmEnv(task, cameras, settings.miscalibration, own_rig=settings.labs is not None, actions=actions, **same)


for _name, _task in TASKS.items():
    gymnasium.register(f"anyview/{type(_task).__name__}-v0", entry_point=f"{__name__}:ArmEnv", kwargs={"task": _name})
