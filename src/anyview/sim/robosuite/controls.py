"""Between robosuite's actions, which run from -1 to 1, and ours in metres and radians."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyview.episode.actions import ActionSpec
from anyview.sim.arm import ACTIONS
from anyview.sim.robosuite.spec import EnvSpec

_USUAL_ARM = {"type": "OSC_POSE"}
_USUAL_STEP = [0.05] * 3 + [0.5] * 3
_POSE = 6


@dataclass(frozen=True, eq=False)
class Controls:
    """Only one arm's pose steps are converted. Any other controller's actions stay as they are, and have no `spec`."""

    names: list[str]
    spec: ActionSpec | None = None
    scale: np.ndarray | None = None
    in_world: bool = False

    @classmethod
    def of(cls, recipe: EnvSpec, size: int, gripper: tuple[int, ...] | None = None) -> Controls:
        """For actions of `size` entries. A running environment knows its `gripper` entries; a file does not say."""
        names, config = [f"action{i}" for i in range(size)], recipe.options.get("controller_configs") or _USUAL_ARM
        robots = recipe.options.get("robots", "")
        if not isinstance(config, Mapping) or (not isinstance(robots, str) and len(robots) > 1) or size < _POSE:
            return cls(names)
        parts: Any = config.get("body_parts", {"right": config})
        arm = parts.get("right", {})
        steps = arm.get("input_type", "delta") == "delta" and arm.get("control_delta", True)
        plain = arm.get("type") == "OSC_POSE" and arm.get("impedance_mode", "fixed") == "fixed" and "left" not in parts
        limit, step = np.asarray(arm.get("input_max", 1)), np.asarray(arm.get("output_max", _USUAL_STEP))
        centred = np.all(arm.get("input_min", -limit) == -limit) and np.all(arm.get("output_min", -step) == -step)
        if not (steps and plain and centred) or "WHOLE_BODY" in config.get("type", ""):
            return cls(names)
        gripper = _gripper_of(recipe, config, size) if gripper is None else gripper
        names[:_POSE] = ACTIONS["ee_delta"].names[:_POSE]
        names = ["gripper" if (i,) == gripper else name for i, name in enumerate(names)]
        spec = ActionSpec("ee_delta", "base", recipe.rate, gripper)
        return cls(names, spec, np.broadcast_to(step / limit, _POSE), arm.get("input_ref_frame") == "world")

    def to_ours(self, action: np.ndarray, world_from_base: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return action
        moves = (action[:_POSE] * self.scale).reshape(2, 3) @ self._axes(world_from_base)
        return np.append(moves, action[_POSE:])

    def to_theirs(self, action: np.ndarray, world_from_base: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return action
        moves = action[:_POSE].reshape(2, 3) @ self._axes(world_from_base).T
        return np.append(moves.ravel() / self.scale, action[_POSE:])

    def _axes(self, world_from_base: np.ndarray) -> np.ndarray:
        return world_from_base[:3, :3] if self.in_world else np.eye(3)


def _gripper_of(recipe: EnvSpec, config: Mapping[str, Any], size: int) -> tuple[int, ...]:
    """On a mobile base, robosuite has the gripper just before the mode. RoboCasa has it after the arm."""
    order = config.get("composite_controller_specific_configs", {}).get("body_part_ordering", [])
    robots = str(recipe.options.get("robots"))
    if not any(base in robots for base in ("Omron", "Mobile")):
        return tuple(range(_POSE, size))
    return (_POSE,) if recipe.is_robocasa or order[1:2] == ["right_gripper"] else (size - 2,)
