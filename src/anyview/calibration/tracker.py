"""Follow a fixed camera while the robot runs: lock on, notice a bump, and lock on again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyview.calibration.background import Shift, changed_share, follow
from anyview.calibration.bodies import model_body
from anyview.calibration.fit import Fitter
from anyview.calibration.locate import AMBIGUOUS, LEAST_POINTS, OUT_OF_VIEW, Estimate, confirm, find, locate_near
from anyview.calibration.sanity import require_intrinsics, require_metres
from anyview.calibration.sightings import Sightings, arm_pixels, diverse_frames, shrink
from anyview.calibration.twists import pose_error, standard_errors
from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.episode.robot import Robot
from anyview.errors import AnyviewError

_MOST_KEYFRAMES = 6
_NEW_KEYFRAME = 0.05, 0.1  # Metres that the hand must move for a new keyframe: before the lock, and after.
_GOOD_ENOUGH = 0.003, 0.5  # Metres and degrees.
_CHANGED = 0.1
_FURTHEST_TURN = 30.0  # Degrees from the last pose at which an unsure fit is still worth using.


@dataclass(frozen=True, eq=False)
class Lock:
    base_from_camera: np.ndarray | None
    """The best pose there is. It is not to be relied on unless `trusted`."""
    trusted: bool
    moved: bool
    """Whether the camera was found to have moved in this frame."""
    reason: str | None


class Tracker:
    """Give `update` each observation, with the dataset's keys. A reported pose is only a hint for the first lock."""

    def __init__(self, robot: Robot, camera: str) -> None:
        if not any(link.shapes for link in robot.links):
            raise AnyviewError(f"Tracking needs the robot's shapes, and the model {robot.name!r} has none.")
        self._robot, self._camera, self._body = robot, camera, model_body(robot)
        self._estimate = Estimate(None, OUT_OF_VIEW)
        self._keyframes: list[Sightings] = []
        self._hinted = False  # Whether a reported or once trusted pose rules out the fits that are far from it.
        self._last: Sightings | None = None
        self._memory: tuple[Sightings, np.ndarray] | None = None  # The latest frame whose pose was trusted.

    def update(self, observation: Mapping[str, Any]) -> Lock:
        now, moved = self._read(observation), False
        if self._last is None and (hint := observation.get(keys.extrinsics(self._camera))) is not None:
            hint = np.asarray(hint, float)
            self._estimate = Estimate(hint if np.isfinite(hint).all() and hint.any() else None, OUT_OF_VIEW)
            self._hinted = self._estimate.pose is not None
        changed = self._last is not None and changed_share(self._last.depth, now.depth)[0] > _CHANGED
        if self._estimate.trusted and self._memory is not None:
            pose = self._memory[1]
            borne_out = self._borne_out(now, pose)
            if moved := borne_out is False or (borne_out is None and changed and self._follow(now).moved):
                self._estimate, self._keyframes = Estimate(pose, OUT_OF_VIEW), []
        elif changed:
            self._keyframes = []
        if self._is_new(now):
            seen = [now, *self._keyframes]
            kept = diverse_frames(Motion.join([x.motion for x in seen]), _MOST_KEYFRAMES)
            self._keyframes = [seen[i] for i in kept]
            self._improve(now)
        self._last, estimate = now, self._estimate
        if estimate.trusted and estimate.pose is not None:
            self._memory, self._hinted = (now, estimate.pose), True
        return Lock(estimate.pose, estimate.trusted, moved, estimate.reason)

    def _read(self, observation: Mapping[str, Any]) -> Sightings:
        needed = keys.depth(self._camera), keys.intrinsics(self._camera), keys.JOINT_POSITIONS
        if absent := [key for key in needed if key not in observation]:
            raise AnyviewError(f"The observation lacks {', '.join(absent)}, which tracking needs.")
        depth, intrinsics, joints = (np.asarray(observation[key]).squeeze() for key in needed)
        depth = depth if depth.dtype.kind == "f" else depth / np.float32(1000)
        if depth.ndim != 2 or not np.isfinite(joints).all():
            raise AnyviewError("Tracking takes one depth image at a time, and joint positions that are finite.")
        if self._last is None:
            require_intrinsics(self._camera, intrinsics[None], (depth.shape[0], depth.shape[1]))
            require_metres(self._camera, depth)
        return Sightings(*shrink(depth[None], intrinsics), Motion(self._robot.base_from_ee(joints[None]), joints[None]))

    def _borne_out(self, now: Sightings, pose: np.ndarray) -> bool | None:
        """None if the arm does not settle it."""
        evidence = Fitter(self._body, now).evidence(pose)
        if evidence.refuted[0] >= 10 and evidence.agreement < 0.8:
            return False
        return True if evidence.confirmed[0] >= LEAST_POINTS and evidence.agreement > 0.98 else None

    def _follow(self, now: Sightings) -> Shift:
        assert self._memory is not None
        before, pose = self._memory
        return follow(before, pose, now, Fitter(self._body, before).outline(pose, 0.01))

    def _is_new(self, now: Sightings) -> bool:
        trusted, doubt = self._estimate.trusted, self._estimate.uncertainty or (np.inf, np.inf)
        if trusted and (len(self._keyframes) == _MOST_KEYFRAMES or np.less(doubt, _GOOD_ENOUGH).all()):
            return False
        gaps = (np.linalg.norm(x.motion.landmarks() - now.motion.landmarks()) for x in self._keyframes)
        return bool(min(gaps, default=np.inf) > _NEW_KEYFRAME[trusted])

    def _improve(self, now: Sightings) -> None:
        fitter, before = Fitter(self._body, Sightings.join(self._keyframes)), self._estimate
        if before.pose is not None:
            estimate = confirm(fitter, before.pose)
            if estimate.trusted or before.trusted or (estimate.reason == AMBIGUOUS and self._hinted):
                self._estimate = before if before.trusted and not estimate.trusted else estimate
                return
        guess = before.pose
        if self._memory is not None and (shift := self._follow(now)).agreement > 0.9:
            guess, doubt = shift.fit.pose, standard_errors(shift.fit.covariance)
            if (estimate := confirm(fitter, guess)).trusted:
                self._estimate = estimate
                return
            if doubt[0] < 0.005 and doubt[1] < 0.5 and self._borne_out(now, guess) is not False:
                self._estimate = Estimate(guess)  # With no uncertainty, so that the arm goes on to improve it.
                return
        estimate = Estimate(None, OUT_OF_VIEW) if guess is None else locate_near(fitter, guess)
        near_the_hint = self._hinted and estimate.reason == AMBIGUOUS
        if not (estimate.trusted or near_the_hint) and (guess is None or len(self._keyframes) > 1):
            anywhere = find(fitter, *arm_pixels(fitter.sightings), attempts=1)
            estimate = anywhere if anywhere.trusted or estimate.reason != AMBIGUOUS else estimate
        if estimate.trusted and len(self._keyframes) == 1 and guess is None:
            estimate = Estimate(estimate.pose, AMBIGUOUS)  # With no hint, one picture of a hand may fit two ways.
        usable = estimate.reason == AMBIGUOUS and estimate.pose is not None
        usable = usable and (guess is None or pose_error(estimate.pose, guess, fitter.gripper)[1] < _FURTHEST_TURN)  # type: ignore[arg-type]
        self._estimate = estimate if estimate.trusted or usable else Estimate(guess, estimate.reason)


def calibration_move() -> list[np.ndarray]:
    """The legs of a short loop for the hand, as shifts and rotation vectors in base axes, (steps 6) each.

    It stays within 12 cm of where it starts and 10 cm below, and ends there.
    """
    corners = np.array(
        [[0] * 6, [0.05, 0, -0.1, 0, 0, 0], [0.1, 0.12, -0.1, 0, 0, 0.4], [0.1, -0.12, -0.1, 0, 0, -0.4]]
    )
    return [straight_leg(leg) for leg in np.diff(corners, axis=0, append=corners[:1])]


def straight_leg(move: np.ndarray) -> np.ndarray:
    """A move in equal steps of at most 2 cm."""
    steps = max(1, int(np.ceil(np.linalg.norm(move[:3]) / 0.02)))
    return np.tile(move / steps, (steps, 1))
