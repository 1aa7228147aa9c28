"""The printed board and marker, found by OpenCV, and a lens from photos of the board."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from anyview.cameras.lens import Lens
from anyview.errors import AnyviewError

SQUARES = (7, 10)
MARKER = 49  # The board does not have this one.
MARKER_CORNERS = np.array([[-1, 1, 0], [1, 1, 0], [1, -1, 0], [-1, -1, 0]]) / 2
DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_50)
BOARD = cv2.aruco.CharucoBoard(SQUARES, 1.0, 0.75, DICTIONARY)

_LEAST_CORNERS, _LEAST_VIEWS = 10, 5
_MOST_PIXELS = 1.5  # Of reprojection error.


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
    """Fit a lens to photos of the board, all of one size. The printed size does not matter."""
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
    """Return the pixels of the marker's four corners, if it shows."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    corners, ids, _ = cv2.aruco.ArucoDetector(DICTIONARY, parameters).detectMarkers(rgb)
    own = [] if ids is None else np.flatnonzero(ids.ravel() == MARKER)
    return corners[own[0]][0].astype(float) if len(own) == 1 else None
