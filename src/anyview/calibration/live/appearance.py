"""The colours that each part of the arm had in training."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from anyview.calibration.methods.colour.edges import BINS
from anyview.robots.mesh import RobotMesh

BIN_COUNT = int(np.prod(BINS))
_DARK = 0.35  # A model's colour that is darker than this is a motor or a trim.


@dataclass(frozen=True, eq=False)
class Appearance:
    """How one camera sees the arm."""

    colours: np.ndarray
    """(parts bins): a histogram for each link's light material and for its dark one."""
    agreement: float
    """How well the outline usually lies on the picture's edges at the right pose."""
    score: float
    """How much of the picture it then explains."""


@lru_cache(maxsize=16)
def part_of_face(mesh: RobotMesh) -> np.ndarray:
    """Return twice the number of each face's link, plus one if the model has it dark."""
    return 2 * mesh.link_of_face + (mesh.colours.max(1) < _DARK)
