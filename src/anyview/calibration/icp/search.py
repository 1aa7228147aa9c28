"""Rough camera poses with no first guess: fit some of the arm's pixels from many starts at once, and keep the best."""

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.calibration.icp.bodies import Body
from anyview.geometry.least_squares import gauss_newton_step, robust_weights
from anyview.geometry.placement import rigid
from anyview.geometry.poses import apart, exponential
from anyview.robots.surfaces import Surface, dot

_SPACING = 0.06
_NORMAL_WEIGHT = 0.06  # Metres that a radian between two normals counts as.
# Starts kept, points a frame, iterations, and the robust scale in metres.
_ROUNDS = ((1000, 16, 3, 0.08), (96, 24, 4, 0.04), (24, 48, 5, 0.02))
_MOST_FRAMES = 4
_DAMPING = np.array([0.0002] * 3 + [0.01] * 3)  # Of the turns and the shifts, for each unit of weight.


def spread_starts(seen: np.ndarray, expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Poses of any rotation, each of which puts a point of the camera's frame at one of the base's."""
    turns = Rotation.random(len(expected), rng=rng).as_matrix()
    return rigid(turns, expected - (turns @ seen[..., None])[..., 0])


def search(
    body: Body,
    base_from_parts: np.ndarray,
    arm: Surface,
    frames: np.ndarray,
    starts: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Up to `count` distinct base_from_camera, best first. `arm` is points that may be the arm's, from `frames`."""
    sizes = np.bincount(frames)
    usable = np.flatnonzero(sizes >= 0.25 * sizes.max())
    used = usable[np.unique(np.linspace(0, len(usable) - 1, _MOST_FRAMES).round().astype(int))]
    spacing = _SPACING * (0.5 if body.kind == "gripper" else 1)
    model = body.thinned(spacing).posed(base_from_parts[used])
    poses = starts
    for kept, points, iterations, scale in _ROUNDS:
        picks = np.stack([rng.choice(np.flatnonzero(frames == x), points * _MOST_FRAMES // len(used)) for x in used])
        poses, scores = _fit(
            model, arm[picks], poses[:kept], iterations, max(scale * spacing / _SPACING, body.slack), spacing
        )
        poses = poses[np.argsort(-scores)]
    distinct, centre = [poses[0]], arm.points.mean(0)
    for pose in poses[1:]:
        metres, radians = apart(np.array(distinct), pose, centre)
        if len(distinct) < count and ((metres > 0.03) | (radians > 0.1)).all():
            distinct.append(pose)
    return np.array(distinct)


def _fit(
    model: Surface, seen: Surface, poses: np.ndarray, iterations: int, scale: float, spacing: float
) -> tuple[np.ndarray, ...]:
    """Point-to-plane ICP on every pose at once. `model` and `seen` are (frames n 3)."""
    frames, count = seen.points.shape[:2]
    keys = np.concatenate([model.points, _NORMAL_WEIGHT * model.normals], axis=2)
    keys = np.concatenate([keys, -0.5 * dot(keys, keys)[..., None]], axis=2).swapaxes(1, 2).copy()
    flat, rows = Surface(*(x.reshape(-1, 3) for x in (seen.points, seen.normals))), np.arange(frames).repeat(count)
    asked = np.ones((len(poses), frames * count, 7), np.float32)
    for step in range(iterations + 1):
        now = flat.moved(poses)
        asked[..., :3], asked[..., 3:6] = now.points, _NORMAL_WEIGHT * now.normals
        nearest = np.concatenate(
            [
                (x.reshape(-1, 7) @ k).argmax(1).reshape(-1, count)
                for x, k in zip(np.split(asked, frames, 1), keys, strict=True)
            ],
            axis=1,
        )
        match = model[rows, nearest]
        offset = now.points - match.points
        along = dot(offset, match.normals)
        # Sideways, the model's points are only so dense; past that, the offset is real.
        aside = offset - along[..., None] * match.normals
        aside *= (1 - 0.6 * spacing / np.sqrt(dot(aside, aside) + 1e-12)).clip(min=0)[..., None]
        offset = aside + along[..., None] * match.normals
        squared = dot(offset, offset)
        weights = robust_weights(squared / scale**2 + (1 - dot(now.normals, match.normals)))
        if step == iterations:
            break
        distance = np.sqrt(squared + 1e-12)
        direction = offset / distance[..., None]
        centre = now.points.mean(1, keepdims=True)
        jacobian = np.concatenate([np.cross(now.points - centre, direction), direction], axis=2)
        twists = gauss_newton_step(jacobian, distance, weights, _DAMPING * weights.sum(1, keepdims=True))[0]
        poses = exponential(twists, centre[:, 0]) @ poses
    return poses, weights.mean(1)
