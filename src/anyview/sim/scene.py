"""The MuJoCo model: the arm, a table and a floor. The world frame is the robot's base frame."""

import colorsys
from dataclasses import dataclass
from itertools import cycle

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.robots.mjcf import add_robot
from anyview.robots.model import Robot
from anyview.robots.panda import ARM_JOINTS, PANDA

TABLE_CENTRE = np.array([0.53, 0.0, 0.0])
HIDDEN_GROUP = 3
TABLE_HEIGHT = 0.8

# Stiffness, damping and force limit of each joint's servo. The arm's torque limits are the Panda's.
_MOTORS = [(3000, 120, 87)] * 4 + [(800, 25, 12)] * 3 + [(2000, 0, 20)] * 2
# Damping holds a finger to 0.1 m/s. With less inertia in its drive, a grasp chatters and the object creeps out.
_DRIVES = {"revolute": {"armature": 0.1}, "prismatic": {"armature": 2.0, "damping": 200.0}}
_TOUCHING_LINKS = ("link7", "hand", "left_finger", "right_finger")

# What things rest on is a hidden plane. The table top and the floor are for looks, and move between episodes.
_WORLD = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="{timestep}" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default><geom solref="0.01 1" solimp="0.95 0.99 0.001"/></default>
  <worldbody>
    <geom name="support" type="plane" size="0 0 1" group="{hidden}"/>
    <body name="table" mocap="true">
      <geom name="table" type="box" size="{x} {y} 0.025" pos="0 0 -0.025" rgba="{table} 1"
            contype="0" conaffinity="0"/>
    </body>
    <body name="floor" mocap="true">
      <geom name="floor" type="box" size="8 8 0.05" pos="0 0 -0.05" rgba="{floor} 1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
</mujoco>
"""


@dataclass(frozen=True)
class Backdrop:
    """The table as it is drawn. By default, a white top over a tiled floor."""

    centre: tuple[float, float] = (float(TABLE_CENTRE[0]), 0.0)
    half_size: tuple[float, float] = (0.4, 0.4)
    shift: float = 0.2
    """How far the top may move between episodes."""
    wooden: bool = False
    """A brown top over a plain white floor."""


def build_world(backdrop: Backdrop, timestep: float) -> mujoco.MjSpec:
    """Build the table and the floor."""
    table, floor = ("0.72 0.52 0.33", "0.95 0.95 0.95") if backdrop.wooden else ("0.95 0.95 0.95", "0.5 0.55 0.6")
    looks = {"x": backdrop.half_size[0], "y": backdrop.half_size[1], "table": table, "floor": floor}
    return mujoco.MjSpec.from_string(_WORLD.format(timestep=timestep, hidden=HIDDEN_GROUP, **looks))


def build_scene(backdrop: Backdrop, timestep: float, robot: Robot = PANDA) -> mujoco.MjSpec:
    """Build the scene without a task's objects. The robot is one Panda or several, whose joints come first."""
    spec = build_world(backdrop, timestep)
    # mj_multiRay culls by a body's bounding sphere, which it misplaces when the body has several solid geoms.
    # So a solid link has one shape. The robot touches the world but not itself.
    bodies = add_robot(
        spec,
        robot,
        lambda link: {"range": link.limits, **_DRIVES[link.joint]},
        lambda link: {
            "contype": 0,
            "conaffinity": int(link.name.endswith(_TOUCHING_LINKS)),
            "condim": 4,
            "density": 600,
        },
    )
    for link, (stiffness, damping, force) in zip(robot.joints, cycle(_MOTORS)):
        motor = spec.add_actuator(target=link.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=(-force, force))
        motor.set_to_position(kp=stiffness, kv=damping)
    for number, arm in enumerate(robot.each_arm()):
        bodies[arm.end_effector].add_site(name=site_of(number))
        first, second = (x.name for x in robot.joints[number * len(_MOTORS) :][ARM_JOINTS : len(_MOTORS)])
        spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=first, name2=second, solref=(0.01, 1))
    return spec


def site_of(arm: int) -> str:
    """Return the name of the site at an arm's end effector."""
    return f"ee{arm or ''}"


def place_backdrop(
    model: mujoco.MjModel, data: mujoco.MjData, backdrop: Backdrop, rng: np.random.Generator, fixed: bool
) -> None:
    """Unless `fixed`, move the table top and the floor, so that they do not give the camera's pose away."""
    for name, shift, height in [("table", backdrop.shift, 0.0), ("floor", 2.0, -TABLE_HEIGHT)]:
        # Drawn either way, so that the objects are the same in both scenes.
        mocap, offset, yaw = model.body(name).mocapid[0], rng.uniform(-shift, shift, 2), rng.uniform(0, 2 * np.pi)
        data.mocap_pos[mocap] = np.append(backdrop.centre + offset * (not fixed), height)
        data.mocap_quat[mocap] = Rotation.from_euler("z", yaw * (not fixed)).as_quat(scalar_first=True)


def paint_backdrop(model: mujoco.MjModel, rng: np.random.Generator) -> None:
    """A pale table and a darker floor, each of any hue."""
    for name, saturation, value in [("table", (0.15, 0.45), (0.7, 1.0)), ("floor", (0.2, 0.6), (0.35, 0.7))]:
        model.geom(name).rgba[:3] = colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value))
