"""Real cameras as the pinhole that everything else assumes: distortion is undone, and depth is moved onto colour."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from anyview.errors import AnyviewError, require_choice
from anyview.geometry.placement import pixel_rays
from anyview.geometry.raster import splat

# Each model's possible numbers of coefficients, under the names that ROS, Kalibr and RealSense use.
_RADIAL_TANGENTIAL = dict.fromkeys(("plumb_bob", "radtan", "rational_polynomial", "brown_conrady"), (4, 5, 8, 12, 14))
_REALSENSE = dict.fromkeys(("inverse_brown_conrady", "modified_brown_conrady"), (5,))
_FISHEYE = dict.fromkeys(("equidistant", "equi", "fisheye", "kannala_brandt4"), (4, 5))
LENS_FIELDS = ("K", "distortion", "distortion_model", "width", "height")
_MODELS = _RADIAL_TANGENTIAL | _REALSENSE | _FISHEYE
_NEWTON_STEPS = 8
_USUAL_FOCAL = 0.7  # In widths: a view of about 70°.


@dataclass(frozen=True, eq=False)
class Lens:
    intrinsics: np.ndarray
    size: tuple[int, int] | None = None
    """(height, width)."""
    distortion: np.ndarray | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if self.distortion is not None and self.distortion.any():
            require_choice("distortion model", self.model, _MODELS)
            if len(self.distortion) not in (counts := _MODELS[str(self.model)]):
                raise AnyviewError(f"The {self.model} model has {counts[0]} coefficients, not {len(self.distortion)}.")

    @property
    def distorts(self) -> bool:
        return self.distortion is not None and bool(self.distortion.any())

    def describe(self) -> dict[str, Any]:
        height, width = self.size or (None, None)
        distortion = None if self.distortion is None else self.distortion.tolist()
        fields = self.intrinsics.tolist(), distortion, self.model, width, height
        return dict(zip(LENS_FIELDS, fields, strict=True))

    def at_size(self, size: tuple[int, int]) -> Lens:
        """Return the lens for the same picture, resized. Another shape may be a crop or a stretch, so it is refused."""
        return _at_size(self, size)

    def _resized(self, size: tuple[int, int]) -> Lens:
        if self.size is None or self.size == size:
            return replace(self, size=size)
        down, across = np.divide(size, self.size)
        if abs(down / across - 1) > 0.01:
            raise AnyviewError(
                f"The calibration is for images {self.size[1]} wide and {self.size[0]} high, but these are "
                f"{size[1]} by {size[0]}, which may be a crop or a stretch. Give the calibration of this size."
            )
        return replace(self, intrinsics=rescaled(self.intrinsics, self.size, size), size=size)

    def project(self, rays: np.ndarray) -> np.ndarray:
        """The real pixels of (n 2) rays of unit z."""
        assert self.distortion is not None
        if self.model in _FISHEYE:
            return cv2.fisheye.distortPoints(rays[None], self.intrinsics, self.distortion[:4])[0]
        coefficients = self.distortion
        points = np.c_[rays, np.ones(len(rays))]
        if self.model in _REALSENSE:  # librealsense applies the tangential terms to the radially distorted point.
            radial = np.array([*coefficients[:2], 0, 0, coefficients[4]])
            (x, y), squared = _distort(points, np.eye(3), radial).T, (rays**2).sum(1)
            p1, p2 = coefficients[2:4]
            x, y = x + 2 * p1 * x * y + p2 * (squared + 2 * x * x), y + 2 * p2 * x * y + p1 * (squared + 2 * y * y)
            return np.stack([x, y, 1 + 0 * x], axis=1) @ self.intrinsics[:2].T
        return _distort(points, self.intrinsics, coefficients)

    def pinhole_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Where (n 2) real pixels land in the undistorted picture. NaN where the lens's model has no ray for one."""
        if not self.distorts:
            return pixels
        focal, centre = self.intrinsics.diagonal()[:2], self.intrinsics[:2, 2]
        rays = np.nan_to_num((pixels - centre) / focal)
        for _ in range(_NEWTON_STEPS):
            here = self.project(rays)
            slopes = np.stack([self.project(rays + step) - here for step in 1e-6 * np.eye(2)], axis=2) / 1e-6
            rays += (np.linalg.pinv(slopes) @ np.nan_to_num(pixels - here)[..., None])[..., 0].clip(-0.2, 0.2)
        solved = (np.abs(self.project(rays) - pixels).max(1) < 0.01) & (np.linalg.det(slopes) > 0)
        return np.where(solved[:, None], rays * focal + centre, np.nan)

    def largest_shift(self) -> float:
        """How many pixels the distortion moves a point, at most."""
        assert self.size is not None
        return float(
            np.linalg.norm(_sources(self, self.size) - np.indices(self.size)[::-1].transpose(1, 2, 0), axis=2).max()
        )

    def undistort(self, images: np.ndarray) -> np.ndarray:
        """(t h w 3) colour or (t h w) depth, as a pinhole camera of the same intrinsics would have seen it."""
        if not self.distorts:
            return images
        sources = _sources(self, images.shape[1:3])
        method = cv2.INTER_LINEAR if images.ndim == 4 else cv2.INTER_NEAREST
        return np.stack([cv2.remap(image, sources, None, method) for image in images])  # type: ignore[call-overload]


def usual_intrinsics(size: tuple[int, ...]) -> np.ndarray:
    """Return a common webcam's intrinsics, for work in which an error in them matters little."""
    (height, width), focal = size[:2], _USUAL_FOCAL * size[1]
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])


def zoomed(intrinsics: np.ndarray, log_factor: float) -> np.ndarray:
    """Multiply the focal lengths of (*b 3 3) intrinsics by the exponential of `log_factor`."""
    return intrinsics * np.exp(log_factor * np.array([1, 1, 0]))


def rescaled(intrinsics: np.ndarray, old: tuple[int, ...], new: tuple[float, ...]) -> np.ndarray:
    """(*b 3 3) intrinsics, once a picture's (height, width) goes from `old` to `new`."""
    down, across = np.divide(new, old)
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]]) @ intrinsics


def resize(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(h w 3) colour is averaged. (h w) depth takes the nearest pixel, since an average lies between two surfaces."""
    return cv2.resize(
        picture, size[::-1], interpolation=cv2.INTER_AREA if picture.ndim == 3 else cv2.INTER_NEAREST_EXACT
    )


def align_depth(depth: np.ndarray, source: np.ndarray, colour_from_depth: np.ndarray, colour: Lens) -> np.ndarray:
    """(t h w) depth from a pinhole camera with intrinsics `source`, as z-depth on the undistorted colour grid."""
    assert colour.size is not None
    aligned = []
    rays = _depth_rays(colour, tuple(source.ravel()), depth.shape[1:], tuple(colour_from_depth[:3, :3].ravel()))
    start = (colour.intrinsics @ colour_from_depth[:3, 3]).astype(np.float32)[:, None, None]
    for frame in depth.reshape(len(depth), -1):
        x, y, z = rays * frame.astype(np.float32) + start
        with np.errstate(all="ignore"):
            aligned.append(splat(x / z, y / z, z * (frame > 0), colour.size))
    return np.array(aligned, np.float32)


@lru_cache(maxsize=32)
def _at_size(lens: Lens, size: tuple[int, int]) -> Lens:
    """Kept, since the undistortion map is kept for each lens."""
    return lens._resized(size)


@lru_cache(maxsize=8)
def _sources(lens: Lens, size: tuple[int, ...]) -> np.ndarray:
    """For each pixel of the pinhole's picture, the real pixel that saw it."""
    return lens.project(pixel_rays(lens.intrinsics, size)[:, :2].copy()).reshape(*size, 2).astype(np.float32)


@lru_cache(maxsize=4)
def _depth_rays(colour: Lens, source: tuple[float, ...], size: tuple[int, ...], turn: tuple[float, ...]) -> np.ndarray:
    """(3 points pixels), in colour pixels. A depth pixel covers several of those, so it is drawn as many points."""
    count = np.ceil(1.2 * abs(colour.intrinsics[0, 0] / source[0]))
    offsets = (np.arange(count) + 0.5) / count - 0.5
    rays = np.stack([pixel_rays(np.reshape(source, (3, 3)), size, (du, dv)) for du in offsets for dv in offsets])
    return np.moveaxis(rays @ (colour.intrinsics @ np.reshape(turn, (3, 3))).T, 2, 0).astype(np.float32, order="C")


def _distort(points: np.ndarray, intrinsics: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return cv2.projectPoints(points, np.zeros(3), np.zeros(3), intrinsics, coefficients)[0][:, 0]
