"""Test a camera's stored poses against those that a calibration method found, whichever method it was."""

from collections.abc import Collection, Iterator

import numpy as np

from anyview.calibration.check.conventions import conversions
from anyview.calibration.check.diagnosis import ALLOWED, Diagnosis, explain_pose
from anyview.cameras.calibration import CLEARLY, Calibration, Group
from anyview.episode.motion import Motion

_ALLOWED = 0.02, 2.5  # Metres at the gripper and degrees, unless the found pose is less sure than that.


def diagnose_stored(
    found: Calibration, camera: str, episode: int, stored: np.ndarray, motion: Motion, refuted: Collection[int] = ()
) -> Iterator[tuple[range, Diagnosis]]:
    """Judge an episode's (t 4 4) `stored` poses in each span of frames for which a pose is trusted.

    In the `refuted` episodes, no zeros of the joints make the stored pose right.
    """
    poses, hands = found.base_from_camera(camera, episode, motion), found.true_motion(motion).gripper()
    slip = float(np.median(np.linalg.norm(hands - motion.gripper(), axis=1)))
    if found.cameras[camera].mount == "wrist":  # The stored poses follow the hand as it was recorded.
        seen = found.motion_seen(camera, motion).base_from_ee
        assert seen is not None
        poses = motion.carrying(camera, found.robot).base_from_ee @ np.linalg.inv(seen) @ poses
    for number, (span, group) in enumerate(_trusted_spans(found, camera, episode)):
        frame = span[len(span) // 2]
        at = hands[frame] if found.cameras[camera].mount == "wrist" else hands[span].mean(0)
        allowed = np.maximum(ALLOWED.get(group.basis, _ALLOWED), CLEARLY * np.array(group.estimate.uncertainty))
        others = ((x.kind, x.cause, x.poses[0]) for x in conversions(stored[frame][None]))
        diagnosis = explain_pose(stored[frame], poses[frame], at, others, (allowed[0], allowed[1]))
        if diagnosis.kind == "pose_error" and number > 0 and np.allclose(stored[frame], stored[0]):
            cause = f"The camera moved by frame {span.start}, and the stored pose did not"
            diagnosis = Diagnosis(False, "camera_moved", cause, pose=diagnosis.pose)
        elif slip > _ALLOWED[0] and diagnosis.kind == "pose_error" and episode not in refuted:
            diagnosis = Diagnosis(False, pose=poses[frame])  # It may follow from the zeros, which are named.
        yield span, diagnosis


def _trusted_spans(found: Calibration, camera: str, episode: int) -> list[tuple[range, Group]]:
    groups = (group for group in found.cameras[camera].groups if group.estimate.trusted)
    spans = [(segment.frames, group) for group in groups for segment in group.segments if segment.episode == episode]
    return sorted(spans, key=lambda pair: pair[0].start)
