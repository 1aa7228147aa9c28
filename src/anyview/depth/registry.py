"""The sources of depth by name, and the one way in which they are run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from anyview.depth.monocular import MonocularDepth, load_predictor
from anyview.depth.plane import PlaneDepth
from anyview.depth.source import DepthSource, PosedImage
from anyview.depth.stereo import StereoDepth
from anyview.episode.units import as_millimetres

SOURCES: dict[str, Callable[[PlaneDepth], DepthSource]] = {"plane": lambda plane: plane, "stereo": StereoDepth}
_MOST_PIXELS = 80_000  # 640×480 is halved. That is still finer than the 224×224 that policies take.


def make_source(name: str, plane: PlaneDepth, device: str = "cpu") -> DepthSource:
    """Build the source of this name. Any other name is a monocular model's, or its folder."""
    return SOURCES[name](plane) if name in SOURCES else MonocularDepth(plane, load_predictor(name, device))


def estimate_millimetres(source: DepthSource, images: Mapping[str, PosedImage]) -> dict[str, np.ndarray]:
    """Each camera's z-depth at its picture's own size: (h w) uint16 millimetres, with 0 for none."""
    found = source({name: thinned(image) for name, image in images.items()})
    return {name: _enlarged(as_millimetres(x), images[name]) for name, x in found.items()}


def thinned(image: PosedImage) -> PosedImage:
    """Keep every n-th row and column of a large picture. Averaging would give each edge colours of its own."""
    step = _step(image)
    return replace(image, rgb=image.rgb[::step, ::step], intrinsics=image.intrinsics / [[step], [step], [1]])


def _step(image: PosedImage) -> int:
    return math.ceil(math.sqrt(math.prod(image.size) / _MOST_PIXELS))


def _enlarged(depth: np.ndarray, image: PosedImage) -> np.ndarray:
    step = _step(image)
    for axis, length in enumerate(image.size if step > 1 else ()):
        depth = depth.take((np.arange(length) + (step - 1) // 2) // step, axis, mode="clip")
    return depth
