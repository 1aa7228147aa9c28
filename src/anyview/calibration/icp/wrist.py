"""ee_from_camera of a wrist camera: the mount under which the scene stands still."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.calibration.icp.consistency import Agreement, PointClouds, align_clouds
from anyview.calibration.icp.frames import DepthFrames
from anyview.calibration.icp.locate import LEAST_TRAVEL
from anyview.cameras.calibration import Estimate
from anyview.cameras.depth_edges import noise_at
from anyview.cameras.failures import Failure
from anyview.geometry.placement import rigid
from anyview.geometry.poses import pose_error, standard_errors

TOLERANCE = (0.02, 1.5)
_FURTHEST = 1.5  # Metres. Depth is too noisy beyond.
_POINTS, _SEARCH_POINTS = 8000, 1500
_ROUGH = (0.1, 0.07, 0.05, 0.03, 0.02, 0.01)
_FINE = (0.02, 0.01, 0.005, 0.005, 0.005, 0.003, 0.003, 0.002, 0.002, 0.002)
_ORIGIN = np.zeros((1, 3))


def locate_wrist(recordings: Sequence[DepthFrames], guesses: Sequence[np.ndarray] = ()) -> Estimate:
    """One mount for all of these recordings."""
    moving = sorted((x for x in recordings if x.motion.travel() >= LEAST_TRAVEL), key=lambda x: -x.motion.travel())
    if not moving:
        return Estimate(None, Failure.TOO_LITTLE_MOTION)
    few = PointClouds.join([wrist_clouds(x, _SEARCH_POINTS) for x in moving[:2]], one_camera=True)
    starts = [*guesses, *map(rigid, Rotation.create_group("O").as_matrix())]
    rough = sorted((_agree(few, pose[None], _ROUGH) for pose in starts), key=lambda x: -x.matched)
    more = PointClouds.join([wrist_clouds(x, _POINTS) for x in moving[:3]], one_camera=True)
    best, *rivals = sorted((_agree(more, x.poses, _FINE) for x in rough[:5]), key=lambda x: -x.matched)
    every = PointClouds.join([wrist_clouds(x, _POINTS) for x in moving], one_camera=True)
    final = _agree(every, best.poses, _FINE[2:] + _FINE[-1:] * 4)
    if final.matched == 0:
        return Estimate(None, Failure.NO_FIT)
    uncertainty, failure = standard_errors(final.covariances[0]), None
    if final.share < 0.6:
        failure = Failure.NO_FIT
    elif uncertainty[0] > TOLERANCE[0] / 2 or uncertainty[1] > TOLERANCE[1] / 2:
        failure = Failure.LOOSE_MOUNT
    elif any(
        x.matched > 0.95 * best.matched and pose_error(x.poses[0], best.poses[0], _ORIGIN[0])[1] > 6 for x in rivals
    ):
        failure = Failure.AMBIGUOUS
    return Estimate(final.poses[0], failure, final.residual, uncertainty, final.share)


def keeps_mount(depth_frames: DepthFrames, ee_from_camera: np.ndarray) -> bool:
    """Whether no other mount nearby makes this one recording's scene stand clearly more still."""
    if depth_frames.motion.travel() < LEAST_TRAVEL:
        return True
    clouds = wrist_clouds(depth_frames, _POINTS // 2)
    best, given = (_agree(clouds, ee_from_camera[None], reaches) for reaches in (_FINE, _FINE[-1:]))
    return given.share > 0.4 and given.residual < 1.5 * best.residual + 0.0001


def scene_stillness(depth_frames: DepthFrames, mounts: Sequence[np.ndarray]) -> list[float]:
    """A score for each ee_from_camera."""
    clouds = wrist_clouds(depth_frames, _SEARCH_POINTS)
    return [_agree(clouds, mount[None], (0.005,)).matched for mount in mounts]


def _agree(clouds: PointClouds, poses: np.ndarray, reaches: tuple[float, ...]) -> Agreement:
    return align_clouds(clouds, poses, _ORIGIN, reaches, near_centres=True)


def wrist_clouds(depth_frames: DepthFrames, count: int) -> PointClouds:
    """The scene's points, without the hand's, which never move in the picture. Rare normals are favoured."""
    assert depth_frames.motion.base_from_ee is not None
    depth = depth_frames.depth
    usual = np.median(depth, axis=0)
    steady = np.abs(depth - usual) < 2 * noise_at(usual)
    surface, frames = depth_frames.surface((depth < _FURTHEST) & ~(steady & (steady.mean(0) > 0.7)))
    _, kind, sizes = np.unique(np.rint(1.2 * surface.normals) @ [1, 3, 9], return_inverse=True, return_counts=True)
    order = np.argsort(np.random.default_rng(0).exponential(size=len(surface)) * sizes[kind] ** 0.75)
    one = np.zeros(len(depth_frames), int)
    return PointClouds(surface, frames, depth_frames.motion.base_from_ee.astype(float), one, one).take(order[:count])
