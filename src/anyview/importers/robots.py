"""The robot that --robot names."""

from pathlib import Path

from anyview.episode.robot import Robot
from anyview.robots.hypotheses import named_robot
from anyview.sim import catalogue
from anyview.sim.settings import SimSettings


def read_robot(name: str | Path) -> Robot:
    """Load a robot of the catalogue, a URDF or MJCF file, or the robot of an outside task such as robosuite:Lift."""
    if str(name).partition(":")[0] in catalogue.OUTSIDE:
        return catalogue.make_env(str(name), (), SimSettings()).robot
    return named_robot(name)
