"""Camera poses with no model of what they see: a rigid thing must come out the same from every frame.

For a fixed camera the thing is the hand, in its own frame. For a wrist camera it is the scene, in the base's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from anyview.cameras.depth_edges import noise_at
from anyview.geometry.least_squares import robust_weights
from anyview.geometry.poses import exponential, shared_information
from anyview.robots.surfaces import Surface, dot

_SCENE_GAP = 100.0  # Metres between scenes, so that one tree holds them all.
_LEAST_PAIRS = 30
_AVERAGED = 6
_DAMPING = np.array([1 / 0.3**2] * 3 + [1 / 0.1**2] * 3)


@dataclass(frozen=True, eq=False)
class PointClouds:
    """Points in their cameras' frames, and for each frame how its camera's holder stood to the rigid thing."""

    surface: Surface
    frames: np.ndarray
    """For each point."""
    thing_from_holder: np.ndarray
    """For each frame, like the next two."""
    cameras: np.ndarray
    scenes: np.ndarray
    """Frames of one scene see the same thing."""

    @classmethod
    def join(cls, parts: list[PointClouds], one_camera: bool) -> PointClouds:
        """The parts show scenes of their own to one camera, or else one thing to cameras of their own."""
        lengths = [len(part.cameras) for part in parts]
        frames = [part.frames + start for part, start in zip(parts, np.cumsum([0, *lengths]), strict=False)]
        own = np.repeat(np.arange(len(parts)), lengths)
        return cls(
            Surface.join([part.surface for part in parts]),
            np.concatenate(frames),
            np.concatenate([part.thing_from_holder for part in parts]),
            *((0 * own, own) if one_camera else (own, 0 * own)),
        )

    def take(self, points: np.ndarray) -> PointClouds:
        return PointClouds(self.surface[points], self.frames[points], self.thing_from_holder, self.cameras, self.scenes)

    def on_thing(self, poses: np.ndarray) -> Surface:
        """The points in the thing's frame, given each camera's holder_from_camera."""
        matrices = (self.thing_from_holder @ poses[self.cameras]).astype(np.float32)[self.frames, :3]
        points, normals = (np.einsum("nij,nj->ni", matrices[..., :3], x) for x in vars(self.surface).values())
        return Surface(points + matrices[..., 3], normals)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The points that the last step of ICP paired. The first three fields have one entry for each side of a pair."""

    sides: tuple[Surface, Surface]
    """In the thing's frame."""
    frames: tuple[np.ndarray, np.ndarray]
    jacobians: tuple[np.ndarray, np.ndarray]
    """Of the errors by the cameras' twists, from that side's normals."""
    errors: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Agreement:
    poses: np.ndarray
    covariances: np.ndarray
    """For each camera, of a turn about its centre and a shift."""
    matched: float = 0.0
    """How many points another frame has too, with near misses counting less."""
    share: float = 0.0
    """Their share of the points that have a neighbour from another frame."""
    residual: float = np.inf
    pairs: Pairs | None = None


def align_clouds(
    clouds: PointClouds,
    poses: np.ndarray,
    centres: np.ndarray,
    reaches: tuple[float, ...],
    radius: float = np.inf,
    near_centres: bool = False,
) -> Agreement:
    """ICP between frames, with a step for each of `reaches`, on the points within `radius` of the thing's origin.

    `centres` are points of the holders' frames, about which the poses turn. With `near_centres`, the cameras are
    drawn towards them while the reach is long.
    """
    rng, count = np.random.default_rng(0), len(poses)
    lost = Agreement(poses, np.tile(np.eye(6), (count, 1, 1)))
    owner, noise = clouds.cameras[clouds.frames], noise_at(clouds.surface.points[:, 2])
    apart = np.outer(clouds.scenes[clouds.frames], [_SCENE_GAP, 0, 0])
    steps = []
    for reach in reaches:
        now = clouds.on_thing(poses)
        near = dot(now.points, now.points) < radius**2
        half = (rng.permutation(len(clouds.cameras)) % 2 == 0)[clouds.frames]
        a, b = np.flatnonzero(near & half), np.flatnonzero(near & ~half)
        keys = np.concatenate([now.points + apart, (reach + 0.01) * now.normals], axis=1)
        nearest = cKDTree(keys[b], balanced_tree=False).query(keys[a], distance_upper_bound=2.5 * (reach + 0.01))[1]
        a, b = a[nearest < len(b)], b[nearest[nearest < len(b)]]
        if len(a) < _LEAST_PAIRS:
            return lost

        # One Jacobian from each point's normal. Their product has no term in the normals' noise.
        jacobians = np.zeros((2, len(a), count, 6))
        for points, sign in [(a, 1), (b, -1)]:
            carriers = clouds.thing_from_holder[clouds.frames[points], :3]
            levers = np.einsum("nji,nj->ni", carriers[..., :3], now.points[points] - carriers[..., 3])
            pushes = np.einsum("nji,snj->sni", carriers[..., :3], now.normals[np.stack([a, b])])
            rows = np.concatenate([np.cross(levers - centres[owner[points]], pushes), pushes], axis=2)
            jacobians[:, np.arange(len(a)), owner[points]] += sign * rows
        first, second = jacobians.reshape(2, len(a), -1)
        errors = dot(now.points[a] - now.points[b], now.normals[a] + now.normals[b]) / 2
        variances = (noise[a] ** 2 + noise[b] ** 2) / 2
        closeness = robust_weights(errors**2, reach**2 + 4 * variances)
        weights = closeness / (variances + reach**2 / 4) / 4  # Pairs share points, and neighbouring pixels their noise.
        information = shared_information(first * weights[:, None], second) + np.diag(np.tile(_DAMPING, count))
        # Noise in the normals slows ICP down. A tenth of that drag keeps the step steady.
        drag = 0.1 * ((first - second).T * weights) @ (first - second) / 4
        # Rough matches would carry a camera far along whatever the pictures hardly show.
        pull = np.tile([0, 0, 0, 1, 1, 1], count) * weights.sum() * (3 * reach) ** 2 * (near_centres and reach > 0.015)
        offsets = np.concatenate([0 * centres, poses[:, :3, 3] - centres], axis=1).ravel()
        slope = (first + second).T @ (weights * errors) / 2 + pull * offsets
        step = -np.linalg.solve(information + drag + np.diag(pull), slope)
        steps.append(step.reshape(-1, 6))
        poses = exponential(steps[-1], centres) @ poses

    blocks = np.linalg.inv(information).reshape(count, 6, count, 6)[range(count), :, range(count)]
    spread = max(1.0, 2.2 * float(np.median(errors**2 / variances)))
    residual = float(np.median(np.abs(errors)))
    # Each step pairs the frames anew. The last few poses give their mean, and their scatter adds to the doubt.
    path = np.cumsum(steps[-min(_AVERAGED, reaches.count(reaches[-1])) :], axis=0)
    path -= path.mean(0)
    poses = exponential(-path[-1], centres) @ poses
    blocks = spread * blocks + 4 * np.einsum("sci,scj->cij", path, path) / len(path)
    frames = clouds.frames[a], clouds.frames[b]
    pairs = Pairs((now[a], now[b]), frames, (first, second), errors, weights / spread)
    return Agreement(poses, blocks, float(closeness.sum()), float(closeness.mean()), residual, pairs)
