"""Find a joint that is recorded with the wrong sign, from colour alone."""

from dataclasses import replace

import numpy as np

from anyview.calibration.methods.colour.bundle import ArmParameters
from anyview.calibration.methods.colour.clips import trajectory_of
from anyview.calibration.methods.colour.locate import CERTAIN, Locator
from anyview.calibration.methods.colour.priors import Freedom
from anyview.calibration.methods.colour.verdict import CLEAR_AGREEMENT
from anyview.calibration.methods.colour.video import Video
from anyview.importers.source import Source

_FRAMES = 8
_LEAST_TURN = np.radians(5)  # A joint that turns less looks much the same either way.
_CLEARLY = 1.25  # Times the next best score.


def wrong_sign(recording: Source, camera: str, episode: int) -> int | None:
    """Return the number of the one joint with whose sign changed the model lies on the arm, if there is one."""
    hypothesis = recording.hypotheses[0]
    trajectory = trajectory_of(recording, hypothesis)
    video, freedom = Video(recording, camera, trajectory), Freedom(True, hypothesis.gain_std, hypothesis.free_roll)
    segment = max(video.segments(episode), key=lambda x: x.still * len(x.frames))
    given, clips = video.given_terms(segment), video.flow_clips([segment], _FRAMES)
    turning = np.ptp(trajectory.joints[recording.rows(episode)], axis=0) > _LEAST_TURN
    if clips[1] is None and trajectory.fps is not None:
        return None
    found = {}
    for joint in (None, *(int(x) for x in trajectory.arm if turning[x])):
        joints = trajectory.joints * np.where(np.arange(len(turning)) == joint, -1, 1)
        location = Locator(
            ArmParameters.as_recorded(replace(trajectory, joints=joints)), freedom, given, *clips
        ).locate()
        if location is not None:
            found[joint] = location
            if location.agreement >= CLEAR_AGREEMENT:
                break
    best, *others = sorted(found, key=lambda x: -found[x].score) or [None]
    if best is None or found[best].agreement < CERTAIN:
        return None
    return best if all(found[best].score > _CLEARLY * found[x].score for x in others) else None
