"""Let the pictures choose among the ways in which a dataset's joints may be read."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyview.calibration.methods.colour.bundle import ArmParameters, JointTerm
from anyview.calibration.methods.colour.clips import trajectory_of
from anyview.calibration.methods.colour.locate import CERTAIN, Location, Locator
from anyview.calibration.methods.colour.pooling import SEARCH_FRAMES, Placement, Pool
from anyview.calibration.methods.colour.priors import OVERCOUNT, Freedom
from anyview.calibration.methods.colour.rig import fit_rig
from anyview.calibration.methods.colour.video import Stretch, Video
from anyview.calibration.methods.episodes import spread
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis, RoughFit

log = logging.getLogger(__name__)

_EPISODES, _SCALE_FRAMES = 3, 36
_AS_GOOD = 0.9  # Of the best score. An SO-101's degrees and ±100 look alike, but for the roll.
ANY_GAIN, _LEAST_GAIN_STD = 0.25, 0.01
_DECISIVE = 3.0  # In log likelihood.


def settle_hypothesis(recording: Source, cameras: Sequence[str]) -> None:
    """Take the reading under which the model lies best on the arm, and say so. Refuse if it does under none."""
    hypotheses = list(recording.hypotheses)
    arms = [ArmParameters.as_recorded(trajectory_of(recording, x)) for x in hypotheses]
    videos = [Video(recording, x, arms[0].trajectory) for x in cameras if recording.mounts[x] == "static"]
    videos = [x for x in videos if not x.moves_with_arm()] or videos
    best: tuple[Video, dict[Hypothesis, Location]] | None = None
    for episode, video in ((x, video) for x in spread(range(len(recording)), _EPISODES) for video in videos):
        segment: Stretch = max(video.segments(episode), key=lambda x: x.still * len(x.frames))
        given, clips = video.given_terms(segment), video.flow_clips([segment], SEARCH_FRAMES)
        found: dict[Hypothesis, Location] = {}
        for hypothesis, arm in zip(hypotheses, arms, strict=True):
            if found and hypothesis.free_roll:
                arm = arm.rolled(_ranked(found)[0].arm.roll)
            locator = Locator(arm, Freedom(True, hypothesis.gain_std, hypothesis.free_roll), given, *clips)
            if (location := locator.locate([x.camera for x in _ranked(found)[:1]])) is not None and location.found:
                found[hypothesis] = location
        if found and (best is None or _ranked(found)[0].agreement > _ranked(best[1])[0].agreement):
            best = video, found
        if best is not None and _ranked(best[1])[0].agreement >= CERTAIN:
            break
    if best is None:
        raise AnyviewError(
            f"The joints may be those of {' or '.join(map(str, hypotheses))}, and the pictures show the arm under "
            "none of these. Name the robot with --robot, or give the joints' unit to `anyview import`."
        )
    video, found = best
    first = max(found, key=lambda x: found[x].score)
    close = [x for x in found if x.robot is first.robot and found[x].score >= _AS_GOOD * found[first].score]
    loosest = max(close, key=lambda x: x.gain_std)
    likely = close if len(close) == 1 else _by_scales(video, close, loosest, found[loosest])
    if len(likely) > 1 and loosest.joint_map is not None:
        units = " or ".join(x.joint_map.unit for x in likely if x.joint_map is not None)
        log.info("The arm moves too little to tell %s, so each joint's scale is fitted.", units)
        either = replace(loosest.joint_map, unit=units)
        recording.use_hypothesis(replace(_with_rough_fit(loosest, video, found), joint_map=either, gain_std=ANY_GAIN))
        return
    others = " or ".join(str(x) for x in hypotheses if x is not likely[0])
    log.info("The pictures show %s, rather than %s.", likely[0], others)
    recording.use_hypothesis(_with_rough_fit(likely[0], video, found))


def _with_rough_fit(hypothesis: Hypothesis, video: Video, found: dict[Hypothesis, Location]) -> Hypothesis:
    camera, arm = found[hypothesis].camera, found[hypothesis].arm
    zeros = ArmParameters.as_recorded(arm.trajectory).rolled(arm.roll * hypothesis.free_roll).terms[JointTerm.ZERO]
    return replace(hypothesis, rough_fit=RoughFit(video.camera, camera.camera_from_base, camera.terms, zeros))


def _by_scales(video: Video, close: list[Hypothesis], start: Hypothesis, location: Location) -> list[Hypothesis]:
    """Fit each joint's scale over several episodes, and keep the readings that may have those scales."""
    freedom, recording = Freedom(True, ANY_GAIN, start.free_roll), video.recording
    own = Video(recording, video.camera, location.arm.trajectory)
    known = Placement(own, location, given=video.given_terms(Stretch(0, range(1))))
    pool = Pool(own, location.arm, freedom, [known])
    for episode in spread(range(len(recording)), 2 * _EPISODES):
        pool.add(episode)
    if (rig := fit_rig(pool.placements, freedom, _SCALE_FRAMES)) is None or start.joint_map is None:
        return close
    joints, (gains, covariance) = rig.arm.trajectory.arm, rig.gains()

    def surprise(hypothesis: Hypothesis) -> float:
        assert hypothesis.joint_map is not None and start.joint_map is not None
        ratios = np.array(hypothesis.joint_map.scale)[joints] / np.array(start.joint_map.scale)[joints]
        loose = OVERCOUNT * covariance + np.diag((ratios * max(hypothesis.gain_std, _LEAST_GAIN_STD)) ** 2)
        off = 1 + gains - ratios
        return float(off @ np.linalg.solve(loose, off) + np.linalg.slogdet(loose)[1]) / 2

    return [x for x in close if surprise(x) < min(map(surprise, close)) + _DECISIVE]


def _ranked[T](found: dict[T, Location]) -> list[Location]:
    return sorted(found.values(), key=lambda x: -x.score)
