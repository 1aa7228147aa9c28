"""Learn how the arm looks from pictures whose pose is known."""

from collections.abc import Sequence

import cv2
import numpy as np

from anyview.calibration.live.appearance import BIN_COUNT, Appearance, part_of_face
from anyview.calibration.live.fit import LEAST_EXTENT, SETTLE, Fit, refine
from anyview.calibration.live.outline import ArmModel, Frame
from anyview.calibration.methods.colour.edges import BINS, colour_bins, smoothed
from anyview.depth.source import PosedImage
from anyview.robots.mesh import RobotMesh, robot_mesh
from anyview.robots.model import Robot

_EXPOSURES = 0.6, 0.8, 1.0, 1.2, 1.45  # A camera that has moved sees other sides lit, and sets its exposure anew.
_POOLED, _FEW = 0.3, 200  # A part borrows this share of its colours from like parts, and most if it has few pixels.
_SQUARE = np.ones((3, 3), np.uint8)
_LEAST_AGREEMENT = 0.12  # Below this, the right pose is hardly told from chance.


def learn_appearance(robot: Robot, images: Sequence[PosedImage]) -> Appearance | None:
    """Return how the arm looks, or None if it stands out too little to be tracked."""
    arm = ArmModel(robot, _colours(robot_mesh(robot), images))
    fits = [
        refine([Frame(arm, x.rgb, x.intrinsics, x.joint_positions)], Fit.at(x.base_from_camera, robot), SETTLE)
        for x in images
    ]
    agreement, score = np.median([(x.agreement, x.score) for x in fits if x.extent > LEAST_EXTENT] or [(0, 0)], axis=0)
    return Appearance(arm.colours, float(agreement), float(score)) if agreement > _LEAST_AGREEMENT else None


def _colours(mesh: RobotMesh, images: Sequence[PosedImage]) -> np.ndarray:
    """Count the colours well inside each part."""
    counts: np.ndarray = np.zeros((len(mesh.robot.links), 2, *BINS), np.float32)
    for image in images:
        face = mesh.draw(image.joint_positions, image.intrinsics, image.base_from_camera, image.size)[1]
        parts = np.where(face < 0, -1, part_of_face(mesh)[face]).astype(np.int16)
        inside = (parts >= 0) & (cv2.erode(parts, _SQUARE) == cv2.dilate(parts, _SQUARE))
        for exposure in _EXPOSURES if inside.any() else ():
            lit = cv2.cvtColor(cv2.convertScaleAbs(image.rgb[inside][None], alpha=exposure), cv2.COLOR_RGB2YCrCb)
            np.add.at(counts.reshape(-1, BIN_COUNT), (parts[inside], colour_bins(lit)[0]), 1 / len(_EXPOSURES))
    counts = smoothed(counts).reshape(-1, 2, BIN_COUNT)
    pooled = _shares(counts.sum(0) + _shares(counts.sum((0, 1))))
    totals = counts.sum(2, keepdims=True)
    return _shares(counts + (_FEW + _POOLED * totals) * pooled).reshape(-1, BIN_COUNT).astype(np.float32)


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(-1, keepdims=True).clip(min=1e-6)
