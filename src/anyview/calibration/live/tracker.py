"""Follow a fixed webcam while the robot runs: lock on from the arm's looks, notice a knock, and lock on again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anyview.calibration.live.appearance import Appearance
from anyview.calibration.live.fit import LEAST_EXTENT, SETTLE, Fit, Schedule, refine, solve
from anyview.calibration.live.outline import COARSE, FINE, MEDIUM, ArmModel, Frame, Lines
from anyview.calibration.live.search import roll_of, search_everywhere, search_near
from anyview.calibration.live.zeros import with_new_zeros
from anyview.calibration.methods.colour.scene import Match, Scene, find_scene, follow_scene, match_scenes
from anyview.calibration.tracker import Basis, Lock
from anyview.cameras.failures import Failure
from anyview.cameras.lens import rescaled
from anyview.episode import keys
from anyview.episode.sampling import evenly
from anyview.geometry.placement import rigid
from anyview.geometry.poses import pose_error, standard_errors
from anyview.robots.model import Robot

_MOST_KEYFRAMES, _SEARCHED_FRAMES = 12, 3
_NEW_KEYFRAME = 0.5  # How far the hand must move for one, in thicknesses of a link.
_ZERO_CHECKS = 4, _MOST_KEYFRAMES  # With so many keyframes, the joints' zeros are put to the test.
_BORNE_OUT, _REFUTED = 0.55, 0.3  # Agreements, over that which was usual in training.
_LEAST_SCORE = 2.2, 0.6  # Of a pose that is found: so much, or this share of the usual where little of the arm shows.
_CARRIED = 0.7  # The agreement, over the usual, at which a pose that the background led to is taken.
_RIVAL = 0.8  # The share of that which the next best pose may have.
_LOOSEST = 0.6  # The standard error at the hand, in thicknesses of a link.
_TIGHT, _LOOSE = 5.0, 10.0  # The same in degrees: of a pose that the arm alone fixes, and of one near the last.
_OTHER_POSE, _NEAR = 3.0, 4.0  # In `_ELSEWHERE`s: from the best pose to a rival, and how far a knock may go.
_AS_GOOD = 0.85  # A given pose that has this share of the fit's score is kept.
_STILL, _KNOCK, _NUDGE = 0.005, 0.01, 0.02
"""Shifts of the background, in widths: that counts as none, that is reported, and that is surely only a turn."""
_ELSEWHERE = 0.6, 4.0  # Between two poses, in thicknesses and degrees, where no background tells of a move.
_UNCHECKED = 3  # So many looks in a row may go by the background alone.
_DOUBTS = (
    2,
    8,
    32,
)  # After so many looks in a row that do not bear out a pose whose background stands, another is sought.
_ROLLS = np.radians([0, 0, 14, -14, 180, 90, -90])  # For one search after another, from the roll in training.
_RETRY_EVERY = 16  # Looks, once all of those have failed.
_NEAR_TIME, _SEARCH_TIME = 0.5, 1.5  # Seconds.
_CATCH_UP: Schedule = [(COARSE, (3, 2)), (MEDIUM, (3, 2)), (MEDIUM, (2, 1.5)), *SETTLE]


class ColourTracker:
    """Follows a fixed camera by the arm's outline in its pictures, and by its background between looks at the arm.

    Give `update` each observation, with the undistorted picture, its intrinsics, and the joints as it shows them.
    """

    def __init__(
        self,
        robot: Robot,
        camera: str,
        appearance: Appearance,
        hint: np.ndarray | None = None,
        hint_holds: bool = False,
        still_scene: bool = True,
        fits_zeros: bool = False,
    ) -> None:
        """Track the `camera` of this name.

        Args:
            robot: The model, with its shapes.
            camera: The camera's name.
            appearance: How it saw the arm in training.
            hint: Where it may stand, such as where it stood in training.
            hint_holds: Whether the hint counts until something speaks against it.
            still_scene: Off for a base that drives, whose background says nothing.
            fits_zeros: Notice when the motors have been calibrated again.
        """
        self._arm, self._camera, self._usual = ArmModel(robot, appearance.colours), camera, appearance.agreement
        self._least_score = min(_LEAST_SCORE[0], _LEAST_SCORE[1] * appearance.score)
        self._still_scene, self._fits_zeros, self._rng = still_scene, fits_zeros, np.random.default_rng(0)
        self._doubts_zeros = fits_zeros  # Until several frames have borne them out. Motors keep them while they run.
        self._hint, self._fit = hint, None if hint is None else Fit.at(hint, robot)
        self._roll = 0.0 if hint is None else roll_of(hint)
        self._basis: Basis | None = "given" if hint_holds and hint is not None else None
        self._held: Basis | None = self._basis  # The pose's basis before it was lost.
        self._scene: Scene | None = None  # As it was when the pose was found.
        self._keyframes: list[tuple[Frame, Lines]] = []
        self._unplaced: list[tuple[Frame, Scene]] = []  # Frames since the pose was lost.
        self._doubts = self._attempts = self._unchecked = 0
        self._moved, self._time = False, 0.0
        self._told = False  # Whether the move that lost the pose has been reported.

    def update(self, observation: Mapping[str, Any]) -> Lock:
        rgb, intrinsics, joints = (observation[x(self._camera)] for x in (keys.rgb, keys.intrinsics, keys.joints_seen))
        frame, scene = Frame(self._arm, rgb, intrinsics, np.array(joints, float)), Scene(rgb)
        self._moved, self._time = False, 0.0
        if self._fit is not None:
            self._follow(frame, scene, self._fit)
        if self._basis is None:
            self._search(frame, scene)
        fit, basis = self._fit, self._basis
        if fit is None:
            return Lock(None, False, False, Failure.NOT_RECOGNISED, search_time=self._time)
        failure = None if basis == "fit" else Failure.NOT_RECOGNISED if basis is None else Failure.OUT_OF_VIEW
        pose, zeros = fit.base_from_camera if self._hint is None else self._hint, fit.zeros if fit.zeros.any() else None
        return Lock(pose, basis == "fit", self._moved, failure, basis, basis in ("fit", "rough"), zeros, self._time)

    def _follow(self, frame: Frame, scene: Scene, fit: Fit) -> None:
        """Keep the pose, carry it over to this frame, or give it up."""
        first = self._scene is None
        match = follow_scene(self._scene, scene) if self._scene is not None and self._still_scene else None
        if (match is not None and match.shift < _STILL) or (first and self._basis is not None):
            self._basis, self._scene, self._told = self._held, self._scene or scene, False
            self._unchecked += 1
            if self._basis != "fit" or self._doubts or self._unchecked > _UNCHECKED or self._is_new(frame):
                self._verify(frame, scene, refine([frame], fit, [(FINE, ())]))
            return
        now = refine([frame], fit, [(FINE, ())])
        if self._still_scene and self._scene is not None and self._basis is not None and not self._bears_out(now):
            match = find_scene(self._scene, scene)
        if match is None and self._basis in ("fit", "rough") and self._fits_already(frame, now):
            self._scene = scene  # The scene has changed, or has too little to go by.
            self._verify(frame, scene, now)
            return
        start = fit if match is None else replace(fit, base_from_camera=fit.base_from_camera @ _turn(match, frame))
        tried = [refine([frame], start, schedule) for schedule in (SETTLE, _CATCH_UP)]
        best = max(tried, key=lambda x: x.score)
        if match is not None and match.shift > _NUDGE and self._bears_out(now) and now.score > _AS_GOOD * best.score:
            self._scene = scene  # What shifted was a large thing, such as the cloth.
        elif self._is_found(best, frame) and best.agreement > self._usual * (_AS_GOOD if match is None else _CARRIED):
            self._lock([frame], scene, best, match)
        elif match is not None and match.shift < _NUDGE and self._basis is not None and not self._refutes(best):
            self._fit, self._hint, self._scene, self._keyframes = start, None, scene, []
            self._moved = match.shift > _KNOCK
            self._basis = self._held = "given" if self._basis == "given" else "rough"
        elif match is not None or self._basis is None or self._refutes(now) or self._had_detail():
            self._basis, self._moved = None, match is not None and match.shift > _KNOCK and not self._told
            self._told |= self._moved

    def _verify(self, frame: Frame, scene: Scene, now: Fit) -> None:
        """Learn from a frame of a camera that has stood still, or doubt its pose if the arm is elsewhere."""
        self._doubts, self._unchecked = (
            self._doubts + 1 if now.extent >= LEAST_EXTENT and not self._bears_out(now) else 0,
            0,
        )
        if self._bears_out(now):
            self._keep(frame, now)
        elif self._doubts in _DOUBTS or (self._doubts == 1 and self._basis == "given"):
            if (found := self._look_for([frame], now, everywhere=self._refutes(now))) is not None:
                self._told = self._basis != "given"  # A better fit of a camera that stood still is no move.
                self._lock([frame], scene, found, None)
            elif (
                self._basis != "given" and len(self._keyframes) < 2 and self._doubts > _DOUBTS[0] and self._refutes(now)
            ):
                self._basis = self._held = None  # One frame was all that spoke for it.

    def _keep(self, frame: Frame, now: Fit) -> None:
        """Fit the pose again with this frame, if it shows the arm in a new place."""
        if not self._is_new(frame):
            return
        assert now.lines is not None
        self._keyframes.append((frame, now.lines))
        fit = solve(frame, Lines.join([lines for _, lines in self._keyframes]), now, (2, 1.5, 1))
        if self._fits_zeros and (
            len(self._keyframes) in _ZERO_CHECKS or (fit.zeros.any() and len(self._keyframes) % 2 == 0)
        ):
            frames = [x for x, _ in self._keyframes]
            if (
                corrected := self._rezeroed([frames[i] for i in evenly(len(frames), _ZERO_CHECKS[0])], fit)
            ) is not None:
                fit = corrected
                self._keyframes = [(x, x.lines(fit.base_from_camera, fit.zeros, FINE)) for x in frames]
            self._doubts_zeros = False
        self._adopt(fit)
        if self._is_good(fit, _TIGHT):
            self._basis = self._held = "fit"

    def _search(self, frame: Frame, scene: Scene) -> None:
        if self._unplaced and ((match := match_scenes(self._unplaced[0][1], scene)) is None or match.shift > _STILL):
            self._attempts *= match is None and not self._had_detail(self._unplaced[0][1])
            self._unplaced = []
        gaps = [np.linalg.norm(x.hands - frame.hands) for x, _ in self._unplaced]
        if new := min(gaps, default=np.inf) > _NEW_KEYFRAME * self._arm.thickness:
            self._unplaced = [(frame, scene), *self._unplaced][:_SEARCHED_FRAMES]
        if self._attempts < len(_ROLLS) or self._attempts % _RETRY_EVERY == 0 or (new and gaps):
            frames = [frame, *(x for x, _ in self._unplaced[1:])]
            near = self._fit if self._attempts % len(_ROLLS) == 0 else None
            if (found := self._look_for(frames, near, everywhere=near is None or self._held is None)) is not None:
                self._lock(frames, scene, found, None if self._scene is None else follow_scene(self._scene, scene))
                return
        self._attempts += 1

    def _look_for(self, frames: Sequence[Frame], near: Fit | None, everywhere: bool) -> Fit | None:
        """Search near a pose and then everywhere. Returns a pose only if the arm leaves no doubt of it."""
        fits: list[Fit] = []
        if near is not None:
            fits, self._time = search_near(frames, near, self._rng), self._time + _NEAR_TIME
        if everywhere and not (
            fits and self._is_found(fits[0], frames[0]) and fits[0].agreement > self._usual * _AS_GOOD
        ):
            zeros = np.zeros(len(frames[0].joints)) if self._fit is None else self._fit.zeros
            roll = self._roll + _ROLLS[self._attempts % len(_ROLLS)]
            fits += search_everywhere(frames, zeros, roll, self._rng)
            self._time += _SEARCH_TIME
        fits.sort(key=lambda x: -x.score)
        if self._doubts_zeros:
            count = 1 if fits[0].agreement > _CARRIED * self._usual else 2
            fits[:count] = sorted((self._rezeroed(frames, x) or x for x in fits[:count]), key=lambda x: -x.score)
        rivals = [x.score for x in fits[1:] if self._are_apart(x, fits[0], frames[0], _OTHER_POSE)]
        return (
            fits[0] if self._is_found(fits[0], frames[0]) and max(rivals, default=0) < _RIVAL * fits[0].score else None
        )

    def _lock(self, frames: Sequence[Frame], scene: Scene, fit: Fit, match: Match | None) -> None:
        """Take a pose that was found. `match` is the background's since the last one."""
        shift = 0.0 if match is None else match.shift
        self._fits_zeros &= self._doubts_zeros or bool(fit.zeros.any())
        if self._doubts_zeros and self._held not in ("fit", "rough"):
            fit = self._rezeroed(frames, fit) or fit
        moved = self._fit is not None and (shift > _KNOCK or self._are_apart(fit, self._fit, frames[0]))
        self._moved, self._told = self._moved or (moved and not self._told), False
        self._keyframes = [(x, x.lines(fit.base_from_camera, fit.zeros, FINE)) for x in frames]
        self._hint = None if shift > _STILL else self._hint
        self._adopt(fit)
        self._basis = self._held = "fit" if self._is_good(fit, _TIGHT) else "rough"
        self._scene, self._unplaced, self._doubts, self._attempts = scene, [], 0, 0

    def _adopt(self, fit: Fit) -> None:
        """The hint stays in use for as long as it explains the pictures about as well, since more frames made it."""
        if self._hint is not None and replace(fit, base_from_camera=self._hint).score < _AS_GOOD * fit.score:
            self._hint = None
        self._fit = fit

    def _fits_already(self, frame: Frame, now: Fit) -> bool:
        return (
            self._bears_out(now)
            and now.lines is not None
            and now.score > _AS_GOOD**2 * solve(frame, now.lines, now, (3, 2, 1.5)).score
        )

    def _rezeroed(self, frames: Sequence[Frame], fit: Fit) -> Fit | None:
        return with_new_zeros(frames, fit, suspect=fit.agreement < _CARRIED * self._usual)

    def _is_new(self, frame: Frame) -> bool:
        gaps = (np.linalg.norm(x.hands - frame.hands) for x, _ in self._keyframes)
        return (
            len(self._keyframes) < _MOST_KEYFRAMES and min(gaps, default=np.inf) > _NEW_KEYFRAME * self._arm.thickness
        )

    def _bears_out(self, fit: Fit) -> bool:
        return fit.extent >= LEAST_EXTENT and fit.agreement > _BORNE_OUT * self._usual

    def _refutes(self, fit: Fit) -> bool:
        return fit.extent >= LEAST_EXTENT and fit.agreement < _REFUTED * self._usual

    def _is_found(self, fit: Fit, frame: Frame) -> bool:
        """A pose near the last one needs less to speak for it than one from nowhere."""
        near = self._fit is not None and not self._are_apart(fit, self._fit, frame, _NEAR)
        return self._is_good(fit, _LOOSE, _CARRIED) if near else self._is_good(fit, _TIGHT)

    def _is_good(self, fit: Fit, degrees: float, share: float = 1.0) -> bool:
        if not self._bears_out(fit) or fit.score < share * self._least_score or fit.covariance is None:
            return False
        return bool(np.less(standard_errors(fit.covariance[:6, :6]), (_LOOSEST * self._arm.thickness, degrees)).all())

    def _are_apart(self, a: Fit, b: Fit, frame: Frame, times: float = 1.0) -> bool:
        metres, degrees = pose_error(a.base_from_camera, b.base_from_camera, frame.hands[0])
        return metres > times * _ELSEWHERE[0] * self._arm.thickness or degrees > times * _ELSEWHERE[1]

    def _had_detail(self, scene: Scene | None = None) -> bool:
        """Whether the scene had enough in it that a camera which stood still would be seen to."""
        scene = scene or self._scene
        return self._still_scene and scene is not None and match_scenes(scene, scene) is not None


def _turn(match: Match, frame: Frame) -> np.ndarray:
    """before_from_after, for a camera that only turned."""
    return rigid(match.before_from_after(rescaled(frame.intrinsics, frame.rgb.shape[:2], match.size)))
