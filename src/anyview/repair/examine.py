"""What is wrong with one camera in one episode."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from anyview.calibration.bodies import Body
from anyview.calibration.conventions import conversions
from anyview.calibration.diagnosis import Diagnosis, Examiner, explain_pose
from anyview.calibration.faults import Clip, common_repairs, motion_repairs
from anyview.calibration.pictures import buffer_signature, picture_faults
from anyview.calibration.pieces import fits_throughout, locate_pieces, still_spans
from anyview.calibration.robots import completed, holds_together
from anyview.calibration.sanity import require_camera_poses, require_intrinsics, require_metres
from anyview.calibration.sightings import Sightings, diverse_frames, shrink
from anyview.calibration.twists import pose_error
from anyview.calibration.wrist import TOLERANCE, keeps_mount, scene_stillness
from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError
from anyview.importers.source import Source

_FRAMES = 8
_MOST_STORED_POSES = 8
_HAND_RADIUS = 0.05


@dataclass(frozen=True, eq=False)
class Exam:
    source: Source
    camera: str
    hand: Body | None = None
    """The hand's shape, to be used in place of the robot's."""
    mount: np.ndarray | None = None
    """A wrist camera's ee_from_camera by self-calibration."""

    def __call__(self, episode: int, thorough: bool = False) -> list[Diagnosis]:
        """Their pictures are left out, so that they are cheap to keep."""
        return [replace(diagnosis, clip=None) for _, _, diagnosis in self.examine(episode, thorough)]

    def examine(self, episode: int, thorough: bool = False) -> Iterator[tuple[Clip, np.ndarray | None, Diagnosis]]:
        """Each diagnosis, after the pictures and the stored pose that it is about."""
        source, camera = self.source, self.camera
        motion, fault = _consistent(source.stored_motion.take(source.rows(episode)), source)
        poses = source.column(keys.extrinsics(camera), episode)
        poses = (
            None
            if poses is None or not np.isfinite(poses).all() or not poses.any((1, 2)).all()
            else poses.astype(float)
        )
        clip = self._clip(episode, motion, range(len(motion)))
        first = None if poses is None else poses[clip.frames[0]]
        found = [] if fault is None else [fault]
        if poses is None:
            found.append(Diagnosis(False, "no_calibration", "There is no pose. `anyview calibrate` recovers it"))
        if source.has_depth(camera) and not clip.depth.any():
            found.append(
                Diagnosis(False, "no_depth", "Every pixel's depth is missing, as when a video gets the wrong unit")
            )
        elif source.has_depth(camera):
            found += [Diagnosis(False, *fault) for fault in picture_faults(clip)]
        named = {x.kind for x in found} - {"no_calibration", "robot_state"}
        yield from ((clip, first, diagnosis) for diagnosis in found)

        if (fault is not None and fault.clip is None) or clip.depth.shape != clip.rgb.shape[:3]:
            return
        if source.mounts[camera] == "wrist":
            results = [(clip, first, self._wrist(clip, poses))]
        elif clip.depth.any():
            results = list(self._static(episode, motion, poses, thorough))
        else:
            results = [(clip, first, _by_colour(clip, first, completed(motion, source.robot).gripper()[clip.frames]))]
        for own, stored, diagnosis in results:
            if not diagnosis.verified and diagnosis.kind in (None, "unexplained"):
                diagnosis = _impossible(camera, own, stored) or diagnosis
            if named and diagnosis.kind in (*named, "pose_error", "unexplained", "camera_moved"):
                diagnosis = replace(diagnosis, kind=None)  # It follows from the fault in the pictures.
            yield own, stored, diagnosis

    def _clip(self, episode: int, motion: Motion, span: range) -> Clip:
        frames = span.start + diverse_frames(completed(motion.take(span), self.source.robot), _FRAMES)
        footage = self.source.pictures(episode, self.camera, frames)
        assert footage.intrinsics is not None
        depth = np.zeros(footage.rgb.shape[:3], np.float32) if footage.depth is None else footage.depth
        return Clip(footage.rgb, depth, np.nan_to_num(footage.intrinsics[0].astype(float)), frames, motion)

    def _static(
        self, episode: int, motion: Motion, poses: np.ndarray | None, thorough: bool
    ) -> Iterator[tuple[Clip, np.ndarray | None, Diagnosis]]:
        examiner, length = Examiner(self.source.robot, self.hand), len(motion)
        changes = np.zeros(0) if poses is None else np.abs(np.diff(poses, axis=0)).max((1, 2))
        steps = (np.flatnonzero(changes > 1e-3) + 1).tolist()
        if len(steps) > min(_MOST_STORED_POSES, length - 2) > 0:
            cause = "Its stored pose keeps changing, but it counts as fixed. If it is on the hand, name it in --wrist"
            yield self._clip(episode, motion, range(length)), None, Diagnosis(False, "mount", cause)
            return
        for span in map(range, [0, *steps], [*steps, length]):
            clip, stored = self._clip(episode, motion, span), None if poses is None else poses[span.start]
            diagnosis = examiner.diagnose(clip, stored, thorough)
            if diagnosis.kind in (None, "unexplained", "pose_error") and _impossible(self.camera, clip, stored) is None:
                whole = replace(
                    self.source.sightings(episode, self.camera, span),
                    motion=completed(motion.take(span), self.source.robot),
                )
                diagnosis = _moved(examiner.fitter(clip).body, whole, span, diagnosis) or diagnosis
            yield clip, stored, diagnosis

    def _wrist(self, clip: Clip, poses: np.ndarray | None) -> Diagnosis:
        motion = completed(clip.motion.take(clip.frames), self.source.robot)
        if poses is None or motion.base_from_ee is None:
            return Diagnosis(False)
        hands, stored = motion.base_from_ee.astype(float), poses[clip.frames]
        others = [(x.kind, x.cause, np.linalg.inv(hands) @ x.poses) for x in conversions(stored)]
        others.insert(0, ("pose_frame", "is ee_from_camera, not base_from_camera", stored))
        fixed = [(kind, cause, mounts[0]) for kind, cause, mounts in others if np.ptp(mounts, axis=0).max() < 0.02]
        mounts = np.linalg.inv(hands) @ stored
        if np.ptp(mounts, axis=0).max() > 0.02:
            kind, cause, mount = fixed[0] if fixed else ("unexplained", "does not move with the end effector", None)
            return Diagnosis(False, kind, f"The pose {cause}", clip, None if mount is None else hands[0] @ mount)
        if not clip.depth.any() or _impossible(self.camera, clip, None) is not None:
            return self._wrist_stream(clip, motion, mounts[0]) if clip.depth.any() else Diagnosis(False)
        if self.mount is not None:
            explained = explain_pose(mounts[0], self.mount, self.mount[:3, 3], fixed, TOLERANCE)
            if explained.verified:
                return replace(explained, clip=clip, pose=stored[0])
        sightings = Sightings(*shrink(clip.depth, clip.intrinsics), motion)
        if self.mount is None and keeps_mount(sightings, mounts[0]):
            return Diagnosis(True, clip=clip, pose=stored[0])
        if (stream := self._wrist_stream(clip, motion, mounts[0])).kind is not None:
            return replace(stream, pose=stored[0])
        if self.mount is not None:
            return replace(explained, clip=clip, pose=hands[0] @ self.mount)
        if fixed:
            kind, cause, mount = fixed[int(np.argmax(scene_stillness(sightings, [x[2] for x in fixed])))]
            if keeps_mount(sightings, mount):
                return Diagnosis(False, kind, f"The pose {cause}", clip, hands[0] @ mount)
        return Diagnosis(False, "pose_error", "The scene does not stand still under this mount")

    def _wrist_stream(self, clip: Clip, motion: Motion, mount: np.ndarray) -> Diagnosis:
        """The repair under which the scene stands clearly more still."""
        if (signature := buffer_signature(clip)) is not None:
            return Diagnosis(False, signature.kind, signature.cause)
        repairs = [None, *(x for x in common_repairs(clip) if np.allclose(x.apply(clip).intrinsics[2], [0, 0, 1]))]
        clips = [clip if repair is None else repair.apply(clip) for repair in repairs]
        views = [Sightings(*shrink(x.depth, x.intrinsics), motion) for x in clips]
        scores = [scene_stillness(x, [mount])[0] if abs(np.linalg.det(x.intrinsics)) > 1 else 0 for x in views]
        best = int(np.argmax(scores))
        if (
            (repair := repairs[best]) is not None
            and scores[best] > 1.15 * scores[0]
            and keeps_mount(views[best], mount)
        ):
            return Diagnosis(False, repair.kind, repair.cause, clips[best])
        return Diagnosis(False)


def _consistent(motion: Motion, source: Source) -> tuple[Motion, Diagnosis | None]:
    """The robot's state, repaired if its parts disagree. A diagnosis with no clip could not be."""
    if holds_together(motion, source.robot):
        return motion, None
    clip = Clip(np.empty(0), np.empty(0), np.eye(3), np.empty(0), motion)
    for repair in motion_repairs(motion):
        if holds_together((mended := repair.apply(clip)).motion, source.robot):
            return mended.motion, Diagnosis(False, repair.kind, repair.cause, mended)
    cause = "The end effector's pose does not follow the joints. They may differ in time, base frame or robot model"
    return motion, Diagnosis(False, "robot_state", cause)


def _moved(body: Body, sightings: Sightings, span: range, diagnosis: Diagnosis) -> Diagnosis | None:
    spans = still_spans(sightings)
    steady = diagnosis.pose is not None and fits_throughout(body, sightings, diagnosis.pose)
    if body.is_guess or (steady and (len(spans) == 1 or body.kind == "model")):
        return None
    pieces = [x for x in locate_pieces(body, sightings, 0) if x.estimate.trusted]
    for before, after in pairwise(pieces):
        assert before.estimate.pose is not None and after.estimate.pose is not None
        metres, degrees = pose_error(after.estimate.pose, before.estimate.pose, sightings.motion.gripper().mean(0))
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


def _impossible(camera: str, clip: Clip, stored: np.ndarray | None) -> Diagnosis | None:
    checks = {
        "intrinsics": lambda: require_intrinsics(camera, clip.intrinsics[None], clip.rgb.shape[1:3]),
        "depth_unit": lambda: require_metres(camera, clip.depth),
        "pose_error": lambda: stored is None or require_camera_poses(camera, stored[None]),  # type: ignore[func-returns-value]
    }
    for kind, check in checks.items():
        try:
            check()
        except AnyviewError as error:
            cause = str(error).partition(": ")[2].removesuffix(".")
            return Diagnosis(False, kind, cause[0].upper() + cause[1:])
    return None


def _by_colour(clip: Clip, stored: np.ndarray | None, gripper: np.ndarray) -> Diagnosis:
    """With no depth, all that can be seen is whether the gripper lands on something that moves."""
    if stored is None or np.ptp(gripper, axis=0).max() < 0.1 or len(gripper) < 4:
        return Diagnosis(False)
    moving = np.abs(clip.rgb - np.median(clip.rgb, axis=0)).max(3) > 25
    gaps = np.stack([cv2.distanceTransform((~frame).astype(np.uint8), cv2.DIST_L2, 3) for frame in moving])

    def hits(pose: np.ndarray) -> float | None:
        scaled = (gripper - pose[:3, 3]) @ pose[:3, :3] @ clip.intrinsics.T
        z = scaled[:, 2].clip(min=1e-6)
        pixels = np.rint(scaled[:, 1::-1] / z[:, None])
        (frames,) = np.nonzero((z > 0.1) & (z < 5) & (pixels >= 0).all(1) & (pixels < moving.shape[1:]).all(1))
        near = gaps[frames, *pixels[frames].astype(int).T] < _HAND_RADIUS * abs(clip.intrinsics[0, 0]) / z[frames]
        return float(near.mean()) if len(frames) >= 4 else None

    if (own := hits(stored)) is not None and own >= 0.5:
        return Diagnosis(True, clip=clip, pose=stored)
    for other in conversions(stored[None], rare=False):
        if (hits(other.poses[0]) or 0) > 0.85:
            return Diagnosis(False, other.kind, f"The pose probably {other.cause}", clip, other.poses[0])
    return (
        Diagnosis(False)
        if own is None
        else Diagnosis(False, "pose_error", "The gripper does not land on anything that moves")
    )
