"""Fit located placements together, so that they share their cameras' lenses and the arm's zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyview.calibration.methods.colour.bundle import ArmParameters, Bundle, JointTerm, Priors, View, adjust
from anyview.calibration.methods.colour.camera import Term
from anyview.calibration.methods.colour.locate import JUDGING_WIDTH, Location
from anyview.calibration.methods.colour.pooling import Placement
from anyview.calibration.methods.colour.priors import Freedom, camera_prior, centred, doubted, only_shown_faults
from anyview.calibration.methods.colour.verdict import CLEAR_AGREEMENT, covariance_of, judge, with_rival_lenses
from anyview.calibration.methods.colour.video import WIDTH
from anyview.calibration.terms.gaussian import Prior, posterior
from anyview.cameras.calibration import JointOffsets, Measured
from anyview.cameras.failures import Failure
from anyview.episode.sampling import evenly

_ALL_FRAMES, _FEWEST_FRAMES, _MOST_FRAMES = 160, 14, 72  # In all views together, and in one.
_APPROACH = [(160, (3, 2, 1.5)), (JUDGING_WIDTH, (3, 2, 1.5)), (JUDGING_WIDTH, (2, 1.5, 1)), (WIDTH, (2, 1.5, 1))]
_SETTLE = [(JUDGING_WIDTH, (2, 1.5, 1)), (WIDTH, (2, 1.5, 1)), (WIDTH, (1.5, 1))]
_MOST_REPEATS, _CONVERGED = 4, 0.0002  # Picture widths by which a round may still move the outline.
_ROLLS, _ROLL_FRAMES = 8, 12
_SAME_FOCAL = 0.03  # What two fits of one lens differ by, beyond their standard errors.
_OVERCOUNT = 2.0  # Those standard errors take the model's shapes as exact.
_TIED = 0.9  # The correlation above which two terms cannot be told apart.
_LOOSE_ZERO, _LOOSE_FOCAL = np.radians(0.5), 0.01  # Standard errors that are worth explaining.


@dataclass(frozen=True, eq=False)
class Rig:
    """The arm's terms and the cameras' lenses, with the covariance of the bundle that gave them."""

    bundle: Bundle
    """Without its pictures."""
    covariance: np.ndarray
    lenses: dict[str, Placement]
    """The largest placement of each lens, under the name of its views."""
    fitted_zeros: np.ndarray
    zero_std: np.ndarray
    """How well the pictures pin each zero down, whether or not it was then held."""

    @property
    def arm(self) -> ArmParameters:
        return self.bundle.arm

    def refine(self, placement: Placement) -> None:
        """Give a further placement its estimate. Its lens is a known one, or is fitted if it is clearly another."""
        assert placement.location is not None
        known = _lens_of(placement, self.lenses)
        prior = doubted(camera_prior(placement.given, self.arm.trajectory.fps))
        if known is not None:
            prior = Prior(self._terms(known), np.zeros(len(Term)))
        start = Bundle(self.arm, [_view(placement, known or "", prior.mean if known else None, _MOST_FRAMES // 3)])
        bundle, priors, doubt = _fit(start, Priors({known or "": prior}, shapes=True), Freedom(zeros=False))
        own, theirs = bundle.arm_columns(), self.bundle.arm_columns()
        if known is not None:
            own, theirs = np.r_[bundle.camera_columns(known), own], np.r_[self.bundle.camera_columns(known), theirs]
        doubt[np.ix_(own, own)] = self.covariance[np.ix_(theirs, theirs)]
        _record(
            placement, bundle, 0, with_rival_lenses(bundle, priors, covariance_of(bundle, priors, doubt)), self.lenses
        )

    def latency(self, camera: str) -> Measured | None:
        name = next((x for x, placement in self.lenses.items() if placement.video.camera == camera), None)
        if name is None or self.arm.trajectory.fps is None:
            return None
        column = self.bundle.camera_columns(name)[Term.LATENCY]
        return Measured(float(self._terms(name)[Term.LATENCY]), float(np.sqrt(self.covariance[column, column])))

    def joint_offsets(self) -> JointOffsets:
        std = np.maximum(np.sqrt(np.diag(self.covariance))[self._zero_columns], self.zero_std)
        values = np.where(self.fitted_zeros, self.arm.terms[JointTerm.ZERO], 0).round(9)
        return JointOffsets(values, np.where(self.fitted_zeros, std, np.nan))

    def gains(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the gains of the arm's joints, and their covariance."""
        which = JointTerm.GAIN, self.arm.trajectory.arm
        columns = self.bundle.arm_columns().reshape(self.arm.terms.shape)[which]
        return self.arm.terms[which], self.covariance[np.ix_(columns, columns)]

    def inseparable(self) -> list[tuple[str, str]]:
        """The pairs of loosely known terms of which one can stand in for the other."""
        joints, deviations = self.arm.trajectory.robot.joints, np.sqrt(np.diag(self.covariance))
        zeros = [f"{joint.joint_name}'s zero" for joint in joints]
        names = {self._zero_columns[i]: zeros[i] for i in np.flatnonzero(self.fitted_zeros)}
        loose, hidden = [x for x in names if deviations[x] > _LOOSE_ZERO], []
        for number, view in enumerate(self.bundle.views):
            camera, focal = self.lenses[view.name].video.camera, self.bundle.camera_columns(view.name)[Term.FOCAL]
            names |= {focal: f"{camera}'s focal length", self.bundle.twist_columns(number)[5]: f"{camera}'s distance"}
            loose += [focal] if deviations[focal] > _LOOSE_FOCAL else []
            hidden += [(zeros[x], f"{camera}'s azimuth") for x in self.arm.trajectory.robot.azimuth_joints()[:1]]
        tied = np.abs(self.covariance) > _TIED * np.outer(deviations, deviations)
        pairs = [(names[i], names[j]) for i in loose for j in names if tied[i, j] and (i < j or j not in loose)]
        return list(dict.fromkeys(hidden + pairs))

    @property
    def _zero_columns(self) -> np.ndarray:
        return self.bundle.arm_columns().reshape(self.arm.terms.shape)[JointTerm.ZERO]

    def _terms(self, name: str) -> np.ndarray:
        return next(view.camera.terms for view in self.bundle.views if view.name == name)


def fit_rig(placements: Sequence[Placement], freedom: Freedom, most_frames: int | None = None) -> Rig | None:
    """Give each placement that was found its estimate. None if none was, or none fits.

    Several arms get more frames, since a camera that shows them all stands further off.
    """
    found = sorted((x for x in placements if x.found), key=lambda x: -len(x.segments) * _location(x).score)
    if not found:
        return None
    lenses, views, arm = dict[str, Placement](), [], _location(found[0]).arm
    most_frames = most_frames or _MOST_FRAMES * len(arm.trajectory.robot.each_arm())
    for placement in found:
        if (name := _lens_of(placement, lenses)) is None:
            lenses[name := f"{placement.video.camera} {len(lenses)}"] = placement
        share = _ALL_FRAMES * len(placement.segments) // sum(len(x.segments) for x in found)
        frames = int(np.clip(share, _FEWEST_FRAMES, most_frames))
        views.append(_view(placement, name, _location(lenses[name]).camera.terms, frames))
    cameras = {name: doubted(camera_prior(x.given, arm.trajectory.fps)) for name, x in lenses.items()}
    start = _best_roll(Bundle(arm, views), cameras, freedom) if freedom.searches_roll(arm) else Bundle(arm, views)
    bundle, priors, doubt = _fit(start, Priors(cameras, freedom.prior(start.arm, True), shapes=True), freedom)
    covariance = with_rival_lenses(bundle, priors, covariance_of(bundle, priors, doubt))
    for number, placement in enumerate(found):
        _record(placement, bundle, number, covariance, lenses)
    if not all(x.found for x in found):  # One that no longer fits has pulled at the others.
        return fit_rig(found, freedom, most_frames)
    bare = [replace(view, clip=view.clip.take([])) for view in bundle.views]
    zeros = freedom.prior(arm, fine=True).std[JointTerm.ZERO]
    fitted = (zeros > 0) & np.isin(range(len(zeros)), arm.trajectory.arm)
    free = posterior(
        bundle.information, bundle.gradient, bundle.prior(replace(priors, arm=freedom.prior(start.arm, True)))
    )
    zero_std = np.sqrt(np.diag(free[1]))[bundle.arm_columns()[: len(fitted)]]
    return Rig(replace(bundle, views=bare, contours=[]), covariance, lenses, fitted, zero_std)


def _best_roll(bundle: Bundle, cameras: dict[str, Prior], freedom: Freedom) -> Bundle:
    """Try the last joint's zero all the way round again, once the rest fits. A small hand looks alike from behind."""

    def fitted(start: Bundle, rounds: Sequence[tuple[int, Sequence[float]]]) -> Bundle:
        return adjust(start, centred(Priors(cameras, freedom.prior(start.arm, fine=False))), rounds)

    bundle, trials = fitted(bundle, _APPROACH[1:3]), []
    few = [replace(x, clip=x.clip.take(evenly(len(x.clip), _ROLL_FRAMES))) for x in bundle.views[:2]]
    for angle in np.linspace(0, 2 * np.pi, _ROLLS, endpoint=False):
        trials.append(fitted(Bundle(bundle.arm.rolled(angle), few), _SETTLE[:2]))
    best = max(trials, key=lambda x: sum(lines.score for lines in x.contours))
    return replace(bundle, arm=best.arm)


def _fit(start: Bundle, priors: Priors, freedom: Freedom) -> tuple[Bundle, Priors, np.ndarray]:
    """Fit the terms, and again with only the faults that show. Also returns the priors and the doubt that remain."""
    bundle = adjust(start, centred(priors), _APPROACH)
    for _ in range(_MOST_REPEATS):  # Where much of the outline holds a wrong edge, each round frees only some of it.
        if bundle.shift < _CONVERGED:
            break
        bundle = adjust(bundle, centred(priors), _APPROACH[1::2])
    priors, doubt = only_shown_faults(bundle, priors, freedom)
    return adjust(bundle, priors, _SETTLE), priors, np.diag(doubt)


def _view(placement: Placement, name: str, terms: np.ndarray | None, frames: int) -> View:
    """A placement's frames, seen through a lens with these terms or else its own."""
    location = _location(placement)
    clip = placement.video.clip([x for x in placement.segments if x.still] or placement.segments, frames)
    view = View(name, location.camera, clip)
    return view if terms is None else view.through(terms, location.arm)


def _lens_of(placement: Placement, lenses: dict[str, Placement]) -> str | None:
    """The known lens of this camera whose focal length the placement may have."""
    own = _location(placement)
    for name, other in lenses.items():
        if other.video is placement.video and other.given == placement.given:
            difference = own.camera.terms[Term.FOCAL] - _location(other).camera.terms[Term.FOCAL]
            if abs(difference) < _SAME_FOCAL + 3 * _OVERCOUNT * np.hypot(own.focal_std, _location(other).focal_std):
                return name
    return None


def _record(
    placement: Placement, bundle: Bundle, number: int, covariance: np.ndarray, lenses: dict[str, Placement]
) -> None:
    camera, location = bundle.views[number].camera, _location(placement)
    estimate = judge(bundle, number, covariance, location.rivalled)
    as_given = placement.given is not None and abs(camera.terms[Term.FOCAL] - placement.given[Term.FOCAL]) < 1e-4
    lens = None if as_given else camera.lens(placement.video.size)
    name = bundle.views[number].name
    usual = next((x for x, other in lenses.items() if other.video is placement.video), name)
    if lens is not None and name != usual and estimate.trusted and (estimate.agreement or 0) < CLEAR_AGREEMENT:
        estimate = replace(estimate, failure=Failure.ODD_LENS)
    placement.estimate = replace(estimate, lens=lens)
    placement.location = replace(location, camera=camera, arm=bundle.arm, agreement=estimate.agreement or 0.0)


def _location(placement: Placement) -> Location:
    assert placement.location is not None
    return placement.location
