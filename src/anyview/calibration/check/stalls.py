"""Find a stream that stopped updating: pictures that stand while the arm moves, or the other way round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import cv2
import numpy as np

from anyview.calibration.check.faults import LONGEST_LAG
from anyview.calibration.icp.background import changed_share
from anyview.episode import keys
from anyview.importers.source import Source

_SHORTEST, _FEWEST_FRAMES = 0.4, 3  # Seconds and frames. Any camera repeats a picture now and then.
_STEP = 0.02  # Metres of the hand's travel between two pictures that are compared.
_STILL = 1e-3  # Metres a frame.
_WIDTH, _FRAMES_A_READ = 96, 32
_CLEAR_CHANGE = 12  # Grey levels, which the noise of a video stays below once it is reduced.
_ABRUPT = 0.4  # Of the usual change. An arm that leaves the view or comes back changes only a sliver.
_JUMP = 3.0  # Times the steps beside it.
_COMMANDED = 0.25  # The share of its range over which an action must vary to show that the arm was told to move.


@dataclass(frozen=True)
class Stall:
    camera: str | None
    """None for the robot's state."""
    key: str
    frames: range


def find_stalls(recording: Source, episode: int) -> list[Stall]:
    """Return each stream's longest stall in an episode."""
    marks = recording.whole_motion.take(recording.rows(episode)).landmarks()
    shortest = max(round(_SHORTEST * (recording.fps or 0)), _FEWEST_FRAMES)
    cameras = [_Pictures(recording, x, episode) for x in recording.mounts]
    found = [x for pictures in cameras for x in _stalled_pictures(pictures, marks, shortest)]
    found += _stalled_state(recording, episode, cameras, marks, shortest)
    return list({x.key: x for x in sorted(found, key=lambda x: len(x.frames))}.values())


class _Pictures:
    """One camera's frames in an episode, reduced, and read once each."""

    def __init__(self, recording: Source, camera: str, episode: int) -> None:
        self.recording, self.camera, self.episode = recording, camera, episode
        self.keys = [keys.rgb(camera), keys.depth(camera)] if recording.has_depth(camera) else [keys.rgb(camera)]
        self._small: dict[tuple[str, int], np.ndarray] = {}

    def changes(self, key: str, frames: Sequence[int]) -> np.ndarray:
        """The share of the picture that changes from each of these frames to the next."""
        self._read(sorted({x for x in frames if (key, x) not in self._small}))
        small = np.stack([self._small[key, x] for x in frames])
        if key == self.keys[0]:
            return (np.abs(np.diff(small.astype(np.int16), axis=0)).max(3) > _CLEAR_CHANGE).mean((1, 2))
        # Depth is stored without loss, so any difference is a new frame, whatever its unit. Empty depth is no stall.
        shares = np.maximum(changed_share(small[:-1], small[1:]), (small[:-1] != small[1:]).any((1, 2)) / small[0].size)
        return np.where(small[1:].any((1, 2)), shares, np.nan)

    def shows_hand(self) -> bool:
        """Whether the stored pose has the hand in view. True if there is none."""
        columns, rows = self.recording.columns, self.recording.rows(self.episode)
        if keys.extrinsics(self.camera) not in columns or keys.intrinsics(self.camera) not in columns:
            return True
        poses, hands = columns[keys.extrinsics(self.camera)][rows], self.recording.whole_motion.take(rows).gripper()
        points = np.einsum("tji,tj->ti", poses[:, :3, :3], hands - poses[:, :3, 3])
        scaled = np.einsum("tij,tj->ti", columns[keys.intrinsics(self.camera)][rows], points)
        outside = ((scaled[:, :2] <= 0) | (scaled[:, :2] >= scaled[:, 2:] * self._size[::-1])).any(1)
        return bool(outside.mean() < 0.5)

    def _read(self, frames: list[int]) -> None:
        for start in range(0, len(frames), _FRAMES_A_READ):
            footage = self.recording.pictures(self.episode, self.camera, own := frames[start : start + _FRAMES_A_READ])
            self._size = footage.rgb.shape[1:3]
            step = max(self._size[1] // _WIDTH, 1)
            for number, frame in enumerate(own):
                small = cv2.resize(footage.rgb[number], None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
                self._small[self.keys[0], frame] = small
                if footage.depth is not None:
                    every = max(step // 2, 1)
                    self._small[self.keys[1], frame] = footage.depth[number, ::every, ::every].copy()


def _stalled_pictures(pictures: _Pictures, marks: np.ndarray, shortest: int) -> Iterator[Stall]:
    samples, last = [0], len(marks) - 1
    for frame in range(len(marks)):
        if frame - samples[-1] >= shortest // 2 and np.linalg.norm(marks[frame] - marks[samples[-1]]) > _STEP:
            samples.append(frame)
    steps, travels = (np.linalg.norm(np.diff(x, axis=0), axis=1) for x in (marks, marks[samples]))
    for key in pictures.keys if len(samples) > 2 else ():
        changes = pictures.changes(key, samples)
        if not (live := changes > 0).any():
            if not np.isnan(changes).any() and pictures.shows_hand():
                yield Stall(pictures.camera, key, range(len(marks)))
            continue
        usual, rate = np.median(changes[live]), np.median((changes / travels)[live])
        for first, final in _runs(changes == 0):
            before = range(samples[max(first - 1, 0)], samples[first] + 1)
            after = range(samples[final], last + 1 if final == len(samples) - 1 else samples[final + 1] + 1)[:200]
            into, out = (pictures.changes(key, x) if len(x) > 1 else np.zeros(0) for x in (before, after))
            start = before[np.flatnonzero(np.r_[1, into])[-1]]
            end = after[np.flatnonzero(np.r_[out, 1])[0]]
            stops = into.any() and steps[start - 1] > _STILL and into[into != 0][-1] > _ABRUPT * rate * steps[start - 1]
            # Pictures that are only late also stand for a while when the arm sets off.
            moving = (steps[start:end] > _STILL).sum() > (LONGEST_LAG if pictures.recording.fps or not start else 0)
            jumps = moving and out.any() and out[out != 0][0] > _ABRUPT * usual
            if end + 1 - start >= shortest and (stops or jumps):
                yield Stall(pictures.camera, key, range(start, end + 1))


def _stalled_state(
    recording: Source, episode: int, cameras: list[_Pictures], marks: np.ndarray, shortest: int
) -> Iterator[Stall]:
    """A state that stands to the last bit while the pictures go on, and then jumps or ignores its commands."""
    rows, actions = recording.rows(episode), recording.columns.get(keys.ACTION)
    for key in (x for x in (keys.JOINT_POSITIONS, keys.EE_POSE) if x in recording.columns and recording.fps):
        steps = np.abs(np.diff(recording.columns[key][rows].reshape(len(marks), -1), axis=0)).max(1, initial=0)
        for start, end in ((a, b) for a, b in _runs(steps == 0) if b + 1 - a >= shortest):
            if end < len(steps):
                beside = np.r_[steps[max(start - 1, 0) : start], steps[end + 1 : end + 2]].max(initial=0)
                unheeded = steps[end] > max(_JUMP * beside, _STEP)
            else:
                told = 0 if actions is None else np.ptp(actions[rows][start:], axis=0) > _COMMANDED * np.ptp(actions, 0)
                unheeded = np.sum(told) > 1  # One entry may be the gripper's.
            frames = np.linspace(start, end, 4).round().astype(int).tolist()
            if unheeded and any((x.changes(x.keys[0], frames) > 0).all() for x in cameras):
                yield Stall(None, key, range(start, end + 1))


def _runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first place of each run of true flags, and one past its last."""
    bounds = np.cumsum([0, *(len(list(run)) for _, run in groupby(flags))]).tolist()
    return [(start, stop) for start, stop in pairwise(bounds) if flags[start]]
