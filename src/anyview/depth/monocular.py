"""Depth from a monocular model, brought to metres by the arm and the table."""

from collections.abc import Callable, Mapping

import cv2
import numpy as np

from anyview.depth.plane import PlaneDepth
from anyview.depth.source import PosedImage
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError

Predictor = Callable[[np.ndarray], np.ndarray]
"""From an (h w 3) uint8 picture to depth or inverse depth of any size, up to a scale and a shift."""

_ANCHORS = 1000  # The most pixels of the arm, and of the table, that the fit uses.
_LEAST_ANCHORS = 20
_TRIALS, _INLIER = 32, 3.0  # Pairs of anchors that are tried, and the most median errors that an inlier has.
_WORST_FIT = 0.1  # The median relative error at the anchors, past which the prediction is not believed.
_FARTHEST = 6.0  # Metres.


class MonocularDepth:
    """The arm still comes from its model. A prediction that no scale can fit to the anchors gives no other depth."""

    joins_cameras = False

    def __init__(self, plane: PlaneDepth, predict: Predictor) -> None:
        self._plane, self._predict = plane, predict

    def __call__(self, images: Mapping[str, PosedImage]) -> dict[str, np.ndarray]:
        return {name: self.fit(image)[0] for name, image in images.items()}

    def fit(self, image: PosedImage) -> tuple[np.ndarray, bool]:
        """The depth, and whether the prediction agreed with the arm and the table."""
        layers, raw = self._plane.split(image), np.nan_to_num(self._predict(image.rgb).astype(np.float32))
        raw = np.asarray(cv2.resize(raw, image.size[::-1], interpolation=cv2.INTER_LINEAR), np.float32)
        inner = cv2.erode((layers.arm > 0).view(np.uint8), np.ones((3, 3), np.uint8))  # Models blur their edges.
        anchors = np.concatenate([x[evenly(len(x), _ANCHORS)] for x in map(np.flatnonzero, (inner, layers.table))])
        if len(anchors) < _LEAST_ANCHORS:
            return layers.arm, False
        known = np.where(layers.arm > 0, layers.arm, layers.plane).ravel()[anchors]
        fits = {power: _fit_line(raw.ravel()[anchors], known**power) for power in (1, -1)}
        power = min(fits, key=lambda power: fits[power][1])
        (scale, shift), error = fits[power]
        if not error < _WORST_FIT:
            return layers.arm, False
        depth = np.maximum(scale * raw + shift, 1e-6) ** power
        return np.where(layers.arm > 0, layers.arm, depth * (depth < _FARTHEST)).astype(np.float32), True


def load_predictor(model: str, device: str = "cpu") -> Predictor:
    """Load a `transformers` depth-estimation model from a folder or the hub. Its weights must be safetensors."""
    import torch

    try:
        from transformers import AutoImageProcessor, AutoModelForDepthEstimation
    except ImportError:
        raise AnyviewError("A monocular depth model needs transformers: pip install transformers.") from None
    try:
        processor = AutoImageProcessor.from_pretrained(model, trust_remote_code=False)
        network = AutoModelForDepthEstimation.from_pretrained(model, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise AnyviewError(
            f"--depth {model} is not plane, stereo or none, and it does not load as a depth-estimation model: {reason}"
        ) from error
    network = network.to(device).eval()

    @torch.inference_mode()
    def predict(rgb: np.ndarray) -> np.ndarray:
        inputs = processor(images=np.ascontiguousarray(rgb), return_tensors="pt").to(device)
        return network(**inputs).predicted_depth[0].float().cpu().numpy()

    return predict


def _fit_line(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The scale and shift that take x to y, and the median relative error.

    The floor beyond the table's edge passes for table, so the start is the least-median line through two anchors.
    """
    terms = np.c_[x, np.ones(len(x))] / y[:, None]
    pairs = terms[np.random.default_rng(0).integers(len(x), size=(_TRIALS, 2))]
    lines = np.linalg.pinv(pairs).sum(2)
    errors = np.abs(lines @ terms.T - 1)
    inliers = errors[np.median(errors, axis=1).argmin()] <= _INLIER * np.median(errors, axis=1).min()
    line = np.linalg.lstsq(terms[inliers], np.ones(inliers.sum()))[0]
    return line, float(np.median(np.abs(terms @ line - 1)))
