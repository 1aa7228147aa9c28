"""What an episode's colour pictures say of a setup."""

from dataclasses import dataclass, replace

import numpy as np

from anyview.calibration.explain.setups import FOCAL, LATENCY, TWIST, ZEROS, Linearised, Setup
from anyview.calibration.methods.colour.bundle import ArmParameters, Bundle, JointTerm, Priors, View, adjust
from anyview.calibration.methods.colour.camera import CameraParameters, Term, terms_of
from anyview.calibration.methods.colour.clips import Clip
from anyview.calibration.methods.colour.locate import JUDGING_WIDTH
from anyview.calibration.methods.colour.method import BASIS
from anyview.calibration.methods.colour.priors import OVERCOUNT, Freedom, camera_prior, doubted
from anyview.calibration.methods.colour.verdict import residual_of
from anyview.calibration.methods.colour.video import LEAST_FRAMES, Stretch, Video
from anyview.calibration.terms.adjustment import marginalised
from anyview.calibration.terms.gaussian import Prior
from anyview.cameras.lens import Lens
from anyview.episode.sampling import evenly

_FRAMES, _SCORED_FRAMES = 8, 4
# In a wider picture, errors of the model's shapes cost a right pose more agreement than one that is fitted to them.
_AGREEING_WIDTH, _LEAST_AGREEMENT = 160, 0.6
_LEAST_EVIDENCE = 12.0  # Clear edges in all the frames.


@dataclass(frozen=True, eq=False)
class ArmInColour:
    video: Video
    episode: int
    clip: Clip
    lens: np.ndarray
    """The camera's terms when the setup's are all 0."""
    centre: np.ndarray
    basis = BASIS
    reaches = (1 / 80, 1 / 80, 1 / 160, 1 / 160, 1 / 160, 1 / JUDGING_WIDTH)
    """A pixel, in picture widths."""

    @classmethod
    def read(cls, video: Video, episode: int, found: Lens | None, centre: np.ndarray) -> ArmInColour | None:
        """Read an episode. None if its camera has neither stored intrinsics nor a lens that was `found`."""
        segments = [Stretch(episode, range(video.recording.length(episode)))]
        if (given := video.given_terms(segments[0])) is not None:
            lens = np.array(given)
        elif found is not None and found.distortion is not None:
            lens, (k1, k2) = terms_of(found.intrinsics, video.size), found.distortion[:2]
            lens[[Term.K1, Term.K2]] = k1, k2 - k1**2 / 2
        else:
            return None
        return cls(video, episode, video.clip(segments, _FRAMES), lens, centre)

    def linearise(self, setup: Setup, reach: float) -> Linearised | None:
        start, fine = self._bundle(setup, self.clip), reach == self.reaches[-1]
        camera, arm = start.views[0].camera, Freedom().prior(start.arm, fine=False)
        std = doubted(camera_prior(tuple(self.lens), start.arm.trajectory.fps)).std
        priors = Priors({"": Prior(camera.terms, std)}, Prior(start.arm.terms, arm.std), shapes=fine)
        fitted = adjust(start, priors, [(round(1 / reach), (2, 1.5, 1) if fine else (4, 3, 2))])
        if (lines := fitted.contours[0]).evidence < _LEAST_EVIDENCE:
            return None
        # The equations are about the end of the round's step, and in the bundle's own columns.
        taken = self._setup(fitted, setup).step_from(setup, self.centre)
        columns = self._columns(fitted, setup)
        information, pull = marginalised(
            columns.T @ fitted.information @ columns, columns.T @ fitted.gradient, std[[Term.HALO]]
        )
        agreement = start.views[0].contours(start.arm, _AGREEING_WIDTH).agreement if fine else 0.0
        residual, pull = residual_of(lines, camera), pull + information @ taken
        return Linearised(
            setup, information / OVERCOUNT, pull / OVERCOUNT, agreement, residual, agreement >= _LEAST_AGREEMENT
        )

    def score(self, setup: Setup) -> float:
        bundle = self._bundle(setup, self.clip.take(evenly(len(self.clip), _SCORED_FRAMES)))
        lines = bundle.views[0].contours(bundle.arm, 80)
        return float(lines.support(2.0)[lines.moving].sum())

    def holds_throughout(self, setup: Setup) -> bool:
        """Where the background seems to move, the arm decides: before a bare wall, it is all that there is to see."""
        segments = self.video.segments(self.episode)
        for segment in segments if len(segments) > 1 else ():
            # A short segment may not show what is behind the arm, so it borrows the other frames for that.
            own = self.video.clip([segment], LEAST_FRAMES)
            both = Clip.join([replace(own, scenes=np.full(len(own), self.clip.scenes[0])), self.clip])
            bundle = self._bundle(setup, both)
            lines = bundle.views[0].contours(bundle.arm, _AGREEING_WIDTH)
            lines = replace(lines, moving=lines.moving & (lines.frames < len(own)))
            if lines.evidence > _LEAST_EVIDENCE and lines.agreement < _LEAST_AGREEMENT:
                return False
        return True

    def _bundle(self, setup: Setup, clip: Clip) -> Bundle:
        arm, terms = ArmParameters.as_recorded(self.video.trajectory), self.lens.copy()
        arm.terms[JointTerm.ZERO] = setup.terms[ZEROS]
        terms[[Term.FOCAL, Term.LATENCY]] += setup.terms[[FOCAL, LATENCY]]
        return Bundle(arm, [View("", CameraParameters(np.linalg.inv(setup.base_from_camera), terms), clip)])

    def _setup(self, bundle: Bundle, start: Setup) -> Setup:
        camera, terms = bundle.views[0].camera, start.terms.copy()
        terms[ZEROS] = bundle.arm.terms[JointTerm.ZERO]
        terms[[FOCAL, LATENCY]] = (camera.terms - self.lens)[[Term.FOCAL, Term.LATENCY]]
        return Setup(camera.base_from_camera, terms)

    def _columns(self, bundle: Bundle, setup: Setup) -> np.ndarray:
        """The derivatives of the bundle's columns by the halo, and then by a setup's step."""
        columns, own = np.zeros((len(bundle.gradient), 1 + TWIST + len(setup.terms))), bundle.camera_columns("")
        columns[own[[Term.HALO, Term.FOCAL, Term.LATENCY]], [0, FOCAL, LATENCY]] = 1
        joints = np.arange(len(setup.terms[ZEROS]))
        columns[bundle.arm_columns()[joints], 1 + TWIST + joints] = 1
        turn, place, anchor = setup.base_from_camera[:3, :3], setup.base_from_camera[:3, 3], bundle.anchors[0]
        lever = turn @ anchor + place - self.centre
        by_anchor = np.linalg.inv(np.c_[anchor[2] * np.eye(3, 2), anchor])
        columns[:3, 1:4] = -turn.T
        columns[3:TWIST, 1 : 1 + TWIST] = -by_anchor @ turn.T @ np.c_[np.cross(np.eye(3), lever).T, np.eye(3)]
        return columns
