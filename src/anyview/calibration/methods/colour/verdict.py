"""How well a fitted view is known, and whether to trust it."""

from dataclasses import replace

import numpy as np

from anyview.calibration.methods.colour.bundle import Bundle, JointTerm, Priors, adjust, chain_rule
from anyview.calibration.methods.colour.camera import CameraParameters, Term
from anyview.calibration.methods.colour.contours import Contours, Marks
from anyview.calibration.methods.colour.equations import HELD
from anyview.calibration.methods.colour.locate import JUDGING_WIDTH
from anyview.calibration.terms.gaussian import posterior
from anyview.cameras.calibration import Estimate
from anyview.cameras.failures import Failure

_LEAST_AGREEMENT = 0.4
CLEAR_AGREEMENT, _RIVAL_AGREEMENT = 0.65, 0.85  # The second is a share of the fit's own.
_CLEAN_AGREEMENT = 0.75  # Below it, things that the model lacks pull at the fit, as halves of real video show.
_ZOOM = 0.2
_AGAIN = [(160, (4, 3, 2)), (160, (3, 2, 1.5))] * 2 + [(JUDGING_WIDTH, (3, 2, 1))] * 2 + [(JUDGING_WIDTH, (2, 1))] * 2
_MOST_STD = 0.012  # Metres at the fingertips.


def covariance_of(bundle: Bundle, priors: Priors, doubt: np.ndarray) -> np.ndarray:
    """Return the covariance of all the bundle's columns. `doubt` is that of the ones that were held."""
    prior = bundle.prior(priors)
    covariance, held = posterior(bundle.information, bundle.gradient, prior)[1], prior.std <= HELD
    follows = (np.eye(len(held)) - covariance @ bundle.information)[:, held]
    return covariance + follows @ doubt[np.ix_(held, held)] @ follows.T


def with_rival_lenses(bundle: Bundle, priors: Priors, covariance: np.ndarray) -> np.ndarray:
    """Widen the covariance where a lens rests on one poor view, and other focal lengths fit that about as well.

    The curvature at one minimum says nothing of the others, so the fit is started again from either side.
    """
    for view, lines in zip(bundle.views, bundle.contours, strict=True):
        prior, alone = priors.cameras[view.name], sum(x.name == view.name for x in bundle.views) == 1
        if not alone or not prior.std[Term.FOCAL] or lines.agreement > CLEAR_AGREEMENT:
            continue
        own, apart = view.contours(bundle.arm, JUDGING_WIDTH).agreement, [0.0]
        for zoom in (-_ZOOM, _ZOOM):
            start = view.through(view.camera.terms + zoom * (np.arange(len(Term)) == Term.FOCAL), bundle.arm)
            rival = adjust(Bundle(bundle.arm, [start]), replace(priors, arm=None), _AGAIN)
            if rival.contours[0].agreement > _RIVAL_AGREEMENT * own:
                apart.append(rival.views[0].camera.terms[Term.FOCAL] - view.camera.terms[Term.FOCAL])
        focal = bundle.camera_columns(view.name)[Term.FOCAL]
        follows = covariance[focal] / covariance[focal, focal]
        covariance = covariance + np.outer(follows, follows) * np.square(apart).max() / 4
    return covariance


def judge(bundle: Bundle, number: int, covariance: np.ndarray, rivalled: bool) -> Estimate:
    """The estimate for one of the bundle's views, without its lens."""
    view, columns = bundle.views[number], bundle.columns(number)
    lines = view.contours(bundle.arm, JUDGING_WIDTH)
    estimate = Estimate(view.camera.base_from_camera, agreement=lines.agreement, rivalled=rivalled)
    if lines.agreement < _LEAST_AGREEMENT:
        return replace(estimate, failure=Failure.NO_FIT_IN_COLOUR)
    if not len(rates := _fingertip_derivatives(bundle, number)):
        return replace(estimate, failure=Failure.OUT_OF_VIEW)
    own = covariance[np.ix_(columns, columns)] * max(_CLEAN_AGREEMENT / lines.agreement, 1) ** 4
    backlash = bundle.arm.terms[JointTerm.BACKLASH]  # It is fitted, but stays in the joints that a policy gets.
    play = np.square(rates[..., -len(backlash) :] @ backlash).sum(1)
    metres = float(np.sqrt(np.median(np.einsum("tai,ij,taj->t", rates, own, rates) + play)))
    return replace(
        estimate,
        failure=Failure.AMBIGUOUS if rivalled else Failure.IMPRECISE if metres > _MOST_STD else None,
        residual=residual_of(lines, view.camera),
        uncertainty=(metres, float(np.degrees(np.sqrt(np.trace(own[:3, :3]))))),
    )


def residual_of(lines: Contours, camera: CameraParameters) -> float:
    """Return the median distance of the clear edges from the outline, in metres."""
    pixels = np.abs(lines.places[np.arange(len(lines)), lines.strengths.argmax(1)])
    misses = pixels * lines.points[:, 2] / camera.pinhole(lines.size)[0][0]
    return float(np.median(misses[lines.strengths.max(1) > 0.25 * lines.strengths.max()]))


def _fingertip_derivatives(bundle: Bundle, number: int) -> np.ndarray:
    """(t 3 columns), in the frames that show the fingertips: metres across their ray, both ways, and along it.

    Errors that cancel, such as a turn of the camera and a shift of its principal point, therefore count as none.
    """
    view, arm, robot = bundle.views[number], bundle.arm, bundle.arm.trajectory.robot
    camera, size, names = view.camera, view.clip.size, [x.name for x in robot.links]
    tips = [names.index(x.end_effector) for x in robot.each_arm()]
    points = (camera.camera_from_base @ arm.poses(view.clip.rows, camera.latency)[:, tips])[..., :3, 3].reshape(-1, 3)
    scaled = camera.project(points, size)
    shown = np.flatnonzero(((scaled[:, :2] > 0) & (scaled[:, :2] < scaled[:, 2:] * size[::-1])).all(1))
    frames, hands = np.divmod(shown, len(tips))
    marks, rates = Marks(frames, np.array(tips)[hands], points := points[shown]), []
    for direction, focal in zip(np.eye(2), camera.pinhole(size)[0], strict=True):
        by_point, by_lens = camera.derivatives(points, np.tile(direction, (len(frames), 1)), size)
        rates.append(chain_rule(bundle, number, marks, by_point, by_lens) * points[:, 2:] / focal)
    outward = points / np.linalg.norm(points, axis=1, keepdims=True)
    return np.stack([*rates, chain_rule(bundle, number, marks, outward, 0 * by_lens)], axis=1)
