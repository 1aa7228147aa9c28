"""A task in miniature, for an arm of shorter reach."""

from dataclasses import dataclass, replace

import mujoco
import numpy as np

from anyview.geometry.placement import rigid
from anyview.sim.arm import Hand
from anyview.sim.tasks.task import Task


@dataclass(frozen=True, eq=False)
class _MagnifiedHand:
    base_from_ee: np.ndarray
    base_from_command: np.ndarray
    opening: float


class Scaled(Task):
    """Every length of a task times `scale`, about a new centre. Masses and times stay as they are.

    The task's own reset, test of success and demonstrator run on a full-size copy of its objects.
    """

    def __init__(self, task: Task, scale: float, centre: np.ndarray, pace: float) -> None:
        """`pace` is the time of one of the small arm's steps, over that of the task's own."""
        self._task, self._scale, self._pace, self.centre = task, scale, pace, centre
        self.instruction, self.watched, self.timestep = task.instruction, task.watched, task.timestep * pace
        self.step_limit, self.unsteadiness = round(task.step_limit / pace), task.unsteadiness * scale * pace
        self.corners, self.extent = self._shrunk(task.corners), task.extent * scale
        self.stand = replace(task.stand, distance=_times(task.stand.distance, scale), aim=scale)
        backdrop = task.backdrop
        self.backdrop = replace(
            backdrop, centre=(centre[0], 0), half_size=_times(backdrop.half_size, scale), shift=backdrop.shift * scale
        )
        spec = mujoco.MjSpec()
        task.add_objects(spec)
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)
        self._bodies = [self._model.body(number).name for number in range(1, self._model.nbody)]

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        self._task.add_objects(spec)
        for geom in (geom for name in self._bodies for geom in spec.body(name).geoms):
            geom.size, geom.density = geom.size * self._scale, geom.density / self._scale**3

    def reset(self, model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
        self._task.reset(self._model, self._data, rng)
        model.geom_size[-self._model.ngeom :] = self._model.geom_size * self._scale
        data.qpos[-self._model.nq :] = self._data.qpos
        for place in data.qpos[-self._model.nq :].reshape(-1, 7)[:, :3]:
            place[:] = self._shrunk(place)
        data.mocap_pos[model.nmocap - self._model.nmocap :] = self._shrunk(self._data.mocap_pos)

    def succeeded(self, data: mujoco.MjData) -> bool:
        return self._task.succeeded(self._full_size(data))

    def expert(self, data: mujoco.MjData, arm: Hand) -> np.ndarray:
        poses = (rigid(x[:3, :3], self._magnified(x[:3, 3])) for x in (arm.base_from_ee, arm.base_from_command))
        hand = _MagnifiedHand(next(poses), next(poses), arm.opening / self._scale)
        rates = np.repeat([self._scale * self._pace, self._pace, 1], [3, 3, 1])
        return self._task.expert(self._full_size(data), hand) * rates

    def _full_size(self, data: mujoco.MjData) -> mujoco.MjData:
        for name in self._bodies:
            own, small = self._data.body(name), data.body(name)
            own.xpos, own.xmat = self._magnified(small.xpos), small.xmat
        return self._data

    def _shrunk(self, points: np.ndarray) -> np.ndarray:
        return self.centre + (points - self._task.centre) * self._scale

    def _magnified(self, points: np.ndarray) -> np.ndarray:
        return self._task.centre + (points - self.centre) / self._scale


def _times(pair: tuple[float, float], factor: float) -> tuple[float, float]:
    return pair[0] * factor, pair[1] * factor
