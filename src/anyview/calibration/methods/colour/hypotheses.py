"""Let the pictures choose among the ways in which a dataset's joints may be read."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from anyview.calibration.methods.colour.bundle import Arm
from anyview.calibration.methods.colour.clips import trajectory_of
from anyview.calibration.methods.colour.locate import CERTAIN, Location, Locator
from anyview.calibration.methods.colour.pooling import SEARCH_FRAMES
from anyview.calibration.methods.colour.priors import Freedom
from anyview.calibration.methods.colour.video import Segment, Video
from anyview.calibration.methods.episodes import spread
from anyview.calibration.methods.method import Recording
from anyview.errors import AnyviewError
from anyview.robots.joint_map import Hypothesis

log = logging.getLogger(__name__)

_EPISODES = 3
_AS_GOOD = 0.96  # Of the best score. Of the readings that reach it, the one with the fewest unknowns is taken.


def settle_hypothesis(recording: Recording, cameras: Sequence[str]) -> None:
    """Take the reading under which the model lies best on the arm, and say so. Refuse if it does under none."""
    hypotheses = list(recording.hypotheses)
    arms = [Arm.as_recorded(trajectory_of(recording, x)) for x in hypotheses]
    videos = [Video(recording, x, arms[0].trajectory) for x in cameras if recording.mounts[x] == "static"]
    videos, best = [x for x in videos if not x.moves_with_arm()] or videos, None
    for episode, video in ((x, video) for x in spread(range(len(recording)), _EPISODES) for video in videos):
        segment: Segment = max(video.segments(episode), key=lambda x: x.still * len(x.frames))
        given, clips = video.given_terms(segment), video.flow_clips([segment], SEARCH_FRAMES)
        found: dict[Hypothesis, Location] = {}
        for hypothesis, arm in zip(hypotheses, arms, strict=True):
            locator = Locator(arm, Freedom(True, hypothesis.gain_std, hypothesis.free_roll), given, *clips)
            if (location := locator.locate([x.camera for x in _ranked(found)[:1]])) is not None and location.found:
                found[hypothesis] = location
        if found and (best is None or _ranked(found)[0].agreement > _ranked(best)[0].agreement):
            best = found
        if best is not None and _ranked(best)[0].agreement >= CERTAIN:
            break
    if best is None:
        raise AnyviewError(
            f"The joints may be those of {' or '.join(map(str, hypotheses))}, and the pictures show the arm under "
            "none of these. Name the robot with --robot, or give the joints' unit to `anyview import`."
        )
    close = [x for x, location in best.items() if location.score >= _AS_GOOD * _ranked(best)[0].score]
    chosen = min(close, key=lambda x: (x.gain_std, -best[x].score))
    log.info(
        "The pictures show %s, rather than %s.", chosen, " or ".join(str(x) for x in hypotheses if x is not chosen)
    )
    recording.use_hypothesis(replace(chosen, gain_std=max(x.gain_std for x in close)))


def _ranked[T](found: dict[T, Location]) -> list[Location]:
    return sorted(found.values(), key=lambda x: -x.score)
