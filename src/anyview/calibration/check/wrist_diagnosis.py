"""Test a wrist camera's stored poses: they must move with the hand, and make the scene stand still."""

from dataclasses import replace

import numpy as np

from anyview.calibration.check.conventions import conversions
from anyview.calibration.check.diagnosis import Diagnosis, explain_pose, impossible
from anyview.calibration.check.faults import Clip, common_repairs
from anyview.calibration.check.pictures import buffer_signature
from anyview.calibration.icp.frames import DepthFrames, shrink
from anyview.calibration.icp.wrist import TOLERANCE, keeps_mount, scene_stillness
from anyview.episode.kinematics import completed
from anyview.episode.motion import Motion
from anyview.robots.model import Robot


def diagnose_wrist(clip: Clip, poses: np.ndarray | None, robot: Robot | None, found: np.ndarray | None) -> Diagnosis:
    """Test a wrist camera's stored poses in one episode.

    `poses` are the episode's stored ones. `found` is ee_from_camera by self-calibration, if that is trusted.
    """
    motion = completed(clip.motion.take(clip.frames), robot)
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
    if not clip.depth.any() or impossible(clip, None) is not None:
        return _stream_fault(clip, motion, mounts[0]) if clip.depth.any() else Diagnosis(False)
    if found is not None:
        explained = explain_pose(mounts[0], found, found[:3, 3], fixed, TOLERANCE)
        if explained.verified:
            return replace(explained, clip=clip, pose=stored[0])
    depth_frames = DepthFrames(*shrink(clip.depth, clip.intrinsics), motion)
    if found is None and keeps_mount(depth_frames, mounts[0]):
        return Diagnosis(True, clip=clip, pose=stored[0])
    if (stream := _stream_fault(clip, motion, mounts[0])).kind is not None:
        return replace(stream, pose=stored[0])
    if found is not None:
        return replace(explained, clip=clip, pose=hands[0] @ found)
    if fixed:
        kind, cause, mount = fixed[int(np.argmax(scene_stillness(depth_frames, [x[2] for x in fixed])))]
        if keeps_mount(depth_frames, mount):
            return Diagnosis(False, kind, f"The pose {cause}", clip, hands[0] @ mount)
    return Diagnosis(False, "pose_error", "The scene does not stand still under this mount")


def _stream_fault(clip: Clip, motion: Motion, mount: np.ndarray) -> Diagnosis:
    """The repair under which the scene stands clearly more still."""
    if (signature := buffer_signature(clip)) is not None:
        return Diagnosis(False, signature.kind, signature.cause)
    repairs = [None, *(x for x in common_repairs(clip) if np.allclose(x.apply(clip).intrinsics[2], [0, 0, 1]))]
    clips = [clip if repair is None else repair.apply(clip) for repair in repairs]
    views = [DepthFrames(*shrink(x.depth, x.intrinsics), motion) for x in clips]
    scores = [scene_stillness(x, [mount])[0] if abs(np.linalg.det(x.intrinsics)) > 1 else 0 for x in views]
    best = int(np.argmax(scores))
    if (repair := repairs[best]) is not None and scores[best] > 1.15 * scores[0] and keeps_mount(views[best], mount):
        return Diagnosis(False, repair.kind, repair.cause, clips[best])
    return Diagnosis(False)
