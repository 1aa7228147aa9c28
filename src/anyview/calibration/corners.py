"""Calibrate from a file of a board's detected corners, which has no pictures."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from anyview.calibration.targets.detections import Detections
from anyview.calibration.targets.solve import solve_targets
from anyview.calibration.terms.kinematics import Kinematics
from anyview.cameras.calibration import Calibration
from anyview.cameras.files import mounts_with, offsets_with, read_cameras
from anyview.cameras.lens import Lens
from anyview.cameras.settings import SourceSettings
from anyview.episode.kinematics import completed, holds_together
from anyview.episode.motion import Motion
from anyview.episode.validation import require_poses
from anyview.errors import AnyviewError
from anyview.importers.corners import read_corners
from anyview.robots.model import Robot
from anyview.robots.registry import read_robot

_MOST_RADIANS = 4 * np.pi


def calibrate_corners(path: Path, settings: SourceSettings, robot: Robot | None = None) -> Calibration:
    """Find each camera's poses, and the joints' zeros. The lenses come from the settings' calibration files."""
    captures = read_corners(path)
    robot = robot or (None if settings.robot is None else read_robot(settings.robot))
    if robot is not None and captures.motion.joint_positions is not None:
        robot = robot.moved_by(captures.motion.joint_positions)
    _require_sound(path, captures.motion, robot)
    given, count = read_cameras(settings, list(captures.pixels)), len(captures.motion)
    lenses, detections = dict[str, Lens](), {}
    for camera, pixels in captures.pixels.items():
        if camera not in given or (lens := given[camera].lens) is None:
            raise AnyviewError(f"Camera {camera!r} has no intrinsics. Give them with --calibration {camera}=FILE.")
        ideal, lenses[camera] = lens.pinhole_pixels(pixels.reshape(-1, 2)).reshape(pixels.shape), lens
        detections[camera] = Detections.from_corners(np.arange(count), ideal, captures.board, lens.intrinsics)

    mounts, offsets = mounts_with(dict.fromkeys(lenses, "static"), given, settings), offsets_with(given, robot)
    kinematics = Kinematics(completed(captures.motion, robot), robot, np.array([0, count]), timed=False)
    found = solve_targets(detections, mounts, kinematics, captures.width, offsets)
    for camera, group in found.groups():
        group.estimate = replace(group.estimate, lens=lenses[camera])
    return replace(found, robot=robot, joint_offsets=offsets or found.joint_offsets)


def _require_sound(path: Path, motion: Motion, robot: Robot | None) -> None:
    if motion.base_from_ee is not None:
        require_poses("The values of `base_from_ee`", motion.base_from_ee)
    elif robot is None:
        raise AnyviewError(f"{path} has the joints but not the hand's pose. Name the robot with --robot.")
    if motion.joint_positions is not None and (largest := np.abs(motion.joint_positions).max()) > _MOST_RADIANS:
        raise AnyviewError(f"In {path}, a joint reaches {largest:.4g}. Give `joint_positions` in radians.")
    if not holds_together(motion, robot):
        raise AnyviewError(f"In {path}, `base_from_ee` does not follow the joints, so a unit or their order differs.")
