"""A camera's poses, from the printed marker."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from anyview.calibration.icp.frames import diverse_frames
from anyview.calibration.markers import MARKER_CORNERS, find_marker
from anyview.calibration.methods.episodes import each_episode, kinematics_of
from anyview.calibration.methods.method import Input, missing
from anyview.calibration.targets.detections import Detections
from anyview.calibration.targets.solve import solve_targets
from anyview.calibration.views import OneArm
from anyview.cameras.calibration import Calibration, JointOffsets
from anyview.episode import keys
from anyview.episode.episode import Mount
from anyview.errors import require_range
from anyview.importers.source import Source

_FRAMES = 60


@dataclass(frozen=True)
class Marker:
    side: float
    """Metres."""
    mounts: tuple[Mount, ...] = ("static", "wrist")

    def __post_init__(self) -> None:
        require_range("--marker, in metres,", self.side, 0.005, 1)

    def lacks(self, recording: Source, camera: str) -> list[Input]:
        return missing(recording, camera, Input.INTRINSICS, Input.HAND_POSE)

    def solve(
        self, recording: Source, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        if recording.robot is not None and recording.robot.arms:  # The first arm holds the marker.
            recording = OneArm(recording, 0, recording.hypotheses, alone=False)
        detections, episodes = {}, range(len(recording))
        for camera in cameras:
            job = partial(self._detect, recording, camera)
            detections[camera] = Detections.join(list(each_episode(job, episodes, workers, f"Calibrating {camera}")))
        return solve_targets(detections, recording.mounts, kinematics_of(recording), self.side, offsets)

    def _detect(self, recording: Source, camera: str, episode: int) -> Detections:
        """Look for the marker in the frames of an episode in which the arm stands most differently."""
        rows = recording.rows(episode)
        frames = np.sort(diverse_frames(recording.whole_motion.take(rows), _FRAMES))
        found = [find_marker(recording.pictures(episode, camera, [frame]).rgb[0]) for frame in frames]
        pixels = np.array([np.full((4, 2), np.nan) if x is None else x for x in found])
        intrinsics = recording.columns[keys.intrinsics(camera)][rows.start].astype(float)
        return Detections.from_corners(rows.start + frames, pixels, self.side * MARKER_CORNERS, intrinsics)
