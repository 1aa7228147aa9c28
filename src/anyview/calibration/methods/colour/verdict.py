"""How well a fitted view is known, and whether to trust it."""

from dataclasses import replace

import numpy as np

from anyview.calibration.locate import AMBIGUOUS, OUT_OF_VIEW, Estimate
from anyview.calibration.methods.colour.bundle import Bundle, Priors, chain_rule
from anyview.calibration.methods.colour.contours import Marks
from anyview.calibration.methods.colour.equations import HELD, posterior
from anyview.calibration.methods.colour.locate import JUDGING_WIDTH

NO_FIT = (
    "No camera makes the robot's model lie on the arm in the pictures. Check that --robot names this arm, and record "
    "it moving 20 cm or more, in two directions, with the hand and wrist in view."
)
IMPRECISE = (
    "The pictures leave the camera's distance open. Record the arm in more varied poses, towards the camera and away, "
    "with more of it in view."
)
_LEAST_AGREEMENT = 0.4
_MOST_STD = 0.012  # Metres at the fingertips.


def covariance_of(bundle: Bundle, priors: Priors, doubt: np.ndarray) -> np.ndarray:
    """Of all the bundle's columns, when those that were held may be off with the covariance `doubt`."""
    prior = bundle.prior(priors)
    covariance, held = posterior(bundle.information, bundle.gradient, prior)[1], prior.std <= HELD
    follows = (np.eye(len(held)) - covariance @ bundle.information)[:, held]
    return covariance + follows @ doubt[np.ix_(held, held)] @ follows.T


def judge(bundle: Bundle, number: int, covariance: np.ndarray, rivalled: bool) -> Estimate:
    """The estimate for one of the bundle's views, without its lens."""
    view, columns = bundle.views[number], bundle.columns(number)
    lines = view.contours(bundle.arm, JUDGING_WIDTH)
    estimate = Estimate(view.camera.base_from_camera, agreement=lines.agreement, rivalled=rivalled)
    if lines.agreement < _LEAST_AGREEMENT:
        return replace(estimate, reason=NO_FIT)
    if not len(rates := _fingertip_derivatives(bundle, number)):
        return replace(estimate, reason=OUT_OF_VIEW)
    own = covariance[np.ix_(columns, columns)]
    metres = float(np.sqrt(np.median(np.einsum("tai,ij,taj->t", rates, own, rates))))
    pixels = np.abs(lines.places[np.arange(len(lines)), lines.strengths.argmax(1)])
    misses = pixels * lines.points[:, 2] / view.camera.pinhole(lines.size)[0][0]
    return replace(
        estimate,
        reason=AMBIGUOUS if rivalled else IMPRECISE if metres > _MOST_STD else None,
        residual=float(np.median(misses[lines.strengths.max(1) > 0.25 * lines.strengths.max()])),
        uncertainty=(metres, float(np.degrees(np.sqrt(np.trace(own[:3, :3]))))),
    )


def _fingertip_derivatives(bundle: Bundle, number: int) -> np.ndarray:
    """(t 3 columns), in the frames that show the fingertips: metres across their ray, both ways, and along it.

    Errors that cancel, such as a turn of the camera and a shift of its principal point, therefore count as none.
    """
    view, arm, robot = bundle.views[number], bundle.arm, bundle.arm.trajectory.robot
    camera, size, link = view.camera, view.clip.size, [x.name for x in robot.links].index(robot.end_effector)
    points = (camera.camera_from_base @ arm.poses(view.clip.rows, camera.latency)[:, link])[:, :3, 3]
    scaled = camera.project(points, size)
    frames = np.flatnonzero(((scaled[:, :2] > 0) & (scaled[:, :2] < scaled[:, 2:] * size[::-1])).all(1))
    marks, rates = Marks(frames, np.full(len(frames), link), points := points[frames]), []
    for direction, focal in zip(np.eye(2), camera.pinhole(size)[0], strict=True):
        by_point, by_lens = camera.derivatives(points, np.tile(direction, (len(frames), 1)), size)
        rates.append(chain_rule(bundle, number, marks, by_point, by_lens) * points[:, 2:] / focal)
    outward = points / np.linalg.norm(points, axis=1, keepdims=True)
    return np.stack([*rates, chain_rule(bundle, number, marks, outward, 0 * by_lens)], axis=1)
