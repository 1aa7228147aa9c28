"""From a task's name to its simulator: `lift` is built in, and `robosuite:Lift` is robosuite's."""

from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module

from anyview.errors import AnyviewError, require_choice
from anyview.robots.model import Robot
from anyview.sim.base import SimEnv
from anyview.sim.env import ArmEnv
from anyview.sim.rig import SimCamera
from anyview.sim.settings import SimSettings
from anyview.sim.tasks import TASKS
from anyview.sim.two_arms import TWO_ARM_TASKS, TwoArmEnv

OUTSIDE = ("robosuite", "maniskill")
"""Each is a module here, with a function `make` that takes the task, the cameras and the settings."""


def make_env(task: str, cameras: Sequence[SimCamera], settings: SimSettings) -> SimEnv:
    simulator, outside, name = task.partition(":")
    built_in = not outside and task.lower() not in TWO_ARM_TASKS
    if not built_in and (settings.arm != "panda" or settings.recalibrated):
        raise AnyviewError(f"--arm and --recalibrated are for built-in tasks of one arm, such as lift, not for {task}.")
    if not outside:
        require_choice("task", task.lower(), [*TASKS, *TWO_ARM_TASKS])
        if task.lower() in TWO_ARM_TASKS:
            return TwoArmEnv(task.lower(), cameras, settings)
        return ArmEnv(task, cameras, settings=settings)
    require_choice("simulator", simulator.lower(), OUTSIDE)
    if settings.world != "plain" or settings.hardware != "ideal":
        raise AnyviewError(
            f"--world cluttered and --hardware cheap are for the built-in tasks, such as lift. {simulator} has its own "
            "scenes and robots, so leave them out."
        )
    return import_module(f"anyview.sim.{simulator.lower()}").make(name, cameras, settings)


def robot_of(task: str) -> Robot:
    """Load the robot of a task, for `--robot robosuite:Lift`."""
    return make_env(task, (), SimSettings()).robot


@lru_cache(maxsize=256)
def shared_env(task: str, cameras: tuple[SimCamera, ...], settings: SimSettings, slot: int = 0) -> SimEnv:
    """An environment that this process keeps for reuse. Episodes that run at the same time need a `slot` each."""
    return make_env(task, cameras, settings)
