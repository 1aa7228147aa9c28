"""What an episode's depth says of a setup."""

from dataclasses import dataclass, replace

import numpy as np

from anyview.calibration.explain.setups import FOCAL, LATENCY, SCALE, TWIST, ZEROS, Linearised, Setup
from anyview.calibration.icp.bodies import Body, model_body
from anyview.calibration.icp.fit import Fitter, Matches
from anyview.calibration.icp.frames import DepthFrames, diverse_frames
from anyview.calibration.icp.locate import LEAST_POINTS
from anyview.calibration.methods.depth_reader import DepthReader
from anyview.calibration.segments import VERIFIED_FRAMES, fits_throughout, still_spans
from anyview.calibration.terms.adjustment import FINE, Equations, marginalised
from anyview.calibration.terms.depth_views import RecordedDepth, arm_equations
from anyview.calibration.terms.gaussian import Prior, posterior
from anyview.calibration.terms.kinematics import Correction, Kinematics
from anyview.cameras.lens import zoomed
from anyview.episode.sampling import evenly
from anyview.importers.source import Source

_FRAMES, _SCORED_FRAMES = 8, 3
_ROUGH_PIXELS, _FINE_PIXELS = 800, 2400
_OVERCOUNT = 2.0  # Episodes share the errors of the model's shapes, which each takes for its own.
_ANY_STEP = 0.05  # Radians, metres or shares.
_USUAL_BIAS = 0.001  # Metres, which the weights allow for.


@dataclass(frozen=True, eq=False)
class ArmInDepth:
    body: Body
    fitted: RecordedDepth
    spread: RecordedDepth
    """Frames from all through the episode."""
    centre: np.ndarray
    basis = "model"
    reaches = (0.06, 0.04, 0.03, 0.02, 0.012, FINE)

    @classmethod
    def read(
        cls, recording: Source, kinematics: Kinematics, camera: str, episode: int, centre: np.ndarray
    ) -> ArmInDepth | None:
        """Read an episode. None if its camera moves."""
        assert recording.robot is not None
        seen = DepthReader(recording, camera).read(episode)
        if not seen.depth.any() or len(still_spans(seen)) > 1:
            return None
        fitted, spread = (
            RecordedDepth(seen.depth[x], seen.intrinsics, recording.rows(episode).start + x, kinematics)
            for x in (diverse_frames(seen.motion, _FRAMES), np.array(evenly(len(seen), VERIFIED_FRAMES)))
        )
        return cls(model_body(recording.robot), fitted, spread, centre)

    def linearise(self, setup: Setup, reach: float) -> Linearised | None:
        fine, pose, fitter = reach <= FINE, setup.base_from_camera, Fitter(self.body, _seen(self.fitted, setup))
        fitter.gripper = self.centre
        fit = fitter.refine(pose, (reach,), _FINE_PIXELS if fine else _ROUGH_PIXELS, shapes=fine)
        if (matches := fit.matches) is None:
            return None
        # A longer focal length draws the seen points towards the optical axis.
        sideways = matches.rays - np.outer(matches.rays @ pose[:3, 2], pose[:3, 2])
        equations = arm_equations(fitter, matches, self.fitted, _correction(setup), [sideways])
        shapes = TWIST + np.arange(len(equations.shared_prior))
        order = np.r_[shapes, np.delete(np.arange(len(equations.gradient)), shapes)]
        information, gradient = marginalised(
            equations.information[np.ix_(order, order)], equations.gradient[order], equations.shared_prior
        )
        evidence = fitter.evidence_for(replace(fit, pose=pose), motion=False)
        close = fit.residual < self.body.slack + 0.004 and evidence.confirmed.sum() >= LEAST_POINTS
        overcount = _OVERCOUNT * max(fine * _bias(matches, equations) / _USUAL_BIAS, 1) ** 2
        fits = bool(fine and close and evidence.fits(self.body))
        return Linearised(setup, information / overcount, -gradient / overcount, evidence.agreement, fit.residual, fits)

    def score(self, setup: Setup) -> float:
        seen = _seen(self.fitted, setup).take(evenly(len(self.fitted.rows), _SCORED_FRAMES))
        return (
            Fitter(replace(self.body.thinned(0.025), slack=0.008), seen, None)
            .evidence(setup.base_from_camera, False)
            .score
        )

    def holds_throughout(self, setup: Setup) -> bool:
        return fits_throughout(self.body, _seen(self.spread, setup), setup.base_from_camera)


def _bias(matches: Matches, equations: Equations) -> float:
    """The bias that is left with every term free, which is the sensor's own and no fault's."""
    std = np.full(len(equations.gradient), _ANY_STEP)
    std[TWIST : TWIST + len(equations.shared_prior)], std[LATENCY] = equations.shared_prior, 1.0
    step = posterior(equations.information, -equations.gradient, Prior(0 * std, std))[0]
    return matches.bias(matches.errors + equations.jacobian @ step)


def _correction(setup: Setup) -> Correction:
    return Correction(tuple(setup.terms[ZEROS]), setup.terms[LATENCY], float(np.exp(setup.terms[SCALE])))


def _seen(frames: RecordedDepth, setup: Setup) -> DepthFrames:
    return replace(frames.corrected(_correction(setup)), intrinsics=zoomed(frames.intrinsics, setup.terms[FOCAL]))
