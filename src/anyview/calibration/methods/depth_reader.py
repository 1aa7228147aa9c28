"""One camera's depth frames, read from a recording and made ready for fitting."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from anyview.calibration.icp.background import changed_share
from anyview.calibration.icp.frames import DepthFrames, diverse_frames, shrink
from anyview.calibration.icp.locate import KEYFRAMES
from anyview.calibration.methods.episodes import spread
from anyview.calibration.terms.depth_views import RecordedDepth
from anyview.calibration.terms.kinematics import Correction, Kinematics
from anyview.cameras.calibration import Segment
from anyview.episode import keys
from anyview.episode.corrections import delayed, with_offsets
from anyview.episode.motion import Motion
from anyview.episode.validation import require_metres
from anyview.errors import AnyviewError
from anyview.importers.source import Source

_FRAMES_A_READ = 32
_MOST_FRAMES = 24
_LAGS = (0, 1, 2, 3, 4, 5, 6, -1, -2)  # Of equal scores, the first counts.


@dataclass(frozen=True, eq=False)
class DepthReader:
    recording: Source
    camera: str
    correction: Correction = field(default_factory=Correction)

    def motion(self, episode: int) -> Motion:
        recorded, offsets = self.recording.whole_motion.take(self.recording.rows(episode)), self.correction.offsets
        robot, on_wrist = self.recording.robot, self.recording.mounts[self.camera] == "wrist"
        true = with_offsets(recorded, robot, np.array(offsets))
        return delayed(true.carrying(self.camera, robot) if on_wrist else true, self.correction.latency)

    def read(self, episode: int, frames: Sequence[int] | None = None) -> DepthFrames:
        """Read these frames, or all. Depth is shrunk as it is read, so a long episode fits in memory."""
        recording, depths = self.recording, []
        frames = list(range(recording.length(episode)) if frames is None else frames)
        stored = recording.columns[keys.intrinsics(self.camera)][recording.rows(episode).start]
        for start in range(0, len(frames), _FRAMES_A_READ):
            footage = recording.pictures(episode, self.camera, frames[start : start + _FRAMES_A_READ], colour=False)
            assert footage.depth is not None
            depth, intrinsics = shrink(footage.depth, stored)
            depths.append(depth / self.correction.depth_scale)
        return DepthFrames(np.concatenate(depths), intrinsics, self.motion(episode).take(frames))

    def keyframes(self, segment: Segment) -> DepthFrames:
        """Read the frames of a segment in which the arm stands most differently."""
        chosen = diverse_frames(self.motion(segment.episode).take(segment.frames), KEYFRAMES)
        return self.read(segment.episode, segment.frames.start + chosen)

    def recorded(self, segments: Sequence[Segment], kinematics: Kinematics) -> RecordedDepth:
        """Read the frames of some segments in which the arm stands most differently, with no correction."""
        segments = spread(segments, _MOST_FRAMES)
        rows = np.concatenate([self.recording.rows(x.episode).start + np.array(x.frames) for x in segments])
        rows = rows[diverse_frames(kinematics.recorded.take(rows), min(KEYFRAMES * len(segments), _MOST_FRAMES))]
        episodes, plain = np.searchsorted(kinematics.bounds, rows, "right") - 1, replace(self, correction=Correction())
        parts = [plain.read(x, rows[episodes == x] - kinematics.bounds[x]) for x in dict.fromkeys(episodes.tolist())]
        return RecordedDepth(DepthFrames.join(parts).depth, parts[0].intrinsics, rows, kinematics)

    def rough_latency(self, episodes: Sequence[int]) -> float:
        """The whole number of frames by which the depth's rate of change best follows the hand's speed."""
        scores = np.zeros(len(_LAGS))
        for seen in map(replace(self, correction=Correction()).read, episodes):
            if len(seen) > 2 * max(_LAGS):
                change = changed_share(seen.depth[:-1], seen.depth[1:])
                paths = np.stack([delayed(seen.motion, lag).landmarks() for lag in _LAGS])
                speeds = np.linalg.norm(np.diff(paths, axis=1), axis=2)
                with np.errstate(invalid="ignore", divide="ignore"):
                    scores += np.nan_to_num(np.corrcoef(change, speeds)[0, 1:])
        return float(_LAGS[scores.argmax()])

    def require_usable(self) -> None:
        first = self.recording.pictures(0, self.camera, [0])
        assert first.depth is not None
        require_metres(self.camera, first.depth)
        if first.depth.shape != first.rgb.shape[:3]:
            raise AnyviewError(
                f"Camera {self.camera!r}: depth and colour differ in size. Give both lenses with --calibration."
            )
