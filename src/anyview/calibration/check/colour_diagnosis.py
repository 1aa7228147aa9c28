"""Test a fixed camera's stored pose where there is no depth."""

import cv2
import numpy as np

from anyview.calibration.check.conventions import conversions
from anyview.calibration.check.diagnosis import Diagnosis
from anyview.calibration.check.faults import Clip
from anyview.geometry.projection import in_picture, project

_HAND_RADIUS = 0.05


def diagnose_colour(clip: Clip, stored: np.ndarray | None, gripper: np.ndarray) -> Diagnosis:
    """All that can be seen is whether the gripper lands on something that moves."""
    if stored is None or np.ptp(gripper, axis=0).max() < 0.1 or len(gripper) < 4:
        return Diagnosis(False)
    moving = np.abs(clip.rgb - np.median(clip.rgb, axis=0)).max(3) > 25
    gaps = np.stack([cv2.distanceTransform((~frame).astype(np.uint8), cv2.DIST_L2, 3) for frame in moving])

    def hits(pose: np.ndarray) -> float | None:
        pixels, z = project(gripper, clip.intrinsics, pose)
        frames = np.flatnonzero(in_picture(pixels, z, moving.shape[1:], 0.1) & (z < 5))
        u, v = np.rint(pixels[frames]).astype(int).T
        near = gaps[frames, v, u] < _HAND_RADIUS * abs(clip.intrinsics[0, 0]) / z[frames]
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
