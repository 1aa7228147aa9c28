"""Learn what the hand looks like from end-effector poses alone, across episodes whose cameras may all differ."""

from collections.abc import Mapping, Sequence

import numpy as np

from anyview.calibration.icp.bodies import SPACING, Body, gripper_body, rough_gripper
from anyview.calibration.icp.consistency import Agreement, Glimpses, make_agree
from anyview.calibration.icp.fit import Fitter
from anyview.calibration.icp.frames import Sightings
from anyview.calibration.icp.locate import LEAST_TRAVEL, find, rough_poses
from anyview.geometry.poses import standard_errors
from anyview.robots.surfaces import average

_RADIUS = 0.22  # Metres from the end effector within which a point may be the hand's.
_SLACK = 0.003
_SEEDS = 4
_POINTS = 6000  # From each recording.
_ROUGH = (0.04, 0.03, 0.02, 0.02, 0.01, 0.01, 0.005, 0.005)
_FINE = (0.01, 0.005, 0.005, 0.003, 0.003, 0.003, 0.003, 0.003)


def learn_gripper(recordings: Sequence[Sightings], hints: Mapping[Sightings, np.ndarray] | None = None) -> Body | None:
    """Start from one recording, find the others with the shape so far, and adjust all together as they join.

    Only turns of the hand tell where its shape sits on the end effector, so the body says how well that is known.
    `hints` are further starts for the search.
    """
    recordings = [x for x in recordings if x.motion.travel() >= LEAST_TRAVEL and (x.moving & x.smooth).sum() > 200]
    recordings.sort(key=_variety, reverse=True)
    seeds = [(*_seed(sightings, (hints or {}).get(sightings)), i) for i, sightings in enumerate(recordings[:_SEEDS])]
    if not seeds or (best := max(seeds, key=lambda seed: seed[0]))[1] is None:
        return None
    poses = {best[2]: best[1]}
    body, agreement = _adjust([recordings[best[2]]], list(poses.values()))
    while body is not None:
        known = len(poses)
        for i, sightings in enumerate(recordings):
            if i not in poses and len(poses) < 4 * known:
                estimate = find(Fitter(body, sightings), *sightings.surface(sightings.moving), attempts=2)
                if estimate.pose is not None and (estimate.agreement or 0) > 0.95:
                    poses[i] = estimate.pose
        if len(poses) == known:
            doubt = np.median([standard_errors(x) for x in agreement.covariances], axis=0)
            return gripper_body(body.parts[0], _SLACK, doubt=float(doubt[0]))
        body, agreement = _adjust([recordings[i] for i in poses], list(poses.values()))
        poses = dict(zip(poses, agreement.poses, strict=True))
    return None


def _variety(sightings: Sightings) -> float:
    """How much of the arm is seen, times how far it leaves a straight line."""
    marks = sightings.motion.landmarks()
    return float(np.linalg.svd(marks - marks.mean(0), compute_uv=False)[1:3].sum() * sightings.moving.mean() ** 0.5)


def _seed(sightings: Sightings, hint: np.ndarray | None) -> tuple[float, np.ndarray | None]:
    """The pose under which the most moving pixels are one rigid thing at the end effector, and how good it is."""
    glimpses, centre = _glimpses(sightings), sightings.motion.gripper().mean(0, keepdims=True)
    rng, fitter = np.random.default_rng(0), Fitter(rough_gripper(), sightings)
    starts = [x for _ in range(2) for x in rough_poses(fitter, glimpses.surface, glimpses.frames, 12, rng)]
    starts += [] if hint is None else [hint]
    tried = [make_agree(glimpses, pose[None], centre, _ROUGH, _RADIUS) for pose in starts]
    best: tuple[float, np.ndarray | None] = (0.0, None)
    for rough in sorted(tried, key=lambda x: x.matched)[-4:]:
        body, agreement = _adjust([sightings], list(rough.poses))
        if body is not None and (score := Fitter(body, sightings).evidence(agreement.poses[0]).score) > best[0]:
            best = score, agreement.poses[0]
    return best


def _adjust(recordings: list[Sightings], poses: list[np.ndarray]) -> tuple[Body | None, Agreement]:
    """The shape is what several frames agree on and none sees through, which leaves out fingers and forearm."""
    glimpses = Glimpses.join([_glimpses(sightings) for sightings in recordings], one_camera=False)
    centres = np.stack([sightings.motion.gripper().mean(0) for sightings in recordings])
    agreement = Agreement(np.array(poses), np.empty(0))
    for _ in range(2):
        points = glimpses.on_thing(agreement.poses)
        near = np.linalg.norm(points.points, axis=1) < _RADIUS
        surface, counts, cell_of = average(points[near], SPACING)
        body, verdicts = gripper_body(surface, _SLACK), np.zeros((2, len(surface)))
        for sightings, pose in zip(recordings, agreement.poses, strict=True):
            verdicts += Fitter(body, sightings, spacing=None).by_point(pose)
        rigid = (verdicts[0] >= 3) & (verdicts[1] <= 0.03 * verdicts[0]) & (counts >= max(2, len(recordings) / 2))
        if rigid.sum() < 30:
            return None, agreement
        if len(agreement.covariances):
            break
        agreement = make_agree(glimpses.take(np.flatnonzero(near)[rigid[cell_of]]), agreement.poses, centres, _FINE)
    return gripper_body(surface[rigid], _SLACK), agreement


def _glimpses(sightings: Sightings) -> Glimpses:
    assert sightings.motion.base_from_ee is not None
    surface, frames = sightings.surface(sightings.moving)
    one = np.zeros(len(sightings), int)
    whole = Glimpses(surface, frames, np.linalg.inv(sightings.motion.base_from_ee.astype(float)), one, one)
    return whole.take(np.random.default_rng(0).permutation(len(surface))[:_POINTS])
