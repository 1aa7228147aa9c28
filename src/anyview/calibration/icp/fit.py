"""The exact pose near a rough one, and what the pictures say of a pose."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import cKDTree

from anyview.calibration.icp.bodies import Body
from anyview.calibration.icp.frames import NOTHING, DepthFrames
from anyview.cameras.depth_edges import noise_at
from anyview.geometry.least_squares import gauss_newton_step, robust_weights
from anyview.geometry.poses import exponential, shared_information
from anyview.robots.surfaces import Surface, dot

_FRAME_GAP = 100.0  # Metres between the frames' copies of the body, so that one tree holds them all.
_EVIDENCE_SPACING = 0.025
_SHAPE_TERMS = 7  # A part may swell, swell along each of its axes, and shift.
_PIXELS_A_READING = 6.0  # Neighbouring pixels share their noise.
_PIXELS_FOR_BIAS = 15
_BORNE_OUT = 0.9  # The agreement of the parts beyond one that does not fit, at which that one is itself at fault.


@dataclass(frozen=True, eq=False)
class Matches:
    """The pixels that the last step of ICP matched to the body, in the base frame."""

    points: np.ndarray
    rays: np.ndarray
    """From the camera to each."""
    seen_normals: np.ndarray
    normals: np.ndarray
    """The body's."""
    frames: np.ndarray
    parts: np.ndarray
    errors: np.ndarray
    """The distance from the body as it is modelled."""
    weights: np.ndarray
    shapes: np.ndarray
    """(n terms): the errors' derivatives by the shape terms."""
    shape_prior: np.ndarray

    def bias(self, errors: np.ndarray) -> float:
        """Return the root mean square of the metres by which these errors put a whole part off in a frame.

        That is a sensor's warp or an arm's sag, which more pixels do not average away.
        """
        cells = self.frames * (self.parts.max() + 1) + self.parts
        medians = [np.median(errors[cells == x]) for x in np.flatnonzero(np.bincount(cells) >= _PIXELS_FOR_BIAS)]
        return float(np.sqrt(np.mean(np.square(medians)))) if medians else 0.0


@dataclass(frozen=True, eq=False)
class Fit:
    pose: np.ndarray
    covariance: np.ndarray
    """Of a turn about the gripper and a shift, in base axes."""
    residual: float = np.inf
    """The median distance of the matched pixels from the surface, in metres."""
    pixels: int = 0
    swelling: np.ndarray | None = None
    """For each part, the metres of each of its shape terms."""
    matches: Matches | None = None

    @property
    def bias(self) -> float:
        """The matches' bias, once the parts' shapes are fitted."""
        if (matches := self.matches) is None or self.swelling is None:
            return 0.0
        return matches.bias(matches.errors + matches.shapes @ self.swelling.ravel())


@dataclass(frozen=True, eq=False)
class Evidence:
    """Counts, for each frame, of the body's near side's points that the depth bears out or sees through."""

    confirmed: np.ndarray
    refuted: np.ndarray
    moving: np.ndarray
    """Those of the confirmed that are on pixels which move."""
    absent: np.ndarray
    """Those with no depth around them, which may be a dark surface or nothing at all."""

    @property
    def score(self) -> float:
        return float(self.confirmed.sum() + self.moving.sum() - 3 * self.refuted.sum() - self.absent.sum())

    @property
    def agreement(self) -> float:
        return float(self.confirmed.sum() / max(self.confirmed.sum() + self.refuted.sum(), 1))

    def fits(self, body: Body) -> bool:
        seen = bool(self.absent.sum() <= 0.4 * self.confirmed.sum())
        return seen and self.agreement >= {"joint origins": 0.85, "gripper": 0.92}.get(body.kind, 0.96)


class Fitter:
    """A body, placed in each of some frames."""

    def __init__(self, body: Body, depth_frames: DepthFrames, spacing: float | None = _EVIDENCE_SPACING) -> None:
        """`spacing` is that of the points which are held against the depth. With None, they all are."""
        self.body, self.depth_frames = body, depth_frames
        self._sparse_body = body if spacing is None else body.thinned(spacing)
        self.base_from_parts = body.place(depth_frames.motion)
        self.gripper = depth_frames.motion.gripper().mean(0)

    @cached_property
    def _sparse(self) -> Surface:
        return self._sparse_body.posed(self.base_from_parts)

    @cached_property
    def _dense(self) -> Surface:
        return self.body.posed(self.base_from_parts)

    def facing(self, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The body's points that face the camera and are in view: places in the flattened frames, z-depths, numbers."""
        seen = self._sparse.moved(np.linalg.inv(pose))
        frames, numbers = np.nonzero(dot(seen.points, seen.normals) < -0.3 * np.abs(seen.points[..., 2]))
        points = seen.points[frames, numbers]
        pixels, inside = self.depth_frames.pixels(points)
        return (frames * self.depth_frames.depth[0].size + pixels)[inside], points[inside, 2], numbers[inside]

    def evidence(self, pose: np.ndarray, motion: bool = True, fitted: bool = False) -> Evidence:
        """Hold the body against the depth. Without `motion`, it saves the work of finding what moves.

        A `fitted` pose is not blamed for one part of a model that is wrong, or that the sensor cannot see.
        """
        depth_frames, (places, z, numbers) = self.depth_frames, self.facing(pose)
        confirmed, refuted = self._test(places, z)
        if fitted and self.body.kind == "model":
            refuted = refuted & ~_odd_part(self._sparse_body.part_of[numbers], confirmed, refuted)
        moving = confirmed & (motion and len(depth_frames) > 1 and depth_frames.moving.take(places))
        frames = places // depth_frames.depth[0].size
        kinds = confirmed, refuted, moving, depth_frames.nearest.take(places) >= NOTHING
        return Evidence(*(np.bincount(frames[kind], minlength=len(depth_frames)) for kind in kinds))

    def by_point(self, pose: np.ndarray) -> np.ndarray:
        """(2 n): how many frames bear each of the body's points out, and how many see through it."""
        places, z, numbers = self.facing(pose)
        return np.stack(
            [np.bincount(numbers[x], minlength=self._sparse.points.shape[1]) for x in self._test(places, z)]
        )

    def _test(self, places: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth, pixel = self.depth_frames.depth.take(places), z / abs(self.depth_frames.intrinsics[0, 0])
        # From kilometres away, the noise that is expected would excuse any depth.
        margin = 2 * self.body.slack + self.body.growth / 2 + 2 * noise_at(z.clip(max=10)) + pixel
        return np.abs(depth - z) < margin, (depth > 0) & (self.depth_frames.nearest.take(places) > z + margin)

    def outline(self, pose: np.ndarray, reach: float) -> np.ndarray:
        """(t h w): the pixels that lie within about `reach` of the body's near side."""
        depth, (places, z, _) = self.depth_frames.depth, self.facing(pose)
        if len(z) == 0:
            return np.zeros(depth.shape, bool)
        reach += _EVIDENCE_SPACING
        radius = int(min(reach * abs(self.depth_frames.intrinsics[0, 0]) / np.median(z), 30)) + 1
        box, near, far = np.ones((2 * radius + 1,) * 2, np.uint8), np.full_like(depth, 1e3), np.zeros_like(depth)
        near.flat[places] = far.flat[places] = z
        pairs = zip(depth, near, far, strict=True)
        return np.stack([(d > cv2.erode(a, box) - reach) & (d < cv2.dilate(b, box) + reach) for d, a, b in pairs])

    def refine(self, pose: np.ndarray, reaches: tuple[float, ...], most_pixels: int, shapes: bool = True) -> Fit:
        """Robust point-to-plane ICP, with a step for each of `reaches`: the metres past which a match counts little.

        With `shapes`, each part's size and place are fitted too, so that their errors neither bias the pose nor hide
        from its covariance.
        """
        body, lost = self.body, Fit(pose, np.eye(6))
        seen, frames = self.depth_frames.surface(self.outline(pose, reaches[0]))
        if len(seen) < 20:
            return lost
        picked = np.linspace(0, len(seen) - 1, min(len(seen), most_pixels)).astype(int)
        share = min(len(picked), len(seen) / _PIXELS_A_READING, body.readings) / len(picked)
        seen, frames = seen[picked], frames[picked]
        model, model_frames, model_points = self._near_side(pose)
        tree = cKDTree(_spread(model.points, model_frames), balanced_tree=False, compact_nodes=False)
        terms = _SHAPE_TERMS * len(body.parts) * (shapes and body.growth > 0)
        shape_prior = np.tile([body.growth] + [body.growth / 2] * 6, len(body.parts))[:terms]
        change: np.ndarray
        prior, change = np.append(np.ones(6), shape_prior**-2.0), np.zeros(terms)

        for reach in reaches:
            now = seen.moved(pose)
            nearest = tree.query(_spread(now.points, frames), distance_upper_bound=2 * reach + 0.01)[1]
            found = np.flatnonzero(nearest < len(model))
            found = found[dot(now.normals[found], model.normals[nearest[found]]) > 0.5]
            if len(found) < 20:
                return lost
            points, match, rays = now.points[found], model[nearest[found]], now.points[found] - pose[:3, 3]
            jacobian = np.zeros((len(found), 6 + terms))
            jacobian[:, :3], jacobian[:, 3:6] = np.cross(points - self.gripper, match.normals), match.normals
            if terms:
                which = model_points[nearest[found]]
                columns = 6 + _SHAPE_TERMS * body.part_of[which, None] + np.arange(_SHAPE_TERMS)
                np.put_along_axis(jacobian, columns, -_shape_terms(body.own_normals[which]), axis=1)
            errors = dot(points - match.points, match.normals) + jacobian[:, 6:] @ change
            # Depth noise lies along the ray, so a surface that is seen at a slant is measured better.
            slant = dot(rays, match.normals) / np.linalg.norm(rays, axis=1)
            variances = (noise_at(seen.points[found, 2]) * slant) ** 2 + (body.slack / 2) ** 2
            weights = share / variances * robust_weights(errors**2, reach**2 + 4 * variances)
            step, information = gauss_newton_step(jacobian, errors, weights, prior, np.append(np.zeros(6), change))
            pose, change = exponential(step[:6], self.gripper) @ pose, change + step[6:]

        if body.kind in ("gripper", "background"):  # Their normals are measured too, with noise of their own.
            others = np.concatenate([np.cross(points - self.gripper, now.normals[found]), now.normals[found]], axis=1)
            information = shared_information(jacobian * weights[:, None], others) + np.diag(prior)
        spread = max(1.0, 2.2 * float(np.median(errors**2 / variances)))  # A chi-square's median is 1 / 2.2.
        matches = Matches(
            points,
            rays,
            now.normals[found],
            match.normals,
            frames[found],
            body.part_of[model_points[nearest[found]]],
            dot(points - match.points, match.normals),
            weights / spread,
            jacobian[:, 6:],
            shape_prior,
        )
        covariance = spread * np.linalg.inv(information)[:6, :6]
        swelling = change.reshape(-1, _SHAPE_TERMS) if terms else None
        return Fit(pose, covariance, float(np.median(np.abs(errors))), len(found), swelling, matches)

    def evidence_for(self, fit: Fit, motion: bool = True) -> Evidence:
        """Weigh a fit's pose, with each part in the shape that was fitted."""
        if fit.swelling is None:
            return self.evidence(fit.pose, motion, fitted=True)
        swollen, body = copy(self), self._sparse_body
        grown = dot(_shape_terms(body.own_normals), fit.swelling[body.part_of])[:, None].astype(np.float32)
        swollen._sparse = Surface(self._sparse.points + grown * self._sparse.normals, self._sparse.normals)
        return swollen.evidence(fit.pose, motion, fitted=True)

    def _near_side(self, pose: np.ndarray) -> tuple[Surface, np.ndarray, np.ndarray]:
        """The dense points that face the camera and are not far out of its picture, with their frames and numbers."""
        rays = self._dense.points - pose[:3, 3].astype(np.float32)
        frames, points = np.nonzero(dot(rays, self._dense.normals) < 0.1)
        return self._dense[frames, points], frames, points


def _odd_part(parts: np.ndarray, confirmed: np.ndarray, refuted: np.ndarray) -> np.ndarray:
    """The points of the most refuted part, if the arm beyond it fits. A wrong joint or pose would move that too."""
    worst = np.bincount(parts[refuted], minlength=1).argmax()
    own, beyond = parts == worst, parts > worst
    enough = confirmed[beyond].sum() > max(
        3 * (confirmed | refuted)[own].sum(), _BORNE_OUT * (confirmed | refuted)[beyond].sum()
    )
    return own & enough


def _shape_terms(normals: np.ndarray) -> np.ndarray:
    """How far each term moves a part's surface along these normals."""
    return np.concatenate([np.ones((len(normals), 1)), normals**2, normals], axis=1)


def _spread(points: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return points + np.outer(frames, [_FRAME_GAP, 0, 0])
