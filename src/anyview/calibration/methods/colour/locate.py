"""Find one camera pose in a few frames: from guesses if they fit, and else by a search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyview.calibration.methods.colour.bundle import ArmParameters, Bundle, JointTerm, Priors, View, adjust
from anyview.calibration.methods.colour.camera import CameraParameters, Term
from anyview.calibration.methods.colour.clips import Clip
from anyview.calibration.methods.colour.contours import Contours
from anyview.calibration.methods.colour.priors import Freedom, camera_prior
from anyview.calibration.methods.colour.search import search
from anyview.calibration.terms.gaussian import posterior
from anyview.geometry.poses import apart

JUDGING_WIDTH = 320
"""Agreement is always measured at this width, so that its thresholds hold for any camera."""
FOUND, CERTAIN = 0.36, 0.5
"""Agreements. Wrong cameras reach 0.3, and right ones 0.45 to 0.8. Between them lie near misses and poor pictures."""
_LEAST_SCORE = 0.03
_COARSE = [(80, (4, 3, 2))] * 2 + [(160, (4, 3, 2))]
_MIDDLE = [(160, (4, 3, 2)), (160, (3, 2, 1.5)), (160, (2, 1.5, 1))]
_CLOSE = [(JUDGING_WIDTH, (3, 2, 1)), (JUDGING_WIDTH, (2, 1))]
_GUESSES, _FINALISTS = 6, 3
_SHAKES, _SHAKE = 4, 0.12  # Restarts near the best camera, and their spread in radians and in log focal length.
_ROLLS = 6
_RIVAL_TURN, _RIVAL_SCORE = np.radians(20), 0.8
_NAME = "camera"


@dataclass(frozen=True, eq=False)
class Location:
    """A camera that is good to about a pixel, with the arm's terms under which it was found."""

    camera: CameraParameters
    arm: ArmParameters
    score: float
    agreement: float
    focal_std: float
    rivalled: bool = False

    @property
    def found(self) -> bool:
        return self.agreement >= FOUND and self.score >= _LEAST_SCORE


@dataclass(frozen=True, eq=False)
class Locator:
    arm: ArmParameters
    freedom: Freedom | None
    """None holds the arm as it is."""
    given: tuple[float, ...] | None
    clip: Clip
    later: Clip | None

    def locate(self, guesses: Sequence[CameraParameters] = (), seed: int = 0) -> Location | None:
        """The best camera, which may not be `found`. None if nothing moves."""
        starts = [self._start(x) for x in guesses]
        fits = _best_first([self._free(x, _MIDDLE[1:] + _CLOSE) for x in starts[:1]])
        if not _certain(fits):  # A coarse start reaches further, but strays where little of the arm shows.
            fits = _best_first(fits + self._finished(starts))
        if not _certain(fits):
            fits = _best_first(fits + self._finished([self._start(x) for x in self._searched(seed)]))
        if not fits:
            return None
        if _lines(fits[0]).agreement < CERTAIN + 0.15:
            fits = _best_first(fits + self._finished(self._shaken(fits[0], seed), 1))
        best, priors = fits[0], self._priors(fits[0].arm, {Term.FOCAL, Term.ASPECT, Term.K1, Term.LATENCY})
        variances = np.diag(posterior(best.information, best.gradient, best.prior(priors))[1])
        lines, focal_std = _lines(best), float(np.sqrt(variances[best.camera_columns(_NAME)[Term.FOCAL]]))
        rivalled = any(_turn(x, best) > _RIVAL_TURN and _lines(x).score > _RIVAL_SCORE * lines.score for x in fits)
        return Location(best.views[0].camera, best.arm, lines.score, lines.agreement, focal_std, rivalled)

    def _start(self, camera: CameraParameters) -> Bundle:
        return Bundle(self.arm, [View(_NAME, camera, self.clip)])

    def _searched(self, seed: int) -> list[CameraParameters]:
        terms = np.zeros(len(Term)) if self.given is None else np.array(self.given)
        trajectory = self.arm.trajectory
        corrected = replace(trajectory, joints=trajectory.joints + self.arm.terms[JointTerm.ZERO])
        focal, cameras = None if self.given is None else np.exp(terms[Term.FOCAL]), []
        for guess in search(corrected if self.arm.terms.any() else trajectory, self.clip, self.later, focal, seed):
            terms[[Term.FOCAL, Term.LATENCY]] = np.log(guess.focal), guess.latency
            cameras.append(CameraParameters(np.linalg.inv(guess.base_from_camera), terms.copy()))
        return cameras[:_GUESSES]

    def _shaken(self, bundle: Bundle, seed: int) -> list[Bundle]:
        """A part of the outline may have caught a wrong edge, and hold the camera a few degrees off."""
        view, starts = bundle.views[0], []
        for draw in np.random.default_rng(seed).normal(0, _SHAKE, (_SHAKES // 2, 4)):
            for *turn, zoom in (draw, -draw):
                zoom *= self.given is None
                camera = view.camera.moved(np.array([*turn, 0, 0, zoom]), bundle.anchors[0])
                starts.append(self._start(replace(camera, terms=camera.terms + zoom * (np.arange(len(Term)) == 0))))
        return starts

    def _finished(self, starts: Sequence[Bundle], count: int = _FINALISTS) -> list[Bundle]:
        """Refine each coarsely, and the best few that differ to the end. Best first."""
        coarse: list[Bundle] = []
        for bundle in _best_first([adjust(x, self._coarse_priors(x), _COARSE) for x in starts]):
            if all(_turn(bundle, x) > np.radians(3) for x in coarse):
                coarse.append(bundle)
        middle = [self._free(self._rolled(x), _MIDDLE) for x in coarse[: count + 1]]
        return _best_first([self._free(x, _CLOSE) for x in _best_first(middle)[: count - 1 or 1]])

    def _coarse_priors(self, bundle: Bundle) -> Priors:
        prior = camera_prior(self.given, self.arm.trajectory.fps, {Term.FOCAL, Term.LATENCY})
        return Priors({_NAME: replace(prior, mean=np.where(prior.std > 0, prior.mean, bundle.views[0].camera.terms))})

    def _priors(self, arm: ArmParameters, free: set[Term]) -> Priors:
        camera = camera_prior(self.given, arm.trajectory.fps, free)
        return Priors({_NAME: camera}, None if self.freedom is None else self.freedom.prior(arm, fine=False))

    def _free(self, bundle: Bundle, rounds: Sequence[tuple[int, Sequence[float]]]) -> Bundle:
        return adjust(bundle, self._priors(bundle.arm, {Term.FOCAL, Term.ASPECT, Term.K1, Term.LATENCY}), rounds)

    def _rolled(self, bundle: Bundle) -> Bundle:
        """Try the last joint's zero all the way round, where it may be anywhere."""
        if self.freedom is None or not self.freedom.searches_roll(bundle.arm):
            return bundle
        turned, view = [], bundle.views[0]
        few = [replace(view, clip=view.clip.take(slice(None, None, 2)))]
        for angle in np.linspace(0, 2 * np.pi, _ROLLS, endpoint=False):
            start = Bundle(bundle.arm.rolled(angle), few)
            turned.append(adjust(start, self._coarse_priors(start), _MIDDLE[1:]))
        best = _best_first(turned)[0]
        return Bundle(best.arm, [replace(view, camera=best.views[0].camera)])


def _lines(bundle: Bundle) -> Contours:
    return bundle.contours[0]


def _certain(fits: Sequence[Bundle]) -> bool:
    return bool(fits) and _lines(fits[0]).agreement >= CERTAIN


def _best_first(bundles: Sequence[Bundle]) -> list[Bundle]:
    return sorted(bundles, key=lambda x: -_lines(x).score)


def _turn(first: Bundle, second: Bundle) -> float:
    return float(apart(*(x.views[0].camera.camera_from_base for x in (first, second)), np.zeros(3))[1])  # type: ignore[call-arg]
