"""A camera as the colour fit holds it: a pose, and terms that do not depend on the picture's resolution."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.cameras.calibration import Estimate
from anyview.cameras.lens import Lens
from anyview.geometry.placement import rigid

_NEAREST = 1e-3  # Metres.
_RADII = np.linspace(0, 4, 400)  # Of rays of unit z: out to 76° from the axis.


class Term(IntEnum):
    """A camera's numbers. Lengths are in picture widths, and all but the focal length are 0 for an ideal camera."""

    FOCAL = 0
    """The logarithm of fx."""
    ASPECT = 1
    """The logarithm of fy / fx."""
    CENTRE_X = 2
    CENTRE_Y = 3
    K1 = 4
    K2 = 5
    """Beyond k1² / 2, which is about what real lenses have, and the least with which the picture never folds."""
    LATENCY = 6
    """In frames."""
    HALO = 7
    """How far a blurred edge seems to lie on its darker side."""


@dataclass(frozen=True, eq=False)
class CameraParameters:
    camera_from_base: np.ndarray
    terms: np.ndarray

    @property
    def base_from_camera(self) -> np.ndarray:
        return np.linalg.inv(self.camera_from_base)

    @property
    def latency(self) -> float:
        return float(self.terms[Term.LATENCY])

    @property
    def radial(self) -> tuple[float, float]:
        """OpenCV's k1 and k2."""
        return self.terms[Term.K1], self.terms[Term.K2] + self.terms[Term.K1] ** 2 / 2

    def pinhole(self, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """(fx, fy) and (cx, cy) for a picture of this (height, width)."""
        focal = size[1] * np.exp(self.terms[Term.FOCAL] + [0, self.terms[Term.ASPECT]])
        return focal, (np.array(size[::-1]) - 1) / 2 + size[1] * self.terms[[Term.CENTRE_X, Term.CENTRE_Y]]

    def lens(self, size: tuple[int, int]) -> Lens:
        (fx, fy), (cx, cy) = self.pinhole(size)
        intrinsics = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        return Lens(intrinsics, size, np.array([*self.radial, 0, 0, 0]), "plumb_bob")

    def project(self, points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """(u z, v z, z) for (n 3) points in the camera's frame. Those outside the picture stay outside it."""
        (focal, centre), (x, y, z) = self.pinhole(size), points.T
        scale = self._scale(np.minimum((x * x + y * y) / np.maximum(z, _NEAREST) ** 2, self._table[0][-1] ** 2))
        return np.stack([focal[0] * scale * x + centre[0] * z, focal[1] * scale * y + centre[1] * z, z], axis=1)

    def rays(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The rays of unit z, (n 3), that land on (n 2) pixels."""
        (focal, centre), (true, distorted) = self.pinhole(size), self._table
        seen = (pixels - centre) / focal
        radius = np.interp(np.linalg.norm(seen, axis=1), distorted, true)
        return np.c_[seen / self._scale(radius**2)[:, None], np.ones(len(seen))]

    def derivatives(
        self, points: np.ndarray, directions: np.ndarray, size: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """How each point's pixel moves along its unit direction: with the point, (n 3), and the lens, (n terms)."""
        (k1, k2), rays = self.radial, points[:, :2] / points[:, 2:]
        squared, along = np.square(rays).sum(1), directions * self.pinhole(size)[0]
        scale, outward = self._scale(squared), (along * rays).sum(1)
        by_ray = along * scale[:, None] + (2 * outward * (k1 + 2 * k2 * squared))[:, None] * rays
        by_term = np.zeros((len(points), len(Term)))
        by_term[:, Term.FOCAL], by_term[:, Term.ASPECT] = outward * scale, along[:, 1] * rays[:, 1] * scale
        by_term[:, [Term.CENTRE_X, Term.CENTRE_Y]] = size[1] * directions
        by_term[:, Term.K1], by_term[:, Term.K2] = outward * squared * (1 + k1 * squared), outward * squared**2
        return np.c_[by_ray, -(by_ray * rays).sum(1)] / points[:, 2:], by_term

    def moved(self, twist: np.ndarray, anchor: np.ndarray) -> CameraParameters:
        """Turn the scene about `anchor`, a point in the camera's frame, and shift it, as `twist_derivatives` says."""
        turn = Rotation.from_rotvec(twist[:3]).as_matrix()
        place = (anchor + anchor[2] * np.append(twist[3:5], 0)) * np.exp(twist[5])
        return replace(self, camera_from_base=rigid(turn, place - turn @ anchor) @ self.camera_from_base)

    def _scale(self, squared_radius: np.ndarray) -> np.ndarray:
        k1, k2 = self.radial
        return 1 + squared_radius * (k1 + k2 * squared_radius)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """True radii and their distorted ones, out to the picture's corners or to where the lens folds."""
        distorted = _RADII * self._scale(_RADII**2)
        useful = (np.diff(distorted, prepend=-1) > 0) & (distorted * np.exp(self.terms[Term.FOCAL]) < 1.2)
        count = max(int(np.cumprod(useful).sum()), 2)
        return _RADII[:count], distorted[:count]


def twist_derivatives(points: np.ndarray, by_point: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """(n 6): by a rotation vector, by the anchor's direction, and by the logarithm of its distance.

    In these terms, the cameras that trade distance for focal length lie on a straight line.
    """
    return np.c_[np.cross(points - anchor, by_point), by_point[:, :2] * anchor[2], by_point @ anchor]


def terms_of(intrinsics: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The terms of a pinhole camera without latency."""
    terms = np.zeros(len(Term))
    terms[[Term.FOCAL, Term.ASPECT]] = np.log([intrinsics[0, 0] / size[1], intrinsics[1, 1] / intrinsics[0, 0]])
    terms[[Term.CENTRE_X, Term.CENTRE_Y]] = (intrinsics[:2, 2] - (np.array(size[::-1]) - 1) / 2) / size[1]
    return terms


def parameters_of(estimate: Estimate, latency: float = 0.0) -> CameraParameters:
    """Turn an estimate that has a pose and a lens back into the fit's numbers."""
    lens = estimate.lens
    assert estimate.pose is not None and lens is not None and lens.size is not None
    terms = terms_of(lens.intrinsics, lens.size)
    k1, k2 = (0.0, 0.0) if lens.distortion is None else lens.distortion[:2]
    terms[[Term.K1, Term.K2, Term.LATENCY]] = k1, k2 - k1**2 / 2, latency
    return CameraParameters(np.linalg.inv(estimate.pose), terms)
