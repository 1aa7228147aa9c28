"""Parts of a source that a calibration method can take as a whole one: one arm, or the base's stops."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from anyview.calibration.methods.episodes import whole
from anyview.cameras.calibration import CameraResult, Estimate, Group, Segment
from anyview.cameras.camera import CameraCalibration
from anyview.cameras.failures import Failure
from anyview.cameras.lens import Lens
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis, JointMap
from anyview.robots.mobile import base_speeds, is_parked

_LEAST_PARKED = 1.0  # Seconds.


class OneArm(Source):
    """A source of several arms, as if its robot had only this one."""

    def __init__(
        self,
        source: Source,
        arm: int,
        hypotheses: Sequence[Hypothesis],
        alone: bool,
        lenses: Mapping[str, Lens] | None = None,
    ) -> None:
        """Take the arm of this number, under these readings of the joints.

        `alone` makes its own base the origin, and removes the other arms' shapes. The cameras that are keys of `lenses`
        have those.
        """
        vars(self).update(vars(source))
        self.is_one_of_several = alone
        self._made_from = source, arm, alone, dict(lenses or {})
        self._whole = {x.robot.name: x.robot for x in hypotheses}
        own = {name: x.alone(arm) if alone else x.each_arm()[arm] for name, x in self._whole.items()}
        self.hypotheses = [replace(x, robot=own[x.robot.name]) for x in hypotheses]
        self.columns = {key: x for key, x in source.columns.items() if key not in (keys.EE_POSES, keys.JOINT_ORIGINS)}
        if alone or self.hypotheses[0].robot.end_effector != hypotheses[0].robot.end_effector:
            self.columns.pop(keys.EE_POSE, None)
        self.given = dict(source.given)
        for name, lens in (lenses or {}).items():
            self.given[name] = replace(self.given.get(name, CameraCalibration()), lens=lens)
            self.columns[keys.intrinsics(name)] = np.tile(lens.intrinsics, (self.frame_count, 1, 1))
        self._use(self.hypotheses[0])

    def __reduce__(self) -> tuple[object, ...]:
        source, arm, alone, lenses = self._made_from
        return _one_arm, (source, arm, self.hypotheses[0].robot.name, self.joint_map, alone, lenses)

    def whole(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return one of this arm's hypotheses with the whole robot as its model."""
        return replace(hypothesis, robot=self._whole[hypothesis.robot.name])

    def _stored(
        self, episode: int, camera: str, frames: Sequence[int], colour: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return self._made_from[0]._stored(episode, camera, frames, colour)


def _one_arm(
    source: Source, arm: int, robot: str, joint_map: JointMap | None, alone: bool, lenses: Mapping[str, Lens]
) -> OneArm:
    hypothesis = next(x for x in source.hypotheses if x.robot.name == robot)
    return OneArm(source, arm, [replace(hypothesis, joint_map=joint_map)], alone, lenses)


class Excerpt(Source):
    """Runs of a source's frames, each as an episode."""

    def __init__(self, source: Source, spans: Sequence[tuple[int, range]]) -> None:
        """`spans` has each run's episode and frames."""
        self.original, self.spans = source, list(spans)
        self._derive()

    def __reduce__(self) -> tuple[object, ...]:
        return Excerpt, (self.original, self.spans)

    def use_hypothesis(self, hypothesis: Hypothesis) -> None:
        self.original.use_hypothesis(hypothesis)
        self._derive()

    def _derive(self) -> None:
        source, spans = self.original, self.spans
        vars(self).update(vars(source), original=source, spans=spans, drives=False)
        rows = np.concatenate([source.bounds[episode] + np.array(frames) for episode, frames in spans])
        self.columns = {key: values[rows] for key, values in source.columns.items()}
        self.bounds = np.cumsum([0, *(len(frames) for _, frames in spans)])
        self._forget_motion()

    def _stored(
        self, episode: int, camera: str, frames: Sequence[int], colour: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        number, own = self.spans[episode]
        return self.original._stored(number, camera, [own[x] for x in frames], colour)


def parked(source: Source) -> Source:
    """Return the runs of frames in which a robot's base stands still, so that the background does too."""
    key = next((x for x in (keys.STATE, keys.ACTION) if base_speeds(source.names(x))), None)
    if not source.drives or key is None:
        return source
    still, spans = is_parked(source.columns[key][:, base_speeds(source.names(key))]), []
    for episode in range(len(source)):
        edges = np.flatnonzero(np.diff(still[source.rows(episode)], prepend=False, append=False)).tolist()
        runs = map(range, edges[::2], edges[1::2])
        spans += [
            (episode, x) for x in runs if len(x) >= min(_LEAST_PARKED * (source.fps or 1), source.length(episode))
        ]
    if not spans:
        raise AnyviewError(
            f"The base never stands still for {_LEAST_PARKED:g} s. Record the arm moving while the robot is parked."
        )
    return Excerpt(source, spans)


def over_whole_episodes(result: CameraResult, excerpt: Excerpt) -> CameraResult:
    """Carry what was found while parked over to the frames in between, since the camera rides on the base.

    Driving counts with the stop before it, or at an episode's start with the first stop.
    """
    source, starts = excerpt.original, defaultdict(list)
    groups = [replace(group, segments=[]) for group in result.groups]
    for group, before in zip(groups, result.groups, strict=True):
        for segment in before.segments:
            episode, frames = excerpt.spans[segment.episode]
            starts[episode].append((frames[segment.frames.start], group))
    for episode, own in starts.items():
        runs = [next(x) for _, x in groupby(sorted(own, key=lambda x: x[0]), lambda x: x[1])]
        edges = [0, *(start for start, _ in runs[1:]), source.length(episode)]
        for (_, group), frames in zip(runs, map(range, edges, edges[1:]), strict=True):
            group.segments.append(Segment(episode, frames, group.estimate, len(runs) == 1))
    if never := [x for x in range(len(source)) if x not in starts]:
        groups.append(Group(Estimate(None, Failure.NEVER_PARKED), whole(source, never), groups[0].basis))
    return replace(result, groups=groups)
