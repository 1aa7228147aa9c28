"""The simulator under `lerobot-eval --env.type=anyview`. MuJoCo loads only when an environment is made."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.envs import EnvConfig

from anyview.episode import keys
from anyview.episode.actions import ActionSpace
from anyview.sim.rig import SimCamera, parse_cameras


@EnvConfig.register_subclass("anyview")
@dataclass
class AnyviewEnv(EnvConfig):
    """The fields are those of `anyview eval`. Cameras have the names that `anyview record` gives them."""

    task: str = "lift"
    fps: int = 20
    cameras: str = "fixed"
    image_size: tuple[int, int] = (96, 96)
    actions: ActionSpace = "ee_delta"
    fixed_scene: bool = False
    miscalibration: str | None = None
    lab: int = 0
    own_rig: bool = False
    """Whether the lab has its own camera placement and look, as under `--labs`."""
    depth_noise: bool = False

    def __post_init__(self) -> None:
        from anyview.sim.arm import ACTIONS, STATE_NAMES

        self.features = {
            keys.ACTION: PolicyFeature(FeatureType.ACTION, (len(ACTIONS[self.actions].names),)),
            keys.STATE: PolicyFeature(FeatureType.STATE, (len(STATE_NAMES),)),
            **{keys.rgb(x.name): PolicyFeature(FeatureType.VISUAL, (*x.size, 3)) for x in self._cameras()},
        }
        self.features_map = {key: key for key in self.features}

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        same = ("task", "actions", "fixed_scene", "miscalibration", "lab", "own_rig", "depth_noise")
        return {"cameras": self._cameras(), "render_mode": "rgb_array", **{name: getattr(self, name) for name in same}}

    def create_envs(self, n_envs: int, use_async_envs: bool = False) -> dict[str, dict[int, Any]]:
        """Always in this process: a step takes a millisecond, and a process that imports LeRobot takes a gigabyte."""
        makers = [partial(_ForLeRobot, self.gym_kwargs)] * n_envs
        vector = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP)
        return {self.type: {0: vector}}

    def _cameras(self) -> tuple[SimCamera, ...]:
        return parse_cameras(self.cameras, self.image_size)


class _ForLeRobot(gymnasium.ObservationWrapper):
    """Observations laid out so that LeRobot's own conversion gives back the dataset's keys."""

    def __init__(self, options: dict[str, Any]) -> None:
        from anyview.sim.env import ArmEnv

        env = ArmEnv(**options)
        super().__init__(env)
        self.task, self.task_description = options["task"], env.task.instruction
        self._max_episode_steps = env.task.step_limit
        self.observation_space = _space_of(self.reset(seed=0)[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """LeRobot's seeds number the test episodes, so that none is a recorded one."""
        from anyview.sim.env import episode_seed

        return super().reset(seed=None if seed is None else episode_seed("test", 0, seed), options=options)

    def observation(self, observation: dict[str, np.ndarray]) -> dict[str, Any]:
        rest = dict(observation)
        pixels = {camera: rest.pop(keys.rgb(camera)) for camera in keys.cameras_in(observation)}
        rest |= {keys.depth(camera): rest[keys.depth(camera)][None] for camera in pixels}
        return {"pixels": pixels, **{key.removeprefix("observation."): value for key, value in rest.items()}}


def _space_of(value: Any) -> gymnasium.Space:
    if isinstance(value, dict):
        return gymnasium.spaces.Dict({key: _space_of(part) for key, part in value.items()})
    low, high = (0, 255) if value.dtype == np.uint8 else (-np.inf, np.inf)
    return gymnasium.spaces.Box(low, high, value.shape, value.dtype)
