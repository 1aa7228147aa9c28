"""The names that a frame's parts go by, alike in datasets, simulators and policies."""

from collections.abc import Iterable

ACTION = "action"
ACTION_IS_PAD = "action_is_pad"
STATE = "observation.state"
EE_POSE = "observation.ee_pose"
EE_POSES = "observation.ee_poses"  # Every arm's, where there are several.
JOINT_POSITIONS = "observation.joint_positions"
JOINT_ORIGINS = "observation.joint_origins"
TASK = "task"
TASK_INDEX = "task_index"
GRASP_POINT = "grasp_point"  # A training label, never stored.
DRAWS = "draws"  # In training, the random numbers of each sample's augmentation.

MOTION = EE_POSE, JOINT_POSITIONS, JOINT_ORIGINS, EE_POSES
"""The keys of a `Motion`'s fields, in their order."""

_IMAGES = "observation.images."
DEPTH_SUFFIX = "_depth"


def rgb(camera: str) -> str:
    return _IMAGES + camera


def depth(camera: str) -> str:
    return _IMAGES + camera + DEPTH_SUFFIX


def intrinsics(camera: str) -> str:
    return f"observation.intrinsics.{camera}"


def extrinsics(camera: str) -> str:
    """The key of base_from_camera."""
    return f"observation.extrinsics.{camera}"


def joints_seen(camera: str) -> str:
    """The key of the joint positions as a camera's late picture shows them. It is never stored."""
    return f"joints_seen.{camera}"


def raw(camera: str) -> str:
    """The key of a camera's picture before it was undistorted. It is never stored."""
    return f"raw.{camera}"


def cameras_in(keys: Iterable[str]) -> list[str]:
    """The names of the cameras whose colour images are among `keys`."""
    return [key.removeprefix(_IMAGES) for key in keys if key.startswith(_IMAGES) and not key.endswith(DEPTH_SUFFIX)]
