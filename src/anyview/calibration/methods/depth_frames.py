"""One camera's depth frames, read from a recording and made ready for fitting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyview.calibration.locate import KEYFRAMES
from anyview.calibration.methods.method import Recording
from anyview.calibration.pieces import Piece
from anyview.calibration.sanity import require_metres
from anyview.calibration.sightings import Sightings, diverse_frames, shrink
from anyview.episode import keys
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError

_FRAMES_A_READ = 32


@dataclass(frozen=True, eq=False)
class DepthFrames:
    recording: Recording
    camera: str

    def motion(self, episode: int) -> Motion:
        return self.recording.whole_motion.take(self.recording.rows(episode))

    def read(self, episode: int, frames: Sequence[int] | None = None) -> Sightings:
        """Read these frames, or all. Depth is shrunk as it is read, so a long episode fits in memory."""
        recording, depths = self.recording, []
        frames = list(range(recording.length(episode)) if frames is None else frames)
        stored = recording.columns[keys.intrinsics(self.camera)][recording.rows(episode).start]
        for start in range(0, len(frames), _FRAMES_A_READ):
            footage = recording.pictures(episode, self.camera, frames[start : start + _FRAMES_A_READ], colour=False)
            assert footage.depth is not None
            depth, intrinsics = shrink(footage.depth, stored)
            depths.append(depth)
        return Sightings(np.concatenate(depths), intrinsics, self.motion(episode).take(frames))

    def keyframes(self, piece: Piece) -> Sightings:
        """Read the frames of a segment in which the arm stands most differently."""
        chosen = diverse_frames(self.motion(piece.episode).take(piece.frames), KEYFRAMES)
        return self.read(piece.episode, piece.frames.start + chosen)

    def require_usable(self) -> None:
        first = self.recording.pictures(0, self.camera, [0])
        assert first.depth is not None
        require_metres(self.camera, first.depth)
        if first.depth.shape != first.rgb.shape[:3]:
            raise AnyviewError(
                f"Camera {self.camera!r}: depth and colour differ in size. Give both lenses with --calibration."
            )
