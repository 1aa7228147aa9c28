"""What calibration finds: the robot's joint zeros, and each camera's mount, latency and poses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from anyview.cameras.failures import Failure
from anyview.cameras.lens import Lens
from anyview.episode.corrections import delayed, with_offsets
from anyview.episode.episode import Mount
from anyview.episode.motion import Motion
from anyview.robots.joint_map import JointMap
from anyview.robots.model import Robot

CLEARLY = 3.0
"""How many standard errors a term must be from its ideal value to be called off."""


@dataclass(frozen=True)
class Measured:
    value: float
    std: float


@dataclass(frozen=True, eq=False)
class JointOffsets:
    """What to add to the recorded positions of `robot.joints` to get the true ones: radians, or metres."""

    values: np.ndarray
    std: np.ndarray
    """NaN for a joint that was held at zero, such as the first, whose zero a fixed camera's azimuth hides."""

    @property
    def clearly_off(self) -> np.ndarray:
        """For each joint, whether the data rule out a zero that is right."""
        return np.abs(self.values) > CLEARLY * self.std


@dataclass(eq=False)
class CameraResult:
    mount: Mount
    groups: list[Group]
    """Each pose with its segments. Together they cover every frame; where no pose was found, its reason is given."""
    latency: Measured | None = None
    """In frames: picture t shows the arm as it was recorded at t - latency. None if it was not measured."""
    depth_scale: Measured | None = None
    """The stored depth over the true depth. None if it was not measured."""

    def group_at(self, episode: int, frame: int = 0) -> Group | None:
        """The group whose pose holds in this frame."""
        return next((x for x in self.groups for y in x.segments if y.episode == episode and frame in y.frames), None)

    def undistort(self, episode: int, frames: Sequence[int], pictures: np.ndarray) -> np.ndarray:
        """Undistort the pictures of these frames, each by its own pose's lens if that is trusted."""
        pictures = pictures.copy()
        for picture, frame in zip(pictures, frames, strict=True):
            group = self.group_at(episode, frame)
            if group is not None and group.estimate.trusted and group.estimate.lens is not None:
                picture[:] = group.estimate.lens.undistort(picture[None])[0]
        return pictures

    def untrusted(self) -> list[int]:
        """The episodes that have frames with no trusted pose."""
        return sorted({x.episode for group in self.groups if not group.estimate.trusted for x in group.segments})


@dataclass(eq=False)
class Calibration:
    """The poses are right for the joints once `joint_offsets` are added, and for depth divided by its scale.

    A method fills in the first three fields, and `calibrate_source` the rest and every estimate's lens.
    """

    cameras: dict[str, CameraResult] = field(default_factory=dict)
    joint_offsets: JointOffsets | None = None
    inseparable: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of terms that the data cannot tell apart, in words, such as ("joint1's zero", "front's azimuth")."""
    robot: Robot | None = None
    joint_map: JointMap | None = None
    """From `observation.state` to the joints, without `joint_offsets`. None where the source stores the joints."""
    skipped: dict[str, str] = field(default_factory=dict)
    """For each camera that no method could take, what it lacks."""
    episode_offsets: list[tuple[list[int], JointOffsets]] = field(default_factory=list)
    """Where the zeros change within the recording, each set of episodes with its own. `joint_offsets` are the last
    episode's, which are the arm's as it is now."""

    @property
    def mounts(self) -> dict[str, Mount]:
        return {name: camera.mount for name, camera in self.cameras.items()}

    @property
    def moves_joints(self) -> bool:
        return self.joint_offsets is not None and bool(self.joint_offsets.values.any())

    def is_found(self, camera: str) -> bool:
        """Tell whether any pose of a camera was found."""
        return any(group.estimate.pose is not None for group in self.cameras[camera].groups)

    def true_motion(self, recorded: Motion) -> Motion:
        """The robot's motion with the true joint zeros."""
        return with_offsets(recorded, self.robot, None if self.joint_offsets is None else self.joint_offsets.values)

    def motion_seen(self, camera: str, recorded: Motion) -> Motion:
        """One episode's motion as this camera's pictures show it: with the true zeros, and late."""
        latency, true = self.cameras[camera].latency, self.true_motion(recorded)
        true = (
            true.carrying(camera, self.robot)
            if self.cameras[camera].mount == "wrist" and self.is_found(camera)
            else true
        )
        return delayed(true, 0.0 if latency is None else latency.value)

    def joints_seen(self, camera: str, recorded: np.ndarray) -> np.ndarray:
        """Do what `motion_seen` does to one episode's (t joints) positions."""
        joints = self.motion_seen(camera, Motion(joint_positions=recorded)).joint_positions
        assert joints is not None
        return joints

    def base_from_camera(self, camera: str, episode: int, recorded: Motion) -> np.ndarray:
        """A camera's (t 4 4) poses in an episode whose motion is `recorded`. They are NaN where none is trusted."""
        poses = np.full((len(recorded), 4, 4), np.nan)
        for group in (x for x in self.cameras[camera].groups if x.estimate.trusted):
            for segment in (x for x in group.segments if x.episode == episode):
                poses[segment.frames] = group.estimate.pose
        hands = self.motion_seen(camera, recorded).base_from_ee if self.cameras[camera].mount == "wrist" else None
        return poses if hands is None else hands @ poses

    def groups(self) -> Iterator[tuple[str, Group]]:
        """Every group, after its camera's name."""
        return ((name, group) for name, camera in self.cameras.items() for group in camera.groups)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A camera's pose in what holds it, with the evidence."""

    pose: np.ndarray | None
    failure: Failure | None = None
    """Why it is not trusted."""
    residual: float | None = None
    """The median distance of the matched pixels from where they should be, in metres."""
    uncertainty: tuple[float, float] | None = None
    """Standard errors: metres at the gripper, and degrees."""
    agreement: float | None = None
    """The share of the arm's predicted surface that the depth bears out, of what it can judge."""
    rivalled: bool = False
    """Whether a clearly different pose fits as well."""
    lens: Lens | None = None
    """Of the pictures as they are stored. A method leaves it None if it used the recording's intrinsics."""
    kept: bool = False
    """Whether it is the stored pose, which the arm bears out."""
    cause: str | None = None
    """The failure in words of its own, where the general ones will not do."""

    @property
    def trusted(self) -> bool:
        return self.failure is None

    @property
    def reason(self) -> str | None:
        """Why it is not trusted and what to record instead, for the user."""
        return None if self.failure is None else self.cause or self.failure.value


@dataclass(frozen=True, eq=False)
class Segment:
    """Frames of an episode during which the camera stood still."""

    episode: int
    frames: range
    estimate: Estimate
    whole: bool = True


@dataclass(eq=False)
class Group:
    """Pieces with one pose."""

    estimate: Estimate
    segments: list[Segment]
    basis: str
    """What the estimate was made from."""
