"""One robot's cameras and safety: where each camera is, and whether the policy may drive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from anyview.calibration.tracker import Lock, Tracker
from anyview.calibration.twists import apart
from anyview.control.drive import Drive
from anyview.control.movement import Movement
from anyview.control.restore import Restorer, TrainedView
from anyview.episode import keys
from anyview.episode.robot import Robot

Observation = dict[str, Any]
Mode = Literal["running", "holding", "calibrating"]
_NEW_POSE = 0.01, np.radians(1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rig:
    """What every connection to one policy shares."""

    steps: int
    """The actions in a chunk."""
    fixed: tuple[str, ...] = ()
    """The cameras that should not move."""
    tracked: tuple[str, ...] = ()
    """Those of them that self-calibration follows, which takes `robot` and `drive`."""
    robot: Robot | None = None
    drive: Drive | None = None
    calibration_move: bool = False
    strict: bool = False
    """Whether the policy drives only on a pose that has been fitted."""
    restored: Mapping[str, TrainedView] = field(default_factory=dict)


class Supervisor:
    """For each chunk: give `see` the latest observations, run the policy on its result unless `intervene` has actions
    of its own, and tell `sent` what went to the robot.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._trackers: dict[str, Tracker] = {}
        self._given: dict[str, np.ndarray] = {}
        self._locks: dict[str, Lock] = {}
        self._moved: set[str] = set()
        self.reset()

    def reset(self) -> None:
        """Begin another episode. The cameras' poses are kept, and the scene and the last command are not."""
        self.mode: Mode = "running"
        self._restorers = {name: Restorer(view, self.rig.robot) for name, view in self.rig.restored.items()}
        self._sent: np.ndarray | None = None
        self._still: np.ndarray | None = None
        self._movement: Movement | None = None
        self._fresh, self._may_move = True, self.rig.calibration_move

    @property
    def trusted(self) -> bool:
        return all(map(self._trusts, self._locks.values()))

    @property
    def moved(self) -> bool:
        """Whether a camera was found to have moved in the latest observations."""
        return bool(self._moved)

    def see(self, history: Sequence[Observation]) -> list[Observation]:
        """The observations as the policy should get them. They are of use only if the poses are `trusted`."""
        self._moved = set()
        seen = [(self._correct(observation), self.trusted) for observation in history]
        sound = [observation for observation, trusted in seen if trusted] or [seen[-1][0]]
        return sound[:1] * (len(seen) - len(sound)) + sound

    def intervene(self, observation: Observation) -> np.ndarray | None:
        """The chunk that must run in place of the policy's, if any. `observation` is the latest."""
        rig, fitted = self.rig, all(self._locks[name].trusted for name in self.rig.tracked)
        wants_fit = self._may_move and not fitted and (self._fresh or not self.trusted)
        moving = self._movement is not None and not self._movement.finished
        if self.trusted and not wants_fit and not moving:
            self.mode, self._still, self._movement = "running", None, None
            self._fresh, self._may_move = False, rig.calibration_move
            return None
        assert rig.drive is not None and rig.robot is not None
        if self._still is None:  # Kept, so that an arm which sags is not followed down.
            self._still = rig.drive.still(observation, self._sent)
        if wants_fit and not moving and not any(lock.blind for lock in self._locks.values()):
            self._movement = Movement(rig.drive, rig.robot, observation, self._still, self._fresh)
            self._may_move, moving = False, True
        if self._movement is None or not moving:
            self.mode = "holding"
            return np.tile(self._still, (rig.steps, 1)).astype(np.float32)
        if fitted:
            self._movement.turn_back()
        self.mode = "calibrating"
        return self._movement.chunk(rig.steps).astype(np.float32)

    def sent(self, chunk: np.ndarray) -> None:
        self._sent = np.array(chunk[-1], float)

    def status(self) -> dict[str, Any]:
        """Ready for JSON. It holds no array, which openpi's chunk broker would take for a chunk."""
        cameras = {
            name: {
                "moved": name in self._moved,
                "trusted": self._trusts(lock),
                "basis": lock.basis,
                "reason": None if self._trusts(lock) else lock.reason,
                "base_from_camera": None if lock.base_from_camera is None else lock.base_from_camera.tolist(),
            }
            for name, lock in self._locks.items()
        }
        return {"mode": self.mode, "moved": self.moved, "trusted": self.trusted, "cameras": cameras}

    def _trusts(self, lock: Lock) -> bool:
        return lock.trusted or (lock.basis is not None and not self.rig.strict)

    def _correct(self, observation: Observation) -> Observation:
        corrected = dict(observation)
        for name in self.rig.fixed:
            if (lock := self._locate(name, observation)) is not None:
                self._locks[name] = lock
                self._moved |= {name} if lock.moved else set()
                if lock.base_from_camera is not None:
                    corrected[keys.extrinsics(name)] = lock.base_from_camera.astype(np.float32)
        for name, restorer in self._restorers.items():
            if self._trusts(self._locks[name]):
                corrected |= restorer.restore(corrected, name)
        return corrected

    def _locate(self, name: str, observation: Observation) -> Lock | None:
        """A given pose that changes is news from the robot's side, and tracking starts again from it."""
        given, before = observation.get(keys.extrinsics(name)), self._given.get(name)
        new = given is not None and (before is None or np.greater(apart(given, before, np.zeros(3)), _NEW_POSE).any())
        if new:
            self._given[name] = np.array(given)
        if (replaced := bool(new and before is not None)) and name in self._trackers:
            del self._trackers[name]
        if name not in self.rig.tracked:
            return None if given is None else Lock(np.array(given), True, replaced, None, "given")
        if name not in self._trackers:
            assert self.rig.robot is not None
            self._trackers[name] = Tracker(self.rig.robot, name)
        lock = self._trackers[name].update(observation)
        return replace(lock, moved=lock.moved or replaced)
