"""One camera's recording: which frames to look at, and where in an episode the camera moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from anyview.calibration.methods.colour.camera import CameraParameters, terms_of
from anyview.calibration.methods.colour.clips import Clip, Trajectory
from anyview.calibration.methods.colour.scene import Scene, match_scenes, persistence
from anyview.calibration.methods.episodes import spread
from anyview.calibration.methods.method import stored_poses
from anyview.cameras.lens import resize
from anyview.episode import keys
from anyview.importers.source import Source

WIDTH = 640
"""Larger pictures are reduced to this. The model's shapes are not true to less than a pixel of it."""
LEAST_FRAMES = 6
"""From one segment, so that the frames show each other's background."""
_CACHED_FRAMES = 96
_CANDIDATES = 200  # Frames of a segment among which keyframes are chosen.
_FLOW_STEP, _FLOW_TIME = 0.02, 0.6  # The arm lengths over which optical flow is measured, and the most seconds.
_BLUR_TIME = 0.1  # Seconds. A frame's worth falls with how far the arm moves in this time.
_MOVED = 0.004  # Picture widths. A camera that the arm only shakes moves less.
_MOST_MOVES = 6  # In one episode.
_SETTLED = 0.5  # Seconds for which a camera must stand, between two moves, not to count as being carried.
_WRIST_EPISODES, _WRIST_PERSISTENCE = 4, 0.5


@dataclass(frozen=True)
class Stretch:
    """Frames of an episode between two moves of the camera."""

    episode: int
    frames: range
    still: bool = True
    """False while the camera is being moved."""


class Video:
    def __init__(self, recording: Source, camera: str, trajectory: Trajectory) -> None:
        self.recording, self.camera, self.trajectory = recording, camera, trajectory
        self.size = (0, 0)
        """Of the pictures as they are stored."""
        self._cache: dict[tuple[int, int], np.ndarray] = {}
        self._segments: dict[int, list[Stretch]] = {}
        self._read(0, [0])

    def given_terms(self, segment: Stretch) -> tuple[float, ...] | None:
        """The camera's terms, if the recording has its intrinsics."""
        intrinsics = self.recording.columns.get(keys.intrinsics(self.camera))
        return None if intrinsics is None else tuple(terms_of(intrinsics[self._rows(segment)[0]], self.size))

    def stored_cameras(self, segment: Stretch) -> list[CameraParameters]:
        """The cameras that the recording's own poses suggest, which only save a search."""
        poses, terms = stored_poses(self.recording, (self.camera, segment.episode)), self.given_terms(segment)
        return [] if terms is None else [CameraParameters(np.linalg.inv(x), np.array(terms)) for x in poses]

    def scene(self, episode: int, frame: int) -> Scene:
        return Scene(self._read(episode, [frame])[0])

    def clip(self, segments: Sequence[Stretch], count: int) -> Clip:
        """About `count` frames, in which the arm stands as differently as can be, and moves slowly."""
        segments = spread(segments, max(count // LEAST_FRAMES, 1))
        return Clip.join([self._clip(x, self._keyframes(x, count // len(segments))) for x in segments])

    def flow_clips(self, segments: Sequence[Stretch], count: int) -> tuple[Clip, Clip | None]:
        """Return a clip, and for each of its frames one in which the arm has moved a little further, if any."""
        fps, pairs = self.trajectory.fps, []
        segments = spread(segments, max(count // LEAST_FRAMES, 1))
        for segment in segments if fps is not None else ():
            marks = self.trajectory.landmarks(self._rows(segment))
            places = np.array(spread(range(len(marks)), _CANDIDATES))
            ahead = np.minimum(places[:, None] + 1 + np.arange(max(round(_FLOW_TIME * (fps or 0)), 1)), len(marks) - 1)
            far = np.linalg.norm(marks[ahead] - marks[places, None], axis=2) > _FLOW_STEP * self.trajectory.size
            if len(moving := np.flatnonzero(far.any(1))) >= LEAST_FRAMES // 2:
                chosen = moving[_farthest(marks[places[moving]], np.ones(len(moving)), count // len(segments))]
                frames = places[chosen], ahead[chosen, far[chosen].argmax(1)]
                self._read(segment.episode, np.concatenate(frames) + segment.frames.start)
                pairs.append([self._clip(segment, x + segment.frames.start) for x in frames])
        if not pairs:
            return self.clip(segments, count), None
        return Clip.join([x for x, _ in pairs]), Clip.join([x for _, x in pairs])

    def segments(self, episode: int) -> list[Stretch]:
        """Cut an episode wherever its background moves."""
        if episode not in self._segments:
            length, cuts = self.recording.length(episode), [0]
            while len(cuts) <= _MOST_MOVES and cuts[-1] < length:
                cuts += self._next_move(episode, cuts[-1], length)
            still = [Stretch(episode, range(*x)) for x in zip(cuts[::2], cuts[1::2], strict=False)]
            self._segments[episode] = _with_gaps(still, episode, length)
        return self._segments[episode]

    def moves_with_arm(self) -> bool:
        """Whether most of the picture changes as the arm moves, as a wrist camera's does."""
        shares = []
        for episode in spread(range(len(self.recording)), _WRIST_EPISODES):
            frames = self._keyframes(Stretch(episode, range(self.recording.length(episode))), 4)
            shares += [persistence(*pair) for pair in pairwise(map(Scene, self._read(episode, frames)))]
        return bool(shares) and float(np.median(shares)) < _WRIST_PERSISTENCE

    def _next_move(self, episode: int, start: int, length: int) -> list[int]:
        """The first frame after `start` in which the camera has moved, and the one from which it stands again."""
        if stands := self._stands(episode, start, length - 1):
            return [length, length]
        low, high = start, length - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._stands(episode, start, middle) else (low, middle)
        # A picture that matches no other may be bare, or hidden for a moment. A move is seen from frame to frame.
        if stands is None and (high <= start + 1 or self._stands(episode, high - 1, high)):
            return [length, length]
        wait, again = max(round(_SETTLED * (self.trajectory.fps or 0)), 1), high
        while again + wait < length and not self._stands(episode, again, again + wait):
            again += max(wait // 2, (again - high) // 4, 1)
        return [high, min(again, length)]

    def _stands(self, episode: int, first: int, second: int) -> bool | None:
        found = match_scenes(*map(Scene, self._read(episode, [first, second])))
        return None if found is None else found.shift < _MOVED

    def _rows(self, segment: Stretch) -> np.ndarray:
        return self.trajectory.bounds[segment.episode] + np.array(segment.frames)

    def _keyframes(self, segment: Stretch, count: int) -> np.ndarray:
        places = np.array(spread(range(len(segment.frames)), _CANDIDATES))
        rows, late = self._rows(segment)[places], _BLUR_TIME * (self.trajectory.fps or 0)
        marks = self.trajectory.landmarks(rows)
        blur = np.linalg.norm(marks - self.trajectory.landmarks(rows, late), axis=1) / self.trajectory.size
        return segment.frames.start + places[_farthest(marks, 1 / (1 + blur / _FLOW_STEP), count)]

    def _clip(self, segment: Stretch, frames: np.ndarray) -> Clip:
        rows = self.trajectory.bounds[segment.episode] + frames
        return Clip(self._read(segment.episode, frames), rows, np.full(len(rows), self._rows(segment)[0]))

    def _read(self, episode: int, frames: Sequence[int] | np.ndarray) -> np.ndarray:
        found = {x: self._cache[episode, x] for x in frames if (episode, x) in self._cache}
        if missing := sorted(set(frames) - set(found)):
            pictures = self.recording.pictures(episode, self.camera, missing).rgb
            self.size = pictures.shape[1], pictures.shape[2]
            size = (round(WIDTH * self.size[0] / self.size[1]), WIDTH) if self.size[1] > WIDTH else self.size
            for frame, picture in zip(missing, pictures, strict=True):
                found[frame] = self._cache[episode, frame] = resize(picture, size)
            self._cache = dict(list(self._cache.items())[-_CACHED_FRAMES:])
        return np.stack([found[x] for x in frames])


def _farthest(marks: np.ndarray, worth: np.ndarray, count: int) -> np.ndarray:
    """Farthest-point sampling from the first of the `marks`, weighted by their `worth`. In order."""
    chosen, distance = [0], np.linalg.norm(marks - marks[0], axis=1)
    while len(chosen) < count and distance.max() > 1e-4:
        chosen.append(int((distance * worth).argmax()))
        distance = np.minimum(distance, np.linalg.norm(marks - marks[chosen[-1]], axis=1))
    return np.sort(chosen)


def _with_gaps(still: list[Stretch], episode: int, length: int) -> list[Stretch]:
    """The segments that have frames, and what lies between and after them as segments in which the camera moves."""
    ends = [*(x.frames.start for x in still[1:]), length]
    gaps = [Stretch(episode, range(x.frames.stop, end), still=False) for x, end in zip(still, ends, strict=True)]
    return [x for pair in zip(still, gaps, strict=True) for x in pair if x.frames]
