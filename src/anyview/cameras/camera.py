"""The calibration files that a user gives for a source's cameras."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from anyview.cameras.calibration import JointOffsets
from anyview.cameras.depth_edges import edge_agreement
from anyview.cameras.formats.entry import Entry
from anyview.cameras.formats.read import read_calibration
from anyview.cameras.lens import Lens, align_depth
from anyview.cameras.settings import SourceSettings
from anyview.episode.episode import Mount
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError, require_choice
from anyview.robots.model import Robot

log = logging.getLogger(__name__)

MILLIMETRE = 0.001
_IN_RANGE = 0.07, 20.0  # Metres. The D405, which sees nearest, begins at 7 cm.


@dataclass(frozen=True, eq=False)
class Given:
    """For one camera."""

    lens: Lens | None = None
    poses: dict[str, np.ndarray] = field(default_factory=dict)
    """Each holder_from_camera that the file may mean. If there are several, the data must decide."""
    mount: Mount | None = None
    depth_lens: Lens | None = None
    """Where the depth is not on the colour grid."""
    colour_from_depth: np.ndarray | None = None
    joint_offsets: dict[str, tuple[float, float]] = field(default_factory=dict)
    depth_scale: float = 1.0
    parent: str | None = None
    """The link in whose frame the poses are, until `in_frames_of` has moved them to the base's or the hand's."""
    depth_unit: float | None = None
    """The metres in a count of the sensor's depth, until `fitted` has made it a part of `depth_scale`."""

    @property
    def changes_pictures(self) -> bool:
        return self.depth_scale != 1 or self.depth_lens is not None or (self.lens is not None and self.lens.distorts)

    def fitted(self, camera: str, rgb: np.ndarray, depth: np.ndarray | None) -> Given:
        """For pictures like these. Whether their depth is aligned already is told by its size, or else its edges."""
        if self.depth_unit is not None and depth is not None:
            scale = self.depth_scale * self._stored_over_true(camera, depth)
            return replace(self, depth_scale=scale, depth_unit=None).fitted(camera, rgb, depth)
        if self.lens is None:
            return self
        aligned = replace(self, lens=self.lens.at_size(rgb.shape[1:3]), depth_lens=None)
        if depth is None or self.depth_lens is None:
            return aligned
        same_size = depth.shape[1:] == rgb.shape[1:3]
        try:
            apart = replace(aligned, depth_lens=self.depth_lens.at_size(depth.shape[1:3]))
        except AnyviewError:
            if same_size:
                return aligned
            raise
        if same_size and edge_agreement(*aligned.pinhole(rgb, depth)) >= edge_agreement(*apart.pinhole(rgb, depth)):
            log.info("Camera %r: by its edges, the depth is aligned to the colour already.", camera)
            return aligned
        known = (
            "" if self.colour_from_depth is not None else " The file has no depth_to_color, so the lenses count as one."
        )
        log.info("Camera %r: the depth is the depth sensor's own, and is moved onto the colour.%s", camera, known)
        return apart

    def in_frames_of(self, robot: Robot | None, motion: Motion) -> Given:
        """Move poses that a file gives in a link of the robot into the frame of its base, or of its end effector."""
        if robot is None or motion.joint_positions is None or self.parent is None:
            return self
        if self.parent not in (links := robot.base_from_links(motion.joint_positions[0])):
            return self
        hand = links[robot.end_effector] if motion.base_from_ee is None else motion.base_from_ee[0]
        holder_from_parent = np.linalg.inv(hand if self.mount == "wrist" else np.eye(4)) @ links[self.parent]
        return replace(self, poses={name: holder_from_parent @ x for name, x in self.poses.items()}, parent=None)

    def _stored_over_true(self, camera: str, depth: np.ndarray) -> float:
        """LeRobot takes a sensor's counts for millimetres. `depth` is such metres, unless it was converted before."""
        assert self.depth_unit is not None
        if (ratio := MILLIMETRE / self.depth_unit) == 1:
            return 1.0
        valid = depth[np.isfinite(depth) & (depth > 0)]
        if len(valid) and not _IN_RANGE[0] < np.median(valid) / ratio < _IN_RANGE[1]:
            log.info(
                "Camera %r: the depth is in metres already, since no sensor sees what its unit would give.", camera
            )
            return 1.0
        log.info("Camera %r: the depth is counts of %g m that were stored as millimetres.", camera, self.depth_unit)
        return ratio

    def pinhole(self, rgb: np.ndarray, depth: np.ndarray | None, colour: bool = True) -> tuple[np.ndarray, ...]:
        if depth is not None and self.depth_scale != 1:
            depth = depth / self.depth_scale
        if self.lens is None:
            return rgb, depth  # type: ignore[return-value]
        if depth is not None and self.depth_lens is not None:
            between = np.eye(4) if self.colour_from_depth is None else self.colour_from_depth
            depth = align_depth(self.depth_lens.undistort(depth), self.depth_lens.intrinsics, between, self.lens)
        elif depth is not None:
            depth = self.lens.undistort(depth)
        return self.lens.undistort(rgb) if colour else rgb, depth  # type: ignore[return-value]


def read_given(settings: SourceSettings, cameras: list[str], in_metres: bool = False) -> dict[str, Given]:
    """Read the files of each camera. With `in_metres`, the depth is known not to be a sensor's raw counts."""
    given: dict[str, Given] = {}
    for text in settings.calibration:
        camera, _, rest = text.partition("=") if text.partition("=")[0] in cameras else ("", "", text)
        file, _, name = (rest, "", "") if Path(rest).exists() else rest.partition("#")
        entries = read_calibration(Path(file))
        named = [x for x in cameras if any(entry.name == x for entry in entries)]
        if not camera and not named and len(cameras) > 1:
            raise AnyviewError(f"Say which camera {file} is for, as CAMERA={file}. There are: {', '.join(cameras)}.")
        for target in [camera] if camera else named or cameras:
            for entry in _choose(entries, name or (target if target in named else ""), file):
                given[target] = _with_entry(given.get(target, Given()), entry, settings)
    return {name: replace(own, depth_unit=None) for name, own in given.items()} if in_metres else given


def mounts_with(mounts: Mapping[str, Mount], given: Mapping[str, Given], settings: SourceSettings) -> dict[str, Mount]:
    """A source's mounts, with the cameras that --wrist or a file puts on the wrist."""
    for name in settings.wrist:
        require_choice("camera", name, mounts)
    wrists = {*settings.wrist, *(name for name, own in given.items() if own.mount == "wrist")}
    return {name: "wrist" if name in wrists else mount for name, mount in mounts.items()}


def offsets_with(given: Mapping[str, Given], robot: Robot | None) -> JointOffsets | None:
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


def _choose(entries: list[Entry], name: str, file: str) -> list[Entry]:
    """One camera's entry, or its colour stream's and its depth stream's."""
    own = [entry for entry in entries if not name or name in (entry.name, entry.name.rpartition("/")[0])]
    if len([entry for entry in own if not _is_depth(entry)]) != 1 or len(own) > 2:
        names = ", ".join(entry.name for entry in entries[:12])
        raise AnyviewError(f"Name one camera of {file}, as {file}#ENTRY. It has: {names}.")
    return own


def _is_depth(entry: Entry) -> bool:
    return entry.lens is not None and "depth" in entry.name.rpartition("/")[2].lower()


def _with_entry(given: Given, entry: Entry, settings: SourceSettings) -> Given:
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
