"""robosuite, and LIBERO and RoboCasa, which are built on it. robosuite itself loads only when a task is made."""

from anyview.sim.robosuite.env import RobosuiteEnv as make

__all__ = ["make"]
