"""What a task supplies."""

from itertools import product
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from anyview.sim.arm import Hand
from anyview.sim.rig import Stand
from anyview.sim.scene import TABLE_CENTRE, Backdrop

BOX, CYLINDER, SPHERE = mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtGeom.mjGEOM_SPHERE
RED, BLUE, GOAL_GREEN = (0.85, 0.12, 0.1, 1), (0.05, 0.16, 0.63, 1), (0.45, 0.85, 0.5, 1)
LIGHT = {"density": 100}
"""In kg/m³, as for something hollow. The default is water's."""
SLIPPERY = {"priority": 1, "friction": (0.3, 0.005, 0.0001)}
"""At the default friction of 1, a thing that is pushed tips over or jams under the finger."""


class Task:
    instruction: str
    step_limit: int
    centre = TABLE_CENTRE
    """The middle of the workspace, which cameras look at."""
    corners: np.ndarray
    """The points, (n 3), that a camera must see if it is to serve every episode."""
    watched: tuple[str, ...]
    """The bodies that a camera must see at the start."""
    extent = 0.03
    """Metres from the watched bodies' centres, and the ways between them, that they and the fingertips take up."""
    stand = Stand()
    backdrop = Backdrop()
    timestep = 0.005
    """Seconds. What is carried far needs half of this, or it creeps out of the grasp."""
    unsteadiness = 1.0
    """Scales the demonstrator's tremor and slips."""

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        raise NotImplementedError

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def succeeded(self, data: mujoco.MjData) -> bool:
        raise NotImplementedError

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        """The scripted demonstrator's `ee_delta` action, as a feedback law. It alone may read the objects' poses."""
        raise NotImplementedError

    def landmarks(self, data: mujoco.MjData) -> np.ndarray:
        return np.stack([data.body(name).xpos for name in self.watched])


def box_corners(x: tuple[float, float], y: tuple[float, float], z: float) -> np.ndarray:
    return np.array(list(product(x, y, [z])))


def add_loose(spec: mujoco.MjSpec, name: str, kind: int, size: ArrayLike, rgba: tuple[float, ...], **more: Any) -> None:
    body = spec.worldbody.add_body(name=name)
    body.add_freejoint(name=name)
    body.add_geom(name=name, type=kind, size=np.resize(size, 3), rgba=rgba, **more)


def add_goal(spec: mujoco.MjSpec, radius: float, half_height: float) -> None:
    """A cylinder that is seen and not touched."""
    goal = spec.worldbody.add_body(name="goal", mocap=True)
    goal.add_geom(type=CYLINDER, size=(radius, half_height, 0), rgba=GOAL_GREEN, contype=0, conaffinity=0)


def put(data: mujoco.MjData, name: str, position: ArrayLike, yaw: float = 0.0) -> None:
    data.joint(name).qpos[:] = np.append(position, Rotation.from_euler("z", yaw).as_quat(scalar_first=True))


def put_goal(model: mujoco.MjModel, data: mujoco.MjData, position: ArrayLike) -> None:
    data.mocap_pos[model.body("goal").mocapid[0]] = position


def gap(data: mujoco.MjData, name: str, other: str = "goal") -> np.ndarray:
    """From one body to the other, along the table."""
    return (data.body(other).xpos - data.body(name).xpos)[:2]
