"""Depth frames of one camera, made ready for fitting: their surfaces, and what moves in them."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from anyview.cameras.depth_edges import noise_at
from anyview.episode.motion import Frames, Motion
from anyview.geometry.projection import in_picture, project
from anyview.robots.surfaces import Surface, dot

_FOCAL = 180.0  # Pixels. Finer depth is subsampled to about this, which is 5 mm a pixel at a metre.
_STEEPEST = 5.0  # Depth changes faster than this many pixel widths a pixel only across an edge.
NOTHING = 1e6  # Metres, in place of a depth that is missing.
_SQUARE = np.ones((3, 3), np.uint8)


def shrink(depth: np.ndarray, intrinsics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every so many pixels of (*b h w) depth, with the intrinsics of that grid."""
    step = max(round(abs(intrinsics[0, 0]) / _FOCAL), max(depth.shape[-2:]) // 400, 1)
    small = np.nan_to_num(depth[..., ::step, ::step].astype(np.float32), posinf=0).clip(min=0)
    return small, intrinsics.astype(float) / [[step], [step], [1]]


@dataclass(frozen=True, eq=False)
class DepthFrames:
    depth: np.ndarray
    """(t h w) float32 metres, with 0 for none."""
    intrinsics: np.ndarray
    motion: Motion

    def __len__(self) -> int:
        return len(self.depth)

    def take(self, frames: Frames) -> DepthFrames:
        return DepthFrames(self.depth[frames], self.intrinsics, self.motion.take(frames))

    @classmethod
    def join(cls, parts: list[DepthFrames]) -> DepthFrames:
        depth = np.concatenate([part.depth for part in parts])
        return cls(depth, parts[0].intrinsics, Motion.join([part.motion for part in parts]))

    @cached_property
    def smooth(self) -> np.ndarray:
        """(t h w): the pixels whose four neighbours lie on their own surface, so that they have a normal."""
        depth, inner = self.depth, self.depth[:, 1:-1, 1:-1]
        pixel = inner / abs(self.intrinsics[0, 0])
        noise, smooth = noise_at(inner), np.zeros(depth.shape, bool)
        smooth[:, 1:-1, 1:-1] = inner > 0
        for before, after in [(depth[:, :-2, 1:-1], depth[:, 2:, 1:-1]), (depth[:, 1:-1, :-2], depth[:, 1:-1, 2:])]:
            smooth[:, 1:-1, 1:-1] &= np.abs(before + after - 2 * inner) < 1.5 * pixel + 2 * noise
            smooth[:, 1:-1, 1:-1] &= np.abs(before - after) < 2 * _STEEPEST * pixel
        return smooth

    def surface(self, mask: np.ndarray) -> tuple[Surface, np.ndarray]:
        """The points of the smooth pixels under `mask` in the camera's frame, and the frame that each is from."""
        frames, v, u = np.nonzero(mask & self.smooth)
        unproject = np.linalg.inv(self.intrinsics).T.astype(np.float32)
        rays = np.stack([u, v, np.ones_like(u)], axis=1).astype(np.float32) @ unproject

        def at(down: int, across: int) -> np.ndarray:
            return (rays + across * unproject[0] + down * unproject[1]) * self.depth[frames, v + down, u + across, None]

        normals = np.cross(at(0, 1) - at(0, -1), at(1, 0) - at(-1, 0))
        normals /= (np.copysign(np.linalg.norm(normals, axis=1), -dot(normals, rays)))[:, None]
        return Surface(at(0, 0), normals), frames

    @cached_property
    def moving(self) -> np.ndarray:
        """(t h w): the pixels that are clearly nearer than what other frames show there."""
        missing = self.depth == 0
        # A pixel that is mostly missing sees something out of range. The furthest reading may be an outlier.
        depth = np.sort(np.where(missing & (missing.mean(0) >= 0.5), np.inf, self.depth), axis=0)
        behind = depth[-1 - (len(self) >= 4) - len(self) // 16]
        behind = cv2.erode(np.where(behind > 0, behind, np.inf).clip(max=1e3).astype(np.float32), _SQUARE)
        nearer = ~missing & (self.depth + 0.02 + 4 * noise_at(self.depth) < behind)
        return np.stack([cv2.morphologyEx(frame, cv2.MORPH_OPEN, _SQUARE) for frame in nearer.view(np.uint8)]) > 0

    @cached_property
    def nearest(self) -> np.ndarray:
        """(t h w): the nearest reading around each pixel, or `NOTHING`."""
        return np.stack([cv2.erode(frame, _SQUARE) for frame in np.where(self.depth > 0, self.depth, NOTHING)])

    def pixels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel's number for each of (*b 3) points in the camera's frame, and whether it has one."""
        pixels, depths = project(points, self.intrinsics)
        inside, pixels = in_picture(pixels, depths, self.depth.shape[1:], 0.05), np.rint(pixels)
        return np.where(inside, pixels[..., 1] * self.depth.shape[2] + pixels[..., 0], 0).astype(np.intp), inside


def diverse_frames(motion: Motion, count: int) -> np.ndarray:
    """Up to `count` frames in which the arm stands as differently as can be, in order."""
    marks = motion.landmarks()
    chosen, distance = [0], np.linalg.norm(marks - marks[0], axis=1)
    while len(chosen) < count and distance.max() > 1e-3:
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, np.linalg.norm(marks - marks[chosen[-1]], axis=1))
    return np.sort(chosen)


def arm_pixels(depth_frames: DepthFrames) -> tuple[Surface, np.ndarray]:
    """What moves, if enough does. Else whatever is near and not on one of the scene's large planes."""
    if len(depth_frames) > 1 and (depth_frames.moving & depth_frames.smooth).sum() > 50 * len(depth_frames):
        return depth_frames.surface(depth_frames.moving)
    rest, frames = depth_frames.surface(depth_frames.depth < 2.0)
    rng, whole = np.random.default_rng(0), depth_frames.depth.size
    for _ in range(3):
        if len(rest) < 100:
            break
        on_plane = _largest_plane(rest.points, rng)
        if on_plane.sum() < 0.08 * whole:
            break
        rest, frames = rest[~on_plane], frames[~on_plane]
    return rest, frames


def _largest_plane(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which of these camera-frame points lie on it."""
    sample = points[rng.integers(len(points), size=600)]
    a, b, c = sample[:450].reshape(3, -1, 3)
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    offsets = (normals * a).sum(1)
    near = np.abs(sample @ normals.T - offsets) < 0.01 + noise_at(sample[:, 2:])
    best = (near.sum(0) * normals.any(1)).argmax()
    return np.abs(points @ normals[best] - offsets[best]) < 0.01 + 2 * noise_at(points[:, 2])
