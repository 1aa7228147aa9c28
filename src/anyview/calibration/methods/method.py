"""What a calibration method is, and what it sees of a source."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Protocol

import numpy as np

from anyview.cameras.calibration import Calibration, Group, JointOffsets
from anyview.cameras.lens import Lens
from anyview.episode import keys
from anyview.episode.episode import Mount
from anyview.geometry.poses import is_pose
from anyview.importers.source import Source

Shot = tuple[str, int]
"""A camera and an episode."""


class Input(Enum):
    """What a method may need. Each value tells the user how to supply it."""

    INTRINSICS = "It has no intrinsics. Give them with --calibration; `anyview lens` measures them."
    DEPTH = "It has no depth. Record the printed marker and pass --marker, or give --calibration."
    HAND_POSE = f"The hand's pose is not known. The source needs {keys.EE_POSE}, or --robot."
    MODEL = "Calibration from colour needs the joints and the robot's shapes. Name the robot with --robot."


class Method(Protocol):
    """One way to find cameras."""

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """The kinds of camera that it takes."""

    def lacks(self, recording: Source, camera: str) -> list[Input]:
        """What it would need for this camera that the recording does not have."""

    def solve(
        self, recording: Source, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        """Calibrate these cameras together, since they see one robot.

        `offsets` are the zeros that an earlier method has settled, if any. They are to be used, not fitted again.
        """


def missing(recording: Source, camera: str, *inputs: Input) -> list[Input]:
    """Return those of `inputs` that the recording does not have for this camera."""
    robot, motion = recording.robot, recording.whole_motion
    has = {
        Input.INTRINSICS: keys.intrinsics(camera) in recording.columns,
        Input.DEPTH: recording.has_depth(camera),
        Input.HAND_POSE: motion.base_from_ee is not None,
        Input.MODEL: robot is not None and motion.joint_positions is not None and any(x.shapes for x in robot.links),
    }
    return [x for x in inputs if not has[x]]


def stored_pose(recording: Source, shot: Shot) -> np.ndarray | None:
    """Return the stored pose, if it is one and the same all through the episode and has intrinsics to go with it."""
    (camera, episode), columns = shot, recording.columns
    if keys.extrinsics(camera) not in columns or keys.intrinsics(camera) not in columns:
        return None
    poses = columns[keys.extrinsics(camera)][recording.rows(episode)].astype(float)
    steady = np.isfinite(poses).all() and np.ptp(poses, axis=0).max() < 1e-3
    return poses[0] if steady and is_pose(poses[0]) and poses[0, :3, 3].any() else None


def stored_poses(recording: Source, shot: Shot) -> list[np.ndarray]:
    """Return the poses worth trying before a search: the shot's stored one, and then the other fixed cameras'."""
    others = (x for x, mount in recording.mounts.items() if x != shot[0] and mount == "static")
    return [pose for x in (shot[0], *others) if (pose := stored_pose(recording, (x, shot[1]))) is not None]


def lens_of(source: Source, camera: str, group: Group) -> Lens | None:
    """Return a group's fitted lens, or else its first frame's intrinsics, with any distortion that the user gave."""
    lens, intrinsics = group.estimate.lens, source.column(keys.intrinsics(camera), group.segments[0].episode)
    if lens is None and intrinsics is not None:
        lens = Lens(intrinsics[group.segments[0].frames.start].astype(float), source.size(camera))
    given = source.given[camera].lens if camera in source.given else None
    return lens if given is None or lens is None else replace(given, intrinsics=lens.intrinsics)
