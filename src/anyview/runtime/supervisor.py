"""Where each of one robot's cameras is, and whether the policy may drive on those poses."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from anyview.calibration.glance import Glance
from anyview.calibration.live.fingers import SlipTracker
from anyview.calibration.tracker import Lock, Tracker
from anyview.cameras.failures import Failure
from anyview.depth.plane import PlaneDepth
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid
from anyview.geometry.poses import pose_error
from anyview.robots.model import Robot
from anyview.runtime.background import Background, Follower
from anyview.runtime.colour_restore import ColourRestorer
from anyview.runtime.completion import Completion
from anyview.runtime.movement import Movement
from anyview.runtime.restore import Restorer, TrainedView
from anyview.runtime.rezero import Rezeroing
from anyview.runtime.safety.envelope import Envelope
from anyview.runtime.safety.outlook import NEW_POSE, SAME_PLACE, Outlook, differ
from anyview.runtime.webcam import WebcamTracker

Observation = dict[str, Any]
Mode = Literal["running", "holding", "calibrating"]
_AS_GOOD = 0.0075, 1.0  # Metres at the hand, and degrees. A fit that is this near a given pose is no better than it.
_PATIENCE = 0.015  # Seconds for which a control step waits for the trackers.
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
    completion: Completion | None = None
    """What adds the rig that training recovered to the observations."""
    looks: int = 1
    """How many observations the policy looks at."""
    by_colour: tuple[str, ...] = ()
    """The tracked cameras that measure no depth."""
    plane: PlaneDepth | None = None
    """For restoring those."""
    wrists: tuple[str, ...] = ()
    """The wrist cameras that are followed when they slip."""
    check_cameras: bool = True
    background: bool = False
    """Whether searches run beside the control loop."""


class Supervisor:
    """Follows one robot's cameras.

    For each chunk, give `see` the latest observations, and run the policy on its result unless `intervene` has actions
    of its own.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._completion = None if rig.completion is None else rig.completion.for_another_robot()
        self._recovered = None if rig.completion is None else rig.completion.rig
        self._trackers: dict[str, Follower | Background] = {}
        self._slips = {name: SlipTracker(self._recovered.fingers[name]) for name in rig.wrists if self._recovered}
        self._rezeroing: Rezeroing | None = None
        self._motion: Observation = {}
        self._deadline = self.search_time = 0.0
        self._given: dict[str, np.ndarray] = {}
        self._locks: dict[str, Lock] = {}
        self._moved: set[str] = set()
        self._recalled: dict[str, bool] = {}  # Poses from training, and whether the picture was like training's.
        self.reset()

    def reset(self) -> None:
        """Begin another episode. The cameras' poses are kept, and the scene is not."""
        self.mode: Mode = "running"
        self._restorers = {name: self._restorer(name, view) for name, view in self.rig.restored.items()}
        if self._completion is not None:
            self._completion.reset()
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

    def see(self, history: Sequence[Observation], spare: float = 0.0) -> list[Observation]:
        """The observations as the policy should get them. They are of use only if it `may_drive`.

        `spare` is how many seconds the robot is ahead of the clock, as a simulator may be. A search may use those up.
        """
        self._moved, self.search_time, confirmed = set(), 0.0, list[str]()
        self._deadline = time.monotonic() + max(spare, _PATIENCE)
        if self._completion is not None:
            confirmed = self._completion.confirms(history[-1])
            history = self._completion.calibrated(history, self.rig.looks)
            self._motion = {key: x for key, x in history[-1].items() if key in keys.MOTION}
        seen = [(self._correct(observation, confirmed), self.may_drive) for observation in history]
        sound = [observation for observation, allowed in seen if allowed] or [seen[-1][0]]
        return sound[:1] * (len(seen) - len(sound)) + sound

    def intervene(self, observation: Observation) -> np.ndarray | None:
        """The chunk that must run in place of the policy's, if any. `observation` is the latest."""
        rig, fitted = self.rig, all(self._locks[name].trusted for name in self.rig.tracked)
        wants_fit = self._may_move and not fitted and (self._fresh or not self.may_drive)
        observation, waits = observation | self._motion, any(x.blind or x.searching for x in self._locks.values())
        moving = self._movement is not None and not self._movement.finished
        if self._still is None and (wants_fit or not self.may_drive):  # Kept, so that a sagging arm is not followed.
            self._still = rig.envelope.limits.drive.still(observation)
        if wants_fit and not moving and not waits:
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

    def for_robot(self, chunk: np.ndarray) -> np.ndarray:
        """Return the policy's chunk as the motors must be told it."""
        return chunk if self._rezeroing is None else self._rezeroing.actions(chunk, self.rig.envelope.limits.drive)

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
        found: dict[str, Any] = {} if self._rezeroing is None else {"joint_shifts": self._rezeroing.in_degrees()}
        if slips := {name: round(x.degrees, 1) for name, x in self._slips.items() if x.degrees > 0.1}:
            found["slipped"] = slips
        return {
            "mode": self.mode,
            "reason": reason,
            "moved": self.moved,
            "trusted": self.trusted,
            "cameras": cameras,
        } | found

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
            self.search_time += lock.search_time
        corrected = self._rezeroed(corrected)
        for name, slip in self._slips.items():
            corrected |= self._unslipped(name, slip, corrected)
        if self._completion is not None and self.may_drive:
            corrected = self._completion.with_depth(corrected)
        for name, restorer in self._restorers.items():
            if self._allows(name):
                corrected |= restorer.restore(corrected, name)
        return corrected

    def _rezeroed(self, observation: Observation) -> Observation:
        self._rezeroing = None
        if (zeros := next((x.zeros for x in self._locks.values() if x.zeros is not None), None)) is None:
            return observation
        assert self._recovered is not None and self._recovered.calibration.joint_map and self.rig.robot is not None
        self._rezeroing = Rezeroing(self.rig.robot, self._recovered.calibration.joint_map, zeros)
        return self._rezeroing.observation(observation)

    def _unslipped(self, name: str, slip: SlipTracker, observation: Observation) -> Observation:
        """A wrist camera's pose follows its slip. Where it has none, its picture is turned back instead."""
        rgb, intrinsics, pose = (observation.get(key(name)) for key in (keys.rgb, keys.intrinsics, keys.extrinsics))
        if rgb is None or (joints := observation.get(keys.JOINT_POSITIONS)) is None:
            return {}
        self._moved |= {name} if slip.update(rgb, joints, intrinsics) else set()
        if not slip.degrees:
            return {}
        if pose is None:
            return {keys.rgb(name): slip.restored(rgb)}
        return {keys.extrinsics(name): (pose @ rigid(slip.camera_from_trained.T)).astype(np.float32)}

    def _restorer(self, name: str, view: TrainedView) -> Restorer | ColourRestorer:
        if name not in self.rig.by_colour:
            return Restorer(view, self.rig.robot)
        assert self._completion is not None and self.rig.plane is not None
        stored = self._completion.stored.get(name)
        return ColourRestorer(view, self.rig.plane, None if stored is None else stored.latest.lens)

    def _locate(self, name: str, observation: Observation, confirmed: bool) -> Lock:
        """A given pose that changes is news from the robot's side, and tracking starts again from it."""
        given, before = observation.get(keys.extrinsics(name)), self._given.get(name)
        new = given is not None and (before is None or differ(given, before, NEW_POSE))
        if new:
            self._given[name] = np.array(given)
            self._recalled.pop(name, None)
            self._trackers.pop(name, None)
        replaced = bool(new and before is not None)
        by_colour = name in self.rig.by_colour
        needed = [keys.joints_seen(name)] if by_colour else [keys.depth(name), keys.JOINT_POSITIONS]
        absent = [x for x in (*needed, keys.intrinsics(name)) if x not in observation]
        if name not in self.rig.tracked or absent:
            if given is None:
                raise AnyviewError(f"The observation lacks {keys.extrinsics(name)}, or {', '.join(absent)} to find it.")
            failure = Failure.NOTHING_TO_TRACK if name in self.rig.tracked else Failure.UNTRACKED
            return Lock(np.array(given), False, replaced, failure, "given", confirmed)
        assert self.rig.robot is not None
        if name not in self._trackers and by_colour:
            self._start(name, self._webcam_tracker(name))
            self._recalled |= {name: False} if given is None else {}
        elif name not in self._trackers:
            self._start(name, Tracker(self.rig.robot, name, still_scene=not self.rig.drives))
            outlook, glance = self.rig.envelope.outlooks.get(name, Outlook()), Glance(observation[keys.rgb(name)])
            if given is None:
                observation = observation | self._from_training(name, outlook, glance)
            elif not self.rig.drives and outlook.refutes(glance, given):
                self._recalled[name] = False
        tracker = self._trackers[name]
        lock = (
            tracker.update(observation, self._deadline)
            if isinstance(tracker, Background)
            else tracker.update(observation)
        )
        if lock.basis is None and not lock.searching and name in self._recalled:
            self._recalled[name] = False
        if given is not None and lock.base_from_camera is not None and lock.basis is not None and not by_colour:
            hand = self.rig.robot.base_from_ee(observation[keys.JOINT_POSITIONS])[:3, 3]
            if np.less(pose_error(lock.base_from_camera, given, hand), _AS_GOOD).all():
                lock = replace(lock, base_from_camera=np.array(given, float))
        return replace(lock, moved=lock.moved or replaced)

    def _start(self, name: str, tracker: Follower) -> None:
        """A depth camera's first pose is checked before the first command, while the arm is still at rest."""
        waits_first = name not in self.rig.by_colour and name not in self._locks
        self._trackers[name] = Background(tracker, name, waits_first) if self.rig.background else tracker

    def _webcam_tracker(self, name: str) -> WebcamTracker:
        rig, recovered = self.rig, self._recovered
        assert recovered is not None
        return WebcamTracker(
            recovered,
            name,
            rig.envelope.outlooks.get(name, Outlook()).base_from_camera,
            hint_holds=not rig.check_cameras,
            still_scene=not rig.drives,
            fits_zeros=recovered.has_hobby_motors and rig.envelope.limits.drive.space.startswith("joint"),
        )

    def _from_training(self, name: str, outlook: Outlook, glance: Glance) -> Observation:
        """The camera's pose in training, as a first guess."""
        place, kept = outlook.place_of(glance)
        there = place.base_from_camera if place is not None and kept > SAME_PLACE else None
        if (pose := outlook.base_from_camera if there is None else there) is None:
            return {}
        self._recalled[name] = there is not None
        return {keys.extrinsics(name): pose}
