"""Where a camera that stood still was, from some of its frames, and whether that can be trusted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyview.calibration.icp.bodies import Body
from anyview.calibration.icp.fit import Evidence, Fit, Fitter
from anyview.calibration.icp.frames import DepthFrames, arm_pixels
from anyview.calibration.icp.search import search, spread_starts
from anyview.cameras.calibration import Estimate
from anyview.cameras.failures import Failure
from anyview.geometry.poses import exponential, pose_error, standard_errors
from anyview.robots.surfaces import Surface

KEYFRAMES = 12
LEAST_TRAVEL = 0.05
_ATTEMPTS, _STARTS, _CANDIDATES = 8, 256, 4
_CLUSTER = 0.45  # Metres. Where other things move too, an attempt takes only what moves this near a random point.
LEAST_POINTS = 40
_BIAS = 2.0  # The fit shows only the part of a sensor's warp that the pose and the shapes have not taken up.
_EARNED = 1.15  # Times a guess's score, which a pose with six free numbers must reach to replace it.
_NEAR = [0.15] * 3 + [0.04] * 3

MOST_ERRORS = {
    "model": (0.0075, 0.75),
    "gripper": (0.015, 1.5),
    "joint origins": (0.015, 1.5),
    "scene": (0.01, 0.75),
    "colour": (0.012, 1.5),
    "marker": (0.0075, 0.75),
}
"""For each basis, the largest standard errors that are trusted: metres at the gripper, and degrees."""


def widened(estimate: Estimate, uncertainty: tuple[float, float], basis: str) -> Estimate:
    """Give an estimate a larger uncertainty, and judge again whether to trust it."""
    loose = estimate.trusted and bool(np.greater(uncertainty, MOST_ERRORS[basis]).any())
    return replace(estimate, uncertainty=uncertainty, failure=Failure.LOOSE_TERMS if loose else estimate.failure)


def tolerance(body: Body) -> tuple[float, float]:
    """The metres at the gripper and the degrees within which a trusted estimate from this body should lie."""
    metres, degrees = MOST_ERRORS["model" if body.kind == "model" else "gripper"]
    return 2 * metres, 2 * degrees


def locate(
    body: Body, depth_frames: DepthFrames, guesses: Sequence[np.ndarray] = (), attempts: int = _ATTEMPTS
) -> Estimate:
    """Find a fixed camera's pose from the arm in its depth.

    `guesses` only save time: one is taken if it proves right, and else the search starts from nothing.
    """
    fitter = Fitter(body, depth_frames)
    for guess in guesses:
        if (estimate := confirm(fitter, guess)).trusted and fitter.evidence(guess).moving.sum() >= LEAST_POINTS:
            return unless_as_good(fitter, estimate, guesses)
    if depth_frames.motion.travel() < LEAST_TRAVEL:
        return Estimate(None, Failure.TOO_LITTLE_MOTION)
    return unless_as_good(fitter, find(fitter, *depth_frames.surface(depth_frames.moving), attempts=attempts), guesses)


def unless_as_good(fitter: Fitter, estimate: Estimate, guesses: Sequence[np.ndarray]) -> Estimate:
    """Keep a guess that capsules fit about as well. They may be so poor a likeness that a fit drifts off the truth."""
    if fitter.body.kind != "joint origins" or estimate.pose is None:
        return estimate
    own = fitter.evidence(estimate.pose).score
    return next((replace(estimate, pose=x) for x in guesses if _EARNED * fitter.evidence(x).score > own > 0), estimate)


def locate_near(fitter: Fitter, guess: np.ndarray) -> Estimate:
    """Find a camera that is within 20° and 20 cm or so of `guess`. It needs no motion."""
    twists = np.random.default_rng(0).normal(0, _NEAR, (_STARTS // 3, 6))
    return find(fitter, *arm_pixels(fitter.depth_frames), exponential(twists, guess[:3, 3]) @ guess, attempts=1)


def confirm(fitter: Fitter, guess: np.ndarray) -> Estimate:
    """The estimate that lies within a centimetre or two of `guess`, if there is one."""
    if fitter.evidence(guess).agreement < 0.6:
        return Estimate(None, Failure.NO_FIT)
    return _polish(fitter, fitter.refine(guess, (0.02, 0.01), 600, shapes=False).pose)


def slide(fitter: Fitter, guess: np.ndarray) -> Estimate:
    """Run ICP from a guess that puts the arm within a hand's width of where it is. It is far quicker than a search."""
    return confirm(fitter, fitter.refine(guess, (0.08, 0.06, 0.04, 0.03, 0.02), 300, shapes=False).pose)


def find(
    fitter: Fitter, arm: Surface, frames: np.ndarray, starts: np.ndarray | None = None, attempts: int = _ATTEMPTS
) -> Estimate:
    """Search for the pose that puts some of `arm` on the body: from `starts`, or else from everywhere."""
    if len(arm) < LEAST_POINTS:
        return Estimate(None, Failure.OUT_OF_VIEW)
    rng, body = np.random.default_rng(0), fitter.body
    found: list[tuple[Fit, Evidence]] = []
    for attempt in range(attempts):
        near = np.ones(len(arm), bool)
        if attempt >= 2:
            near = np.linalg.norm(arm.points - rng.choice(arm.points), axis=1) < _CLUSTER
        for pose in rough_poses(fitter, arm[near], frames[near], _CANDIDATES, rng, starts):
            rough = fitter.evidence(pose)
            if not found or rough.agreement > 0.5:
                fit = fitter.refine(pose, (0.03, 0.015, 0.01, 0.005), 400, shapes=body.kind == "joint origins")
                found.append((fit, fitter.evidence_for(fit)))
        best, evidence = max(found, key=lambda pair: pair[1].score)
        if evidence.fits(body):
            break
    estimate = _polish(fitter, best.pose)
    for rival, its in found:
        metres, degrees = pose_error(rival.pose, best.pose, fitter.gripper)
        if (metres > 0.04 or degrees > 6) and its.score > 0.9 * evidence.score:
            return replace(estimate, failure=estimate.failure or Failure.AMBIGUOUS, rivalled=True)
    return estimate


def rough_poses(
    fitter: Fitter,
    arm: Surface,
    frames: np.ndarray,
    count: int,
    rng: np.random.Generator,
    starts: np.ndarray | None = None,
) -> np.ndarray:
    starts = _starts(fitter, arm, frames, rng) if starts is None else starts
    return search(fitter.body, fitter.base_from_parts, arm, frames, starts, count, rng)


def judge(fitter: Fitter, fit: Fit) -> Estimate:
    evidence, (metres, degrees) = fitter.evidence_for(fit), tolerance(fitter.body)
    own, failure = standard_errors(fit.covariance), None
    bias = _BIAS * fit.bias if fitter.body.kind == "model" else 0.0
    turn = np.degrees(bias / np.linalg.norm(fit.pose[:3, 3] - fitter.gripper))
    uncertainty = float(np.linalg.norm([own[0], fitter.body.position_std, bias])), float(np.hypot(own[1], turn))
    if evidence.confirmed.sum() < LEAST_POINTS and evidence.agreement > 0.6:
        failure = Failure.OUT_OF_VIEW
    elif not evidence.fits(fitter.body) or fit.residual > fitter.body.slack + 0.004:
        failure = Failure.NO_FIT
    elif uncertainty[0] > metres / 2 or uncertainty[1] > degrees / 2:
        failure = Failure.AMBIGUOUS
    if fit.pixels == 0:
        return Estimate(None, failure)
    return Estimate(fit.pose, failure, fit.residual, uncertainty, evidence.agreement)


def _polish(fitter: Fitter, pose: np.ndarray) -> Estimate:
    body = fitter.body
    if body.kind != "joint origins":
        steps = (3, 2, 1, 1) if body.kind == "model" else (3, 2, *[1] * 8)  # Noise in a learned shape slows ICP.
        pixels = min(4000, 600 * len(fitter.depth_frames))
        return judge(fitter, fitter.refine(pose, tuple(body.slack * x for x in steps), pixels))
    # Capsules settle slowly, and their radius hardly shows in the depth. If the usual one is refuted, try a thin arm's.
    reaches = tuple(body.slack * x for x in (3, 3, 3, 2, 2, 2, 2, 2, 1, 1))
    usual = judge(fitter, fitter.refine(pose, reaches, 4000))
    if usual.failure is not Failure.NO_FIT:
        return usual
    thin = Fitter(body.swollen(-body.growth), fitter.depth_frames)
    estimate = judge(thin, thin.refine(pose, reaches, 4000))
    return estimate if estimate.trusted else usual


def _starts(fitter: Fitter, arm: Surface, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A whole arm's pixels centre on parts that move, mostly towards the hand. A lone hand may be any of the pixels."""
    if fitter.body.kind == "gripper":
        picks, middle = rng.integers(len(arm), size=_STARTS), np.append(fitter.body.parts[0].points.mean(0), 1)
        return spread_starts(arm.points[picks], fitter.base_from_parts[frames[picks], 0, :3] @ middle, rng)
    parts = fitter.base_from_parts[..., :3, 3]
    weights = np.linalg.norm(parts.std(0), axis=1) ** 2 + 1e-9
    middles = parts.mean(0)[rng.choice(len(weights), (_STARTS, 2), p=weights / weights.sum())].mean(1)
    return spread_starts(np.median(arm.points, axis=0), middles, rng)
