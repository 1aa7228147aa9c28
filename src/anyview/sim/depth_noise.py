"""The faults of a stereo depth camera."""

import numpy as np
from scipy import ndimage

_SIGMA_AT_ONE_METRE = 0.003
_MISSING = 0.05
_FLYING = 0.3
_EDGE_STEP = 0.03  # Metres by which depth must bend between neighbours, at one metre, to count as an edge.
# Smoothing white noise by sigma leaves a correlation of 1/e at 2 sigma pixels.
_NOISE_SMOOTHING = 1.5
_PATCH_SMOOTHING = 2.0


def add_depth_noise(depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flying pixels on edges, correlated noise that grows with distance, missing patches, and millimetre steps."""
    valid = depth > 0
    beyond = _across_edge(depth)
    flying = valid & (beyond > 0) & (rng.random(depth.shape) < _FLYING)
    noisy = np.where(flying, depth + rng.random(depth.shape) * (beyond - depth), depth)
    noisy += _SIGMA_AT_ONE_METRE * depth**2 * _smooth_noise(depth.shape, _NOISE_SMOOTHING, rng)
    patches = _smooth_noise(depth.shape, _PATCH_SMOOTHING, rng)
    valid &= patches > np.quantile(patches, _MISSING)
    return np.where(valid, noisy.round(3), 0).astype(np.float32)


def _across_edge(depth: np.ndarray) -> np.ndarray:
    """For a pixel on an edge, the depth of its neighbour on the other surface; elsewhere 0."""
    padded = np.pad(depth, 1, mode="reflect", reflect_type="odd")
    beyond = np.zeros_like(depth)
    for before, after in [(padded[:-2, 1:-1], padded[2:, 1:-1]), (padded[1:-1, :-2], padded[1:-1, 2:])]:
        # A second difference, so that a smooth slope is no edge however steep it is.
        edge = (np.abs(before + after - 2 * depth) > _EDGE_STEP * depth) & (before > 0) & (after > 0)
        beyond = np.where(edge, np.where(np.abs(before - depth) > np.abs(after - depth), before, after), beyond)
    return beyond


def _smooth_noise(shape: tuple[int, ...], smoothing: float, rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise of unit variance."""
    return ndimage.gaussian_filter(rng.normal(size=shape), smoothing, mode="wrap") * (2 * np.sqrt(np.pi) * smoothing)
