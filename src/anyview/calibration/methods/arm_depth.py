"""A fixed camera's poses, from the arm in its depth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from anyview.calibration.icp.bodies import Body, known_body
from anyview.calibration.icp.gripper import learn_gripper
from anyview.calibration.icp.locate import locate
from anyview.calibration.icp.pooling import pool
from anyview.calibration.methods.colour.camera import Term
from anyview.calibration.methods.depth_reader import DepthReader
from anyview.calibration.methods.episodes import each_episode, kinematics_of, spread, whole
from anyview.calibration.methods.method import Input, missing, stored_poses
from anyview.calibration.segments import keyframes, locate_segments, still_spans
from anyview.calibration.terms.adjustment import View, adjust, adjust_from
from anyview.calibration.terms.depth_views import ArmView
from anyview.calibration.terms.kinematics import Correction, Kinematics
from anyview.calibration.terms.posterior import Terms
from anyview.cameras.calibration import Calibration, Estimate, Group, JointOffsets, Segment
from anyview.cameras.failures import Failure
from anyview.episode import keys
from anyview.episode.episode import Mount
from anyview.geometry.poses import is_pose
from anyview.importers.source import Source

Guesses = dict[int, list[np.ndarray]]
"""Poses to try first, by episode."""
_SAMPLED_EPISODES = 24
_QUICK_ATTEMPTS = 2  # Further ones look for the arm among other things that move.
_SURVEYED_EPISODES = 6  # For the terms, whose errors more episodes of the same task hardly lessen.
_MOST_POSITION_STD = 0.008  # Metres, in where a learned hand sits.


class ArmDepth:
    mounts: tuple[Mount, ...] = ("static",)

    def lacks(self, recording: Source, camera: str) -> list[Input]:
        return missing(recording, camera, Input.INTRINSICS, Input.DEPTH)

    def solve(
        self, recording: Source, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        for camera in cameras:
            DepthReader(recording, camera).require_usable()
        kinematics, episodes = kinematics_of(recording), range(len(recording))
        stills = len(kinematics.recorded) <= 2 * len(episodes)
        sample = tuple(spread(episodes, _SAMPLED_EPISODES if stills else _SURVEYED_EPISODES))
        guesses: dict[str, Guesses] = {
            camera: {x: stored_poses(recording, (camera, x)) for x in episodes} for camera in cameras
        }
        solver = cache(
            lambda x, correction: _Solver(DepthReader(recording, x, correction), kinematics, guesses[x], workers)
        )

        # A turn of the first joint is a turn of the camera about the base. One of the last is a learned hand's shape.
        arm, learned = kinematics.arm(), bool(missing(recording, cameras[0], Input.MODEL))
        free = [x for x in (arm[:-1] if learned else arm) if x not in kinematics.azimuths()]
        ideal, adjustment = Terms.ideal(kinematics, cameras, free, offsets, depth=True), None

        def pooled(camera: str, correction: Correction) -> list[View]:
            return solver(camera, correction).pooled_views(sample)

        def quick(camera: str, correction: Correction) -> list[View]:
            return solver(camera, correction).quick_views(sample, stills)

        if (start := _from_colour(recording, ideal, guesses)) is not None:
            adjustment = adjust_from(start, pooled, quick)
        adjustment = adjustment or adjust(
            ideal, pooled, lambda x: DepthReader(recording, x).rough_latency(sample), quick
        )
        groups = {x: solver(x, adjustment.terms.correction(x)).groups(tuple(episodes)) for x in cameras}
        found = adjustment.calibration(groups, dict.fromkeys(cameras, "static"))
        if found.joint_offsets is not None:
            names = adjustment.terms.names
            hidden = [(names[x], f"{camera}'s azimuth") for x in kinematics.azimuths()[:1] for camera in cameras]
            found.inseparable[:0] = [*hidden, (names[arm[-1]], "the hand's shape")] if learned else hidden
        return found


def _from_colour(recording: Source, ideal: Terms, guesses: dict[str, Guesses]) -> Terms | None:
    """Take the rough fit that settled the joints' unit or the arms' bases, if there was one, and add it to `guesses`.

    A search in depth alone loses a small arm whose zeros are off, all the more beside another that moves.
    """
    hypothesis = recording.hypotheses[0] if recording.hypotheses else None
    if hypothesis is None or (rough := hypothesis.rough_fit) is None or rough.camera not in guesses:
        return None
    for own in guesses[rough.camera].values():
        own.append(np.linalg.inv(rough.camera_from_base))
    rolls = [own[-1] for own in hypothesis.robot.arm_joints() if hypothesis.free_roll]
    start = ideal.near(rough.zeros, rolls)
    return start.with_latency(rough.camera, rough.camera_terms[Term.LATENCY]) if recording.fps else start


def learned_body(frames: DepthReader) -> Body | None:
    """Learn the hand, where there is no model and it can be learned. Each episode gives its longest still stretch."""
    recording = frames.recording
    if recording.whole_motion.base_from_ee is None or not missing(recording, frames.camera, Input.MODEL):
        return None
    stretches, hints, stored = [], {}, recording.columns.get(keys.extrinsics(frames.camera))
    for episode in spread(range(len(recording)), _SAMPLED_EPISODES):
        seen = frames.read(episode)
        stretches.append(keyframes(seen.take(span := max(still_spans(seen), key=len))))
        if stored is not None and is_pose(hint := stored[recording.rows(episode).start + span.start]):
            hints[stretches[-1]] = hint.astype(float)
    hand = learn_gripper(stretches, hints)
    return hand if hand is not None and hand.position_std < _MOST_POSITION_STD else None


@dataclass(eq=False)
class _Solver:
    """One camera under one correction. No episode is solved twice."""

    frames: DepthReader
    kinematics: Kinematics
    guesses: Guesses
    """It is kept up to date, and shared with the solvers of other corrections."""
    workers: int | None
    _segments: dict[tuple[Body | None, int], list[Segment]] = field(default_factory=dict)
    _groups: dict[tuple[int, ...], list[Group]] = field(default_factory=dict)

    @cached_property
    def hand(self) -> Body | None:
        return learned_body(self.frames)

    @cached_property
    def known(self) -> Body | None:
        return known_body(self.frames.recording.whole_motion, self.frames.recording.robot)

    def groups(self, episodes: tuple[int, ...]) -> list[Group]:
        """Use the robot's model if there is one. Else use the hand's learned shape, and capsules for the rest."""
        if episodes not in self._groups:
            rest, groups = list(episodes), []
            if self.hand is not None:
                groups = self._pooled(self.hand, rest)
                rest = sorted(set(rest) - {x.episode for own in groups if own.estimate.trusted for x in own.segments})
            if rest and self.known is not None:
                groups = [x for x in groups if x.segments[0].episode not in rest] + self._pooled(None, rest)
            unsolved = Group(Estimate(None, Failure.NO_HAND_SHAPE), whole(self.frames.recording, rest), "gripper")
            self._groups[episodes] = groups or [unsolved]
        return self._groups[episodes]

    def quick_views(self, episodes: Sequence[int], stills: bool) -> list[View]:
        """A view of each episode's longest still stretch, or one of all the `stills`, from a short search."""
        frames, views = self.frames, list[View]()
        if (body := self._exact_body) is None:
            return []
        for segments in (
            [whole(frames.recording, episodes)] if stills else ([_longest_still(frames, x)] for x in episodes)
        ):
            depth, episode = frames.recorded(segments, self.kinematics), segments[0].episode
            guesses = [*self.guesses.get(episode, ()), *(view.pose for view in views[-1:])]
            estimate = locate(body, depth.corrected(frames.correction), guesses, _QUICK_ATTEMPTS)
            if estimate.pose is not None and estimate.failure is not Failure.OUT_OF_VIEW:
                self.guesses[episode] = [estimate.pose]
                views.append(ArmView(frames.camera, estimate.pose, estimate.trusted, np.zeros(3), depth, body))
        return views

    def pooled_views(self, episodes: tuple[int, ...]) -> list[View]:
        """A view of each trusted group of these episodes."""
        if (body := self._exact_body) is None:
            return []
        return [
            ArmView(
                self.frames.camera, pose, True, np.zeros(3), self.frames.recorded(x.segments, self.kinematics), body
            )
            for x in self.groups(episodes)
            if x.basis == body.kind and x.estimate.trusted and (pose := x.estimate.pose) is not None
        ]

    @property
    def _exact_body(self) -> Body | None:
        """Capsules are too poor a likeness to measure the terms by."""
        return None if (body := self.hand or self.known) is None or body.kind == "joint origins" else body

    def _pooled(self, hand: Body | None, episodes: Sequence[int]) -> list[Group]:
        new, frames = [x for x in episodes if (hand, x) not in self._segments], self.frames
        found = each_episode(
            partial(_segments, frames, hand, self.guesses), new, self.workers, f"Calibrating {frames.camera}"
        )
        self._segments |= {(hand, episode): own for episode, own in zip(new, found, strict=True)}
        body, segments = (
            hand or self.known,
            [segment for episode in episodes for segment in self._segments[hand, episode]],
        )
        assert body is not None
        return pool(body, segments, frames.keyframes, frames.recording.whole_motion.gripper().mean(0))


def _segments(frames: DepthReader, hand: Body | None, guesses: Guesses, episode: int) -> list[Segment]:
    depth_frames = frames.read(episode)
    body = hand or known_body(depth_frames.motion, frames.recording.robot)
    assert body is not None
    return locate_segments(body, depth_frames, episode, guesses.get(episode, ()))


def _longest_still(frames: DepthReader, episode: int) -> Segment:
    return Segment(episode, max(still_spans(frames.read(episode)), key=len), Estimate(None))
