"""The built-in simulator with two Pandas side by side. The base frame is midway between them."""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.robots.model import Pose
from anyview.robots.pairs import copies_of
from anyview.robots.panda import PANDA
from anyview.sim.arm import STATE_NAMES, Actions, ArmController, hand_state, simulate_step
from anyview.sim.base import Observation, SimEnv, Workspace
from anyview.sim.render import Renderer
from anyview.sim.rig import SimCamera
from anyview.sim.scene import build_scene, paint_backdrop, place_backdrop
from anyview.sim.settings import SimSettings
from anyview.sim.tasks.two_arm_lift import TwoArmLift

TWO_ARM_TASKS = {"two-arm-lift": TwoArmLift()}
TWO_PANDAS = copies_of("two_pandas", PANDA, {"left": Pose((0, 0.3, 0)), "right": Pose((0, -0.3, 0))})


class TwoArmEnv(SimEnv):
    """The state and an action are the left arm's and then the right's, each as one Panda has them."""

    robot = TWO_PANDAS

    def __init__(self, task: str, cameras: Sequence[SimCamera], settings: SimSettings) -> None:
        if settings.world != "plain" or settings.hardware != "ideal":
            raise AnyviewError(f"Task {task} has neither --world cluttered nor --hardware cheap. Leave them out.")
        self.task = own = TWO_ARM_TASKS[task]
        self.workspace = Workspace(own.centre, own.corners, own.stand)
        self.instruction, self.step_limit = own.instruction, own.step_limit
        spec = build_scene(own.backdrop, own.timestep, self.robot)
        own.add_objects(spec)
        self.model = spec.compile()
        self.data, space = mujoco.MjData(self.model), settings.actions or "ee_delta"
        self.arms = [ArmController(self.model, self.data, space, number) for number in range(len(self.robot.arms))]
        one, count = self.arms[0].actions, len(self.arms)
        grippers = tuple(len(one.names) * (number + 1) - 1 for number in range(count))
        self.actions = Actions(
            replace(one.spec, gripper=grippers),
            self._named(one.names),
            np.tile(one.low, count),
            np.tile(one.high, count),
        )
        self.state_names = self._named(STATE_NAMES)
        super().__init__(cameras, settings)
        self._renderers = [Renderer(self.model, x.intrinsics, x.size) for x in self.cameras]

    def act(self, action: np.ndarray) -> None:
        for arm, own in zip(self.arms, np.split(action, len(self.arms)), strict=True):
            arm.command(own)
        simulate_step(self.model, self.data)

    def express(self, delta: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [arm.express(x) for arm, x in zip(self.arms, np.split(delta, len(self.arms)), strict=True)]
        )

    def expert(self) -> np.ndarray:
        return self.task.together(self.data, self.arms)

    def senses(self) -> Observation:
        hands = np.stack([arm.base_from_ee for arm in self.arms])
        return {
            keys.STATE: hand_state(hands, [arm.opening for arm in self.arms]).ravel(),
            keys.EE_POSE: hands[0],
            keys.EE_POSES: hands,
            keys.JOINT_POSITIONS: np.concatenate([arm.joint_positions for arm in self.arms]),
        }

    def landmarks(self) -> np.ndarray:
        return self.task.landmarks(self.data)

    def _named(self, names: Sequence[str]) -> list[str]:
        return [f"{arm.name}_{name}" for arm in self.robot.arms for name in names]

    def _start(self, rng: np.random.Generator, look: np.random.Generator | None) -> None:
        mujoco.mj_resetData(self.model, self.data)
        place_backdrop(self.model, self.data, self.task.backdrop, rng, self.settings.fixed_scene)
        if look is not None:
            paint_backdrop(self.model, look)
        self.task.reset(self.model, self.data, rng)
        for arm in self.arms:
            arm.reset(rng)
        mujoco.mj_kinematics(self.model, self.data)

    def _is_success(self) -> bool:
        return self.task.succeeded(self.data)

    def _draw(self, camera: int, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self._renderers[camera](self.data, base_from_camera)

    def _own_camera(self, camera: SimCamera) -> tuple[np.ndarray, float]:
        raise AnyviewError(f"A task of two arms has no `{camera.placement}` camera. Try `fixed`.")
