"""Learn what the hand looks like from end-effector poses alone, across episodes whose cameras may all differ."""

from collections.abc import Mapping, Sequence

import numpy as np

from anyview.calibration.icp.bodies import SPACING, Body, gripper_body, rough_gripper
from anyview.calibration.icp.consistency import Agreement, PointClouds, align_clouds
from anyview.calibration.icp.fit import Fitter
from anyview.calibration.icp.frames import DepthFrames
from anyview.calibration.icp.locate import LEAST_TRAVEL, find, rough_poses
from anyview.geometry.poses import standard_errors
from anyview.robots.surfaces import average

_RADIUS = 0.22  # Metres from the end effector within which a point may be the hand's.
_SLACK = 0.003
_SEEDS = 4
_POINTS = 6000  # From each recording.
_ROUGH = (0.04, 0.03, 0.02, 0.02, 0.01, 0.01, 0.005, 0.005)
_FINE = (0.01, 0.005, 0.005, 0.003, 0.003, 0.003, 0.003, 0.003)


def learn_gripper(
    recordings: Sequence[DepthFrames], hints: Mapping[DepthFrames, np.ndarray] | None = None
) -> Body | None:
    """Start from one recording, find the others with the shape so far, and adjust all together as they join.

    Only turns of the hand tell where its shape sits on the end effector, so the body says how well that is known.
    `hints` are further starts for the search.
    """
    recordings = [x for x in recordings if x.motion.travel() >= LEAST_TRAVEL and (x.moving & x.smooth).sum() > 200]
    recordings.sort(key=_variety, reverse=True)
    seeds = [
        (*_seed(depth_frames, (hints or {}).get(depth_frames)), i) for i, depth_frames in enumerate(recordings[:_SEEDS])
    ]
    if not seeds or (best := max(seeds, key=lambda seed: seed[0]))[1] is None:
        return None
    poses = {best[2]: best[1]}
    body, agreement = _adjust([recordings[best[2]]], list(poses.values()))
    while body is not None:
        known = len(poses)
        for i, depth_frames in enumerate(recordings):
            if i not in poses and len(poses) < 4 * known:
                estimate = find(Fitter(body, depth_frames), *depth_frames.surface(depth_frames.moving), attempts=2)
                if estimate.pose is not None and (estimate.agreement or 0) > 0.95:
                    poses[i] = estimate.pose
        if len(poses) == known:
            position_std = np.median([standard_errors(x) for x in agreement.covariances], axis=0)
            return gripper_body(body.parts[0], _SLACK, position_std=float(position_std[0]))
        body, agreement = _adjust([recordings[i] for i in poses], list(poses.values()))
        poses = dict(zip(poses, agreement.poses, strict=True))
    return None


def _variety(depth_frames: DepthFrames) -> float:
    """How much of the arm is seen, times how far it leaves a straight line."""
    marks = depth_frames.motion.landmarks()
    return float(np.linalg.svd(marks - marks.mean(0), compute_uv=False)[1:3].sum() * depth_frames.moving.mean() ** 0.5)


def _seed(depth_frames: DepthFrames, hint: np.ndarray | None) -> tuple[float, np.ndarray | None]:
    """The pose under which the most moving pixels are one rigid thing at the end effector, and how good it is."""
    clouds, centre = _clouds(depth_frames), depth_frames.motion.gripper().mean(0, keepdims=True)
    rng, fitter = np.random.default_rng(0), Fitter(rough_gripper(), depth_frames)
    starts = [x for _ in range(2) for x in rough_poses(fitter, clouds.surface, clouds.frames, 12, rng)]
    starts += [] if hint is None else [hint]
    tried = [align_clouds(clouds, pose[None], centre, _ROUGH, _RADIUS) for pose in starts]
    best: tuple[float, np.ndarray | None] = (0.0, None)
    for rough in sorted(tried, key=lambda x: x.matched)[-4:]:
        body, agreement = _adjust([depth_frames], list(rough.poses))
        if body is not None and (score := Fitter(body, depth_frames).evidence(agreement.poses[0]).score) > best[0]:
            best = score, agreement.poses[0]
    return best


def _adjust(recordings: list[DepthFrames], poses: list[np.ndarray]) -> tuple[Body | None, Agreement]:
    """The shape is what several frames agree on and none sees through, which leaves out fingers and forearm."""
    clouds = PointClouds.join([_clouds(depth_frames) for depth_frames in recordings], one_camera=False)
    centres = np.stack([depth_frames.motion.gripper().mean(0) for depth_frames in recordings])
    agreement = Agreement(np.array(poses), np.empty(0))
    for _ in range(2):
        points = clouds.on_thing(agreement.poses)
        near = np.linalg.norm(points.points, axis=1) < _RADIUS
        surface, counts, cell_of = average(points[near], SPACING)
        body, verdicts = gripper_body(surface, _SLACK), np.zeros((2, len(surface)))
        for depth_frames, pose in zip(recordings, agreement.poses, strict=True):
            verdicts += Fitter(body, depth_frames, spacing=None).by_point(pose)
        rigid = (verdicts[0] >= 3) & (verdicts[1] <= 0.03 * verdicts[0]) & (counts >= max(2, len(recordings) / 2))
        if rigid.sum() < 30:
            return None, agreement
        if len(agreement.covariances):
            break
        agreement = align_clouds(clouds.take(np.flatnonzero(near)[rigid[cell_of]]), agreement.poses, centres, _FINE)
    return gripper_body(surface[rigid], _SLACK), agreement


def _clouds(depth_frames: DepthFrames) -> PointClouds:
    assert depth_frames.motion.base_from_ee is not None
    surface, frames = depth_frames.surface(depth_frames.moving)
    one = np.zeros(len(depth_frames), int)
    whole = PointClouds(surface, frames, np.linalg.inv(depth_frames.motion.base_from_ee.astype(float)), one, one)
    return whole.take(np.random.default_rng(0).permutation(len(surface))[:_POINTS])
