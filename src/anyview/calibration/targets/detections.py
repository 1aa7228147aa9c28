"""A target's poses in a camera's frame, from its corners, by PnP."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from anyview.geometry.placement import rigid
from anyview.geometry.poses import GENERATORS

_LEAST_CORNERS = 4
_LEAST_NOISE = 0.2  # Pixels. Four corners leave too little over to measure their noise by.


@dataclass(frozen=True, eq=False)
class Detections:
    """The frames in which a target was found. Twists turn it about its centre, along the camera's axes."""

    rows: np.ndarray
    """Of the recording."""
    camera_from_target: np.ndarray
    covariance: np.ndarray
    """(t 6 6), of a twist."""
    by_focal: np.ndarray
    """(t 6): the twist by which the pose would change with the logarithm of the focal length."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: slice | np.ndarray) -> Detections:
        return Detections(*(x[chosen] for x in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Detections]) -> Detections:
        return cls(*map(np.concatenate, zip(*(vars(x).values() for x in parts), strict=True)))

    @classmethod
    def from_corners(
        cls, rows: np.ndarray, pixels: np.ndarray, corners: np.ndarray, intrinsics: np.ndarray
    ) -> Detections:
        """Solve PnP on the (t n 2) pinhole `pixels` of a target's (n 3) `corners`.

        NaN marks a corner that was not found.
        """
        rays, corners = (pixels - intrinsics[:2, 2]) / intrinsics.diagonal()[:2], corners - corners.mean(0)
        found = {row: x for row, own in zip(rows, rays, strict=True) if (x := _detect(own, corners)) is not None}
        if not found:
            return cls(np.zeros(0, int), np.zeros((0, 4, 4)), np.zeros((0, 6, 6)), np.zeros((0, 6)))
        poses, covariances, by_focal, variances = map(np.array, zip(*found.values(), strict=True))
        variances = variances.clip(min=max(np.median(variances), (_LEAST_NOISE / intrinsics[0, 0]) ** 2))
        return cls(np.array(list(found)), poses, covariances * variances[:, None, None], by_focal)


def _detect(rays: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float] | None:
    """One frame's pose, its covariance for unit noise, its twist by the focal length, and the rays' variance."""
    seen = np.isfinite(rays).all(1)
    rays, corners, lens = rays[seen].astype(float), corners[seen].astype(float), (np.eye(3), np.zeros(5))
    if len(rays) < _LEAST_CORNERS or min(np.linalg.matrix_rank(x - x[0], rtol=1e-3) for x in (rays, corners)) < 2:
        return None
    try:
        _, turn, shift = cv2.solvePnP(corners, rays, *lens, flags=cv2.SOLVEPNP_SQPNP)
    except cv2.error:  # The corners are all but one point.
        return None
    turn, shift = cv2.solvePnPRefineVVS(corners, rays, lens[0], lens[1], turn, shift)
    pose = rigid(cv2.Rodrigues(turn)[0], shift.ravel())
    arms = corners @ pose[:3, :3].T
    points, velocities = arms + pose[:3, 3], GENERATORS[:, :3] @ np.c_[arms, np.ones(len(arms))].T
    if not (points[:, 2] > 0).all():
        return None
    ideal = points[:, :2] / points[:, 2:]
    jacobian = ((velocities[:, :2] - ideal.T * velocities[:, 2:]) / points[:, 2]).T.reshape(-1, 6)
    covariance = np.linalg.inv(jacobian.T @ jacobian)
    variance = float(np.square(ideal - rays).sum() / (rays.size - 6))
    return pose, covariance, -covariance @ jacobian.T @ rays.ravel(), variance
