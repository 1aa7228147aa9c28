"""Cut an episode where its camera moved, and locate the camera in each segment."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyview.calibration.icp.background import changed_share, follow
from anyview.calibration.icp.bodies import Body
from anyview.calibration.icp.fit import Fitter
from anyview.calibration.icp.frames import DepthFrames, diverse_frames
from anyview.calibration.icp.locate import KEYFRAMES, confirm, locate, locate_near
from anyview.cameras.calibration import Estimate, Segment
from anyview.cameras.failures import Failure

_JUMP, _TWITCH = 0.05, 0.004  # Shares of the picture by which one step changes more than most do.
_MOST_CUTS = 4
VERIFIED_FRAMES = 32


def keyframes(depth_frames: DepthFrames, count: int = KEYFRAMES) -> DepthFrames:
    return depth_frames.take(diverse_frames(depth_frames.motion, count))


def still_spans(depth_frames: DepthFrames) -> list[range]:
    """Cut wherever the whole scene jumps as it would if the camera moved."""
    excess, cuts = _excess_change(depth_frames), []
    for step in np.argsort(-excess)[:_MOST_CUTS].tolist():
        if excess[step] > _JUMP and follow(depth_frames.take([step]), np.eye(4), depth_frames.take([step + 1])).moved:
            cuts.append(step + 1)
    bounds = [0, *sorted(cuts), len(depth_frames)]
    return list(map(range, bounds[:-1], bounds[1:]))


def locate_segments(
    body: Body, depth_frames: DepthFrames, episode: int, guesses: Sequence[np.ndarray] = ()
) -> list[Segment]:
    spans = still_spans(depth_frames)
    found = [pair for span in spans for pair in _locate_span(body, depth_frames, span, guesses, may_cut=True)]
    found = _lean_on_neighbours(body, depth_frames, found)
    return [Segment(episode, span, estimate, whole=len(found) == 1) for span, estimate in found]


def fits_throughout(body: Body, depth_frames: DepthFrames, pose: np.ndarray) -> bool:
    """Keyframes are chosen by the arm's pose, and may all lie on one side of a bump."""
    sample = depth_frames.take(np.unique(np.linspace(0, len(depth_frames) - 1, VERIFIED_FRAMES).round().astype(int)))
    evidence = Fitter(body, sample).evidence(pose, motion=False, fitted=True)
    allowed = {"model": 0.15, "gripper": 0.5}.get(body.kind, 1.0)
    misfits = (evidence.refuted >= 8) & (evidence.refuted > allowed * evidence.confirmed)
    return not (misfits[1:] & misfits[:-1]).any() and not (
        len(sample) > 8 and misfits[[0, -1]].any() and body.kind == "model"
    )


def _locate_span(
    body: Body, depth_frames: DepthFrames, span: range, guesses: Sequence[np.ndarray], may_cut: bool
) -> list[tuple[range, Estimate]]:
    """A pan over a bare table hardly changes the depth. So where one pose will not do, cut at the largest step."""
    own = depth_frames.take(span)
    estimate = locate(body, keyframes(own), guesses)
    if estimate.trusted and estimate.pose is not None and not fits_throughout(body, own, estimate.pose):
        estimate = replace(estimate, failure=Failure.NO_FIT)
    if may_cut and estimate.failure is Failure.NO_FIT and (excess := _excess_change(own)).max(initial=0) > _TWITCH:
        cut, hints = int(excess.argmax()) + 1, [] if estimate.pose is None else [estimate.pose]
        halves = [pair for x in (span[:cut], span[cut:]) for pair in _locate_span(body, depth_frames, x, hints, False)]
        for pose in (half.pose for _, half in halves if half.trusted and half.pose is not None):
            whole = confirm(Fitter(body, keyframes(own)), pose)  # The search may just have failed.
            same = whole.trusted and whole.pose is not None and fits_throughout(body, own, whole.pose)
            return [(span, whole)] if same else halves
    return [(span, estimate)]


def _lean_on_neighbours(
    body: Body, depth_frames: DepthFrames, found: list[tuple[range, Estimate]]
) -> list[tuple[range, Estimate]]:
    """A segment that is too short to solve alone is near the pose of the one beside it."""
    for i, (span, estimate) in enumerate(found):
        beside = [x.pose for _, x in found[max(i - 1, 0) : i + 2] if x.trusted and x.pose is not None]
        if beside and not estimate.trusted:
            own = depth_frames.take(span)
            near = locate_near(Fitter(body, keyframes(own)), beside[0])
            if near.trusted and near.pose is not None and fits_throughout(body, own, near.pose):
                found[i] = span, near
    return found


def _excess_change(depth_frames: DepthFrames) -> np.ndarray:
    change = changed_share(depth_frames.depth[:-1], depth_frames.depth[1:])
    return change - np.median(change) if len(change) > 2 else change
