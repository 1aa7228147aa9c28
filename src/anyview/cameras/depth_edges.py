"""Whether depth lies on its colour: where depth has an edge, colour should have one too."""

import cv2
import numpy as np

_LEAST_EDGES = 100
_STRONG = 40.0  # Levels of colour. A stronger step counts no more.


def depth_edges(depth: np.ndarray, down: int, across: int) -> np.ndarray:
    """Where (h w) depth jumps between a pixel and the one this far down and across."""
    here, there = depth[: depth.shape[0] - down, : depth.shape[1] - across], depth[down:, across:]
    near = np.minimum(here, there)
    return (near > 0) & (np.abs(here - there) > 0.03 * near + 4 * noise_at(near))


def edge_agreement(rgb: np.ndarray, depth: np.ndarray) -> float:
    """Score from 0 to 1 how well the edges of (t h w) depth lie on those of (t h w 3) colour."""
    return float(edge_agreements(rgb, depth, 0)[0, 0])


def edge_agreements(rgb: np.ndarray, depth: np.ndarray, reach: int) -> np.ndarray:
    """The mean strength of the colour's edges under the depth's, with the depth shifted by up to `reach` each way."""
    scores, count = np.zeros((2 * reach + 1,) * 2), 0
    for colour, z in zip(rgb, depth, strict=True):
        for down, across in ((0, 1), (1, 0)):
            height, width = z.shape[0] - down, z.shape[1] - across
            edges = depth_edges(z, down, across) & _stands_out(z, down, across)
            step = cv2.absdiff(colour[down:, across:], colour[:height, :width]).max(2)
            strength = np.pad(np.minimum(step / _STRONG, 1).astype(np.float32), reach, mode="reflect")
            scores += cv2.matchTemplate(strength, edges.astype(np.float32), cv2.TM_CCORR).astype(float)
            count += int(edges.sum())
    return scores / count if count >= _LEAST_EDGES else 0 * scores


def _stands_out(depth: np.ndarray, down: int, across: int) -> np.ndarray:
    """The depth of a floor that is seen at a slant jumps too, but by about as much from each pixel to the next."""
    jump = np.abs(depth[: depth.shape[0] - down, : depth.shape[1] - across] - depth[down:, across:])
    beside = np.pad(jump, ((down, down), (across, across)), mode="edge")
    return jump > 2 * np.minimum(beside[: jump.shape[0], : jump.shape[1]], beside[2 * down :, 2 * across :])


def noise_at(depth: np.ndarray) -> np.ndarray:
    """The usual depth noise of a stereo camera, in metres."""
    return 0.001 + 0.002 * depth**2
