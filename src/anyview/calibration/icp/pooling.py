"""Pool the pieces whose camera did not move."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

import numpy as np

from anyview.calibration.icp.background import changed_share
from anyview.calibration.icp.bodies import Body
from anyview.calibration.icp.fit import Fitter
from anyview.calibration.icp.frames import Sightings
from anyview.calibration.icp.locate import LEAST_POINTS, NO_FIT, confirm, locate, tolerance, unless_as_good
from anyview.calibration.segments import keyframes
from anyview.cameras.calibration import Estimate, Group, Piece
from anyview.episode.sampling import evenly
from anyview.geometry.poses import apart, pose_error

Load = Callable[[Piece], Sightings]
"""A piece's keyframes."""

_REMEMBERED = 256  # How many of the latest poses a piece is compared with.
_POOLED_PIECES, _POOLED_FRAMES = 8, 24
_LONGEST_RUN = 32
_SAME_SCENE = 0.25


def pool(body: Body, pieces: list[Piece], load: Load, gripper: np.ndarray) -> list[Group]:
    """Trusted pieces that agree are fitted again together. The others may join a neighbour, or be solved as a run."""
    groups: list[Group] = []
    for piece in (x for x in pieces if x.estimate.trusted):
        group = agreeing_group(groups, piece.estimate, gripper)
        # Where the scene jumped between two pieces, only the robot's model is exact enough to say that nothing moved.
        if group is None or (body.kind != "model" and _adjoins(group, piece)):
            groups.append(group := Group(piece.estimate, [], body.kind))
        group.pieces.append(piece)
    for group in (x for x in groups if len(x.pieces) > 1):
        assert group.estimate.pose is not None
        fitter = Fitter(body, _together(group.pieces, load))
        joint = unless_as_good(fitter, confirm(fitter, group.estimate.pose), [group.estimate.pose])
        group.estimate = joint if joint.trusted else group.estimate

    group_of = {piece: group for group in groups for piece in group.pieces}
    for trusted, places in groupby(range(len(pieces)), lambda i: pieces[i].estimate.trusted):
        if not trusted:
            first, last = (run := list(places))[0], run[-1]
            beside = [group_of[pieces[i]] for i in (first - 1, last + 1) if 0 <= i < len(pieces)]
            for start in range(first, last + 1, _LONGEST_RUN):
                groups += _place_run(body, pieces[start : min(start + _LONGEST_RUN, last + 1)], beside, load)
    for group in groups:
        group.pieces.sort(key=lambda piece: (piece.episode, piece.frames.start))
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
    metres, radians = apart(poses, pose, (at - pose[:3, 3]) @ pose[:3, :3])
    allowed = (3 * np.hypot(doubts, np.array(estimate.uncertainty))).clip((0.004, 0.4), most)
    gaps = np.maximum(metres / allowed[:, 0], np.degrees(radians) / allowed[:, 1])
    return groups[int(gaps.argmin())] if gaps.min() < 1 else None


def _adjoins(group: Group, piece: Piece) -> bool:
    return (group.pieces[-1].episode, group.pieces[-1].frames.stop) == (piece.episode, piece.frames.start)


def _place_run(body: Body, run: list[Piece], beside: list[Group], load: Load) -> list[Group]:
    """New groups for those of some untrusted pieces, one after another, that no group beside them takes."""
    seen = {piece: load(piece) for piece in run}
    rest = [piece for piece in run if not any(_joins(body, piece, seen[piece], group) for group in beside)]
    alike = [x for x in rest if changed_share(seen[rest[0]].depth[0], seen[x].depth[0]) < _SAME_SCENE]
    groups = []
    if len(alike) > 1 and (estimate := locate(body, _together(alike, seen.__getitem__))).trusted:
        group = Group(estimate, [], body.kind)
        rest = [piece for piece in rest if not _joins(body, piece, seen[piece], group)]
        groups += [group] * bool(group.pieces)
    return groups + [Group(piece.estimate, [piece], body.kind) for piece in rest]


def _joins(body: Body, piece: Piece, sightings: Sightings, group: Group) -> bool:
    """It does if its arm is in view, just where the group's pose puts it."""
    pose, fitter = group.estimate.pose, Fitter(body, sightings)
    if pose is None or not (piece.whole or body.kind == "model") or piece.estimate.reason == NO_FIT:
        return False
    evidence = fitter.evidence(pose, motion=False)
    if evidence.confirmed.sum() < LEAST_POINTS or not evidence.fits(body):
        return False
    refined = fitter.refine(pose, (0.01, 0.005, 0.005), 1000).pose
    metres, degrees = pose_error(refined, pose, fitter.gripper)
    if metres > tolerance(body)[0] / 2 or degrees > tolerance(body)[1]:
        return False
    group.pieces.append(replace(piece, estimate=group.estimate))
    return True


def _together(pieces: list[Piece], load: Load) -> Sightings:
    count = _POOLED_PIECES if len(pieces[0].frames) > 2 else _POOLED_FRAMES
    some = [pieces[i] for i in evenly(len(pieces), count)]
    return keyframes(Sightings.join([load(piece) for piece in some]), _POOLED_FRAMES)
