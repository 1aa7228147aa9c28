"""A robosuite scene, read by robosuite's names for its parts. It needs MuJoCo alone."""

import re
from functools import cached_property
from itertools import product

import mujoco
import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Mount
from anyview.errors import AnyviewError, require_choice
from anyview.geometry.placement import rigid
from anyview.robots.mjcf import as_pose, from_mujoco, links_of
from anyview.robots.model import Link, Robot
from anyview.sim.arm import STATE_NAMES
from anyview.sim.base import Observation, Workspace
from anyview.sim.rig import Stand
from anyview.sim.tasks.lift import SPREAD
from anyview.sim.tasks.task import box_corners

OPENGL_AXES = np.diag([1.0, -1, -1, 1])
"""Between a MuJoCo camera's axes and ours, either way."""
DRAWN = np.array([0, 1, 1, 0, 0, 0], np.uint8)
"""The geom groups that robosuite draws. Group 0 only collides."""
_REACH = 0.56  # Metres from the base to the middle of robosuite's table.
_NEAR, _ABOVE = 0.3, 0.4


class Scene:
    """The base frame is that of the first arm's lowest link, so it rides on a mobile base and its torso."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.model, self.data = model, data
        self._hands = [i for i in range(model.nsite) if re.fullmatch(r"gripper\d\w*_grip_site", model.site(i).name)]
        self._hand = model.site_bodyid[self._hands[0]] if self._hands else 0
        arm = [i for i in range(model.njnt) if model.joint(i).name.startswith("robot0_") and self._moves(i, self._hand)]
        if not arm:
            raise AnyviewError("The scene has no arm with a gripper under robosuite's names, robot0_ and gripper0_.")
        self.base = int(model.body_parentid[model.jnt_bodyid[arm[0]]])
        self.joints = [i for i in range(model.njnt) if self._holds(self.base, model.jnt_bodyid[i])]
        self._fingers = [i for i in range(model.njnt) if re.match(r"gripper\d", model.joint(i).name)]
        self.cameras = [model.camera(i).name for i in range(model.ncam)]

    def pose(self, qpos: np.ndarray | None = None) -> None:
        """Bring every frame up to date with the joints, which a step of the physics leaves a little ahead."""
        if qpos is not None:
            self.data.qpos[:] = qpos
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            stage(self.model, self.data)

    @cached_property
    def robot(self) -> Robot:
        site = self.model.site(self._hands[0])
        tip = Link(site.name, self.model.body(self._hand).name, as_pose(from_mujoco(site.pos, site.quat)))
        return Robot("robosuite", (*links_of(self.model, self.base, groups=(1, 2)), tip), site.name)

    @property
    def state_names(self) -> list[str]:
        hands = [f"hand{i + 1}_" if i else "" for i in range(len(self._hands))]
        return [*map("".join, product(hands, STATE_NAMES[:9])), *(self.model.joint(i).name for i in self._fingers)]

    @property
    def finger_positions(self) -> np.ndarray:
        return self.data.qpos[self.model.jnt_qposadr[self._fingers]]

    def senses(self) -> Observation:
        hands = [self._in_base(self.data.site_xmat[i], self.data.site_xpos[i]) for i in self._hands]
        return {
            keys.STATE: np.concatenate([*(pose[:3, [3, 0, 1]].T.ravel() for pose in hands), self.finger_positions]),
            keys.EE_POSE: hands[0],
            keys.JOINT_POSITIONS: self.data.qpos[self.model.jnt_qposadr[self.joints]],
        }

    @property
    def world_from_base(self) -> np.ndarray:
        return rigid(self.data.xmat[self.base].reshape(3, 3), self.data.xpos[self.base])

    def base_from_body(self, body: int | str) -> np.ndarray:
        return self._in_base(self.data.body(body).xmat, self.data.body(body).xpos)

    def base_from_camera(self, name: str) -> np.ndarray:
        return self._in_base(self.data.camera(name).xmat, self.data.camera(name).xpos) @ OPENGL_AXES

    def field_of_view(self, name: str) -> float:
        require_choice("robosuite camera", name, self.cameras)
        return float(self.model.camera(name).fovy[0])

    def mount(self, name: str) -> Mount:
        welds = self.model.body_weldid
        return "wrist" if welds[self.model.camera(name).bodyid[0]] == welds[self._hand] else "static"

    def workspace(self) -> Workspace:
        """In front of the robot, on whatever fixed surface is there. It says nothing of where the objects are."""
        world_from_base, heights, geom = self.world_from_base, [], np.zeros(1, np.int32)
        for x, y in product(np.linspace(-SPREAD, SPREAD, 5), repeat=2):
            start = (world_from_base @ (_REACH + x, y, _ABOVE, 1))[:3]
            fall = mujoco.mj_ray(self.model, self.data, start, -world_from_base[:3, 2], DRAWN, True, -1, geom)
            if fall >= 0 and self.model.body_weldid[self.model.geom_bodyid[geom[0]]] == 0:
                heights.append(_ABOVE - fall)
        centre = np.array([_REACH, 0, round(np.quantile(heights or [0], 0.5, method="higher"), 3)])
        return Workspace(centre, centre + box_corners((-SPREAD, SPREAD), (-SPREAD, SPREAD), 0), Stand())

    def objects_near(self, centre: np.ndarray) -> np.ndarray:
        """(n 3). With no loose object there, the point itself."""
        loose = self.model.jnt_bodyid[self.model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
        places = [self.base_from_body(int(body))[:3, 3] for body in loose]
        return np.array([x for x in places if np.linalg.norm(x - centre) < _NEAR] or [centre])

    def _in_base(self, axes: np.ndarray, position: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self.world_from_base) @ rigid(axes.reshape(3, 3), position)

    def _moves(self, joint: int, body: int) -> bool:
        return self.model.jnt_bodyid[joint] == body or self._holds(self.model.jnt_bodyid[joint], body)

    def _holds(self, ancestor: int, body: int) -> bool:
        while body > ancestor:
            body = self.model.body_parentid[body]
            if body == ancestor:
                return True
        return False
