"""Calibration with no depth, through OpenCV: a lens from a printed board, and a pose from a printed marker."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import least_squares

from anyview.calibration.lens import Lens
from anyview.calibration.locate import Estimate
from anyview.calibration.twists import exponential, standard_errors
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid

SQUARES = (7, 10)
MARKER = 49  # The board does not have this one.
DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_50)
BOARD = cv2.aruco.CharucoBoard(SQUARES, 1.0, 0.75, DICTIONARY)

_LEAST_CORNERS, _LEAST_VIEWS = 10, 5
_MOST_PIXELS = 1.5  # Of reprojection error.
_TOLERANCE = (0.015, 1.5)
_CORNERS = np.array([[-1, 1, 0], [1, 1, 0], [1, -1, 0], [-1, -1, 0]]) / 2


@dataclass(frozen=True, eq=False)
class LensEstimate:
    lens: Lens
    reason: str | None
    views: int
    residual: float
    """The root mean square reprojection error, in pixels."""
    uncertainty: float
    """The largest standard error of the focal lengths and principal point, in pixels."""


def lens_from_board(images: Iterable[np.ndarray]) -> LensEstimate:
    """From photos of the board, all of one size. The printed size does not matter."""
    detector, on_board, in_image, sizes = cv2.aruco.CharucoDetector(BOARD), [], [], set()
    for image in images:
        sizes.add(image.shape[:2])
        corners, ids, *_ = detector.detectBoard(image)
        if ids is not None and len(ids) >= _LEAST_CORNERS and not BOARD.checkCharucoCornersCollinear(ids):
            on_board.append(np.array(BOARD.getChessboardCorners())[ids.ravel().astype(int)])
            in_image.append(corners)
    if len(sizes) > 1:
        raise AnyviewError(f"The photos differ in size: {sorted(sizes)}. Take them all with one camera and setting.")
    if len(in_image) < _LEAST_VIEWS:
        raise AnyviewError(
            f"The board shows in {len(in_image)} photos, and {_LEAST_VIEWS} are needed. Use the one that "
            "`anyview board` prints, sharp and unmirrored, filling a third of the picture or more."
        )
    height, width = sizes.pop()
    residual, matrix, distortion, _, _, errors, *_ = cv2.calibrateCameraExtended(
        on_board, in_image, (width, height), np.eye(3), np.zeros(5), flags=cv2.CALIB_FIX_K3
    )
    uncertainty, reason = float(errors[:4].max()), None
    if residual > _MOST_PIXELS * max(1, width / 1000):
        reason = "The corners do not fit one lens. Glue the board to something flat, and turn autofocus off."
    elif not uncertainty < 0.01 * matrix[0, 0]:
        reason = "The photos are too alike. Tilt the board by 30° to each side, and take it into the picture's corners."
    return LensEstimate(
        Lens(matrix, (height, width), distortion.ravel(), "plumb_bob"), reason, len(in_image), residual, uncertainty
    )


def find_marker(rgb: np.ndarray) -> np.ndarray | None:
    """Its four corners' pixels."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    corners, ids, _ = cv2.aruco.ArucoDetector(DICTIONARY, parameters).detectMarkers(rgb)
    own = [] if ids is None else np.flatnonzero(ids.ravel() == MARKER)
    return corners[own[0]][0].astype(float) if len(own) == 1 else None


def pose_from_marker(
    pixels: np.ndarray, holder_from_carrier: np.ndarray, intrinsics: np.ndarray, side: float
) -> Estimate:
    """holder_from_camera, from the (n 4 2) corners of a marker that is fixed to a carrier in some unknown way.

    For a fixed camera the holder is the base and the carrier the hand. For a wrist camera it is the other way round.
    """
    if len(pixels) < _LEAST_VIEWS:
        return Estimate(
            None, f"The marker shows in {len(pixels)} different poses. Record it large and sharp in 15 or more."
        )
    corners, none = np.c_[_CORNERS * side, np.ones(4)], np.zeros(5)
    solved = [cv2.solvePnP(_CORNERS * side, x, intrinsics, none, flags=cv2.SOLVEPNP_IPPE_SQUARE)[1:] for x in pixels]
    seen = np.stack([rigid(cv2.Rodrigues(turn)[0], shift.ravel()) for turn, shift in solved])
    carriers = np.linalg.inv(holder_from_carrier)
    camera = rigid(*_hand_eye(carriers, seen))
    marker = (carriers @ camera @ seen)[len(seen) // 2]
    centre = (holder_from_carrier @ marker)[:, :3, 3].mean(0)

    def poses(twists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return exponential(twists[:6], centre) @ camera, marker @ exponential(twists[6:12], np.zeros(3))

    def errors(twists: np.ndarray) -> np.ndarray:
        """A thirteenth number would scale the marker."""
        holder_from_camera, on_carrier = poses(twists)
        scaled = corners * np.append([1 + twists[12:].sum()] * 3, 1)
        points = (np.linalg.inv(holder_from_camera) @ holder_from_carrier @ on_carrier @ scaled.T)[:, :3]
        projected = (intrinsics @ points).swapaxes(1, 2)
        return (projected[..., :2] / projected[..., 2:] - pixels).ravel()

    # The printed size is fitted too, since printers scale. The arm's own motion gives the metre.
    fit = least_squares(errors, np.zeros(13), loss="soft_l1", x_scale="jac", max_nfev=200)
    misses = np.linalg.norm(fit.fun.reshape(-1, 2), axis=1)
    variance = max(float(np.median(misses)) ** 2, 0.3**2)
    uncertainty = standard_errors(variance * np.linalg.inv(fit.jac.T @ fit.jac + 1e-6 * np.eye(13))[:6, :6])
    share, reason = float((misses < _MOST_PIXELS * max(1, intrinsics[0, 0] / 600)).mean()), None
    if share < 0.8:
        reason = "No pose fits. The marker may have slipped, the pictures may lag the arm, or the intrinsics be wrong."
    elif abs(fit.x[12]) > 0.1:
        reason = f"The marker seems {side * (1 + fit.x[12]):.3f} m wide, not {side} m. Measure its black square."
    elif uncertainty[0] > _TOLERANCE[0] / 2 or uncertainty[1] > _TOLERANCE[1] / 2:
        reason = "The marker moves too little. Record it turning by 30° about two axes, in many places."
    residual = float(np.median(misses) * np.median(seen[:, 2, 3]) / abs(intrinsics[0, 0]))
    return Estimate(poses(fit.x)[0], reason, residual, uncertainty, share)


def _hand_eye(carriers: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """OpenCV's closed form. Where the carrier hardly turns it has none, and any start will do to show that."""
    parts = [list(x) for poses in (carriers, seen) for x in (poses[:, :3, :3].copy(), poses[:, :3, 3:].copy())]
    turn, shift = cv2.calibrateHandEye(*parts, method=cv2.CALIB_HAND_EYE_PARK)  # type: ignore[call-overload]
    usable = np.isfinite(turn).all() and np.linalg.det(turn) > 0.5 and np.linalg.norm(shift) < 20
    return (turn, shift.ravel()) if usable else (np.eye(3), np.zeros(3))
