"""Explain a recording's episodes: fit a few of them, choose the causes, and let the others join what fits."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from anyview.calibration.check.conventions import conversions
from anyview.calibration.explain.causes import PLACES, Choice, Fault, Sample, choose
from anyview.calibration.explain.colour import ArmInColour
from anyview.calibration.explain.depth import ArmInDepth
from anyview.calibration.explain.fitting import FreeFit
from anyview.calibration.explain.setups import LATENCY, SCALE, ZEROS, ArmFrames, Linearised, Setup
from anyview.calibration.icp.locate import LEAST_TRAVEL
from anyview.calibration.methods.colour.clips import trajectory_of
from anyview.calibration.methods.colour.video import Video
from anyview.calibration.methods.episodes import kinematics_of, spread
from anyview.calibration.methods.method import Shot, stored_pose, stored_poses
from anyview.cameras.calibration import Calibration
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source

_SURVEYED, _MOST_ROUNDS, _MOST_KNOWN = 6, 4, 3
_MOST_FAILURES = 2  # In a row, for one camera. After that its episodes get only the quick fit.
_NEAR = 0.25, 25.0  # Metres and degrees within which a change of pose may be one of a joint's zero.
_AS_GOOD = 0.8  # Of the agreement with everything free.
_OTHERS = 3.0  # Times its own score, by which a pose that is not the shot's own must suit it better.
_CONVERSIONS = 5
_CLEAR = {"model": 0.99, "colour": 0.75}  # Agreements that no other start will clearly beat.
_LEAST_ZERO = np.radians(1.0)
_LEAST = {Fault.LATENCY: 0.25, Fault.SCALE: 0.008, Fault.FOCAL: 0.012}  # Smaller terms are left at 0.


@dataclass(frozen=True, eq=False)
class Explanation:
    """What one camera's frames in one episode are explained by."""

    linearised: Linearised
    """At the setup that explains them."""
    basis: str
    deviations: np.ndarray
    """The standard errors of the terms, and 0 for those that are held."""
    keeps_pose: bool
    """Whether the stored pose is right under these terms."""
    doubtful: frozenset[Fault] = frozenset()
    """The faults that the data do not tell from others."""

    @property
    def setup(self) -> Setup:
        return self.linearised.setup


Explanations = dict[Shot, Explanation]


@dataclass(eq=False)
class Survey:
    """One look at a recording."""

    recording: Source
    cameras: Sequence[str]
    """Fixed ones, which see an arm whose shapes are known."""
    _frames: dict[Shot, ArmFrames | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._kinematics = kinematics_of(self.recording)
        self._joints, self._centre = self._kinematics.arm(), self.recording.whole_motion.gripper().mean(0).astype(float)
        self._ideal = np.zeros(len(self._kinematics.joints) + len(PLACES))
        trajectory = trajectory_of(self.recording, self.recording.hypotheses[0])
        self._videos = {
            x: Video(self.recording, x, trajectory) for x in self.cameras if not self.recording.has_depth(x)
        }
        self._found, self._failures = Calibration(), dict[str, int]()

    def explain(self, skipped: Collection[Shot], found: Calibration | None = None) -> Explanations:
        """Explain what can be, starting from the stored poses and from those that a search has `found`."""
        self._found, self._failures = found or Calibration(), dict.fromkeys(self.cameras, 0)
        shots = [(x, episode) for episode in range(len(self.recording)) for x in self.cameras]
        rest = [x for x in shots if x not in skipped and self._can_start(x)]
        explained: Explanations = {}
        for _ in range(_MOST_ROUNDS):
            episodes = spread(sorted({episode for _, episode in rest}), _SURVEYED)
            if not (new := self._round([x for x in rest if x[1] in episodes], explained)):
                break
            explained |= new
            rest = [x for x in rest if x[1] not in episodes and not self._joins(x, explained)]
        return explained

    def _round(self, shots: list[Shot], known: Explanations) -> Explanations:
        """Later rounds are measured against the nearest episode that is explained, so that equal terms stay equal."""
        settled = min((x for _, x in known), key=lambda x: abs(x - shots[0][1]), default=None) if shots else None
        samples = list[Sample]()
        for shot in [*(x for x in known if x[1] == settled), *shots]:
            if (fit := known[shot].linearised if shot in known else self._fit(shot, samples)) is not None:
                samples.append(self._sample(shot, fit, samples, self._terms(shot[0], settled, known)))
        if not any(x.episode != settled for x in samples):
            return {}
        first = choose(samples, self._joints, self._centre, settled)
        free, again = samples, [self._at((x.camera, x.episode), y) for x, y in zip(samples, first.setups, strict=True)]
        # Linearised at the choice, its numbers are exact. One that does not fit keeps its free fit's equations.
        samples = [replace(x, linearised=y) if y and y.fits else x for x, y in zip(samples, again, strict=True)]
        choice, explained = choose(samples, self._joints, self._centre, settled), {}
        for number, (sample, best) in enumerate(zip(samples, free, strict=True)):
            shot = sample.camera, sample.episode
            if shot not in known and (own := self._verified(sample, choice, number, best.linearised)) is not None:
                explained[shot] = own
        # With everything free, a wrong fit now and then passes. A stored pose or other episodes must vouch for it.
        fitted, tried = (Counter(camera for camera, _ in x) for x in (explained, shots))
        return {shot: x for shot, x in explained.items() if x.keeps_pose or 2 * fitted[shot[0]] >= tried[shot[0]]}

    def _verified(self, sample: Sample, choice: Choice, number: int, best: Linearised) -> Explanation | None:
        shot, setup = (sample.camera, sample.episode), choice.setups[number]
        setup, now = Setup(setup.base_from_camera, _without_slight(setup.terms, sample.anchor.terms)), sample.linearised
        if setup.step_from(now.setup, self._centre).round(9).any():
            now = self._at(shot, setup) or replace(now, fits=False)
        frames = self._frames[shot]
        assert frames is not None
        if not (now.fits and now.agreement >= _AS_GOOD * best.agreement and frames.holds_throughout(setup)):
            return None
        keeps = sample.stored and setup.base_from_camera is sample.anchor.base_from_camera
        doubtful = frozenset(x.fault for x in choice.doubtful if x.touches(sample))
        deviations = choice.deviations[number] * (setup.terms != 0)
        return Explanation(replace(now, setup=setup), frames.basis, deviations, keeps, doubtful)

    def _joins(self, shot: Shot, explained: Explanations) -> bool:
        """Give a shot the explanation of a nearby one, if it fits and demands no other. Returns whether it did."""
        others = sorted((x for x in explained if x[0] == shot[0]), key=lambda x: abs(x[1] - shot[1]))
        distinct = {explained[x].setup.terms.tobytes(): explained[x] for x in reversed(others)}
        stored = stored_pose(self.recording, shot)
        for other in [explained[x] for x in others if explained[x] in distinct.values()][:_MOST_KNOWN]:
            keeps = other.keeps_pose and stored is not None
            setup = Setup(stored, other.setup.terms) if keeps and stored is not None else other.setup
            if (now := self._at(shot, setup)) is None or not now.fits:
                continue
            choice = choose([Sample(*shot, now, setup, True)], self._joints, self._centre)
            same = np.array_equal(_without_slight(choice.setups[0].terms, setup.terms), setup.terms)
            frames = self._frames.pop(shot)  # A dataset's pictures would not fit in memory.
            if (
                same
                and frames
                and all(x.fault is not Fault.POSE for x in choice.causes)
                and frames.holds_throughout(setup)
            ):
                explained[shot] = replace(other, linearised=now, keeps_pose=keeps)
                return True
        self._frames.pop(shot, None)
        return False

    def _fit(self, shot: Shot, earlier: list[Sample]) -> Linearised | None:
        if (frames := self._read(shot)) is None:
            return None
        fit, best = FreeFit(frames, self._joints, self._centre), None
        own = [x.linearised for x in earlier if x.camera == shot[0]]
        clear = min(_CLEAR[frames.basis], 0.97 * max((x.agreement for x in own), default=1.0))
        scores = {x: frames.score(x) for x in self._starts(shot, earlier)}
        others = {x: frames.score(x) for x in self._other_starts(shot)}
        scores |= {x: score for x, score in others.items() if score > _OTHERS * max([1, *scores.values()])}
        for tried in self._attempts(fit, sorted(scores, key=lambda x: -scores[x]), self._failures[shot[0]]):
            if tried is not None and tried.fits and (best is None or tried.agreement > best.agreement + 0.005):
                best = tried
            if best is not None and best.agreement >= clear:
                break
        self._failures[shot[0]] = 0 if best else self._failures[shot[0]] + 1
        return best

    @staticmethod
    def _attempts(fit: FreeFit, starts: list[Setup], failures: int) -> Iterator[Linearised | None]:
        """From the cheapest to the dearest."""
        yield from map(fit.near, starts[:1])
        yield from map(fit.from_afar, starts[: 2 if failures < _MOST_FAILURES else 1])
        if starts and failures < _MOST_FAILURES:
            yield from map(fit.from_afar, fit.swept(starts[0]))

    def _starts(self, shot: Shot, earlier: list[Sample]) -> Iterator[Setup]:
        camera, episode = shot
        own = [x for x in earlier if x.camera == camera]
        if (stored := stored_pose(self.recording, shot)) is not None:
            yield Setup(stored, self._ideal)
        for sample in own[-1:] + own[:1] * (len(own) > 1):
            setup = sample.linearised.setup
            if stored is not None and sample.stored:  # It is as far from this stored pose as from its own.
                change = setup.base_from_camera @ np.linalg.inv(sample.anchor.base_from_camera)
                setup = Setup(change @ stored, setup.terms)
            yield setup
        if (result := self._found.cameras.get(camera)) is not None:
            group, terms = result.group_at(episode, self.recording.length(episode) // 2), self._ideal.copy()
            terms[ZEROS] = 0 if self._found.joint_offsets is None else self._found.joint_offsets.values
            terms[LATENCY] = 0 if result.latency is None else result.latency.value
            terms[SCALE] = 0 if result.depth_scale is None else np.log(result.depth_scale.value)
            largest = max(result.groups, key=lambda x: (x.estimate.trusted, len(x.segments)))
            poses = (x.estimate.pose for x in dict.fromkeys((group, largest)) if x is not None)
            yield from (Setup(x, terms) for x in poses if x is not None)

    def _other_starts(self, shot: Shot) -> list[Setup]:
        """The other cameras' stored poses, and what this one's would be after the commonest mistakes."""
        poses, stored = stored_poses(self.recording, shot), stored_pose(self.recording, shot)
        if stored is not None:
            poses = poses[1:] + [x.poses[0] for x in islice(conversions(stored[None], rare=False), _CONVERSIONS)]
        return [Setup(x, self._ideal) for x in poses]

    def _sample(self, shot: Shot, fit: Linearised, earlier: list[Sample], terms: np.ndarray) -> Sample:
        def is_near(pose: np.ndarray) -> bool:
            return bool(np.less(pose_error(pose, fit.setup.base_from_camera, self._centre), _NEAR).all())

        if (stored := stored_pose(self.recording, shot)) is not None and is_near(stored):
            return Sample(*shot, fit, Setup(stored, terms), True)
        anchors = (x.anchor for x in earlier if x.camera == shot[0] and not x.stored)
        shared = next((x for x in anchors if is_near(x.base_from_camera)), None)
        return Sample(*shot, fit, shared or Setup(fit.setup.base_from_camera, terms), False)

    def _terms(self, camera: str, settled: int | None, known: Explanations) -> np.ndarray:
        """The terms that hold unless a cause is found: the settled episode's zeros, and the camera's nearest others."""
        terms = self._ideal.copy()
        if settled is not None:
            if own := [x for x in known if x[0] == camera]:
                terms[:] = known[min(own, key=lambda x: abs(x[1] - settled))].setup.terms
            terms[ZEROS] = next(x for shot, x in known.items() if shot[1] == settled).setup.terms[ZEROS]
        return terms

    def _can_start(self, shot: Shot) -> bool:
        moves = self.recording.whole_motion.take(self.recording.rows(shot[1])).travel() > LEAST_TRAVEL
        return moves and (stored_pose(self.recording, shot) is not None or shot[0] in self._found.cameras)

    def _at(self, shot: Shot, setup: Setup) -> Linearised | None:
        return None if (frames := self._read(shot)) is None else frames.linearise(setup, frames.reaches[-1])

    def _read(self, shot: Shot) -> ArmFrames | None:
        camera, episode = shot
        if shot not in self._frames and camera in self._videos:
            groups = self._found.cameras[camera].groups if camera in self._found.cameras else []
            lens = next((x.estimate.lens for x in groups if x.estimate.trusted), None)
            self._frames[shot] = ArmInColour.read(self._videos[camera], episode, lens, self._centre)
        elif shot not in self._frames:
            self._frames[shot] = ArmInDepth.read(self.recording, self._kinematics, camera, episode, self._centre)
        return self._frames[shot]


def _without_slight(terms: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Put back the usual value of each kind of term that differs too little from it to be believed."""
    terms, change = terms.copy(), np.abs(terms - usual)
    if change[ZEROS].max() < _LEAST_ZERO:
        terms[ZEROS] = usual[ZEROS]
    for place in (place for fault, place in PLACES.items() if change[place] < _LEAST[fault]):
        terms[place] = usual[place]
    return terms
