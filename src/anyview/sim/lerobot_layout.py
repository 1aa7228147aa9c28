"""The simulator's observations in the layout that LeRobot expects of a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from anyview.episode import keys
from anyview.sim.base import episode_seed
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras


class ForLeRobot(gymnasium.ObservationWrapper):
    """Observations laid out so that LeRobot's own conversion gives back the dataset's keys."""

    metadata = ArmEnv.metadata

    def __init__(self, cameras: str, image_size: tuple[int, int], **options: Any) -> None:
        env = ArmEnv(cameras=parse_cameras(cameras, image_size), **options)
        super().__init__(env)
        self.task, self.task_description = options["task"], env.task.instruction
        self._max_episode_steps = env.task.step_limit
        self.observation_space = _space_of(self.reset(seed=0)[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """LeRobot's seeds number the test episodes, so that none is a recorded one."""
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
