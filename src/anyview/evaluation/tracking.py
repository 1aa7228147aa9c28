"""A simulator whose cameras' poses come from self-calibration, and not from what it reports."""

from functools import cache

import numpy as np

from anyview.calibration.tracker import Lock, Tracker, calibration_move, straight_leg
from anyview.episode import keys
from anyview.sim.arm import OPEN
from anyview.sim.base import Observation, SimEnv
from anyview.sim.rough_model import roughened

_LOOK_EVERY = 3
_model = cache(roughened)


class Tracking:
    """One episode's trackers. They get observations and a model that is a little wrong, and nothing else."""

    def __init__(self, env: SimEnv) -> None:
        self._env = env
        self._trackers = {x.name: Tracker(_model(env.robot), x.name) for x in env.cameras if x.mount == "static"}
        self._locks: dict[str, Lock] = {}
        self.calibration_steps, self.bumps = 0, 0

    @property
    def trusted(self) -> bool:
        return all(lock.trusted for lock in self._locks.values())

    def correct(self, observation: Observation) -> Observation:
        """A camera of which nothing is known yet has no pose in the result."""
        self._locks = {name: tracker.update(observation) for name, tracker in self._trackers.items()}
        self.bumps += any(lock.moved for lock in self._locks.values())
        poses = {keys.extrinsics(name): lock.base_from_camera for name, lock in self._locks.items()}
        return observation | {key: pose.astype(np.float32) for key, pose in poses.items() if pose is not None}

    def move_until_locked(self) -> None:
        """Run as much of the calibration movement as it takes, and go back. Its steps are not the episode's."""
        gone = np.zeros(6)
        for number, move in enumerate(np.concatenate(calibration_move()), 1):
            if self.trusted:
                break
            self._step(move)
            gone += move
            if number % _LOOK_EVERY == 0:
                self.correct(self._env.observe())
        if self.calibration_steps:
            for move in [*straight_leg(-gone), np.zeros(6), np.zeros(6)]:
                self._step(move)

    def _step(self, move: np.ndarray) -> None:
        self._env.act(self._env.express(np.append(move, OPEN)))
        self.calibration_steps += 1
