"""A real camera's lens, mount and pose, and the one way in which they are applied to its frames."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from anyview.cameras.calibration import Estimate
from anyview.cameras.depth_edges import edge_agreement
from anyview.cameras.lens import Lens, align_depth
from anyview.episode import keys
from anyview.episode.episode import Footage, Mount
from anyview.episode.motion import Motion
from anyview.episode.units import METRES_IN
from anyview.errors import AnyviewError
from anyview.robots.model import Robot

log = logging.getLogger(__name__)

MILLIMETRE = METRES_IN["mm"]
_IN_RANGE = 0.07, 20.0  # Metres. The D405, which sees nearest, begins at 7 cm.


@dataclass(frozen=True, eq=False)
class CameraCalibration:
    """One camera's lens, mount and candidate poses, from calibration files, from its device or from a fit."""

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

    @classmethod
    def from_estimate(cls, estimate: Estimate, mount: Mount) -> CameraCalibration:
        return cls(estimate.lens, {} if estimate.pose is None else {"as fitted": estimate.pose}, mount)

    @property
    def pose(self) -> np.ndarray | None:
        """holder_from_camera, unless there is none or several are still possible."""
        return next(iter(self.poses.values())) if len(self.poses) == 1 else None

    @property
    def changes_pictures(self) -> bool:
        return self.depth_scale != 1 or self.depth_lens is not None or (self.lens is not None and self.lens.distorts)

    def fitted(self, camera: str, rgb: np.ndarray, depth: np.ndarray | None) -> CameraCalibration:
        """Fit the lenses to pictures like these. Their depth's size, or else its edges, tell if it is aligned."""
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
        if same_size and edge_agreement(*aligned.rectify(rgb, depth)) >= edge_agreement(*apart.rectify(rgb, depth)):
            log.info("Camera %r: by its edges, the depth is aligned to the colour already.", camera)
            return aligned
        known = (
            "" if self.colour_from_depth is not None else " The file has no depth_to_color, so the lenses count as one."
        )
        log.info("Camera %r: the depth is the depth sensor's own, and is moved onto the colour.%s", camera, known)
        return apart

    def in_frames_of(self, camera: str, robot: Robot | None, motion: Motion) -> CameraCalibration:
        """Move poses that a file gives in a link of the robot into the frame of its base, or of its end effector."""
        if robot is None or motion.joint_positions is None or self.parent is None:
            return self
        if self.parent not in (links := robot.base_from_links(motion.joint_positions[0])):
            return self
        holder_from_parent = links[self.parent]
        if self.mount == "wrist":
            hands = motion.take([0]).carrying(camera, robot).base_from_ee
            own = robot.each_arm()[robot.arm_carrying(camera)].end_effector
            holder_from_parent = np.linalg.inv(links[own] if hands is None else hands[0]) @ holder_from_parent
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

    def apply(self, footage: Footage, hands: np.ndarray | None = None) -> Footage:
        """Return frames as a pinhole camera's, with this one's intrinsics and pose where it has them.

        `hands` are the (t 4 4) poses of the hand that carries a wrist camera.
        """
        (rgb, depth), count = self.rectify(footage.rgb, footage.depth), len(footage.rgb)
        intrinsics = footage.intrinsics if self.lens is None else np.tile(self.lens.intrinsics, (count, 1, 1))
        poses = footage.base_from_camera
        if self.pose is not None:
            poses = np.tile(self.pose, (count, 1, 1)) if hands is None else hands @ self.pose
        return Footage(rgb, depth, intrinsics, poses, footage.mount)

    def apply_live(self, observation: Mapping[str, Any], camera: str, hand: np.ndarray | None) -> dict[str, Any]:
        """Do what `apply` does to one observation, and return the entries that change."""
        depth = observation.get(keys.depth(camera))
        frame = Footage(observation[keys.rgb(camera)][None], None if depth is None else depth[None])
        ready = self.apply(frame, None if hand is None else hand[None])
        numbers = {keys.intrinsics(camera): ready.intrinsics, keys.extrinsics(camera): ready.base_from_camera}
        pictures = {keys.rgb(camera): ready.rgb, keys.depth(camera): ready.depth}
        changed = {key: x[0].astype(np.float32) for key, x in numbers.items() if x is not None}
        return changed | {key: x[0] for key, x in pictures.items() if x is not None}

    def rectify(self, rgb: np.ndarray, depth: np.ndarray | None, colour: bool = True) -> tuple[np.ndarray, ...]:
        """Undistort (t h w 3) colour, unless `colour` is off, and put (t h w) depth on its grid in true metres."""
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
