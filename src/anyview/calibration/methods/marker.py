"""A camera's poses, from the printed marker."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from anyview.calibration.locate import Estimate
from anyview.calibration.markers import find_marker, pose_from_marker
from anyview.calibration.methods.episodes import each_episode, whole
from anyview.calibration.methods.method import Input, Recording, missing
from anyview.calibration.pooling import Group
from anyview.calibration.result import Calibration, CameraResult, JointOffsets
from anyview.calibration.sightings import diverse_frames
from anyview.episode import keys
from anyview.episode.episode import Mount
from anyview.errors import require_range

_FRAMES = 60


@dataclass(frozen=True)
class Marker:
    side: float
    """Metres."""
    mounts: tuple[Mount, ...] = ("static", "wrist")

    def __post_init__(self) -> None:
        require_range("--marker, in metres,", self.side, 0.005, 1)

    def lacks(self, recording: Recording, camera: str) -> list[Input]:
        return missing(recording, camera, Input.INTRINSICS, Input.HAND_POSE)

    def solve(
        self, recording: Recording, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        found = Calibration()
        for camera in cameras:
            job = partial(_by_marker, recording, camera, self.side)
            estimates = each_episode(job, range(len(recording)), workers, "Calibrating")
            groups = [Group(x, whole(recording, [episode]), "marker") for episode, x in enumerate(estimates)]
            found.cameras[camera] = CameraResult(recording.mounts[camera], groups)
        return found


def _by_marker(source: Recording, camera: str, side: float, episode: int) -> Estimate:
    motion = source.whole_motion.take(source.rows(episode))
    assert motion.base_from_ee is not None
    found = {x: find_marker(source.pictures(episode, camera, [x]).rgb[0]) for x in diverse_frames(motion, _FRAMES)}
    frames = [frame for frame, corners in found.items() if corners is not None]
    hands = motion.base_from_ee[frames].astype(float)
    carriers = np.linalg.inv(hands) if source.mounts[camera] == "wrist" else hands
    intrinsics = source.columns[keys.intrinsics(camera)][source.rows(episode).start].astype(float)
    return pose_from_marker(np.array([found[frame] for frame in frames]), carriers, intrinsics, side)
