"""Fixed cameras' poses and lenses, from the arm in their colour pictures."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from tqdm import tqdm

from anyview.calibration.methods.colour.bundle import ArmParameters, JointTerm
from anyview.calibration.methods.colour.camera import CameraParameters
from anyview.calibration.methods.colour.clips import trajectory_of
from anyview.calibration.methods.colour.locate import Locator
from anyview.calibration.methods.colour.pooling import SEARCH_FRAMES, Placement, Pool
from anyview.calibration.methods.colour.priors import Freedom
from anyview.calibration.methods.colour.rig import Rig, fit_rig
from anyview.calibration.methods.colour.video import Stretch, Video
from anyview.calibration.methods.episodes import spread, whole
from anyview.calibration.methods.method import Input, missing
from anyview.cameras.calibration import Calibration, CameraResult, Estimate, Group, JointOffsets, Segment
from anyview.cameras.failures import Failure
from anyview.episode.episode import Mount
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis, RoughFit

BASIS = "colour"
_SAMPLED_EPISODES = 10  # They give the lenses and the zeros. The others only add poses.


class ArmColour:
    mounts: tuple[Mount, ...] = ("static",)

    def lacks(self, recording: Source, camera: str) -> list[Input]:
        return missing(recording, camera, Input.MODEL)

    def solve(
        self, recording: Source, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        hypothesis = recording.hypotheses[0]
        arm = ArmParameters.as_recorded(
            trajectory_of(recording, hypothesis, 0.0 if offsets is None else offsets.values)
        )
        freedom = Freedom(zeros=False) if offsets else Freedom(True, hypothesis.gain_std, hypothesis.free_roll)
        if (rough_fit := hypothesis.rough_fit) is not None and freedom.roll:
            arm = arm.with_zeros(rough_fit.zeros)
        videos = [Video(recording, camera, arm.trajectory) for camera in cameras]
        rig, pools = _survey([x for x in videos if not _on_wrist(x, arm, freedom)], arm, freedom, rough_fit)
        on_wrist = Group(Estimate(None, Failure.ON_THE_WRIST), whole(recording, range(len(recording))), BASIS)
        found = Calibration({camera: CameraResult("wrist", [replace(on_wrist)]) for camera in cameras})
        for pool in pools:
            camera, sample = pool.video.camera, set(_sample(recording))
            rest = [episode for episode in range(len(recording)) if episode not in sample]
            for episode in tqdm(rest, f"Calibrating {camera}", disable=None, leave=False):
                pool.add(episode)
        rig = rig or fit_rig([x for pool in pools for x in pool.placements][: 2 * _SAMPLED_EPISODES], freedom)
        for pool in pools:
            groups = sorted((_group(x, rig) for x in pool.placements), key=lambda x: x.segments[0].episode)
            latency = None if rig is None else rig.latency(pool.video.camera)
            found.cameras[pool.video.camera] = CameraResult("static", groups, latency)
        kept = (None, Failure.IMPRECISE) if recording.is_one_of_several else (None,)  # The others will settle it.
        if rig is not None and offsets is None and any(x.estimate.failure in kept for _, x in found.groups()):
            found.joint_offsets, found.inseparable = rig.joint_offsets(), rig.inseparable()
            recording.use_hypothesis(_with_gains(hypothesis, rig.arm))
        return found


def _sample(recording: Source) -> list[int]:
    return spread(range(len(recording)), _SAMPLED_EPISODES)


def _on_wrist(video: Video, arm: ArmParameters, freedom: Freedom) -> bool:
    """Tell whether a camera rides on a hand: its picture moves with the arm, and its name or a search bears that out.

    Before a bare wall, a fixed camera's picture changes wherever there is anything to see. It shows the arm, too.
    """
    if not video.moves_with_arm():
        return False
    if "wrist" in video.camera.lower():
        return True
    longest = max(_sample(video.recording), key=video.recording.length)
    segment = Stretch(longest, range(video.recording.length(longest)))
    location = Locator(arm, freedom, video.given_terms(segment), *video.flow_clips([segment], SEARCH_FRAMES)).locate()
    return location is None or not location.found


def _survey(
    videos: Sequence[Video], arm: ArmParameters, freedom: Freedom, rough_fit: RoughFit | None
) -> tuple[Rig | None, list[Pool]]:
    """Sort the sample roughly, fit it together, and sort it again strictly. If that changes it, once more."""
    guesses = (
        {}
        if rough_fit is None
        else {rough_fit.camera: [CameraParameters(rough_fit.camera_from_base, rough_fit.camera_terms)]}
    )
    pools, rig = [_sorted(Pool(video, arm, freedom, guesses=guesses.get(video.camera, ()))) for video in videos], None
    for _ in range(2):
        if (refitted := fit_rig([x for pool in pools for x in pool.placements], freedom)) is None:
            break
        before, rig = _partition(pools), refitted
        known = [sorted((x for x in pool.placements if x.found), key=lambda x: -len(x.segments)) for pool in pools]
        pools = [_sorted(Pool(video, rig.arm, None, own)) for video, own in zip(videos, known, strict=True)]
        if _partition(pools) == before:
            break
    return rig, pools


def _sorted(pool: Pool) -> Pool:
    for episode in _sample(pool.video.recording):
        pool.add(episode)
    return pool


def _partition(pools: Sequence[Pool]) -> list[set[frozenset[Stretch]]]:
    return [{frozenset(x.segments) for x in pool.placements if x.found} for pool in pools]


def _group(placement: Placement, rig: Rig | None) -> Group:
    if placement.estimate is None and placement.found and rig is not None:
        rig.refine(placement)
    failure = (
        Failure.NO_FIT_IN_COLOUR
        if placement.location
        else Failure.TOO_LITTLE_MOTION
        if placement.segments[0].still
        else Failure.CARRIED
    )
    estimate, segments = placement.estimate or Estimate(None, failure), []
    stretches = sorted(placement.segments, key=lambda x: (x.episode, x.frames.start))
    for episode, own in groupby(stretches, lambda x: x.episode):
        frames = np.concatenate([x.frames for x in own])
        for run in np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1):
            is_whole = len(run) == placement.video.recording.length(episode)
            segments.append(Segment(episode, range(run[0], run[-1] + 1), estimate, is_whole))
    return Group(estimate, segments, BASIS)


def _with_gains(hypothesis: Hypothesis, arm: ArmParameters) -> Hypothesis:
    """The reading of the joints that takes in the gains that were fitted."""
    gains = np.zeros(arm.terms.shape[1])
    gains[arm.trajectory.arm] = arm.terms[JointTerm.GAIN, arm.trajectory.arm].round(9)
    if (joint_map := hypothesis.joint_map) is None or not gains.any():
        return hypothesis
    corrected = joint_map.corrected(gains * (joint_map.offset - arm.trajectory.middle), 1 + gains)
    return replace(hypothesis, joint_map=corrected, gain_std=0.0)
