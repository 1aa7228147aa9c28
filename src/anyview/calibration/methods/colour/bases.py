"""Refine an arm's base against all arms' outlines at once, which settle the lens far better than one arm does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyview.calibration.methods.colour.bundle import ArmParameters, Bundle, JointTerm, Priors, View, adjust
from anyview.calibration.methods.colour.camera import Term, parameters_of
from anyview.calibration.methods.colour.clips import trajectory_of
from anyview.calibration.methods.colour.locate import JUDGING_WIDTH
from anyview.calibration.methods.colour.priors import OVERCOUNT, Freedom, camera_prior, centred
from anyview.calibration.methods.colour.video import WIDTH, Stretch, Video
from anyview.calibration.terms.gaussian import Prior, posterior
from anyview.cameras.calibration import Group
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis, RoughFit
from anyview.robots.model import Arm
from anyview.robots.pairs import floating, pose_of

_FRAMES = 64  # In all views together.
_STEP = np.array([0.03] * 3 + [0.1] * 3)  # Metres and radians by which a base may be off at first.
_LEVEL = [2, 4, 5]  # Its height, pitch and roll, which are zero if both arms stand on one table.
_CLEARLY = 16.0  # The squared Mahalanobis distance past which it is not so. Three terms pass it once in a thousand.
_ROUGH = [(160, (3, 2, 1.5)), *[(JUDGING_WIDTH, (3, 2, 1.5))] * 2, (JUDGING_WIDTH, (2, 1.5, 1)), (WIDTH, (2, 1.5, 1))]
_FINE = [(JUDGING_WIDTH, (3, 2, 1)), (JUDGING_WIDTH, (2, 1.5, 1)), (WIDTH, (2, 1.5, 1)), (WIDTH, (1.5, 1))]


def refine_base(
    recording: Source, hypothesis: Hypothesis, arm: Arm, groups: Sequence[tuple[str, Group]]
) -> tuple[Hypothesis, float]:
    """Fit the base with the cameras, their lenses and the joints' zeros, from the hypothesis's rough fit.

    `groups` are some cameras' poses to start from, the rough fit's first. Returns the better hypothesis, and the
    standard error of the base's position in metres. It is level with the first unless the pictures show that it is not.
    """
    rough = hypothesis.rough_fit
    assert rough is not None
    fixed = ArmParameters.as_recorded(trajectory_of(recording, hypothesis)).with_zeros(rough.zeros)
    robot, start, first = floating(hypothesis.robot, arm)
    own = first + np.arange(6)

    def widened(values: np.ndarray, zeros: np.ndarray) -> np.ndarray:
        """Terms of the fixed robot, with the six joints' zeros among them."""
        values = np.insert(values, [first] * 6, 0, axis=1)
        values[JointTerm.ZERO, own] = zeros
        return values

    trajectory = replace(
        fixed.trajectory, robot=robot, joints=np.insert(fixed.trajectory.joints, [first] * 6, 0, axis=1)
    )
    views, cameras = [], {}
    for name, group in groups:
        video, stretches = Video(recording, name, trajectory), [Stretch(x.episode, x.frames) for x in group.segments]
        camera = parameters_of(group.estimate, rough.camera_terms[Term.LATENCY])
        views.append(View(name, camera, video.clip(stretches, _FRAMES // len(groups))))
        cameras[name] = camera_prior(video.given_terms(stretches[0]), trajectory.fps)
    joints = Freedom(True, 0.0, hypothesis.free_roll).prior(fixed, fine=True)

    def priors(mean: np.ndarray, std: np.ndarray) -> Priors:
        return centred(Priors(cameras, Prior(widened(joints.mean, mean), widened(joints.std, std)), shapes=True))

    def estimate(bundle: Bundle, priors: Priors) -> tuple[np.ndarray, np.ndarray]:
        columns = bundle.arm_columns()[own]
        covariance = posterior(bundle.information / OVERCOUNT, bundle.gradient, bundle.prior(priors))[1]
        return bundle.arm.terms[JointTerm.ZERO, own], covariance[np.ix_(columns, columns)]

    chosen = priors(start, _STEP)
    bundle = adjust(Bundle(ArmParameters(trajectory, widened(fixed.terms, start)), views), chosen, _ROUGH)
    place, covariance = estimate(bundle, chosen)
    if place[_LEVEL] @ np.linalg.solve(covariance[np.ix_(_LEVEL, _LEVEL)], place[_LEVEL]) < _CLEARLY:
        free = ~np.isin(range(6), _LEVEL)
        chosen = priors(place * free, _STEP * free)
    bundle = adjust(bundle, chosen, _FINE)
    (place, covariance), camera = estimate(bundle, chosen), bundle.views[0].camera
    zeros = np.delete(bundle.arm.terms[JointTerm.ZERO], own) * np.isin(range(len(rough.zeros)), fixed.trajectory.arm)
    rough = RoughFit(rough.camera, camera.camera_from_base, camera.terms, zeros)
    placed = hypothesis.robot.with_bases({arm.name: pose_of(place)})
    return replace(hypothesis, robot=placed, rough_fit=rough), float(np.sqrt(np.trace(covariance[:3, :3])))
