"""The depth methods' residuals, linearised in the terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from anyview.calibration.icp.bodies import Body
from anyview.calibration.icp.consistency import PointClouds, align_clouds
from anyview.calibration.icp.fit import Fitter, Matches
from anyview.calibration.icp.frames import DepthFrames
from anyview.calibration.icp.wrist import wrist_clouds
from anyview.calibration.terms.adjustment import FINE, Equations, View
from anyview.calibration.terms.kinematics import Correction, Kinematics
from anyview.episode.motion import Motion
from anyview.geometry.poses import GENERATORS, shared_information
from anyview.robots.surfaces import dot

_POSE_PRIOR = np.ones(6)  # Radians and metres: next to none.
_ROUGH_PIXELS, _FINE_PIXELS = 1000, 4000
# A learned hand may sit wrongly on the end effector: it may turn, shift and swell.
_HAND_MOTIONS = np.concatenate([GENERATORS, [np.diag([1, 1, 1, 0])]])
_HAND_PRIOR = np.array([0.1] * 3 + [0.05] * 3 + [0.05])
_HAND_REUSE = 4.0  # It was learned from these very frames, and has taken on some of the terms' errors.


@dataclass(frozen=True, eq=False)
class RecordedDepth:
    """Some frames' depth as it is stored."""

    depth: np.ndarray
    intrinsics: np.ndarray
    rows: np.ndarray
    kinematics: Kinematics

    def corrected(self, correction: Correction) -> DepthFrames:
        motion = self.kinematics.motion(self.rows, correction)
        return DepthFrames(self.depth / correction.depth_scale, self.intrinsics, motion)


@dataclass(eq=False)
class ArmView(View):
    """A fixed camera, which sees the robot's model or its learned hand."""

    frames: RecordedDepth
    body: Body

    def linearise(self, correction: Correction, reach: float) -> Equations | None:
        fine, fitter = reach <= FINE, Fitter(self.body, self.frames.corrected(correction))
        fit = fitter.refine(self.pose, (2 * reach, reach, reach), _FINE_PIXELS if fine else _ROUGH_PIXELS, shapes=fine)
        if (matches := fit.matches) is None:
            return None
        self.pose, self.centre = fit.pose, fitter.gripper
        return arm_equations(fitter, matches, self.frames, correction)


def arm_equations(
    fitter: Fitter, matches: Matches, frames: RecordedDepth, correction: Correction, further: Sequence[np.ndarray] = ()
) -> Equations:
    """Linearise a fit's matches in the pose, the shapes and the terms.

    Each of `further` adds a last term, as the (n 3) velocities with which it moves the model from the seen points.
    """
    learned, kinematics = fitter.body.kind == "gripper", frames.kinematics
    rates = kinematics.rates(frames.rows, correction, fitter.body.place)
    if learned:
        rates = np.concatenate([fitter.base_from_parts @ _HAND_MOTIONS[:, None, None], rates])
    flows = (rates @ np.linalg.inv(fitter.base_from_parts))[:, matches.frames, matches.parts]
    # A larger depth scale draws the seen points towards the camera, as if the model moved away along the rays.
    velocities = np.concatenate([_velocities(flows, matches.points), np.stack([matches.rays, *further])])

    def jacobian(normals: np.ndarray) -> np.ndarray:
        turns = np.cross(matches.points - fitter.gripper, normals)
        return np.concatenate([turns, normals, matches.shapes, -dot(velocities, normals).T], axis=1)

    first, end = jacobian(matches.normals), -2 - len(further)
    play = kinematics.play(first[:, end - len(kinematics.joints) : end], matches.frames, len(frames.rows))
    weighted = _weighted(first, matches.weights, play)
    information, gradient = weighted.T @ first, weighted.T @ matches.errors
    if learned:  # Its normals are measured too, with noise of their own.
        shared = shared_information(weighted, jacobian(matches.seen_normals))
        information, gradient = _instrumented(shared, _HAND_REUSE * information, gradient)
    return Equations(information, gradient, _POSE_PRIOR, _HAND_PRIOR if learned else matches.shape_prior, first)


@dataclass(eq=False)
class SceneView(View):
    """A wrist camera, which sees a still scene in each of some episodes."""

    episodes: list[RecordedDepth]

    def linearise(self, correction: Correction, reach: float) -> Equations | None:
        count = 2 * (_FINE_PIXELS if reach <= FINE else _ROUGH_PIXELS)
        clouds = PointClouds.join([wrist_clouds(x.corrected(correction), count) for x in self.episodes], True)
        agreement = align_clouds(clouds, self.pose[None], self.centre[None], (reach, reach / 2), near_centres=True)
        if (pairs := agreement.pairs) is None:
            return None
        rows, hands = np.concatenate([x.rows for x in self.episodes]), clouds.thing_from_holder
        flows = self.episodes[0].kinematics.rates(rows, correction, _hands) @ np.linalg.inv(hands)
        lenses, self.pose = (hands @ self.pose)[:, :3, 3], agreement.poses[0]
        velocities = [
            np.concatenate([_velocities(flows[:, frames], side.points), [lenses[frames] - side.points]])
            for side, frames in zip(pairs.sides, pairs.frames, strict=True)
        ]
        first, second = (
            np.concatenate([own, dot(velocities[0] - velocities[1], side.normals).T], axis=1)
            for own, side in zip(pairs.jacobians, pairs.sides, strict=True)
        )
        normals, kinematics = (pairs.sides[0].normals + pairs.sides[1].normals) / 2, self.episodes[0].kinematics
        plays = [
            kinematics.play(dot(own[:-2], normals).T, frames, len(rows))
            for own, frames in zip(velocities, pairs.frames, strict=True)
        ]
        weighted, other = np.hsplit(_weighted(np.hstack([first, second]), pairs.weights, plays[0] - plays[1]), 2)
        both, shared = (weighted + other) / 2, shared_information(weighted, second)
        information, gradient = _instrumented(shared, both.T @ (first + second) / 2, both.T @ pairs.errors)
        return Equations(information, gradient, _POSE_PRIOR)


def _instrumented(shared: np.ndarray, scatter: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The information and the gradient, where a noisy Jacobian's gradient has the mean `shared` @ step.

    Its covariance is the larger `scatter`. Taking `shared` for that would turn noise into huge steps.
    """
    gain = shared @ np.linalg.pinv(scatter, hermitian=True)
    return gain @ shared, gain @ gradient


def _weighted(jacobian: np.ndarray, weights: np.ndarray, play: sparse.csr_array) -> np.ndarray:
    """Multiply by the inverse covariance of residuals that share the joints' play, by Woodbury's identity."""
    weighted, shared = jacobian * weights[:, None], play * weights[:, None]
    inner = np.eye(play.shape[1]) + (play.T @ shared).toarray()
    return weighted - shared @ np.linalg.solve(inner, play.T @ weighted)


def _hands(motion: Motion) -> np.ndarray:
    assert motion.base_from_ee is not None
    return motion.base_from_ee


def _velocities(flows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(terms n 3), for (n 3) points that each move under their own (terms n 4 4) matrices."""
    return np.einsum("knij,nj->kni", flows[..., :3, :3], points) + flows[..., :3, 3]
