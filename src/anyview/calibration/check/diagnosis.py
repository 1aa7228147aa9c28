"""Test a stored pose against the arm, and if they disagree, find the one mistake that explains it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from anyview.calibration.check.conventions import conversions
from anyview.calibration.check.faults import (
    RANGE,
    Clip,
    Repair,
    common_repairs,
    decodings,
    depth_curves,
    motion_repairs,
    rare_repairs,
    sign_repairs,
)
from anyview.calibration.check.pictures import buffer_signature
from anyview.calibration.icp.bodies import Body, known_body
from anyview.calibration.icp.fit import Fitter
from anyview.calibration.icp.frames import DepthFrames, shrink
from anyview.calibration.icp.locate import LEAST_POINTS, LEAST_TRAVEL, find, locate, unless_as_good
from anyview.cameras.calibration import Estimate
from anyview.cameras.failures import Failure
from anyview.episode.kinematics import completed, holds_together
from anyview.episode.motion import Motion
from anyview.episode.validation import CameraError, require_camera_poses, require_intrinsics, require_metres
from anyview.geometry.poses import is_pose, pose_error, standard_errors
from anyview.geometry.projection import in_camera_frame
from anyview.robots.model import Robot

ALLOWED = {"model": (0.01, 1.2), "gripper": (0.02, 3.0), "joint origins": (0.035, 3.0)}
"""Metres and degrees by which a stored pose may differ from a fit of each body, and still count as right."""
_OF_POSE = {f"pose_{x}" for x in ("error", "inverted", "transposed", "axes", "frame", "unit")}
_OF_POSE |= {"quaternion_order", "euler_convention", "camera_moved", "no_calibration"}
_SAME_CONVENTION = 0.15, 12.0
_VERIFIED_REPAIRS, _LIKELIEST = 4, 14
_NEAR_HAND = 0.1  # Metres.
_UNREFUTED = 0.98  # An agreement.
_AS_WELL = 0.99  # Of a fitted explanation's score, which a repair with no free number must reach to be preferred.
_COARSENESS = 2.0  # For each free number, a repair must move the arm by this many times what the body may be off by.


@dataclass(frozen=True, eq=False)
class Diagnosis:
    verified: bool
    """Whether the arm bears the stored geometry out. If not and there is no `kind`, it could not be judged."""
    kind: str | None = None
    cause: str = ""
    clip: Clip | None = None
    """The pictures once repaired."""
    pose: np.ndarray | None = None
    """The base_from_camera that suits them."""

    @property
    def is_of_pose(self) -> bool:
        """Whether a new pose would repair it."""
        return self.kind in _OF_POSE

    @property
    def spoils(self) -> bool:
        """Whether no pose that is fitted to these data can be right."""
        return self.kind not in (None, "unexplained", "depth_lossy", "mount") and not self.is_of_pose


@dataclass(frozen=True)
class PoseChecker:
    robot: Robot | None
    hand: Body | None
    """In place of the body that the robot's model or joint origins give."""

    def fitter(self, clip: Clip) -> Fitter:
        motion = completed(clip.motion.take(clip.frames), self.robot)
        body = self.hand or known_body(motion, self.robot)
        assert body is not None
        return Fitter(body, DepthFrames(*shrink(clip.depth, clip.intrinsics), motion))

    def diagnose(self, clip: Clip, stored: np.ndarray | None, thorough: bool = False) -> Diagnosis:
        """Test a stored pose against the arm, and name what is wrong.

        With `thorough`, a stream's fault is looked for even if the stored pose is missing or wrong as well.
        """
        fitter = self.fitter(clip) if _usable(clip) else None
        rigid = stored is not None and is_pose(stored)
        if fitter is not None and stored is not None and rigid and (score := self._score(fitter, stored)):
            # Near the picture's centre the two hardly differ, so it can pass and still be wrong.
            if not fitter.body.is_guess and self._score(self.fitter(RANGE.apply(clip)), stored) > 1.05 * score:
                return Diagnosis(False, RANGE.kind, RANGE.cause, RANGE.apply(clip), stored)
            return Diagnosis(True, clip=clip, pose=stored)
        if fitter is not None and stored is not None and rigid and _is_unrefuted(fitter, stored):
            return Diagnosis(False)
        found = (
            Estimate(None, Failure.NO_FIT)
            if fitter is None or fitter.body.is_guess
            else locate(fitter.body, fitter.depth_frames)
        )
        if fitter is not None and stored is not None and rigid:
            found = unless_as_good(fitter, found, [stored])
        own = (
            fitter.evidence(found.pose).score if fitter is not None and found.pose is not None and found.trusted else 0
        )
        if stored is not None and rigid:
            for repair, score in self._repairs_at(clip, stored):
                if score > own * (0.92 if repair.fitted else 0.85) and self._earns(repair, clip, stored):
                    return Diagnosis(False, repair.kind, repair.cause, repair.apply(clip), stored)
        if fitter is not None and (pose_fault := self._pose_fault(fitter, stored, found)) is not None:
            return replace(pose_fault, clip=clip)
        if (signature := buffer_signature(clip)) is not None:
            return Diagnosis(False, signature.kind, signature.cause)
        searched = thorough and not (self.hand and self.hand.is_guess)
        for repair in [*sign_repairs(clip.motion), *common_repairs(clip), *decodings(clip)] if searched else ():
            if (
                _usable(mended := repair.apply(clip))
                and (other := self.fitter(mended)).depth_frames.motion.travel() > LEAST_TRAVEL
            ):
                estimate = find(other, *other.depth_frames.surface(other.depth_frames.moving), attempts=2)
                if estimate.trusted:
                    return Diagnosis(False, repair.kind, repair.cause, mended, estimate.pose)
        if fitter is not None and stored is not None and rigid and _roughly_fits(fitter, stored):
            return Diagnosis(True, clip=clip, pose=stored)
        if fitter is not None and stored is not None and rigid and _contradicts(fitter, stored):
            return Diagnosis(
                False, "unexplained", "The arm is not where the calibration puts it, and no one mistake explains that"
            )
        return Diagnosis(False)

    def has_repair(self, clip: Clip, stored: np.ndarray) -> bool:
        """Whether some repair of a stream makes the stored pose right. It makes no search, and so is quick."""
        return any(score > 0 and self._earns(repair, clip, stored) for repair, score in self._repairs_at(clip, stored))

    def match(self, clip: Clip, pose: np.ndarray) -> float:
        """Score how much of the arm the depth bears out under just this pose."""
        return self.fitter(clip).evidence(pose, motion=False).score if _usable(clip) else 0.0

    def plain_mistake(self, clip: Clip, stored: np.ndarray, rival: float) -> Diagnosis | None:
        """Find a repair with no free number under which the stored pose matches as well as a fitted `rival` does."""
        repairs = [*common_repairs(clip), *motion_repairs(clip.motion)]
        repair = max(repairs, key=lambda x: self.match(x.apply(clip), stored))
        mended, needed = repair.apply(clip), max(_AS_WELL * rival, self.match(clip, stored) / _AS_WELL)
        if self.match(mended, stored) > needed and self._score(self.fitter(mended), stored):
            return Diagnosis(False, repair.kind, repair.cause, mended, stored)
        return None

    def _earns(self, repair: Repair, clip: Clip, pose: np.ndarray) -> bool:
        """Whether a repair does more than its free numbers could by making up for a coarse model of the arm."""
        if not repair.fitted or not _usable(clip):
            return True
        mended = repair.apply(clip)
        fitter, (height, width) = self.fitter(mended), clip.depth.shape[1:]
        seen = fitter.facing(pose)[0]
        frames, v, u = np.unravel_index(seen, fitter.depth_frames.depth.shape)
        step = round(clip.intrinsics[0, 0] / self.fitter(clip).depth_frames.intrinsics[0, 0])
        v, u = (v * step).clip(max=height - 1), (u * step).clip(max=width - 1)
        before, after = (
            np.c_[u, v, np.ones(len(u))] @ np.linalg.inv(x.intrinsics).T * x.depth[frames, v, u, None]
            for x in (clip, mended)
        )
        shifts = np.linalg.norm(after - before, axis=1)[before[:, 2] > 0]
        hands = np.linalg.norm(
            fitter.depth_frames.motion.gripper() - self.fitter(clip).depth_frames.motion.gripper(), axis=1
        )
        moved = max(np.median(shifts) if len(shifts) else 0.0, hands.max())
        body = fitter.body
        coarseness = body.slack + body.growth if body.kind == "model" else ALLOWED[body.kind][0]
        return bool(moved > _COARSENESS * repair.fitted * coarseness)

    def _score(self, fitter: Fitter, pose: np.ndarray) -> float:
        """How well the arm bears this pose out. Zero unless it does, and the best pose nearby is much the same."""
        if fitter.body.is_guess:
            gaps = _gaps_to_motion(fitter, pose)
            return (
                float((_NEAR_HAND - gaps).clip(min=0).sum())
                if len(gaps) >= 4 and (gaps < _NEAR_HAND).mean() > 0.7
                else 0.0
            )
        body, rough = fitter.body, fitter.evidence(pose)
        moves = len(fitter.depth_frames) > 1 and fitter.depth_frames.motion.travel() > LEAST_TRAVEL
        if (
            rough.confirmed.sum() < LEAST_POINTS
            or rough.agreement < 0.6
            or (moves and rough.moving.sum() < LEAST_POINTS / 2)
        ):
            return 0.0
        # A rough shape needs a long reach and more steps to leave a pose that is a little wrong. From one that
        # nothing refutes, such a reach would only drag a learned hand up the arm.
        reaches: tuple[float, ...]
        reaches = (0.02, 0.01, 0.006, 0.004) if body.kind == "model" else (0.05, 0.04, 0.03, 0.02, 0.02, 0.01, 0.01)
        if body.kind == "gripper" and rough.agreement > _UNREFUTED:
            reaches = (0.02, 0.01, 0.01, 0.006, 0.006)
        fit = fitter.refine(pose, reaches, 2000)
        evidence, (metres, degrees) = fitter.evidence_for(fit), pose_error(pose, fit.pose, fitter.gripper)
        allowed = ALLOWED[body.kind]
        # A glimpse of the hand says little of the turn. Capsules are always unsure, and get no such allowance.
        doubt = 3 * standard_errors(fit.covariance)[1] * (body.kind != "joint origins")
        near = metres < allowed[0] and degrees < max(allowed[1], doubt)
        return evidence.score * (near and evidence.fits(body) and fit.residual < body.slack + 0.004)

    def _repairs_at(self, clip: Clip, pose: np.ndarray) -> list[tuple[Repair, float]]:
        """The repairs under which the stored pose is right, best first."""
        if self.hand is not None and self.hand.is_guess:  # Too crude to choose among many.
            mended = [(x, x.apply(clip)) for x in (*common_repairs(clip), *motion_repairs(clip.motion))]
            scores = [(repair, self._score(self.fitter(x), pose)) for repair, x in mended if _usable(x)]
            return sorted(scores, key=lambda pair: -pair[1])
        repairs = [*common_repairs(clip), *decodings(clip), *rare_repairs(clip)]
        if _usable(clip):
            places, z, _ = (fitter := self.fitter(clip)).facing(pose)
            stored = fitter.depth_frames.depth.take(places)
            repairs += depth_curves(stored[stored > 0].astype(float), z[stored > 0].astype(float))
        rough = []
        for repair in repairs:
            if _usable(other := repair.apply(clip)):
                rough.append((self.fitter(other).evidence(pose, motion=False).score, repair))
        rough.sort(key=lambda pair: -pair[0] * 0.9 ** pair[1].fitted)
        scored = [
            (x, self._score(self.fitter(x.apply(clip)), pose)) for score, x in rough[:_VERIFIED_REPAIRS] if score > 0
        ]
        return sorted(scored, key=lambda pair: -pair[1] * 0.93 ** pair[0].fitted)

    def _pose_fault(self, fitter: Fitter, stored: np.ndarray | None, found: Estimate) -> Diagnosis | None:
        others = [] if stored is None else list(conversions(stored[None]))
        if found.pose is None or not found.trusted:
            likely = sorted(others, key=lambda x: -fitter.evidence(x.poses[0], motion=False).score)[:2]
            likely = others[:_LIKELIEST] if fitter.body.is_guess else likely
            fitting = next((x for x in likely if self._score(fitter, x.poses[0])), None)
            return (
                None
                if fitting is None
                else Diagnosis(False, fitting.kind, f"The pose {fitting.cause}", pose=fitting.poses[0])
            )
        if stored is None:
            return Diagnosis(True, pose=found.pose)
        return explain_pose(
            stored,
            found.pose,
            fitter.gripper,
            ((x.kind, x.cause, x.poses[0]) for x in others),
            ALLOWED[fitter.body.kind],
        )


def explain_pose(
    stored: np.ndarray,
    true: np.ndarray,
    at: np.ndarray,
    others: Iterable[tuple[str, str, np.ndarray]],
    allowed: tuple[float, float],
) -> Diagnosis:
    """The conversion that brings the stored pose nearest to the true one, unless it is about as near by itself."""

    def gap(pose: np.ndarray) -> float:
        return float(np.divide(pose_error(pose, true, at), _SAME_CONVENTION).max())

    metres, degrees = pose_error(stored, true, at)
    if is_pose(stored) and metres < allowed[0] and degrees < allowed[1]:
        return Diagnosis(True, pose=stored)
    # The list has the likeliest first, so a later one must be clearly nearer.
    own = gap(stored) if is_pose(stored) else np.inf
    # One of so many conversions will bring a pose that is only a little off nearer by chance.
    best, nearest = None, min(1.0, own / 3) if own > 1 else 0.0
    for kind, cause, pose in others:
        if gap(pose) < nearest:
            best, nearest = Diagnosis(False, kind, f"The pose {cause}", pose=true), 0.7 * gap(pose)
    cause = f"The pose is off by {1000 * metres:.0f} mm at the gripper and by {degrees:.1f}°"
    return best or Diagnosis(False, "pose_error", cause, pose=true)


def impossible(clip: Clip, stored: np.ndarray | None) -> Diagnosis | None:
    """Values that no camera could have."""
    checks = {
        "intrinsics": lambda: require_intrinsics("", clip.intrinsics[None], clip.rgb.shape[1:3]),
        "depth_unit": lambda: require_metres("", clip.depth),
        "pose_error": lambda: stored is None or require_camera_poses("", stored[None]),  # type: ignore[func-returns-value]
    }
    for kind, check in checks.items():
        try:
            check()
        except CameraError as error:
            cause = error.cause.removesuffix(".")
            return Diagnosis(False, kind, cause[0].upper() + cause[1:])
    return None


def consistent(motion: Motion, robot: Robot | None) -> tuple[Motion, Diagnosis | None]:
    """Return the robot's state, repaired if its parts disagree. A diagnosis with no clip could not be."""
    if holds_together(motion, robot):
        return motion, None
    clip = Clip(np.empty(0), np.empty(0), np.eye(3), np.empty(0), motion)
    for repair in motion_repairs(motion):
        if holds_together((mended := repair.apply(clip)).motion, robot):
            return mended.motion, Diagnosis(False, repair.kind, repair.cause, mended)
    cause = "The end effector's pose and the joints may differ in time, base frame or robot model"
    return motion, Diagnosis(False, "robot_state", cause)


def _gaps_to_motion(fitter: Fitter, pose: np.ndarray) -> np.ndarray:
    """For each frame that should show the end effector, the metres from it to the nearest point that moves."""
    depth_frames = fitter.depth_frames
    hands, (moving, frames) = (
        in_camera_frame(depth_frames.motion.gripper(), pose),
        depth_frames.surface(depth_frames.moving),
    )
    gaps = np.full(len(hands), np.inf)
    np.minimum.at(gaps, frames, np.linalg.norm(moving.points - hands[frames], axis=1))
    return gaps[depth_frames.pixels(hands)[1] & (depth_frames.motion.travel() > 2 * LEAST_TRAVEL)]


def _is_unrefuted(fitter: Fitter, pose: np.ndarray) -> bool:
    """Whether the depth bears much of a learned hand out and denies none. Another pose that fits it proves no more."""
    if fitter.body.kind != "gripper" or fitter.body.is_guess:
        return False
    evidence = fitter.evidence(pose)
    return evidence.agreement > _UNREFUTED and bool(evidence.moving.sum() >= 4 * LEAST_POINTS)


def _roughly_fits(fitter: Fitter, pose: np.ndarray) -> bool:
    """Whether the arm is about where capsules between its joints' origins are, which may be all that they can say."""
    if fitter.body.kind != "joint origins" or fitter.depth_frames.motion.travel() < LEAST_TRAVEL:
        return False
    body = replace(fitter.body, growth=2 * _COARSENESS * fitter.body.growth)
    evidence = Fitter(body, fitter.depth_frames).evidence(pose)
    return bool(evidence.moving.sum() >= LEAST_POINTS and evidence.agreement > 0.7)


def _contradicts(fitter: Fitter, pose: np.ndarray) -> bool:
    if fitter.body.is_guess:
        return len(gaps := _gaps_to_motion(fitter, pose)) >= 4 and bool((gaps < 2 * _NEAR_HAND).mean() < 0.3)
    evidence, expected = fitter.evidence(pose), len(fitter.facing(pose)[0])
    hidden_or_absent = expected > 10 * LEAST_POINTS and evidence.confirmed.sum() < 0.1 * expected
    # Capsules between joint origins may just be a poor likeness of this arm.
    misfit = evidence.agreement < 0.5 if fitter.body.kind == "joint origins" else not evidence.fits(fitter.body)
    return bool(hidden_or_absent or (evidence.refuted.sum() >= LEAST_POINTS and misfit))


def _usable(clip: Clip) -> bool:
    """Whether the numbers are such that the arm can be looked for at all."""
    motion, matrix = clip.motion, clip.intrinsics
    places = [
        x
        for x in (motion.joint_origins, None if motion.base_from_ee is None else motion.base_from_ee[:, :, 3])
        if x is not None
    ]
    return bool(
        np.allclose(matrix[2], [0, 0, 1])
        and np.abs(matrix[[0, 1], [0, 1]]).min() > 4
        and all(np.abs(x).max() < 20 for x in places)
    )
