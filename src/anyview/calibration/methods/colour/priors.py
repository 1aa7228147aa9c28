"""What is believed of cameras and arms before the pictures are seen, and which of their faults the pictures show."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from anyview.calibration.methods.colour.bundle import ArmParameters, Bundle, JointTerm, Priors
from anyview.calibration.methods.colour.camera import Term
from anyview.calibration.terms.gaussian import Prior, posterior

_FOCAL = np.log(0.7), 0.35  # Picture widths: a field of view of 70°, and seldom under 40° or over 110°.
_LATENCY = 0.08, 0.1  # Seconds.
_LENS_STDS = {Term.ASPECT: 0.1, Term.CENTRE_X: 0.015, Term.CENTRE_Y: 0.015, Term.K1: 0.15, Term.K2: 0.04}
_GIVEN_FOCAL = 0.03, -2.0  # How far a stored focal length may be off, and the log odds beforehand that it is.
_HALO_STD = 0.002
_ZERO_STD, _BACKLASH_STD = np.radians(3.0), np.radians(0.5)
_ROLL_STEP = 0.15  # Radians, in one round, for a joint whose zero may be anywhere.
_FINGER_STDS = {"revolute": 0.04, "prismatic": 0.002}
_FINGER_GAIN_STD = 0.05
# The log odds, beforehand, that each is worth fitting. Errors in the model's shapes pass for a principal point or a k2.
_LENS_ODDS = {(Term.ASPECT,): -1.0, (Term.CENTRE_X, Term.CENTRE_Y): -4.0, (Term.K1,): 2.0, (Term.K2,): 0.0}
OVERCOUNT = 4.0  # Lines share errors that no term describes. A fault must show as if there were this many times fewer.


@dataclass(frozen=True)
class Freedom:
    """What may be wrong in the recorded joints."""

    zeros: bool = True
    gain_std: float = 0.0
    roll: bool = False
    """Whether the last joint's zero may be anywhere."""

    def searches_roll(self, arm: ArmParameters) -> bool:
        """Tell whether to try the last joint's zero all the way round. Several arms have had that done one by one."""
        return self.roll and len(arm.trajectory.rolls) == 1

    def prior(self, arm: ArmParameters, fine: bool) -> Prior:
        """The first joint's zero is held, since turning the camera about the base has the same effect.

        Arms on one frame show each other's, but only once all of them fit: in the `fine` fit.
        """
        joints, kinds = arm.trajectory.arm, [x.joint for x in arm.trajectory.robot.joints]
        mean, std = np.zeros_like(arm.terms), np.zeros_like(arm.terms)
        if fine:
            std[JointTerm.ZERO], std[JointTerm.GAIN] = [_FINGER_STDS[x] for x in kinds], _FINGER_GAIN_STD
            std[:, joints] = [[0], [0], [_BACKLASH_STD]]
        robot = arm.trajectory.robot
        free = np.setdiff1d(joints, robot.azimuth_joints() if fine else [own[0] for own in robot.arm_joints() if own])
        std[JointTerm.ZERO, free], std[JointTerm.GAIN, joints] = _ZERO_STD * self.zeros, self.gain_std
        if self.roll:
            roll = JointTerm.ZERO, arm.trajectory.rolls
            mean[roll], std[roll] = arm.terms[roll], _ROLL_STEP
        return Prior(mean, std)


def camera_prior(given: tuple[float, ...] | None, fps: float | None, free: set[Term] | None = None) -> Prior:
    """Return the prior for a camera whose lens is `given` or unknown.

    Terms that are not `free`, which by default all are, are ideal.
    """
    mean, std = np.zeros(len(Term)) if given is None else np.array(given), np.zeros(len(Term))
    if given is None:
        (mean[Term.FOCAL], std[Term.FOCAL]), std[list(_LENS_STDS)] = _FOCAL, list(_LENS_STDS.values())
    (mean[Term.LATENCY], std[Term.LATENCY]), std[Term.HALO] = np.multiply(_LATENCY, fps or 0), _HALO_STD
    return Prior(mean, std * np.isin(list(Term), list(free or Term)))


def doubted(prior: Prior) -> Prior:
    """Free a focal length that is given, so that the pictures can refute it."""
    return replace(
        prior, std=np.where((np.arange(len(Term)) == Term.FOCAL) & (prior.std == 0), _GIVEN_FOCAL[0], prior.std)
    )


def centred(priors: Priors) -> Priors:
    """The same, with each principal point held."""
    kept = ~np.isin(list(Term), [Term.CENTRE_X, Term.CENTRE_Y])
    return replace(priors, cameras={name: replace(x, std=x.std * kept) for name, x in priors.cameras.items()})


def only_shown_faults(bundle: Bundle, priors: Priors, freedom: Freedom) -> tuple[Priors, np.ndarray]:
    """Hold at its ideal each kind of fault that the pictures do not show, by the Savage-Dickey ratio.

    Also returns, for each column of the bundle, the variance with which a held term may yet be off.
    """
    prior, joints = bundle.prior(priors), bundle.arm.trajectory.arm
    by_joint = bundle.arm_columns().reshape(bundle.arm.terms.shape)
    zeroed = np.setdiff1d(joints, bundle.arm.trajectory.rolls) if freedom.roll else joints
    of_arm = [by_joint[JointTerm.ZERO, zeroed], *by_joint[JointTerm.GAIN :, joints]]
    kinds = [(columns, 0.0) for columns in of_arm]
    kinds += [(bundle.camera_columns(name)[list(x)], odds) for name in bundle.names for x, odds in _LENS_ODDS.items()]
    focals = [bundle.camera_columns(name)[[Term.FOCAL]] for name in bundle.names]
    kinds += [(x, _GIVEN_FOCAL[1]) for x in focals if prior.std[x] <= _GIVEN_FOCAL[0]]
    std, doubt = prior.std.copy(), np.zeros(len(prior.std))
    kinds = [(own, odds) for x, odds in kinds if len(own := x[std[x] > 1e-6])]
    while kinds:  # Two faults may explain the same thing, so the less likely is held before the other is judged.
        mean, covariance = posterior(
            bundle.information / OVERCOUNT, bundle.gradient / OVERCOUNT, Prior(prior.mean, std)
        )
        off = mean - prior.mean
        odds = [before + _log_odds(off[x], covariance[np.ix_(x, x)], std[x]) for x, before in kinds]
        if min(odds) > 0:
            break
        held = kinds.pop(int(np.argmin(odds)))[0]
        doubt[held], std[held] = expit(min(odds)) * (off[held] ** 2 + covariance[held, held]), 0
    cameras = {x: replace(priors.cameras[x], std=std[bundle.camera_columns(x)]) for x in bundle.names}
    arm = priors.arm and replace(priors.arm, std=std[by_joint])
    return replace(priors, cameras=cameras, arm=arm), doubt


def _log_odds(off: np.ndarray, covariance: np.ndarray, std: np.ndarray) -> float:
    """That some terms are free rather than ideal: the prior's density at the ideal, over the posterior's."""
    return float(off @ np.linalg.solve(covariance, off) + np.linalg.slogdet(covariance / np.outer(std, std))[1]) / 2
