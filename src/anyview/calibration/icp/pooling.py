"""Pool the segments whose camera did not move."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

import numpy as np

from anyview.calibration.icp.background import changed_share
from anyview.calibration.icp.bodies import Body
from anyview.calibration.icp.fit import Fitter
from anyview.calibration.icp.frames import DepthFrames
from anyview.calibration.icp.locate import LEAST_POINTS, confirm, locate, tolerance, unless_as_good
from anyview.calibration.segments import keyframes
from anyview.cameras.calibration import Estimate, Group, Segment
from anyview.cameras.failures import Failure
from anyview.episode.sampling import evenly
from anyview.geometry.poses import apart, pose_error
from anyview.geometry.projection import in_camera_frame

Load = Callable[[Segment], DepthFrames]
"""A segment's keyframes."""

_REMEMBERED = 256  # How many of the latest poses a segment is compared with.
_POOLED_SEGMENTS, _POOLED_FRAMES = 8, 24
_LONGEST_RUN = 32
_SAME_SCENE = 0.25


def pool(body: Body, segments: list[Segment], load: Load, gripper: np.ndarray) -> list[Group]:
    """Trusted segments that agree are fitted again together. The others may join a neighbour, or be solved as a run."""
    groups: list[Group] = []
    for segment in (x for x in segments if x.estimate.trusted):
        group = agreeing_group(groups, segment.estimate, gripper)
        # Where the scene jumped between two segments, only the robot's model is exact enough to say that nothing moved.
        if group is None or (body.kind != "model" and _adjoins(group, segment)):
            groups.append(group := Group(segment.estimate, [], body.kind))
        group.segments.append(segment)
    for group in (x for x in groups if len(x.segments) > 1):
        assert group.estimate.pose is not None
        fitter = Fitter(body, _together(group.segments, load))
        joint = unless_as_good(fitter, confirm(fitter, group.estimate.pose), [group.estimate.pose])
        group.estimate = joint if joint.trusted else group.estimate

    group_of = {segment: group for group in groups for segment in group.segments}
    for trusted, places in groupby(range(len(segments)), lambda i: segments[i].estimate.trusted):
        if not trusted:
            first, last = (run := list(places))[0], run[-1]
            beside = [group_of[segments[i]] for i in (first - 1, last + 1) if 0 <= i < len(segments)]
            for start in range(first, last + 1, _LONGEST_RUN):
                groups += _place_run(body, segments[start : min(start + _LONGEST_RUN, last + 1)], beside, load)
    for group in groups:
        group.segments.sort(key=lambda segment: (segment.episode, segment.frames.start))
    return groups


def agreeing_group(
    groups: list[Group], estimate: Estimate, at: np.ndarray, most: tuple[float, float] = (0.02, 2.0)
) -> Group | None:
    """The trusted group whose pose is the estimate's within their uncertainties, judged at the point `at`.

    They differ by no more than the metres and degrees of `most`.
    """
    if not (groups := groups[-_REMEMBERED:]) or (pose := estimate.pose) is None:
        return None
    poses, doubts = (np.array([getattr(x.estimate, name) for x in groups]) for name in ("pose", "uncertainty"))
    metres, radians = apart(poses, pose, in_camera_frame(at, pose))
    allowed = (3 * np.hypot(doubts, np.array(estimate.uncertainty))).clip((0.004, 0.4), most)
    gaps = np.maximum(metres / allowed[:, 0], np.degrees(radians) / allowed[:, 1])
    return groups[int(gaps.argmin())] if gaps.min() < 1 else None


def _adjoins(group: Group, segment: Segment) -> bool:
    return (group.segments[-1].episode, group.segments[-1].frames.stop) == (segment.episode, segment.frames.start)


def _place_run(body: Body, run: list[Segment], beside: list[Group], load: Load) -> list[Group]:
    """New groups for those of some untrusted segments, one after another, that no group beside them takes."""
    seen = {segment: load(segment) for segment in run}
    rest = [segment for segment in run if not any(_joins(body, segment, seen[segment], group) for group in beside)]
    alike = [x for x in rest if changed_share(seen[rest[0]].depth[0], seen[x].depth[0]) < _SAME_SCENE]
    groups = []
    if len(alike) > 1 and (estimate := locate(body, _together(alike, seen.__getitem__))).trusted:
        group = Group(estimate, [], body.kind)
        rest = [segment for segment in rest if not _joins(body, segment, seen[segment], group)]
        groups += [group] if group.segments else []
    return groups + [Group(segment.estimate, [segment], body.kind) for segment in rest]


def _joins(body: Body, segment: Segment, depth_frames: DepthFrames, group: Group) -> bool:
    """It does if its arm is in view, just where the group's pose puts it."""
    pose, fitter = group.estimate.pose, Fitter(body, depth_frames)
    if pose is None or not (segment.whole or body.kind == "model") or segment.estimate.failure is Failure.NO_FIT:
        return False
    evidence = fitter.evidence(pose, motion=False)
    if evidence.confirmed.sum() < LEAST_POINTS or not evidence.fits(body):
        return False
    refined = fitter.refine(pose, (0.01, 0.005, 0.005), 1000).pose
    metres, degrees = pose_error(refined, pose, fitter.gripper)
    if metres > tolerance(body)[0] / 2 or degrees > tolerance(body)[1]:
        return False
    group.segments.append(replace(segment, estimate=group.estimate))
    return True


def _together(segments: list[Segment], load: Load) -> DepthFrames:
    count = _POOLED_SEGMENTS if len(segments[0].frames) > 2 else _POOLED_FRAMES
    some = [segments[i] for i in evenly(len(segments), count)]
    return keyframes(DepthFrames.join([load(segment) for segment in some]), _POOLED_FRAMES)
