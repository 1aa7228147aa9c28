"""Where the robot stood in some frames under a correction, and how that changes with each of its terms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from anyview.episode.corrections import at_times, hand_link, with_offsets
from anyview.episode.motion import Motion
from anyview.episode.sampling import evenly
from anyview.robots.model import Link, Robot

_STEP = 1e-3  # Radians or frames, for derivatives.
_FRAMES_TO_FIND_HAND = 200
_PLAY = np.radians(0.25)  # How far a cheap joint may stand from its reading in any one frame.


@dataclass(frozen=True)
class Correction:
    """The terms as one camera sees them. `Calibration` says what each means."""

    offsets: tuple[float, ...] = ()
    latency: float = 0.0
    depth_scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Kinematics:
    recorded: Motion
    """Of every frame."""
    robot: Robot | None
    bounds: np.ndarray
    """Each episode's first row, and the number of rows."""
    timed: bool
    """Whether the frames follow each other in time, as stills do not."""

    @property
    def joints(self) -> list[Link]:
        return [] if self.robot is None or self.recorded.joint_positions is None else self.robot.joints

    def arm(self) -> list[int]:
        """Return the numbers of the joints that turn a hand, arm after arm and from the base outwards."""
        if self.robot is None or not self.joints:
            return []
        if self.robot.arms:
            return [joint for own in self.robot.arm_joints() for joint in own]
        names = [link.name for link in self.robot.chain()]
        if self.recorded.base_from_ee is not None:
            sample = self.recorded.take(evenly(len(self.recorded), _FRAMES_TO_FIND_HAND))
            names = names[: names.index(hand_link(sample, self.robot)) + 1]
        return [i for i, joint in enumerate(self.joints) if joint.name in names and joint.joint == "revolute"]

    def azimuths(self) -> list[int]:
        """Return those of the arms' joints whose zeros pass for a turn of a fixed camera, or of a placed base."""
        return self.robot.azimuth_joints() if self.robot is not None and self.robot.arms else self.arm()[:1]

    def motion(self, rows: np.ndarray, correction: Correction) -> Motion:
        """The robot as the pictures in these rows show it."""
        return self._motion(rows, np.array(correction.offsets), correction.latency)

    def rates(self, rows: np.ndarray, correction: Correction, place: Callable[[Motion], np.ndarray]) -> np.ndarray:
        """The derivatives of the (t *b 4 4) poses that `place` gives, by each joint's offset and then the latency."""
        steps = _STEP * np.eye(len(self.joints) + 1)
        terms = np.append(correction.offsets, correction.latency) + np.concatenate([steps, -steps])
        terms = terms.repeat(len(rows), axis=0)
        poses = place(self._motion(np.tile(rows, 2 * len(steps)), terms[:, :-1], terms[:, -1]))
        after, before = poses.reshape(2, len(steps), len(rows), *poses.shape[1:])
        return (after - before) / (2 * _STEP)

    def play(self, jacobian: np.ndarray, frames: np.ndarray, count: int) -> sparse.csr_array:
        """How the play of each joint in each of `count` frames moves some residuals, (n count×joints).

        `jacobian` is (n joints), and `frames` says which frame each residual is from.
        """
        residuals, joints = np.indices(jacobian.shape)
        values = jacobian * [_PLAY * (joint.joint == "revolute") for joint in self.joints]
        places = residuals.ravel(), (frames[:, None] * len(self.joints) + joints).ravel()
        return sparse.csr_array((values.ravel(), places), (len(jacobian), count * len(self.joints)))

    def _motion(self, rows: np.ndarray, offsets: np.ndarray, latency: np.ndarray | float) -> Motion:
        following = np.searchsorted(self.bounds, rows, side="right")
        times = np.clip(rows - latency * self.timed, self.bounds[following - 1], self.bounds[following] - 1)
        return with_offsets(at_times(self.recorded, times), self.robot, offsets)
