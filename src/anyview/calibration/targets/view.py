"""Fit one camera pose to a target's detections, by robust least squares.

The target is fixed to a carrier in some unknown way. For a fixed camera the carrier is the hand, and the camera's
holder is the base. For a wrist camera it is the other way round.

A cheap arm misses its readings by far more than a detector misses a corner. So each frame's error has the covariance
of its corners plus that of the arm's play, whose size is fitted too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from anyview.calibration.targets.detections import Detections
from anyview.calibration.terms.adjustment import Equations, View
from anyview.calibration.terms.kinematics import Correction, Kinematics
from anyview.episode.motion import Motion
from anyview.geometry.least_squares import gauss_newton_step
from anyview.geometry.placement import rigid
from anyview.geometry.poses import GENERATORS, exponential

_STEPS, _CONVERGED = 20, 1e-5
_PLAYS = np.radians(np.geomspace(0.005, 50, 80))
_FLEX = np.array([0.5] * 3 + [0.1] * 3)  # Radians and metres that the links and the grasp give, for a radian of play.
_TAILS = 6.0  # The degrees of freedom of Student's t.
_FREE = 1.0  # The prior deviation of the poses and the printed size: next to none.


@dataclass(frozen=True, eq=False)
class Residuals:
    """Each frame's predicted pose less its detected one, as a twist, and the derivatives of that."""

    errors: np.ndarray
    by_own: np.ndarray
    """(t 6 own): by the camera's twist, the target's size, and each stretch's twist of the target on its carrier."""
    by_term: np.ndarray
    """(t 6 terms), in the order of `Terms.seen_by`."""
    by_focal: np.ndarray
    whitening: np.ndarray
    """(t 6 6), which gives the errors unit covariance."""

    @property
    def misses(self) -> np.ndarray:
        """Metres, at the target's centre."""
        return np.linalg.norm(self.errors[:, 3:], axis=1)

    def whitened(self, *columns: np.ndarray, robust: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The (6t k) Jacobian of these (t 6 k) columns, and the (6t) errors. If `robust`, outliers count for little."""
        both = self.whitening @ np.concatenate([*columns, self.errors[..., None]], axis=2)
        if robust:
            both *= np.sqrt((_TAILS + 6) / (_TAILS + np.square(both[..., -1]).sum(1)))[:, None, None]
        both = both.reshape(-1, both.shape[2])
        return both[:, :-1], both[:, -1]


@dataclass(eq=False)
class TargetView(View):
    """Stretches of frames with one camera pose. The target may sit differently on its carrier in each."""

    stretches: Sequence[Detections]
    carrier_from_targets: np.ndarray
    kinematics: Kinematics
    on_wrist: bool
    size: float = 1.0
    """The target's true size over the stated one. Printers scale, and the arm's own motion gives the metre."""

    @classmethod
    def first_guess(
        cls, camera: str, stretches: Sequence[Detections], kinematics: Kinematics, on_wrist: bool, terms: Correction
    ) -> TargetView:
        """Start from the closed form for the longest stretch."""
        carriers = [np.linalg.inv(_holder_from_carrier(on_wrist, kinematics.motion(x.rows, terms))) for x in stretches]
        longest = int(np.argmax([len(x) for x in stretches]))
        pose = _hand_eye(carriers[longest], stretches[longest].camera_from_target)
        mounts = [_medoid(own @ pose @ x.camera_from_target) for own, x in zip(carriers, stretches, strict=True)]
        centre = (np.linalg.inv(carriers[longest]) @ mounts[longest])[:, :3, 3].mean(0)
        return cls(camera, pose, False, centre, stretches, np.array(mounts), kinematics, on_wrist)

    def refine(self, correction: Correction) -> Residuals:
        """Improve the poses and the size by Gauss-Newton, and return what is left."""
        seen, place = Detections.join(self.stretches), partial(_holder_from_carrier, self.on_wrist)
        carriers = place(self.kinematics.motion(seen.rows, correction))
        rates = self.kinematics.rates(seen.rows, correction, place)
        for _ in range(_STEPS):
            residuals = self._residuals(seen, carriers, rates)
            jacobian, errors = residuals.whitened(residuals.by_own)
            step = gauss_newton_step(jacobian, errors, np.ones(len(errors)), np.full(jacobian.shape[1], _FREE**-2.0))[0]
            if np.abs(step).max() < _CONVERGED:
                break
            self.pose, self.size = exponential(step[:6], self.centre) @ self.pose, self.size * np.exp(step[6])
            self.carrier_from_targets = self.carrier_from_targets @ exponential(step[7:].reshape(-1, 6), np.zeros(3))
        return residuals

    def linearise(self, correction: Correction, reach: float) -> Equations:
        return equations_of(self.refine(correction))

    def _residuals(self, seen: Detections, carriers: np.ndarray, rates: np.ndarray) -> Residuals:
        numbers = np.repeat(np.arange(len(self.stretches)), [len(x) for x in self.stretches])
        mounts, inverse, measured = (
            self.carrier_from_targets[numbers],
            np.linalg.inv(self.pose),
            seen.camera_from_target,
        )
        poses, places = inverse @ carriers @ mounts, self.size * measured[:, :3, 3]
        turns = Rotation.from_matrix(poses[:, :3, :3] @ measured[:, :3, :3].mT).as_rotvec()
        errors = np.c_[turns, poses[:, :3, 3] - places]

        about_centre = rigid(None, self.centre) @ GENERATORS @ rigid(None, -self.centre)
        by_camera = _twists(-inverse @ about_centre[:, None] @ carriers @ mounts, poses)
        own = numbers[:, None] == np.arange(len(self.stretches)).repeat(6)
        by_mounts = np.tile(_twists(poses @ GENERATORS[:, None], poses), len(self.stretches)) * own[:, None]
        by_own = np.concatenate([by_camera, np.c_[0 * places, -places][..., None], by_mounts], axis=2)
        by_term = _twists(inverse @ rates @ mounts, poses)

        by_joint = by_term[..., [i for i, x in enumerate(self.kinematics.joints) if x.joint == "revolute"]]
        play = by_joint @ by_joint.mT + np.diag(_FLEX**2)
        whitening = _whitening(errors, seen.covariance, play, by_own.shape[2])
        return Residuals(errors, by_own, np.pad(by_term, [(0, 0), (0, 0), (0, 1)]), -seen.by_focal, whitening)


def equations_of(residuals: Residuals) -> Equations:
    jacobian, errors = residuals.whitened(residuals.by_own, residuals.by_term)
    return Equations(jacobian.T @ jacobian, jacobian.T @ errors, np.full(residuals.by_own.shape[2], _FREE))


def _whitening(errors: np.ndarray, noise: np.ndarray, play: np.ndarray, unknowns: int) -> np.ndarray:
    """For the covariance `noise + size² × play`, with the size under which the errors are likeliest."""
    roots = np.linalg.inv(np.linalg.cholesky(noise))
    shares, axes = np.linalg.eigh(roots @ play @ roots.mT)
    whitening, variances = axes.mT @ roots, 1 + _PLAYS[:, None, None] ** 2 * shares
    # A fit with many unknowns and few frames leaves errors that are smaller than the true ones.
    squares = np.square(whitening @ errors[..., None])[..., 0] * errors.size / max(errors.size - unknowns, 1)
    costs = np.log(variances).sum(2) + (_TAILS + 6) * np.log1p((squares / variances).sum(2) / _TAILS)
    return whitening / np.sqrt(variances[costs.sum(1).argmin()])[..., None]


def _twists(rates: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """(t 6 k), from the (k t 4 4) derivatives of (t 4 4) poses."""
    spins = rates[..., :3, :3] @ poses[:, :3, :3].mT
    return np.concatenate([spins[..., [2, 0, 1], [1, 2, 0]], rates[..., :3, 3]], axis=2).transpose(1, 2, 0)


def _holder_from_carrier(on_wrist: bool, motion: Motion) -> np.ndarray:
    assert motion.base_from_ee is not None
    hands = motion.base_from_ee.astype(float)
    return np.linalg.inv(hands) if on_wrist else hands


def _medoid(poses: np.ndarray) -> np.ndarray:
    return poses[np.linalg.norm(poses[:, None] - poses, axis=(2, 3)).sum(1).argmin()]


def _hand_eye(carrier_from_holder: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """OpenCV's closed form. Where the carrier hardly turns it has none, and any start will do to show that."""
    parts = [list(x) for own in (carrier_from_holder, seen) for x in (own[:, :3, :3].copy(), own[:, :3, 3:].copy())]
    turn, shift = cv2.calibrateHandEye(*parts, method=cv2.CALIB_HAND_EYE_PARK)  # type: ignore[call-overload]
    usable = np.isfinite(turn).all() and np.linalg.det(turn) > 0.5 and np.linalg.norm(shift) < 20
    return rigid(turn, shift.ravel()) if usable else np.eye(4)
