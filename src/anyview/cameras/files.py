"""Read the calibration files that a user gives for a source's cameras."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from anyview.cameras.calibration import JointOffsets
from anyview.cameras.camera import CameraCalibration
from anyview.cameras.formats.entry import FileEntry
from anyview.cameras.formats.read import read_calibration
from anyview.cameras.lens import Lens
from anyview.cameras.settings import SourceSettings
from anyview.episode.episode import Mount
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError, require_choice
from anyview.robots.model import Robot

log = logging.getLogger(__name__)


def read_cameras(settings: SourceSettings, cameras: list[str], in_metres: bool = False) -> dict[str, CameraCalibration]:
    """Read the files of each camera. With `in_metres`, the depth is known not to be a sensor's raw counts."""
    given: dict[str, CameraCalibration] = {}
    for text in settings.calibration:
        camera, _, rest = text.partition("=") if text.partition("=")[0] in cameras else ("", "", text)
        file, _, name = (rest, "", "") if Path(rest).exists() else rest.partition("#")
        entries = read_calibration(Path(file))
        named = [x for x in cameras if any(entry.name == x for entry in entries)]
        if not camera and not named and len(cameras) > 1:
            raise AnyviewError(f"Say which camera {file} is for, as CAMERA={file}. There are: {', '.join(cameras)}.")
        for target in [camera] if camera else named or cameras:
            for entry in _choose(entries, name or (target if target in named else ""), file):
                given[target] = _with_entry(given.get(target, CameraCalibration()), entry, settings)
    return {name: replace(own, depth_unit=None) for name, own in given.items()} if in_metres else given


def mounts_with(
    mounts: Mapping[str, Mount], given: Mapping[str, CameraCalibration], settings: SourceSettings
) -> dict[str, Mount]:
    """A source's mounts, with the cameras that --wrist or a file puts on the wrist."""
    for name in settings.wrist:
        require_choice("camera", name, mounts)
    wrists = {*settings.wrist, *(name for name, own in given.items() if own.mount == "wrist")}
    return {name: "wrist" if name in wrists else mount for name, mount in mounts.items()}


def offsets_with(given: Mapping[str, CameraCalibration], robot: Robot | None) -> JointOffsets | None:
    """The joint zeros that the files' poses were fitted with, for a source whose joints are `robot`'s."""
    fitted = [own.joint_offsets for own in given.values() if own.joint_offsets]
    if not fitted:
        return None
    if len({tuple((name, value) for name, (value, _) in own.items()) for own in fitted}) > 1:
        raise AnyviewError("The files' poses were fitted with different joint zeros. Calibrate the cameras together.")
    names = [] if robot is None else [joint.joint_name for joint in robot.joints]
    if not fitted[0].keys() <= set(names):
        raise AnyviewError(
            f"The file's pose holds only with its offsets of the joints {', '.join(fitted[0])}. "
            "Give the --robot that it was calibrated with."
        )
    return JointOffsets(*np.transpose([fitted[0].get(name, (0.0, np.nan)) for name in names]))


def _choose(entries: list[FileEntry], name: str, file: str) -> list[FileEntry]:
    """One camera's entry, or its colour stream's and its depth stream's."""
    own = [entry for entry in entries if not name or name in (entry.name, entry.name.rpartition("/")[0])]
    if len([entry for entry in own if not _is_depth(entry)]) != 1 or len(own) > 2:
        names = ", ".join(entry.name for entry in entries[:12])
        raise AnyviewError(f"Name one camera of {file}, as {file}#ENTRY. It has: {names}.")
    return own


def _is_depth(entry: FileEntry) -> bool:
    return entry.lens is not None and "depth" in entry.name.rpartition("/")[2].lower()


def _with_entry(given: CameraCalibration, entry: FileEntry, settings: SourceSettings) -> CameraCalibration:
    for note in entry.notes:
        log.info("%s", note)
    lens, given = entry.lens, replace(given, depth_unit=entry.depth_unit or given.depth_unit)
    if lens is not None and settings.rectified and (lens.distorts or entry.rectified is not None):
        if entry.rectified is None:
            raise AnyviewError(f"The file has no intrinsics for camera {entry.name!r} once it is rectified.")
        lens = Lens(entry.rectified, lens.size)
    if _is_depth(entry):
        return replace(given, depth_lens=lens, colour_from_depth=entry.colour_from_depth)
    if entry.stored is not None:
        entry.require_settled(settings, ("mount",))
        given = replace(given, poses=entry.readings(settings), mount=entry.settled("mount", settings))
        given = replace(given, joint_offsets=entry.joint_offsets, depth_scale=entry.depth_scale, parent=entry.parent)
    return replace(given, lens=lens or given.lens)


def settled_files(settings: SourceSettings, cameras: list[str]) -> dict[str, CameraCalibration]:
    """Read calibration files for a live robot.

    With no recording to decide between a file's readings, it must have only one.
    """
    given = read_cameras(settings, cameras)
    for name, file in given.items():
        if len(file.poses) > 1:
            raise AnyviewError(
                f"The pose in the file of camera {name!r} is ambiguous. Add one of: {'; '.join(file.poses)}."
            )
    return given


def in_robots_frames(
    files: Mapping[str, CameraCalibration], robot: Robot | None, hand: str | None = None
) -> dict[str, CameraCalibration]:
    """A hand-eye file names its own link, which need not be the end effector. `hand` goes before the robot's own."""
    if robot is None:
        return dict(files)
    joints = np.zeros((1, len(robot.joints)))
    held = robot.base_from_links(joints).get(hand or "")
    return {name: x.in_frames_of(name, robot, Motion(held, joints)) for name, x in files.items()}
