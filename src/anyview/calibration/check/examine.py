"""What is wrong with one camera in one episode."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from anyview.calibration.check.colour_diagnosis import diagnose_colour
from anyview.calibration.check.diagnosis import Diagnosis, PoseChecker, consistent, impossible
from anyview.calibration.check.faults import Clip
from anyview.calibration.check.pictures import buffer_signature, picture_faults
from anyview.calibration.check.stored_poses import diagnose_stored
from anyview.calibration.check.wrist_diagnosis import diagnose_wrist
from anyview.calibration.icp.bodies import Body, known_body, rough_gripper
from anyview.calibration.icp.frames import DepthFrames, diverse_frames
from anyview.calibration.methods.arm_depth import learned_body
from anyview.calibration.methods.depth_reader import DepthReader
from anyview.calibration.methods.method import stored_pose
from anyview.calibration.methods.wrist_depth import WristDepth
from anyview.calibration.segments import fits_throughout, locate_segments, still_spans
from anyview.cameras.calibration import Calibration
from anyview.episode import keys
from anyview.episode.kinematics import completed
from anyview.episode.motion import Motion
from anyview.episode.validation import require_intrinsics
from anyview.errors import AnyviewError
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source

_FRAMES = 8
_MOST_STORED_POSES = 8


@dataclass(frozen=True, eq=False)
class Exam:
    source: Source
    camera: str
    hand: Body | None = None
    """The hand's shape, to be used in place of the robot's."""
    mount: np.ndarray | None = None
    """A wrist camera's ee_from_camera by self-calibration."""
    found: Calibration | None = None
    """What self-calibration found. It spares the search in each episode for which it is trusted."""
    refuted: frozenset[int] = frozenset()
    """The episodes whose stored pose no terms make right."""

    def __call__(self, episode: int, thorough: bool = False) -> list[Diagnosis]:
        """Their pictures are left out, so that they are cheap to keep."""
        return [replace(diagnosis, clip=None) for _, _, diagnosis in self.examine(episode, thorough)]

    def examine(self, episode: int, thorough: bool = False) -> Iterator[tuple[Clip, np.ndarray | None, Diagnosis]]:
        """Each diagnosis, after the pictures and the stored pose that it is about."""
        source, camera = self.source, self.camera
        motion, fault = consistent(source.stored_motion.take(source.rows(episode)), source.robot)
        poses = _filled(source.column(keys.extrinsics(camera), episode))
        clip = self._clip(episode, motion, range(len(motion)))
        first = None if poses is None else poses[clip.frames[0]]
        faults = [] if fault is None else [fault]
        if poses is None:
            faults.append(Diagnosis(False, "no_calibration", "There is no pose"))
        if source.has_depth(camera) and not clip.depth.any():
            faults.append(
                Diagnosis(False, "no_depth", "Every pixel's depth is missing, as when a video gets the wrong unit")
            )
        elif source.has_depth(camera):
            faults += [Diagnosis(False, *fault) for fault in picture_faults(clip)]
        named = {x.kind for x in faults} - {"no_calibration", "robot_state"}
        yield from ((clip, first, diagnosis) for diagnosis in faults)

        if (fault is not None and fault.clip is None) or clip.depth.shape != clip.rgb.shape[:3]:
            return
        if poses is None and self._is_found(episode):
            results = []
        elif poses is not None and (compared := list(self._against_found(episode, motion, poses))):
            results = compared
        elif source.mounts[camera] == "wrist":
            carried = replace(clip, motion=clip.motion.carrying(camera, source.robot))
            results = [(clip, first, diagnose_wrist(carried, poses, source.robot, self.mount))]
        elif clip.depth.any():
            results = list(self._static(episode, motion, poses, thorough))
        else:
            results = [
                (clip, first, diagnose_colour(clip, first, completed(motion, source.robot).gripper()[clip.frames]))
            ]
        for own, stored, diagnosis in results:
            if not diagnosis.verified and diagnosis.kind in (None, "unexplained"):
                diagnosis = impossible(own, stored) or diagnosis
            if named and diagnosis.kind in (*named, "pose_error", "unexplained", "camera_moved"):
                diagnosis = replace(diagnosis, kind=None)  # It follows from the fault in the pictures.
            yield own, stored, diagnosis

    def is_suspect(self, episode: int) -> bool:
        """Whether a fixed depth camera's pictures or the robot's state seem to be stored wrongly, by a quick look."""
        clip, stored = self.clip(episode), stored_pose(self.source, (self.camera, episode))
        if not clip.depth.any() or any(picture_faults(clip)) or buffer_signature(clip) is not None:
            return True
        return stored is not None and PoseChecker(self.source.robot, self.hand).has_repair(clip, stored)

    def _is_found(self, episode: int) -> bool:
        result = None if self.found is None else self.found.cameras.get(self.camera)
        return result is not None and episode not in result.untrusted()

    def clip(self, episode: int) -> Clip:
        """Read the frames of an episode in which the arm stands most differently."""
        motion = self.source.stored_motion.take(self.source.rows(episode))
        return self._clip(episode, motion, range(len(motion)))

    def _clip(self, episode: int, motion: Motion, span: range) -> Clip:
        frames = span.start + diverse_frames(completed(motion.take(span), self.source.robot), _FRAMES)
        footage = self.source.pictures(episode, self.camera, frames)
        assert footage.intrinsics is not None
        depth = np.zeros(footage.rgb.shape[:3], np.float32) if footage.depth is None else footage.depth
        return Clip(footage.rgb, depth, np.nan_to_num(footage.intrinsics[0].astype(float)), frames, motion)

    def _against_found(
        self, episode: int, motion: Motion, poses: np.ndarray
    ) -> Iterator[tuple[Clip, np.ndarray | None, Diagnosis]]:
        if self.found is None or self.camera not in self.found.cameras:
            return
        if self.source.has_depth(self.camera) and not self._is_found(episode):
            return
        if self.found.cameras[self.camera].mount != self.source.mounts[self.camera]:
            cause = "Its whole picture moves with the arm, but it counts as fixed. Name it in --wrist"
            yield self.clip(episode), None, Diagnosis(False, "mount", cause)
        recorded = completed(motion, self.source.robot)
        for span, diagnosis in diagnose_stored(self.found, self.camera, episode, poses, recorded, self.refuted):
            clip = self._clip(episode, motion, span)
            yield clip, poses[clip.frames[0]], diagnosis

    def _static(
        self, episode: int, motion: Motion, poses: np.ndarray | None, thorough: bool
    ) -> Iterator[tuple[Clip, np.ndarray | None, Diagnosis]]:
        checker, length = PoseChecker(self.source.robot, self.hand), len(motion)
        changes = np.zeros(0) if poses is None else np.abs(np.diff(poses, axis=0)).max((1, 2))
        steps = (np.flatnonzero(changes > 1e-3) + 1).tolist()
        if len(steps) > min(_MOST_STORED_POSES, length - 2) > 0:
            cause = "Its stored pose keeps changing, but it counts as fixed. If it is on the hand, name it in --wrist"
            yield self._clip(episode, motion, range(length)), None, Diagnosis(False, "mount", cause)
            return
        for span in map(range, [0, *steps], [*steps, length]):
            clip, stored = self._clip(episode, motion, span), None if poses is None else poses[span.start]
            diagnosis = checker.diagnose(clip, stored, thorough)
            if diagnosis.kind in (None, "unexplained", "pose_error") and impossible(clip, stored) is None:
                whole = replace(
                    DepthReader(self.source, self.camera).read(episode, span),
                    motion=completed(motion.take(span), self.source.robot),
                )
                diagnosis = _moved(checker.fitter(clip).body, whole, span, diagnosis) or diagnosis
            yield clip, stored, diagnosis


def exam_for(source: Source, camera: str, workers: int | None) -> Exam:
    """Prepare a camera's exam. What the episodes have in common is learned first, unless the data are too wrong."""
    known = known_body(source.whole_motion.take([0]), source.robot)
    exam = Exam(source, camera, rough_gripper() if known is None and source.has_depth(camera) else None)
    if not source.has_depth(camera):
        return exam
    try:
        require_intrinsics(camera, source.columns[keys.intrinsics(camera)], source.size(camera))
        DepthReader(source, camera).require_usable()
    except AnyviewError:
        return exam
    if source.mounts[camera] == "wrist":
        groups = WristDepth().solve(source, [camera], None, workers).cameras[camera].groups
        return replace(exam, mount=groups[0].estimate.pose if len(groups) == 1 and groups[0].estimate.trusted else None)
    return replace(exam, hand=learned_body(DepthReader(source, camera)) or exam.hand)


def _filled(poses: np.ndarray | None) -> np.ndarray | None:
    """NaN, zeros and the identity are placeholders."""
    if poses is None or not np.isfinite(poses).all():
        return None
    return poses.astype(float) if (poses.any((1, 2)) & (poses != np.eye(4)).any((1, 2))).all() else None


def _moved(body: Body, depth_frames: DepthFrames, span: range, diagnosis: Diagnosis) -> Diagnosis | None:
    spans = still_spans(depth_frames)
    steady = diagnosis.pose is not None and fits_throughout(body, depth_frames, diagnosis.pose)
    if body.is_guess or (steady and (len(spans) == 1 or body.kind == "model")):
        return None
    pieces = [x for x in locate_segments(body, depth_frames, 0) if x.estimate.trusted]
    for before, after in pairwise(pieces):
        assert before.estimate.pose is not None and after.estimate.pose is not None
        metres, degrees = pose_error(after.estimate.pose, before.estimate.pose, depth_frames.motion.gripper().mean(0))
        if metres > 0.01 or degrees > 1:
            cause = f"The camera moved at frame {span.start + after.frames.start}, by {degrees:.1f}°"
            return Diagnosis(False, "camera_moved", f"{cause}, and the stored pose did not", pose=before.estimate.pose)
    if len(spans) > 1 and body.kind != "model":
        return Diagnosis(
            False, "camera_moved", f"The whole scene jumps at frame {span.start + spans[1].start}: the camera moved"
        )
    if diagnosis.verified and not steady:
        return Diagnosis(False, "camera_moved", "The pose is right for only a part of the episode: the camera moved")
    return None
