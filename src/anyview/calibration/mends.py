"""A source as it should have been recorded. Nothing is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from anyview.calibration.methods.method import Shot
from anyview.cameras.lens import zoomed
from anyview.episode import keys
from anyview.episode.corrections import with_offsets
from anyview.episode.motion import Motion
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis


@dataclass(frozen=True, eq=False)
class Mends:
    swaps: Mapping[Shot, str] = field(default_factory=dict)
    """The name under which a camera's pictures are stored in an episode, where that is another's."""
    offsets: np.ndarray | None = None
    """(episodes joints), to add to the recorded joints."""
    depth_scales: Mapping[Shot, float] = field(default_factory=dict)
    """The stored depth over the true depth."""
    focals: Mapping[Shot, float] = field(default_factory=dict)
    """The true focal length over the stored one."""
    poses: Mapping[Shot, np.ndarray] = field(default_factory=dict)
    """A fixed camera's base_from_camera, in place of any that is stored."""
    lag: int = 0
    """The frames by which the robot's state is delayed, to go with pictures that are late."""


class MendedSource(Source):
    """Some or all of a source's episodes, with their pictures and numbers mended as they are read."""

    def __init__(self, source: Source, mends: Mends, episodes: Sequence[int] | None = None) -> None:
        self.original, self.mends = source, mends
        self.episodes = list(range(len(source)) if episodes is None else episodes)
        """Their numbers in the original."""
        self._derive()

    def __reduce__(self) -> tuple[object, ...]:
        return MendedSource, (self.original, self.mends, self.episodes)

    def use_hypothesis(self, hypothesis: Hypothesis) -> None:
        self.original.use_hypothesis(hypothesis)
        self._derive()

    def _stored(
        self, episode: int, camera: str, frames: Sequence[int], colour: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        number = self.episodes[episode]
        rgb, depth = self.original._stored(number, self.mends.swaps.get((camera, number), camera), frames, colour)
        scale = self.mends.depth_scales.get((camera, number))
        return rgb, depth if depth is None or scale is None else depth / scale

    def _derive(self) -> None:
        source = self.original
        vars(self).update(vars(source), original=source, mends=self.mends, episodes=self.episodes)
        columns = source.columns | _uncrossed(source, self.mends.swaps) | _with_zeros(source, self.mends.offsets)
        changed = {keys.intrinsics(x) for x, _ in self.mends.focals} | {keys.extrinsics(x) for x, _ in self.mends.poses}
        columns |= {key: columns.get(key, np.full((source.frame_count, 4, 4), np.nan)).copy() for key in changed}
        for (camera, episode), pose in self.mends.poses.items():
            columns[keys.extrinsics(camera)][source.rows(episode)] = pose
        for (camera, episode), factor in self.mends.focals.items():
            own = columns[keys.intrinsics(camera)][source.rows(episode)]
            own[:] = zoomed(own, np.log(factor))
        if lag := self.mends.lag:
            rows = np.concatenate([(np.arange(a, b) - lag).clip(a, b - 1) for a, b in pairwise(source.bounds)])
            columns |= {key: columns[key][rows] for key in (*keys.MOTION, keys.STATE) if key in columns}
        if len(self.episodes) < len(source):
            rows = np.r_[tuple(map(source.rows, self.episodes))]
            columns = {key: values[rows] for key, values in columns.items()}
        self.columns, self.bounds = columns, np.cumsum([0, *map(source.length, self.episodes)])
        self._forget_motion()


def _uncrossed(source: Source, swaps: Mapping[Shot, str]) -> dict[str, np.ndarray]:
    """Intrinsics and poses that were read from the device went along with its pictures, and come back with them."""
    columns, crossed = dict[str, np.ndarray](), {episode for _, episode in swaps}
    usual = source.bounds[min(set(range(len(source) + 1)) - crossed)]
    for (camera, episode), other in swaps.items() if usual < source.frame_count else ():
        for own, its in ((key(camera), key(other)) for key in (keys.intrinsics, keys.extrinsics)):
            if own in source.columns and its in source.columns:
                there = source.columns[its][source.rows(episode)]
                if np.allclose(there, source.columns[own][usual], atol=1e-3):
                    columns.setdefault(own, source.columns[own].copy())[source.rows(episode)] = there
    return columns


def carried_poses(source: Source, true: Motion) -> dict[str, np.ndarray]:
    """Return the wrist cameras' stored poses, moved along with the hand to where `true` has it."""
    carried = {}
    for name in (x for x, mount in source.mounts.items() if mount == "wrist" and keys.extrinsics(x) in source.columns):
        if (hands := source.carrier_of(name).base_from_ee) is not None:
            shifts = true.carrying(name, source.robot).base_from_ee @ np.linalg.inv(hands)
            carried[keys.extrinsics(name)] = shifts @ source.columns[keys.extrinsics(name)]
    return carried


def _with_zeros(source: Source, offsets: np.ndarray | None) -> dict[str, np.ndarray]:
    if offsets is None or not offsets.any():
        return {}
    offsets = offsets.repeat(np.diff(source.bounds), axis=0)
    columns = with_offsets(source.stored_motion, source.robot, offsets).columns()
    true = with_offsets(source.whole_motion, source.robot, offsets)
    columns |= carried_poses(source, true)
    if (joint_map := source.joint_map) is not None:  # The methods may read the joints from the state again.
        state, moved = source.columns[keys.STATE].astype(float), np.flatnonzero(offsets.any(0))
        state[:, np.array(joint_map.entries)[moved]] += offsets[:, moved] / np.array(joint_map.scale)[moved]
        columns[keys.STATE] = state
    return columns
