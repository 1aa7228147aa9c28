"""The one diagnosis behind `check` and `calibrate`, from the plainest faults to those that need most numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from anyview.calibration.check.diagnosis import Diagnosis, PoseChecker
from anyview.calibration.check.examine import Exam, exam_for
from anyview.calibration.check.faults import wrong_sign_in_words
from anyview.calibration.check.streams import stream_faults
from anyview.calibration.check.swaps import find_swaps
from anyview.calibration.explain.setups import LATENCY, ZEROS
from anyview.calibration.explain.survey import Explanations, Survey
from anyview.calibration.mends import MendedSource, Mends
from anyview.calibration.methods.colour.signs import wrong_sign
from anyview.calibration.methods.depth_reader import DepthReader
from anyview.calibration.methods.episodes import each_episode
from anyview.calibration.methods.method import Input, Shot, missing, stored_pose
from anyview.calibration.methods.registry import assign_methods
from anyview.calibration.search import require_sound, settle_joints, settle_readings
from anyview.calibration.solving import Solution, mends_of, solve
from anyview.cameras.calibration import Estimate
from anyview.cameras.failures import Failure
from anyview.episode import keys
from anyview.episode.corrections import delayed
from anyview.errors import AnyviewError
from anyview.importers.source import Source

_THOROUGH_EPISODES, _MOST_PROBES = 2, 3
_FITTING = (
    Failure.TOO_LITTLE_MOTION,
    Failure.AMBIGUOUS,
    Failure.LOOSE_TERMS,
    Failure.IMPRECISE,
)  # Reasons for distrust that suggest no mistake.
_UNPROVEN = Diagnosis(False, "unexplained", "The data do not tell whether the camera moved or a joint's zero changed")


@dataclass(eq=False)
class Diagnosed:
    source: Source
    """As it is stored."""
    solution: Solution
    exams: dict[str, Exam]
    """Of the cameras that have intrinsics and depth or stored poses, on the mended source."""
    diagnoses: dict[str, list[list[Diagnosis]]]
    """By camera, then episode: what remains wrong once the solution's mends and terms are in place."""


def diagnose(source: Source, workers: int | None, marker: float | None, calibrating: bool = False) -> Diagnosed:
    """Find what is wrong with each camera in each episode, and the poses and terms that are right.

    With `calibrating`, every camera is searched for that can be, and numbers that no method could use are refused.
    """
    if not calibrating or not source.given:
        source.require_motion()
    settle_joints(source)
    settle_readings(source, workers=workers)
    return _Inquiry(source, workers, marker, calibrating).run()


@dataclass(eq=False)
class _Inquiry:
    source: Source
    workers: int | None
    marker: float | None
    calibrating: bool
    swaps: dict[Shot, str] = field(default_factory=dict)
    settled: dict[Shot, list[Diagnosis]] = field(default_factory=dict)
    """The shots in which no pose can be right, with the reasons."""

    def run(self) -> Diagnosed:
        source = self.source
        self.sound = [x for x in source.mounts if self._is_sound(x)]
        self.modelled = [x for x in self.sound if self._is_modelled(x)]
        self.searched = [x for x in self.sound if self._is_searched(x)]
        has_motion = source.whole_motion.base_from_ee is not None or source.whole_motion.joint_origins is not None
        self.stalled = stream_faults(source, self.workers) if has_motion else {}
        solution = self._first_look()
        spans = ((name, x, group) for name, group in solution.found.groups() for x in group.segments)
        longest = {
            (name, x.episode): group.estimate for name, x, group in sorted(spans, key=lambda x: len(x[1].frames))
        }
        if self._finds_swaps(longest):
            solution = self._first_look()
        solution = self._second_look(solution)

        exams = {x: self._exam(x, solution) for x in source.mounts if has_motion and self._is_examined(x, solution)}
        diagnoses = {x: self._diagnoses(x, exams.get(x), solution) for x in source.mounts}
        reasons = {
            (camera, episode): f"{fault.cause}."
            for camera, episodes in diagnoses.items()
            for episode, own in enumerate(episodes)
            for fault in reversed(own)
            if fault.spoils
        }
        for camera, episode in self._unproven(solution, diagnoses):
            diagnoses[camera][episode], reasons[camera, episode] = [_UNPROVEN], f"{_UNPROVEN.cause}."
        return Diagnosed(source, solution.without(reasons), exams, diagnoses)

    def _unproven(self, solution: Solution, diagnoses: dict[str, list[list[Diagnosis]]]) -> list[Shot]:
        """The shots whose stored pose is blamed under zeros that were only taken over from other episodes."""
        if not any(x.setup.terms[ZEROS].any() for x in solution.explained.values()):
            return []
        known = {episode for _, episode in solution.explained}
        return [
            (camera, episode)
            for camera in self.modelled
            for episode, own in enumerate(diagnoses[camera])
            if episode not in known
            and any(x.kind == "pose_error" or (x.pose is not None and not x.verified and not x.kind) for x in own)
        ]

    def _first_look(self) -> Solution:
        """Start from the stored poses, and search only where they fail."""
        source, explained = MendedSource(self.source, Mends(self.swaps)), {}
        owners = {(name, episode): owner for (owner, episode), name in self.swaps.items()}
        self.settled = {(owners.get(shot, shot[0]), shot[1]): [fault] for shot, fault in self.stalled.items()}
        if self.modelled and source.given_offsets is None and not (source.hypotheses[0].gain_std or source.drives):
            explained = Survey(source, self.modelled).explain(self.settled)
        if self._finds_swaps({shot: Estimate(x.setup.base_from_camera) for shot, x in explained.items()}):
            return self._first_look()
        for camera in (x for x in self.modelled if source.has_depth(x)):
            self._rule_out_mistakes(Exam(source, camera), explained)
        return self._solve({shot: x for shot, x in explained.items() if shot not in self.settled})

    def _rule_out_mistakes(self, exam: Exam, explained: Explanations) -> None:
        """A mistake with no free number goes before fitted terms, and spares a search that could only fail."""
        camera, source = exam.camera, exam.source
        alike: dict[bytes | None, list[int]] = {}
        for shot in ((camera, x) for x in range(len(source)) if (camera, x) not in self.settled):
            alike.setdefault(explained[shot].setup.terms.tobytes() if shot in explained else None, []).append(shot[1])
        for terms, episodes in alike.items():
            if terms is None and exam.is_suspect(episodes[0]):
                found = zip(episodes, self._each(exam, episodes), strict=True)
                self.settled |= {(camera, episode): own for episode, own in found if any(x.spoils for x in own)}
            elif terms is not None and (fault := self._plain_mistake(exam, episodes[0], explained)) is not None:
                self.settled |= {(camera, x): [replace(fault, clip=None)] for x in episodes}

    def _plain_mistake(self, exam: Exam, episode: int, explained: Explanations) -> Diagnosis | None:
        own, stored = explained[exam.camera, episode], stored_pose(exam.source, (exam.camera, episode))
        if stored is None or not np.delete(own.setup.terms, LATENCY).any():
            return None
        mended = MendedSource(self.source, mends_of(self.source, self.swaps, explained, True))
        plain, fitted = (
            replace(x, motion=delayed(x.motion, own.setup.terms[LATENCY]))
            for x in (exam.clip(episode), replace(exam, source=mended).clip(episode))
        )
        checker = PoseChecker(self.source.robot, None)
        return checker.plain_mistake(plain, stored, checker.match(fitted, own.setup.base_from_camera))

    def _second_look(self, solution: Solution) -> Solution:
        """Explain the rest from the poses that the search found, and search again if that changes anything."""
        source, found = self.source, solution.found
        cameras = [x for x in self.modelled if found.cameras[x].mount == "static"]
        known = solution.explained.keys() | self.settled.keys()
        rest = {x for x in cameras for episode in range(len(source)) if (x, episode) not in known}
        # One pose with a lens of its own leaves nothing to choose.
        plain = all(keys.intrinsics(x) not in source.columns and len(found.cameras[x].groups) == 1 for x in rest)
        if plain or source.given_offsets is not None or source.drives:
            return solution
        explained = Survey(MendedSource(source, Mends(self.swaps)), cameras).explain(self.settled, found)
        if not explained.keys() > solution.explained.keys():
            return solution
        before, after = solution.source.mends, mends_of(source, self.swaps, explained, False)
        changes = [0 if x.offsets is None else x.offsets - x.offsets[-1] for x in (before, after)]
        news = any(
            not solution.is_trusted(shot) or (x.keeps_pose and shot not in solution.explained)
            for shot, x in explained.items()
        )
        searched = 0 if found.joint_offsets is None else found.joint_offsets.values
        missed = np.any(after.offsets) and not np.any(searched)
        focals = {camera for camera, _ in after.focals} - {camera for camera, _ in before.focals}
        if news or missed or focals or not np.allclose(changes[0], changes[1]):
            return self._solve(explained)
        return replace(solution, explained=explained)

    def _solve(self, explained: Explanations) -> Solution:
        return solve(self.source, self.searched, self.swaps, explained, self.settled, self.workers, self.marker)

    def _finds_swaps(self, estimates: dict[Shot, Estimate]) -> bool:
        """Note the cameras that have traded names by these estimates, and return whether there are new ones."""
        source, kinds = MendedSource(self.source, Mends(self.swaps)), dict[object, list[str]]()
        for name in dict.fromkeys(name for (name, _), x in estimates.items() if x.pose is not None):
            if source.mounts[name] == "static":
                kinds.setdefault((source.size(name), source.has_depth(name)), []).append(name)
        found = (x for own in kinds.values() if len(own) > 1 for x in find_swaps(source, estimates, own).items())
        crossed = {episode for _, episode in self.swaps}
        new = {shot: name for shot, name in found if shot[1] not in crossed}
        self.swaps = self.swaps | new
        return bool(new)

    def _exam(self, camera: str, solution: Solution) -> Exam:
        found, source = solution.found, solution.source
        refuted = frozenset(x for (name, x), own in solution.explained.items() if name == camera and not own.keeps_pose)
        if camera in found.cameras and (camera in self.modelled or self.marker or not source.has_depth(camera)):
            return Exam(source, camera, found=found, refuted=refuted)
        if camera in found.cameras and self._stored_agrees(exam := Exam(source, camera, found=found), solution):
            return exam
        exam = exam_for(solution.with_true_zeros(), camera, self.workers)
        if camera in found.cameras:  # A coarse method may have made up for a fault of a stream with the pose.
            groups = [x for x in found.cameras[camera].groups if x.estimate.trusted][:_MOST_PROBES]
            if not any(x.spoils for group in groups for x in exam(group.segments[0].episode)):
                return replace(exam, source=source, found=found)
        return exam

    @staticmethod
    def _stored_agrees(exam: Exam, solution: Solution) -> bool:
        """Whether the search has left nothing to explain: every pose is trusted, and none is stored otherwise."""
        if solution.found.cameras[exam.camera].untrusted():
            return False
        return all(x.kind in (None, "no_calibration") for episode in range(len(exam.source)) for x in exam(episode))

    def _diagnoses(self, camera: str, exam: Exam | None, solution: Solution) -> list[list[Diagnosis]]:
        episodes = [x for x in range(len(self.source)) if (camera, x) not in self.settled]
        own = dict(zip(episodes, self._each(exam, episodes), strict=True)) if exam else {x: [] for x in episodes}
        unclear = [i for i, x in own.items() if all(y.kind in (None, "unexplained", "no_calibration") for y in x)]
        lost = not any(solution.is_trusted((camera, i)) or any(y.verified for y in x) for i, x in own.items())
        if lost and unclear and (fault := self._look_harder(camera, exam, unclear, solution)) is not None:
            own |= {i: [*(x for x in own[i] if x.kind != "unexplained"), fault] for i in unclear}
        return [self.settled.get((camera, x)) or own[x] for x in range(len(self.source))]

    def _look_harder(self, camera: str, exam: Exam | None, episodes: list[int], solution: Solution) -> Diagnosis | None:
        """Where no episode is right, the pose and a stream may both be wrong. Few are tried, as it is slow."""
        result = solution.found.cameras.get(camera)
        if result is not None and all(x.estimate.failure in _FITTING for x in result.groups):
            return None
        if exam is not None and self.source.has_depth(camera):
            tried = (x for episode in episodes[:_THOROUGH_EPISODES] for x in exam(episode, thorough=True))
            return next((x for x in tried if x.spoils), None)
        if camera in self.modelled and solution.found.cameras[camera].mount == "static":
            joint = wrong_sign(solution.source, camera, max(episodes, key=self.source.length))
            return None if joint is None else Diagnosis(False, "robot_state", wrong_sign_in_words(joint))
        return None

    def _each(self, exam: Exam, episodes: list[int]) -> Iterator[list[Diagnosis]]:
        return each_episode(exam, episodes, self.workers, f"Checking {exam.camera}")

    def _is_sound(self, camera: str) -> bool:
        """Impossible numbers are refused by `calibrate`, and left to be diagnosed by `check`."""
        try:
            if not self.calibrating or not assign_methods(self.source, [camera], self.marker)[1]:
                require_sound(self.source, [camera])
                if self.source.has_depth(camera) and self.marker is None:
                    DepthReader(self.source, camera).require_usable()
        except AnyviewError:
            if self.calibrating:
                raise
            return False
        return True

    def _is_modelled(self, camera: str) -> bool:
        """Whether it is a fixed camera that is to be found from the robot's own shapes."""
        source = self.source
        needs = (Input.MODEL, Input.INTRINSICS) if source.has_depth(camera) else (Input.MODEL,)
        return self.marker is None and source.mounts[camera] == "static" and not missing(source, camera, *needs)

    def _is_searched(self, camera: str) -> bool:
        return (
            self.calibrating or camera in self.modelled or self.marker is not None or not self.source.has_depth(camera)
        )

    def _is_examined(self, camera: str, solution: Solution) -> bool:
        source = self.source
        if keys.intrinsics(camera) not in source.columns:
            return False
        by_colour = camera in solution.found.cameras and (self.marker is not None or not source.has_depth(camera))
        return not by_colour or keys.extrinsics(camera) in source.columns
