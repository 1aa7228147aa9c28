"""Bundle adjustment of the terms and the cameras' poses, for any method that can linearise its own residuals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from anyview.calibration.icp.locate import widened
from anyview.calibration.terms.kinematics import Correction
from anyview.calibration.terms.posterior import Terms
from anyview.cameras.calibration import Calibration, CameraResult, Group
from anyview.episode.episode import Mount
from anyview.geometry.poses import exponential, standard_errors

_ROUGH = (0.05, 0.04, 0.03, 0.02, 0.015, 0.01, 0.007)  # Metres. Zeros that are 5° off need the first.
FINE = 0.005
_FINE_STEPS, _ROUNDS = 3, 2
_LOOSE = 4.0  # A term's deviation, in those of one that counts as ideal, above which it is worth explaining.
_TIED = 0.9  # The correlation above which two terms cannot be told apart.


@dataclass(frozen=True, eq=False)
class Equations:
    """Normal equations in three kinds of unknown: the view's own, those that its camera's views share, and the terms.

    The first six are a twist of the camera's pose.
    """

    information: np.ndarray
    gradient: np.ndarray
    own_prior: np.ndarray
    """Standard deviations, as is the next."""
    shared_prior: np.ndarray = field(default_factory=lambda: np.zeros(0))
    jacobian: np.ndarray | None = None
    """Of the residuals, where a caller may want to know what a step leaves of them."""

    def without_own(self) -> tuple[np.ndarray, np.ndarray]:
        return marginalised(self.information, self.gradient, self.own_prior)

    @cached_property
    def pose_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The pose's (6 6) covariance if the terms were exact, and how it follows them, (6 terms)."""
        prior = np.append(self.own_prior, self.shared_prior)
        covariance = np.linalg.inv(self.information[: len(prior), : len(prior)] + np.diag(prior**-2.0))[:6]
        return covariance[:, :6], -covariance @ self.information[: len(prior), len(prior) :]


@dataclass(eq=False)
class View(ABC):
    """Frames that share a camera pose."""

    camera: str
    pose: np.ndarray
    trusted: bool
    centre: np.ndarray
    """The point about which a twist turns the pose."""

    @abstractmethod
    def linearise(self, correction: Correction, reach: float) -> Equations | None:
        """Improve `pose` under this correction, with matches of up to `reach` metres. None if there are too few."""


Survey = Callable[[str, Correction], Sequence[View]]
"""Solves a sample of one camera's frames under a correction, and gives a view of each pose that it finds."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    terms: Terms
    equations: Sequence[tuple[str, Equations]] = ()
    """Of each view, after its camera's name."""

    def calibration(self, groups: dict[str, list[Group]], mounts: dict[str, Mount]) -> Calibration:
        """Put the terms with the groups that were solved under them, whose uncertainty takes in that of the terms."""
        terms, cameras = self.terms, {}
        for name, own in groups.items():
            for group in own:
                if (uncertainty := group.estimate.uncertainty) is not None:
                    metres, degrees = np.hypot(uncertainty, self._added_errors(name)).tolist()
                    group.estimate = widened(group.estimate, (metres, degrees), group.basis)
            cameras[name] = CameraResult(mounts[name], own, terms.latency(name), terms.depth_scale(name))
        return Calibration(cameras, terms.joint_offsets(), self._inseparable())

    def _added_errors(self, camera: str) -> tuple[float, float]:
        """What the doubt of the terms adds to the metres and degrees of a camera's poses, on average."""
        follows, own = [x.pose_terms[1] for name, x in self.equations if name == camera], self.terms.seen_by(camera)
        if not follows or self.terms.doubt is None:
            return 0.0, 0.0
        return standard_errors(np.mean([x @ self.terms.doubt[np.ix_(own, own)] @ x.T for x in follows], axis=0))

    def _inseparable(self) -> list[tuple[str, str]]:
        """Each loosely known term, with the term or the pose that can stand in for it."""
        terms, names, pairs = self.terms, self.terms.names, []
        if (covariance := terms.covariance) is None or terms.doubt is None:
            return []
        deviations = np.sqrt(np.diag(covariance)).clip(min=1e-12)
        correlations = np.abs(covariance / np.outer(deviations, deviations)) - np.eye(len(names))
        for i in np.flatnonzero(terms.free & (np.sqrt(np.diag(terms.doubt)) > _LOOSE * terms.priors[:, 1])):
            if correlations[i].max() > _TIED:
                first, second = sorted((i, correlations[i].argmax()))
                pairs.append((names[first], names[second]))
                continue
            for camera, equations in self.equations:
                own, (exact, follows) = terms.seen_by(camera), equations.pose_terms
                together, pose = (
                    follows @ covariance[own, i],
                    exact + follows @ covariance[np.ix_(own, own)] @ follows.T,
                )
                if together @ np.linalg.solve(pose, together) > (_TIED * deviations[i]) ** 2:
                    pairs.append((names[i], f"{camera}'s pose"))
        return list(dict.fromkeys(pairs))


def adjust(
    ideal: Terms, survey: Survey, guess_latency: Callable[[str], float] | None = None, quick: Survey | None = None
) -> Adjustment:
    """Fit the terms. They stay ideal unless the data demand others, under which the cameras are trusted.

    `quick` stands in for `survey` while the terms may be far off, where that one is slow to fail.
    """
    quick = quick or survey
    if not ideal.free.any():
        return Adjustment(ideal)
    views = _surveyed(ideal, quick)
    plain, terms = _step(ideal, _trusted(views), FINE, choose=True, move=False), ideal
    if (at_first := _trusted_share(views)) > 0.5 and plain.terms.is_ideal:
        return plain

    if at_first <= 0.5 and guess_latency is not None:
        for camera in (x for x in ideal.cameras if ideal.free[ideal.seen_by(x)[-2]]):
            terms = terms.with_latency(camera, guess_latency(camera))
        views = views if terms.is_ideal else _surveyed(terms, quick)
    for _ in range(_ROUNDS):
        terms = _descend(terms, _trusted(views) if _trusted_share(views) > 0.5 else views, _ROUGH, False).terms
        views = _surveyed(terms, quick) if terms.is_plausible else []
        if not views or _trusted_share(views) > 0.5:
            break
    if _trusted(views) and _trusted_share(views) >= at_first:
        final = _descend(terms, _trusted(_surveyed(terms, survey)), (FINE,) * _FINE_STEPS, choose=True)
        if final.equations and final.terms.is_plausible:
            return final
    return plain if plain.terms.is_ideal else Adjustment(ideal)


def adjust_from(start: Terms, survey: Survey, quick: Survey) -> Adjustment | None:
    """Fit the terms from values that another method has found roughly. None if no camera is then trusted."""
    terms = _descend(start, _surveyed(start, quick), _ROUGH[3:], False).terms
    views = _trusted(_surveyed(terms, survey)) if terms.is_plausible else []
    final = _descend(terms, views, (FINE,) * _FINE_STEPS, choose=True)
    return final if final.equations and final.terms.is_plausible else None


def _surveyed(terms: Terms, survey: Survey) -> list[View]:
    return [replace(view) for camera in terms.cameras for view in survey(camera, terms.correction(camera))]


def _trusted(views: Sequence[View]) -> list[View]:
    return [view for view in views if view.trusted]


def _trusted_share(views: Sequence[View]) -> float:
    """That of the camera which fares worst, since each has terms of its own."""
    cameras = {view.camera for view in views}
    return min((float(np.mean([x.trusted for x in views if x.camera == name])) for name in cameras), default=0.0)


def _descend(terms: Terms, views: Sequence[View], reaches: Sequence[float], choose: bool) -> Adjustment:
    adjustment = Adjustment(terms)
    for reach in reaches:
        adjustment = _step(adjustment.terms, views, reach, choose)
    return adjustment


def _step(terms: Terms, views: Sequence[View], reach: float, choose: bool, move: bool = True) -> Adjustment:
    """One Gauss-Newton step of the terms, with every other unknown eliminated. With `move`, the poses follow."""
    linearised = [(view, view.linearise(terms.correction(view.camera), reach)) for view in views]
    found = [(view, equations) for view, equations in linearised if equations is not None]
    if not found:
        return Adjustment(terms)
    information, gradient = np.zeros((len(terms.values),) * 2), np.zeros(len(terms.values))
    for camera in terms.cameras:
        if own := [equations for view, equations in found if view.camera == camera]:
            summed, pull = (np.sum(parts, axis=0) for parts in zip(*(x.without_own() for x in own), strict=True))
            added, slope = marginalised(summed, pull, own[0].shared_prior)
            information[np.ix_(numbers := terms.seen_by(camera), numbers)] += added
            gradient[numbers] += slope
    stepped = terms.stepped(information, gradient, choose)
    for view, equations in found if move else ():
        change = (stepped.values - terms.values)[terms.seen_by(view.camera)]
        view.pose = exponential(equations.pose_terms[1] @ change, view.centre) @ view.pose
    return Adjustment(stepped, [(view.camera, equations) for view, equations in found])


def marginalised(information: np.ndarray, gradient: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Schur complement, which eliminates the leading unknowns. `prior` has their standard deviations."""
    n = len(prior)
    gain = np.linalg.solve(information[:n, :n] + np.diag(prior**-2.0), information[:n, n:]).T
    return information[n:, n:] - gain @ information[:n, n:], gradient[n:] - gain @ gradient[:n]
