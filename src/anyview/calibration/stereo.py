"""Depth from a rectified stereo pair, by OpenCV's semi-global matching."""

import cv2
import numpy as np

_BLOCK = 5
_SUBPIXELS = 16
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
    pair = (np.pad(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), ((0, 0), (span, 0))) for x in (left, right))
    disparity = matcher.compute(*pair)[:, span:].astype(np.float32) / _SUBPIXELS
    valid = (disparity >= _LEAST_DISPARITY) & (disparity <= np.arange(left.shape[1]) - _BLOCK // 2)
    return np.divide(np.float32(focal * baseline), disparity, out=np.zeros_like(disparity), where=valid)
