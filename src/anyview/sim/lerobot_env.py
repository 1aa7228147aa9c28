"""The simulator under `lerobot-eval --env.type=anyview`. MuJoCo loads only when an environment is made."""

from dataclasses import dataclass
from typing import Any

from lerobot.envs import EnvConfig

from anyview.episode.actions import ActionSpace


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

    @property
    def gym_id(self) -> str:
        return "gym_anyview/Task-v0"

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        scene = ("task", "cameras", "image_size", "actions", "fixed_scene", "miscalibration", "lab", "own_rig")
        return {name: getattr(self, name) for name in (*scene, "depth_noise")}

    def sim_settings(self) -> dict[str, Any]:
        mode = {"ee_absolute": "eef_pose", "joint_absolute": "position"}.get(self.actions, "delta")
        return super().sim_settings() | {"control_mode": mode, "semantics": f"anyview-{self.actions}-v1"}
