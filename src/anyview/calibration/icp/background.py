"""Whether the camera has moved between two frames, and how, from the scene alone."""

from dataclasses import dataclass

import cv2
import numpy as np

from anyview.calibration.icp.bodies import background_body
from anyview.calibration.icp.fit import Fit, Fitter
from anyview.calibration.icp.frames import DepthFrames
from anyview.cameras.depth_edges import depth_edges, noise_at
from anyview.robots.surfaces import average

_FURTHEST, _SPACING = 3.0, 0.025
_ROUGH, _FINE = (0.2, 0.15, 0.1, 0.07, 0.05, 0.05), (0.04, 0.03, 0.03, 0.02, 0.02, 0.02, 0.01, 0.01, 0.005)


def changed_share(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the share of the pixels with a depth in both (*b h w) pictures where it clearly differs."""
    before, after = before[..., ::2, ::2], after[..., ::2, ::2]
    both, nearer = (before > 0) & (after > 0), np.minimum(before, after)
    differs = both & (np.abs(before - after) > 0.005 + 4 * noise_at(nearer))
    return differs.sum((-2, -1)) / both.sum((-2, -1)).clip(min=1)


@dataclass(frozen=True, eq=False)
class Shift:
    fit: Fit
    moved: bool
    """Whether the new pose explains the scene clearly better than the old."""
    agreement: float


def follow(before: DepthFrames, pose: np.ndarray, after: DepthFrames, arm: np.ndarray | bool = False) -> Shift:
    """The camera's pose in the one frame of `after`, given its `pose` in the one frame of `before`.

    `arm` is the pixels of `before` to leave out, since the arm may have moved by itself.
    """
    scene, _ = before.surface((before.depth < _FURTHEST) & np.logical_not(arm))
    if len(scene) < 100:
        return Shift(Fit(pose, np.eye(6)), False, 0.0)
    fitter = Fitter(background_body(average(scene.moved(pose), _SPACING)[0]), after, spacing=None)
    # Most pixels are on planes, along which ICP creeps. The few that pin the pose need a finer sample and more steps.
    fit = fitter.refine(fitter.refine(pose, _ROUGH, 1000).pose, _FINE, 3000)
    old, new = (fitter.evidence(x) for x in (pose, fit.pose))
    judged = [len(fitter.facing(x)[0]) + 1 for x in (pose, fit.pose)]
    explained = new.confirmed.sum() / judged[1]
    gain = (explained - old.confirmed.sum() / judged[0]) * (explained > 0.7)
    # Over a bare table, the fit may just have followed the arm. Then the table's edges are where they were.
    return Shift(fit, bool(gain > 0.04 and _edges_kept(before, after) < 0.6), new.agreement)


def _edges_kept(before: DepthFrames, after: DepthFrames) -> float:
    """The share of the depth's edges that have one within a pixel in the other frame."""
    first, second = ((depth_edges(x.depth[0], 0, 1), depth_edges(x.depth[0], 1, 0)) for x in (before, after))
    near = [cv2.dilate(x.view(np.uint8), np.ones((3, 3), np.uint8)) for x in second]
    return sum(int((a & b).sum()) for a, b in zip(first, near, strict=True)) / (1 + sum(int(x.sum()) for x in first))
