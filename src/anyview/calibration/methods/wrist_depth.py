"""A wrist camera's mounts, from the scene in its depth."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from anyview.calibration.icp.wrist import keeps_mount, locate_wrist
from anyview.calibration.methods.depth_reader import DepthReader
from anyview.calibration.methods.episodes import each_episode, kinematics_of, spread, whole
from anyview.calibration.methods.method import Input, missing
from anyview.calibration.terms.adjustment import View, adjust
from anyview.calibration.terms.depth_views import SceneView
from anyview.calibration.terms.kinematics import Correction
from anyview.calibration.terms.posterior import Terms
from anyview.cameras.calibration import Calibration, Estimate, Group, JointOffsets
from anyview.cameras.failures import Failure
from anyview.episode.episode import Mount
from anyview.importers.source import Source

_SAMPLED_EPISODES, _SURVEYED_EPISODES = 24, 8
_MOST_MOUNTS = 4


class WristDepth:
    mounts: tuple[Mount, ...] = ("wrist",)

    def lacks(self, recording: Source, camera: str) -> list[Input]:
        return missing(recording, camera, Input.INTRINSICS, Input.DEPTH, Input.HAND_POSE)

    def solve(
        self, recording: Source, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        for camera in cameras:
            DepthReader(recording, camera).require_usable()
        kinematics = kinematics_of(recording)
        solve = cache(lambda camera, correction: _solve(DepthReader(recording, camera, correction), workers))

        def survey(camera: str, correction: Correction) -> list[View]:
            frames, views = DepthReader(recording, camera), list[View]()
            for group in (x for x in solve(camera, correction) if x.estimate.pose is not None):
                assert group.estimate.pose is not None
                episodes = [frames.recorded([x], kinematics) for x in spread(group.segments, _SURVEYED_EPISODES)]
                views.append(SceneView(camera, group.estimate.pose, group.estimate.trusted, np.zeros(3), episodes))
            return views

        # A turn of the first joint turns the whole scene, and one of the last turns the mount.
        arm, sample = kinematics.arm(), spread(range(len(recording)), _SURVEYED_EPISODES)
        ideal = Terms.ideal(kinematics, cameras, arm[1:-1], offsets, depth=True)
        adjustment = adjust(ideal, survey, lambda camera: DepthReader(recording, camera).rough_latency(sample))
        groups = {camera: solve(camera, adjustment.terms.correction(camera)) for camera in cameras}
        found = adjustment.calibration(groups, dict.fromkeys(cameras, "wrist"))
        if found.joint_offsets is not None:
            first, last = ideal.names[arm[0]], ideal.names[arm[-1]]
            found.inseparable[:0] = [(first, "the scene's azimuth"), *((last, f"{x}'s mount") for x in cameras)]
        return found


def _solve(frames: DepthReader, workers: int | None) -> list[Group]:
    """Find a mount from a spread of episodes. Those that do not keep to it get one of their own, in turn."""
    recording = frames.recording
    rest, groups = list(range(len(recording))), []
    for attempt in range(2 * _MOST_MOUNTS):
        # If the mount changed, a spread of episodes mixes two. The first few are likelier to share one.
        sample = spread(rest, _SAMPLED_EPISODES) if attempt % 2 == 0 else rest[: min(_SAMPLED_EPISODES, len(rest) // 3)]
        if not sample:
            break
        estimate = locate_wrist([frames.keyframes(segment) for segment in whole(recording, sample)])
        if estimate.trusted and estimate.pose is not None:
            kept = each_episode(partial(_keeps_mount, frames, estimate.pose), rest, workers, "Verifying")
            if own := [episode for episode, keeps in zip(rest, kept, strict=True) if keeps]:
                groups.append(Group(estimate, whole(recording, own), "scene"))
            rest, estimate = sorted(set(rest) - set(own)), Estimate(None, Failure.NO_FIT)
        elif attempt % 2:
            break
    return [*groups, Group(estimate, whole(recording, rest), "scene")] if rest else groups


def _keeps_mount(frames: DepthReader, ee_from_camera: np.ndarray, episode: int) -> bool:
    return keeps_mount(frames.keyframes(whole(frames.recording, [episode])[0]), ee_from_camera)
