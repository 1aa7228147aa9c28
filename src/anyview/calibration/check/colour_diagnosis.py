"""Test a fixed camera's stored pose where there is no depth."""

import cv2
import numpy as np

from anyview.calibration.check.conventions import conversions
from anyview.calibration.check.diagnosis import Diagnosis
from anyview.calibration.check.faults import Clip

_HAND_RADIUS = 0.05


def diagnose_colour(clip: Clip, stored: np.ndarray | None, gripper: np.ndarray) -> Diagnosis:
    """All that can be seen is whether the gripper lands on something that moves."""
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
