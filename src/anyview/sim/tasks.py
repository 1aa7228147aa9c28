"""What a task supplies, and the tasks that there are."""

from typing import Protocol

import mujoco
import numpy as np

from anyview.errors import require_choice
from anyview.sim.arm import Arm
from anyview.sim.lift import Lift


class Task(Protocol):
    instruction: str
    step_limit: int
    centre: np.ndarray
    """The middle of the workspace, which cameras look at."""
    corners: np.ndarray
    """The points, (n 3), that a camera must see if it is to serve every episode."""

    def add_objects(self, spec: mujoco.MjSpec) -> None: ...

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None: ...

    def landmarks(self, data: mujoco.MjData) -> np.ndarray:
        """The points, (n 3), that a camera must see at the start."""

    def succeeded(self, data: mujoco.MjData) -> bool: ...

    def expert(self, data: mujoco.MjData, arm: Arm) -> np.ndarray:
        """The scripted demonstrator's action. It alone may read the objects' poses."""


TASKS: dict[str, Task] = {"lift": Lift()}


def find_task(name: str) -> Task:
    require_choice("task", name.lower(), TASKS)
    return TASKS[name.lower()]
