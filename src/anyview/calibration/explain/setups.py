"""A fixed camera's pose with the terms under which it is seen, and what some frames say of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.geometry.poses import exponential

ZEROS, LATENCY, SCALE, FOCAL = slice(-3), -3, -2, -1
"""Places in `Setup.terms`."""
TWIST = 6


@dataclass(frozen=True, eq=False)
class Setup:
    base_from_camera: np.ndarray
    terms: np.ndarray
    """Each joint's offset, the latency in frames, and the logarithms of stored / true depth and true / stored focal
    length. All are 0 for a recording that is right."""

    def moved(self, step: np.ndarray, centre: np.ndarray) -> Setup:
        """Take a step, which is a twist about `centre` and then a change of each term."""
        return Setup(exponential(step[:TWIST], centre) @ self.base_from_camera, self.terms + step[TWIST:])

    def step_from(self, start: Setup, centre: np.ndarray) -> np.ndarray:
        """Return the step that `start.moved` takes to get here."""
        change = self.base_from_camera @ np.linalg.inv(start.base_from_camera)
        shift = change[:3] @ np.append(centre, 1) - centre
        return np.r_[Rotation.from_matrix(change[:3, :3]).as_rotvec(), shift, self.terms - start.terms]


@dataclass(frozen=True, eq=False)
class Linearised:
    """Near `setup`, the log-likelihood of a step x is pull·x - x·information·x / 2."""

    setup: Setup
    information: np.ndarray
    pull: np.ndarray
    agreement: float
    residual: float
    fits: bool
    """Whether the arm is where `setup` puts it."""


class ArmFrames(Protocol):
    """Frames of one episode in which a fixed camera stood still, in depth or in colour."""

    @property
    def basis(self) -> str: ...

    @property
    def reaches(self) -> Sequence[float]:
        """The reach of each step of a fit from afar, in the frames' own unit. The last is the finest."""

    def linearise(self, setup: Setup, reach: float) -> Linearised | None:
        """Match the model to the frames. None if too little matches."""

    def score(self, setup: Setup) -> float:
        """Rank a rough setup, cheaply."""

    def holds_throughout(self, setup: Setup) -> bool:
        """Whether the rest of the episode agrees with these frames."""
