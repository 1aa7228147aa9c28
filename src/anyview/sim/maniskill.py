"""ManiSkill's Panda tasks, under anyview's cameras and in its four action spaces."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.errors import AnyviewError, require_range
from anyview.geometry.placement import rigid
from anyview.geometry.poses import steady_rotvec
from anyview.robots.model import Robot
from anyview.robots.panda import ARM_JOINTS, PANDA
from anyview.sim.arm import ACTIONS, STATE_NAMES, hand_state
from anyview.sim.base import Observation, SimEnv, Workspace
from anyview.sim.maniskill_conventions import HAND_CAMERA, TaskSpec, instruction_of, read_notes
from anyview.sim.rig import EE_FROM_WRIST_CAMERA, WRIST, WRIST_FIELD_OF_VIEW, SimCamera
from anyview.sim.settings import SimSettings
from anyview.sim.tasks.push import STAND
from anyview.sim.tasks.skills import shove

_SCRIPTED = "PushCube-v1"
_SEEDS = 2**31, 2**32  # ManiSkill's own demonstrations count from 0, and the seeds that it draws are below these.
_SURVEY = 100  # Resets that show where a task happens.
_GRID = 0.05  # Metres, to which the workspace is rounded.
_RADIUS = 0.23  # Metres. The cameras stand further back from a workspace that is larger than this.
_SURVEYED: dict[str, tuple[Robot, Workspace]] = {}  # By recipe, for all the environments of a process.


class ManiSkillEnv(SimEnv):
    """The scene, the success test and the time limit are ManiSkill's. A delta adds to the last command."""

    state_names = STATE_NAMES
    unsteadiness = 0.5
    most_at_once = 8

    def __init__(self, recipe: TaskSpec, cameras: Sequence[SimCamera], settings: SimSettings) -> None:
        require_maniskill()
        from anyview.sim.maniskill_scene import Scene

        self.scene = Scene(recipe)
        actions = ACTIONS[settings.actions or "ee_delta"]
        self.actions = replace(actions, spec=replace(actions.spec, rate=self.scene.env.control_freq))
        self.step_limit = self.scene.step_limit
        self.instruction, self.has_expert = instruction_of(recipe.task), recipe.task == _SCRIPTED
        if (key := repr(recipe)) not in _SURVEYED:
            _SURVEYED[key] = self.scene.robot(), _workspace_around(self.scene.starts(_SURVEY))
        self.robot, self.workspace = _SURVEYED[key]
        self._stored: tuple[int, Mapping[str, Any], Mapping[str, Any]] | None = None
        super().__init__(cameras, settings)

    def replay(
        self, seed: int, scene_seed: int, options: Mapping[str, Any], states: Iterable[Mapping[str, Any]]
    ) -> Iterator[Observation]:
        """Draw each state in the scene that `scene_seed` and `options` build. `seed` places the cameras."""
        remaining = iter(states)
        self._stored = scene_seed, options, next(remaining)
        yield self.reset(seed=seed)[0]
        for state in remaining:
            self.scene.env.set_state_dict(state)
            yield self.observe()

    def act(self, action: np.ndarray) -> None:
        move, space = np.asarray(action[:-1], float), self.actions.spec.space
        if space == "ee_delta":
            self._aim(self._moved_by(move))
        elif space == "ee_absolute":
            self._aim(rigid(Rotation.from_rotvec(move[3:]).as_matrix(), move[:3]))
        else:
            self._hold(move + self._joints * (space == "joint_delta"))
        self._done = self.scene.step(self._joints, action[-1])

    def express(self, delta: np.ndarray) -> np.ndarray:
        space, pose = self.actions.spec.space, self._moved_by(delta)
        if space == "ee_delta":
            return delta
        if space == "ee_absolute":
            return np.concatenate([pose[:3, 3], steady_rotvec(Rotation.from_matrix(pose[:3, :3])), delta[6:]])
        return np.append(self.scene.solve(pose) - self._joints * (space == "joint_delta"), delta[6])

    def expert(self) -> np.ndarray:
        cube, goal = (self.scene.pose_of(x)[:3, 3] for x in (self.scene.env.obj, self.scene.env.goal_region))
        return shove(self, cube, (goal - cube)[:2], standoff=0.05, height=0.02, speed=0.012)

    @property
    def base_from_ee(self) -> np.ndarray:
        return self.scene.pose_of(self.scene.env.agent.tcp)

    @property
    def opening(self) -> float:
        return float(self.scene.joint_positions[ARM_JOINTS:].sum())

    def senses(self) -> Observation:
        pose, joints = self.base_from_ee, self.scene.joint_positions
        return {keys.STATE: hand_state(pose, self.opening), keys.EE_POSE: pose, keys.JOINT_POSITIONS: joints}

    def landmarks(self) -> np.ndarray:
        return self.scene.landmarks()

    def _start(self, rng: np.random.Generator, look: np.random.Generator | None) -> None:
        stored, self._stored = self._stored, None
        if stored is None:
            # In a scene that is used again, the physics depends a little on the episodes before.
            self.scene.reset(int(rng.integers(*_SEEDS)), {"reconfigure": True})
        else:
            self.scene.reset(*stored[:2])
            self.scene.env.set_state_dict(stored[2])
        self._hold(self.scene.joint_positions[:ARM_JOINTS])
        self._done = False

    def _is_success(self) -> bool:
        return self._done

    def _draw(self, camera: int, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.scene.draw(self.cameras[camera], base_from_camera)

    def _own_camera(self, camera: SimCamera) -> tuple[np.ndarray, float]:
        sensors = self.scene.sensors
        if camera.name == WRIST and HAND_CAMERA not in sensors:
            return EE_FROM_WRIST_CAMERA, WRIST_FIELD_OF_VIEW
        name = HAND_CAMERA if camera.name == WRIST else re.sub(r"^scene\d*$", sensors[0], camera.name)
        if name not in sensors:
            raise AnyviewError(
                f"The task has no camera {name!r}, only {', '.join(sensors)}. For the robot and cameras of a "
                "recording, name its file: --task maniskill:trajectory.h5."
            )
        pose, field_of_view = self.scene.sensor(name)
        return np.linalg.solve(self.base_from_ee, pose) if camera.mount == WRIST else pose, field_of_view

    def _aim(self, base_from_command: np.ndarray) -> None:
        self._joints, self.base_from_command = self.scene.solve(base_from_command), base_from_command

    def _hold(self, joints: np.ndarray) -> None:
        self._joints, self.base_from_command = joints, PANDA.base_from_ee(np.append(joints, [0, 0]))

    def _moved_by(self, delta: np.ndarray) -> np.ndarray:
        command = self.base_from_command
        return rigid(Rotation.from_rotvec(delta[3:6]).as_matrix() @ command[:3, :3], command[:3, 3] + delta[:3])


def _workspace_around(points: np.ndarray) -> Workspace:
    box = np.round(np.array([points.min(0), points.max(0)]) / _GRID) * _GRID
    scale = max(1.0, float(np.linalg.norm(box[1] - box[0])) / 2 / _RADIUS)
    stand = replace(STAND, distance=(STAND.distance[0] * scale, STAND.distance[1] * scale))
    return Workspace(box.mean(0), np.array(list(product(*box.T))), stand)


def require_maniskill() -> None:
    if find_spec("mani_skill") is None:
        raise AnyviewError("This needs ManiSkill. Install it with: uv sync --extra maniskill")


def make(name: str, cameras: Sequence[SimCamera], settings: SimSettings) -> ManiSkillEnv:
    """`name` is a task, or a trajectory file that stands for its task and options. `,steps=N` sets the time limit."""
    limit = re.search(r",steps=(\d+)$", name)
    task = name[: limit.start()] if limit else name
    recipe = read_notes(Path(task))[0] if task.endswith((".h5", ".json")) else TaskSpec(task)
    if limit:
        require_range("The number of steps", int(limit[1]), 1, 10**5)
        recipe = replace(recipe, step_limit=int(limit[1]))
    return ManiSkillEnv(recipe, cameras, settings)
