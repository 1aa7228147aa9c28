"""Depth from a rectified stereo pair, by OpenCV's semi-global matching."""

import cv2
import numpy as np

_BLOCK = 3
_LEAST_TEXTURE = 0.5  # Grey levels a pixel.
_SUBPIXELS = 16
_WINDOW, _EXPOSURE_WINDOW = (5, 5), (15, 15)
_LEAST_DISPARITY = 2.0  # Pixels. Under this, an error of a quarter pixel is over a tenth of the distance.


def stereo_depth(left: np.ndarray, right: np.ndarray, focal: float, baseline: float, nearest: float) -> np.ndarray:
    """(h w) z-depth in metres on the left picture's grid, with 0 for none. `focal` is in these pictures' pixels."""
    span = 16 * int(np.ceil(focal * baseline / nearest / 16))
    matcher = cv2.StereoSGBM.create(
        numDisparities=span,
        blockSize=_BLOCK,
        P1=8 * _BLOCK**2,
        P2=32 * _BLOCK**2,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=left.shape[0] * left.shape[1] // 1000,
        speckleRange=2,
        mode=cv2.StereoSGBM_MODE_SGBM_3WAY,
    )
    # The matcher gives nothing for the first `span` columns, so it gets that many more.
    left, right = (cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (left, right))
    padded = (np.pad(x, ((0, 0), (span, 0))) for x in (left, right))
    disparity = matcher.compute(*padded)[:, span:].astype(np.float32) / _SUBPIXELS
    valid = (disparity >= _LEAST_DISPARITY) & (disparity <= np.arange(left.shape[1]) - _BLOCK // 2)
    # It also spreads an object's depth over a blank wall beside it. A pixel needs texture on both sides.
    texture = cv2.blur(np.abs(np.gradient(left.astype(np.float32), axis=1)), (_BLOCK, _BLOCK))
    valid &= cv2.erode(texture, np.ones((_BLOCK + 2, _BLOCK + 2))) >= _LEAST_TEXTURE
    disparity = _refined(left, right, disparity, valid)
    return np.divide(np.float32(focal * baseline), disparity, out=np.zeros_like(disparity), where=valid)


def _refined(left: np.ndarray, right: np.ndarray, disparity: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The matcher's fractions lean towards whole pixels. One Lucas-Kanade step along the rows takes that out."""
    left, right = left.astype(np.float32), right.astype(np.float32)
    rows, columns = np.indices(left.shape, np.float32)
    warped = cv2.remap(right, columns - disparity, rows, cv2.INTER_CUBIC)  # type: ignore[call-overload]
    slope = np.gradient(left + warped, axis=1) / 2 * valid
    error = warped - left
    error -= cv2.blur(error * valid, _EXPOSURE_WINDOW)  # The two sensors differ in brightness.
    weight = cv2.blur(slope**2, _WINDOW) + 1e-6
    refined = cv2.blur(slope * (slope * disparity + error), _WINDOW) / weight
    return np.where(np.abs(refined - disparity) < 0.5, refined, disparity)
