"""Refuse calibration and depth that no real camera could have. Each message names the camera."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from anyview.errors import AnyviewError

Locate = Callable[[int], str]
"""Says where an array's row came from, as in " in episode 3"."""

_FIELD_OF_VIEW = (1.0, 170.0)  # Degrees.
_FARTHEST = 20.0  # Metres from the robot's base.
_USUAL_DEPTH = (0.008, 6.5)  # Metres.
_TOLERANCE = 2e-2  # Passes a rotation typed with two or three decimals.
_DEPTH_SAMPLE = 20_000


class CameraError(AnyviewError):
    """Numbers that no real camera could have. `cause` says so without the camera's name."""

    def __init__(self, camera: str, cause: str) -> None:
        super().__init__(f"Camera {camera!r}: {cause}")
        self.camera, self.cause = camera, cause

    def __reduce__(self) -> tuple[object, ...]:
        return CameraError, (self.camera, self.cause)


@contextmanager
def _of_camera(camera: str) -> Iterator[None]:
    try:
        yield
    except AnyviewError as error:
        raise CameraError(camera, str(error)) from None


def _nowhere(row: int) -> str:
    return ""


def require_intrinsics(camera: str, intrinsics: np.ndarray, size: tuple[int, int], locate: Locate = _nowhere) -> None:
    """Refuse (n 3 3) intrinsics that cannot be those of images of this `size`, (height, width)."""
    with _of_camera(camera):
        _require_pinhole("the intrinsics", intrinsics, size, locate)


def _require_pinhole(what: str, intrinsics: np.ndarray, size: tuple[int, int], locate: Locate) -> None:
    _require_filled(what, intrinsics, 3, locate)
    refuse = _refuser(what, intrinsics, locate)
    lower = intrinsics[:, [1, 2, 2, 2], [0, 0, 1, 2]]
    refuse(np.abs(lower - [0, 0, 0, 1]).max(1) > 1e-6, "are not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]. Transposed?")
    extent = np.array(size[::-1])
    field = np.degrees(2 * np.arctan2(extent / 2, np.abs(intrinsics[:, [0, 1], [0, 1]])))
    refuse(
        ((field < _FIELD_OF_VIEW[0]) | (field > _FIELD_OF_VIEW[1])).any(1),
        f"give a field of view outside {_FIELD_OF_VIEW[0]:.0f}° to {_FIELD_OF_VIEW[1]:.0f}°. Give fx and fy in pixels.",
    )
    centre = intrinsics[:, :2, 2]
    refuse(
        ((centre <= 0) | (centre >= extent - 1)).any(1),
        f"put the principal point outside the image, which is {size[1]} wide and {size[0]} high. "
        "If the images were resized, scale the intrinsics with them.",
    )


def require_camera_poses(camera: str, base_from_camera: np.ndarray, locate: Locate = _nowhere) -> None:
    """Refuse (n 4 4) poses that no camera can have."""
    what = "the values of base_from_camera"
    with _of_camera(camera):
        require_poses(what, base_from_camera, locate)
        _refuser(what, base_from_camera, locate)(
            (base_from_camera == np.eye(4)).all((1, 2)),
            "are the identity, which puts the camera inside the robot's base. That is a placeholder; store the real "
            "pose.",
        )


def require_poses(what: str, poses: np.ndarray, locate: Locate = _nowhere) -> None:
    """Refuse (n 4 4) matrices that are no rigid transforms in metres. `what` is the message's plural subject."""
    _require_filled(what, poses, 4, locate)
    refuse = _refuser(what, poses, locate)
    refuse(np.abs(poses[:, 3] - [0, 0, 0, 1]).max(1) > 1e-6, "do not end in the row [0, 0, 0, 1]. Transposed?")
    rotation = poses[:, :3, :3]
    refuse(
        np.abs(rotation @ rotation.swapaxes(1, 2) - np.eye(3)).max((1, 2)) > _TOLERANCE,
        "do not hold a rotation in the upper left. Was a quaternion left unnormalised, or the matrix scaled?",
    )
    refuse(np.linalg.det(rotation) < 0, "are mirrored, with one axis flipped. Use right-handed axes.")
    refuse(
        np.linalg.norm(poses[:, :3, 3], axis=1) > _FARTHEST,
        f"lie over {_FARTHEST:.0f} m from the robot's base, which looks like millimetres or centimetres. Use metres.",
    )


def require_metres(camera: str, depth: np.ndarray, where: str = "") -> None:
    """Refuse depth, of any shape, that cannot be in metres."""
    sample = depth.ravel()[:: max(1, depth.size // _DEPTH_SAMPLE) | 1]
    sample = sample[np.isfinite(sample) & (sample > 0)]
    if len(sample) == 0:
        return
    low, median, high = np.quantile(sample, [0.25, 0.5, 0.75])
    if low > _USUAL_DEPTH[1] or high < _USUAL_DEPTH[0]:
        likely = (
            "millimetres, or another small unit, taken for metres" if median > 1 else "metres taken for millimetres"
        )
        raise CameraError(
            camera,
            f"the median depth{where} is {median:.3g} m, which looks like {likely}. Floats must be "
            'metres and integers millimetres; in a dataset, correct "depth_unit" in meta/info.json. '
            'LeRobotDataset gives metres only with depth_output_unit="m".',
        )


def _require_filled(what: str, matrices: np.ndarray, side: int, locate: Locate) -> None:
    if matrices.shape[1:] != (side, side):
        raise AnyviewError(f"{what} have shape {matrices.shape[1:]}. Store a {side}×{side} matrix for each frame.")
    _refuser(what, matrices, locate)(
        ~np.isfinite(matrices).all((1, 2)) | ~matrices.any((1, 2)), "are missing: all zero, NaN or infinite."
    )


def _refuser(what: str, matrices: np.ndarray, locate: Locate) -> Callable[[np.ndarray, str], None]:
    def refuse(bad: np.ndarray, complaint: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise AnyviewError(
                f"{what}{locate(row)} {complaint} Found {matrices[row].astype(float).round(4).tolist()}."
            )

    return refuse
