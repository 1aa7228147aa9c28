"""The robot that --robot names."""

from pathlib import Path
from pkgutil import resolve_name

from anyview.robots.catalogue import CATALOGUE, Motor, load_robot, names_for
from anyview.robots.model import Robot, joint_link

_SIMULATORS = "robosuite:", "maniskill:"


def read_robot(name: str | Path) -> Robot:
    """Load a robot of the catalogue, a URDF or MJCF file, or the robot of an outside task such as robosuite:Lift."""
    if str(name).startswith(_SIMULATORS):
        return resolve_name("anyview.sim.catalogue:robot_of")(str(name))
    if not is_model_file(name):
        return load_robot(str(name).lower())
    from anyview.robots.files import read_robot_file

    return read_robot_file(Path(name))


def has_several_arms(name: str | Path | Robot | None, robot_type: str | None) -> bool:
    """Tell whether the robot that is named, or else one that a dataset's `robot_type` means, has several arms."""
    if name is None:
        return any(CATALOGUE[x].arms for x in names_for(robot_type) if x in CATALOGUE)
    return bool((name if isinstance(name, Robot) else read_robot(name)).arms)


def motor_links(name: str | Path, robot: Robot) -> dict[str, str]:
    """Map each name by which a joint may be recorded to the link that it moves, in the robot loaded from `name`."""
    if Path(name).is_file():
        from anyview.robots.files import joint_links

        return joint_links(Path(name), robot)
    motors = CATALOGUE[robot.name].motors if robot.name in CATALOGUE else ()
    return {x.joint_name: x.name for x in robot.joints} | {
        x.name: joint_link(x.joint) for x in motors if isinstance(x, Motor)
    }


def is_model_file(name: str | Path) -> bool:
    """Whether it is a file, or is meant as one."""
    return Path(name).is_file() or bool(Path(name).suffix)
