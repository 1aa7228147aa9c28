"""Where each of one robot's cameras is, and whether the policy may drive on those poses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from anyview.calibration.glance import Glance
from anyview.calibration.tracker import Lock, Tracker
from anyview.cameras.failures import Failure
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.poses import pose_error
from anyview.robots.model import Robot
from anyview.runtime.movement import Movement
from anyview.runtime.restore import Restorer, TrainedView
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.safety.outlook import NEW_POSE, SAME_PLACE, Outlook, differ

Observation = dict[str, Any]
Mode = Literal["running", "holding", "calibrating"]
_AS_GOOD = 0.0075, 1.0  # Metres at the hand, and degrees. A fit that is this near a given pose is no better than it.
_NO_ROUTE = " The calibration movement starts only near a demonstration's path, and the arm is not."


@dataclass(frozen=True, eq=False, kw_only=True)
class Rig:
    """What every connection to one policy shares."""

    steps: int
    """The actions in a chunk."""
    envelope: Envelope
    fixed: tuple[str, ...] = ()
    """The cameras that should not move, and whose poses matter."""
    tracked: tuple[str, ...] = ()
    """Those of them that self-calibration follows, in observations that have what it takes."""
    robot: Robot | None = None
    calibration_move: bool = False
    strict: bool = False
    """Whether the policy drives only on a pose that has been fitted."""
    drives: bool = False
    """Whether the base moves, with the cameras on it."""
    restored: Mapping[str, TrainedView] = field(default_factory=dict)


class Supervisor:
    """Follows one robot's cameras.

    For each chunk, give `see` the latest observations, and run the policy on its result unless `intervene` has actions
    of its own.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._trackers: dict[str, Tracker] = {}
        self._given: dict[str, np.ndarray] = {}
        self._locks: dict[str, Lock] = {}
        self._moved: set[str] = set()
        self._recalled: dict[str, bool] = {}  # Poses from training, and whether the picture was like training's.
        self.reset()

    def reset(self) -> None:
        """Begin another episode. The cameras' poses are kept, and the scene is not."""
        self.mode: Mode = "running"
        self._restorers = {name: Restorer(view, self.rig.robot) for name, view in self.rig.restored.items()}
        self._still: np.ndarray | None = None
        self._movement: Movement | None = None
        self._fresh, self._may_move, self._stranded = True, self.rig.calibration_move, False

    @property
    def may_drive(self) -> bool:
        return all(map(self._allows, self._locks))

    @property
    def trusted(self) -> bool:
        """Whether something has checked every pose."""
        return all(map(self._trusts, self._locks))

    @property
    def moved(self) -> bool:
        """Whether a camera was found to have moved in the latest observations."""
        return bool(self._moved)

    def see(self, history: Sequence[Observation], confirmed: Sequence[str] = ()) -> list[Observation]:
        """The observations as the policy should get them. They are of use only if it `may_drive`.

        The poses of the `confirmed` cameras have been checked already.
        """
        self._moved = set()
        seen = [(self._correct(observation, confirmed), self.may_drive) for observation in history]
        sound = [observation for observation, allowed in seen if allowed] or [seen[-1][0]]
        return sound[:1] * (len(seen) - len(sound)) + sound

    def intervene(self, observation: Observation) -> np.ndarray | None:
        """The chunk that must run in place of the policy's, if any. `observation` is the latest."""
        rig, fitted = self.rig, all(self._locks[name].trusted for name in self.rig.tracked)
        wants_fit = self._may_move and not fitted and (self._fresh or not self.may_drive)
        moving = self._movement is not None and not self._movement.finished
        if self._still is None and (wants_fit or not self.may_drive):  # Kept, so that a sagging arm is not followed.
            self._still = rig.envelope.limits.drive.still(observation)
        if wants_fit and not moving and not any(lock.blind for lock in self._locks.values()):
            assert rig.robot is not None and self._still is not None
            joints = observation[keys.JOINT_POSITIONS]
            self._movement = Movement(rig.envelope.limits, rig.robot, rig.envelope.routes, joints, self._still)
            self._may_move, self._stranded = False, self._movement.finished
            moving = not self._stranded
        if self._movement is not None and moving:
            if fitted:
                self._movement.turn_back()
            self.mode = "calibrating"
            return self._movement.chunk(rig.steps).astype(np.float32)
        if not self.may_drive:
            assert self._still is not None
            self.mode = "holding"
            return np.tile(self._still, (rig.steps, 1)).astype(np.float32)
        self.mode, self._still, self._movement = "running", None, None
        self._fresh, self._may_move, self._stranded = False, rig.calibration_move, False
        return None

    def status(self) -> dict[str, Any]:
        """Ready for JSON. It holds no array, which openpi's chunk broker would take for a chunk."""
        cameras = {
            name: {
                "moved": name in self._moved,
                "trusted": self._trusts(name),
                "basis": lock.basis,
                "reason": None if self._trusts(name) else lock.reason,
                "base_from_camera": None if lock.base_from_camera is None else lock.base_from_camera.tolist(),
            }
            for name, lock in self._locks.items()
        }
        lost = [f"Camera {name!r}: {x.reason}" for name, x in self._locks.items() if not self._allows(name)]
        reason = " ".join(lost) + _NO_ROUTE * self._stranded if lost else None
        return {"mode": self.mode, "reason": reason, "moved": self.moved, "trusted": self.trusted, "cameras": cameras}

    def _trusts(self, name: str) -> bool:
        lock = self._locks[name]
        checked = lock.checked or (lock.basis is not None and self._recalled.get(name, False))
        return lock.trusted or (checked and not self.rig.strict)

    def _allows(self, name: str) -> bool:
        """The robot's own word for a pose is enough while nothing speaks against it. The checkpoint's is not."""
        given = self._locks[name].basis is not None and name not in self._recalled
        return self._trusts(name) or (given and not self.rig.strict)

    def _correct(self, observation: Observation, confirmed: Sequence[str]) -> Observation:
        corrected = dict(observation)
        for name in self.rig.fixed:
            self._locks[name] = lock = self._locate(name, observation, name in confirmed)
            self._moved |= {name} if lock.moved else set()
            if lock.base_from_camera is not None:
                corrected[keys.extrinsics(name)] = lock.base_from_camera.astype(np.float32)
        for name, restorer in self._restorers.items():
            if self._allows(name):
                corrected |= restorer.restore(corrected, name)
        return corrected

    def _locate(self, name: str, observation: Observation, confirmed: bool) -> Lock:
        """A given pose that changes is news from the robot's side, and tracking starts again from it."""
        given, before = observation.get(keys.extrinsics(name)), self._given.get(name)
        new = given is not None and (before is None or differ(given, before, NEW_POSE))
        if new:
            self._given[name] = np.array(given)
            self._recalled.pop(name, None)
            self._trackers.pop(name, None)
        replaced = bool(new and before is not None)
        absent = [x for x in (keys.depth(name), keys.intrinsics(name), keys.JOINT_POSITIONS) if x not in observation]
        if name not in self.rig.tracked or absent:
            if given is None:
                raise AnyviewError(f"The observation lacks {keys.extrinsics(name)}, or {', '.join(absent)} to find it.")
            failure = Failure.NOTHING_TO_TRACK if name in self.rig.tracked else Failure.UNTRACKED
            return Lock(np.array(given), False, replaced, failure, "given", confirmed)
        assert self.rig.robot is not None
        if name not in self._trackers:
            self._trackers[name] = Tracker(self.rig.robot, name, still_scene=not self.rig.drives)
            outlook, glance = self.rig.envelope.outlooks.get(name, Outlook()), Glance(observation[keys.rgb(name)])
            if given is None:
                observation = observation | self._from_training(name, outlook, glance)
            elif not self.rig.drives and outlook.refutes(glance, given):
                self._recalled[name] = False
        lock = self._trackers[name].update(observation)
        if lock.basis is None and name in self._recalled:
            self._recalled[name] = False
        if given is not None and lock.base_from_camera is not None and lock.basis is not None:
            hand = self.rig.robot.base_from_ee(observation[keys.JOINT_POSITIONS])[:3, 3]
            if np.less(pose_error(lock.base_from_camera, given, hand), _AS_GOOD).all():
                lock = replace(lock, base_from_camera=np.array(given, float))
        return replace(lock, moved=lock.moved or replaced)

    def _from_training(self, name: str, outlook: Outlook, glance: Glance) -> Observation:
        """The camera's pose in training, as a first guess."""
        place, kept = outlook.place_of(glance)
        there = place.base_from_camera if place is not None and kept > SAME_PLACE else None
        if (pose := outlook.base_from_camera if there is None else there) is None:
            return {}
        self._recalled[name] = there is not None
        return {keys.extrinsics(name): pose}
