"""Errors in a camera's reported pose, and knocks to the camera itself."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.errors import AnyviewError, require_range
from anyview.geometry.placement import rigid


@dataclass(frozen=True)
class Miscalibration:
    """An error of exact size and random direction in the reported pose. The pictures stay true."""

    per_lab: bool
    degrees: float
    centimetres: float

    @classmethod
    def parse(cls, text: str) -> Miscalibration:
        number = r"\s*(\d+\.?\d*|\.\d+)\s*"
        match = re.fullmatch(rf"\s*(lab|episode)\s*:{number},{number}", text)
        if match is None:
            raise AnyviewError(
                f"Cannot read the miscalibration {text!r}. Write lab:DEG,CM or episode:DEG,CM, such as lab:10,5, "
                "or missing."
            )
        require_range("The miscalibration in degrees", float(match[2]), 0, 180)
        return cls(match[1] == "lab", float(match[2]), float(match[3]))

    @classmethod
    def parse_bump(cls, text: str) -> Miscalibration:
        try:
            return cls.parse(f"episode:{text}")
        except AnyviewError:
            raise AnyviewError(f"Cannot read the bump {text!r}. Write DEG,CM, such as 10,10.") from None

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A rotation and a shift, packed in a 4×4 matrix for `misplace`."""
        axis, towards = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        return rigid(
            Rotation.from_rotvec(axis * np.radians(self.degrees)).as_matrix(), towards * self.centimetres / 100
        )


def misplace(pose: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Turn a camera about its own centre, then shift it."""
    return rigid(error[:3, :3] @ pose[:3, :3], pose[:3, 3] + error[:3, 3])
