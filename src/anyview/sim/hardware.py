"""The faults of a cheap rig, which its lab's number seeds, and the truth that a benchmark scores against."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from anyview.robots.panda import ARM_JOINTS
from anyview.sim.lens import unfolded
from anyview.sim.rig import SimCamera

BACKLASH = np.radians(0.5)
_MOST_OFFSET = np.radians(5)
LATENCY = (1, 3)
_FIELD_OF_VIEW = (45.0, 75.0)
_K1 = (-0.3, 0.0)
_JOINTS, _CAMERA = 3, 4  # Keep these draws apart from a lab's others.


@dataclass(frozen=True, eq=False)
class CameraTruth:
    base_from_camera: np.ndarray
    intrinsics: np.ndarray
    distortion: np.ndarray
    """OpenCV's five coefficients, of the pictures as they are given."""
    latency: int
    """Frames by which the pictures are late."""


@dataclass(frozen=True, eq=False)
class RigTruth:
    """What a calibration should find. It is for scoring, and is in no observation or dataset."""

    cameras: dict[str, CameraTruth]
    joint_offsets: np.ndarray
    """For each joint, what to add to its reading to get its true position, backlash aside."""
    joint_positions: np.ndarray
    base_from_ee: np.ndarray
    """Where the arm truly is now, backlash included. The end effector is between the fingertips."""


def joint_offsets(lab: int) -> np.ndarray:
    """The errors of the arm's joint zeros, in radians."""
    return np.random.default_rng([lab, _JOINTS]).uniform(-_MOST_OFFSET, _MOST_OFFSET, ARM_JOINTS)


def with_play(motors: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where links end up once their motors have moved, and how far each motor is then ahead of its link."""
    slack = np.clip(motors - links, -BACKLASH / 2, BACKLASH / 2)
    return motors - slack, slack


def recalibration(degrees: float, joints: int, rng: np.random.Generator) -> np.ndarray:
    """Return how the joints' zeros change when the motors are calibrated again, in radians."""
    return np.radians(rng.uniform(-degrees, degrees, joints))


def cheap_camera(camera: SimCamera, lab: int, rectified: bool) -> SimCamera:
    """The lab's own model of this camera, whose view is never narrower than the one that the task needs.

    A `rectified` one has had its distortion undone, so that its intrinsics alone are true of its pictures.
    """
    assert camera.field_of_view is not None
    rng = np.random.default_rng([lab, zlib.crc32(camera.name.encode()), _CAMERA])
    field_of_view = rng.uniform(*np.maximum(_FIELD_OF_VIEW, camera.field_of_view))
    camera = replace(camera, field_of_view=field_of_view, latency=int(rng.integers(*LATENCY, endpoint=True)))
    return camera if rectified else replace(camera, distortion=unfolded(camera, rng.uniform(*_K1)))
