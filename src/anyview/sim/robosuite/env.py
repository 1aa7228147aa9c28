"""A running robosuite environment behind anyview's cameras."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.errors import AnyviewError
from anyview.sim.arm import OPEN, Actions
from anyview.sim.rig import SimCamera
from anyview.sim.robosuite import launch
from anyview.sim.robosuite.controls import Controls
from anyview.sim.robosuite.filmed import FilmedScene
from anyview.sim.robosuite.scene import Scene
from anyview.sim.robosuite.spec import FILE_SUFFIXES, EnvSpec
from anyview.sim.settings import SimSettings
from anyview.sim.tasks.lift import SPREAD, Lift, pick_up

WIDE_LIFT = "WideLift"
"""robosuite's Lift, with the cube anywhere in the built-in task's 0.4 m square and not in its own of 6 cm."""
_LIBERO_FALL = 10  # Steps. Its objects start above the table.
_FOLLOWED = 0.27  # The share of a step's command that robosuite's usual controller covers in that step.


class RobosuiteEnv(FilmedScene):
    """`name` is an environment's, or that of a file of its demonstrations, which gives the robot and options too."""

    most_at_once = 4  # Each holds its own copy of the meshes and textures.

    def __init__(self, name: str, cameras: Sequence[SimCamera], settings: SimSettings) -> None:
        from_file = name.lower().endswith(FILE_SUFFIXES)
        named = EnvSpec("Lift" if name == WIDE_LIFT else name)
        self._recipe = recipe = EnvSpec.read(Path(name).expanduser()) if from_file else named
        self.inner = launch.launch(recipe)
        """robosuite's own environment."""
        if name == WIDE_LIFT:
            self.inner.placement_initializer.x_range = self.inner.placement_initializer.y_range = (-SPREAD, SPREAD)
        self._start(np.random.default_rng(0), None)
        self.robot = self.scene.robot

        low, high = self.inner.action_spec
        self._controls = Controls.of(self._as_running(), len(low), gripper=self._gripper_entries())
        if settings.actions not in (None, "ee_delta"):
            raise AnyviewError(f"robosuite:{name} takes its own controller's actions, not {settings.actions}.")
        spec = self._controls.spec or ActionSpec("joint_delta", "joints", recipe.rate)  # No policy's spec matches it.
        bounds = (self._controls.to_ours(x, np.eye(4)).astype(np.float32) for x in (low, high))
        self.actions = Actions(spec, self._controls.names, *bounds)

        panda = self.inner.robots[0].name == "Panda" and len(self.scene.finger_positions) == 2
        self.has_expert = recipe.name == "Lift" and panda and self._controls.spec is not None
        self.smooth = from_file or not self.has_expert
        own_lift = self.has_expert and not from_file
        self.step_limit = Lift.step_limit if own_lift else self.inner.horizon
        super().__init__(cameras, settings)

    def act(self, action: np.ndarray) -> None:
        self.inner.step(self._controls.to_theirs(np.asarray(action, float), self.scene.world_from_base))
        self.scene.pose()

    def express(self, delta: np.ndarray) -> np.ndarray:
        if self._controls.spec is None:
            raise AnyviewError("Only robosuite's OSC_POSE controller, on one arm, can be told to move the hand.")
        action = np.zeros(len(self.actions.names))
        action[:6], action[list(self.actions.spec.gripper)] = delta[:6] / _FOLLOWED, delta[6]
        return action.clip(self.actions.low, self.actions.high)

    def expert(self) -> np.ndarray:
        hand, cube = self.senses()[keys.EE_POSE], self.scene.base_from_body("cube_main")
        opening = np.abs(self.scene.finger_positions).sum()
        arm = SimpleNamespace(base_from_ee=hand, base_from_command=hand, opening=opening)
        return pick_up(arm, cube[:3, 3], cube[:3, :3])

    def watch(self) -> None:
        """Take up the scene that `inner` has now. It builds a new one at each reset."""
        self._show(Scene(self.inner.sim.model._model, self.inner.sim.data._data))
        self.instruction = self._recipe.instruction_for(getattr(self.inner, "get_ep_meta", dict)())

    def _start(self, rng: np.random.Generator, look: np.random.Generator | None) -> None:
        launch.reset(self.inner, rng)
        for _ in range(_LIBERO_FALL * self._recipe.is_libero):
            self.inner.step(np.append(np.zeros(self.inner.action_dim - 1), OPEN))
        self.watch()

    def _is_success(self) -> bool:
        success = self.inner._check_success()
        return bool(success["task"] if isinstance(success, dict) else success)

    def _as_running(self) -> EnvSpec:
        """With the robots and the controller that robosuite chose where none was named."""
        robots = self.inner.robots
        config = getattr(robots[0], "composite_controller_config", None) or robots[0].controller_config
        chosen = {"robots": [robot.name for robot in robots], "controller_configs": config}
        return replace(self._recipe, options=self._recipe.options | chosen)

    def _gripper_entries(self) -> tuple[int, ...] | None:
        if (controller := getattr(self.inner.robots[0], "composite_controller", None)) is None:
            return None
        return tuple(range(*controller._action_split_indexes.get("right_gripper", (0,))))
