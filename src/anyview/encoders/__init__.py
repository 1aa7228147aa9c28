"""The seam between a geometry and a host, and the modules that turn geometry into features."""

from typing import Literal

GeometryName = Literal["rgb", "rays", "pointmap", "canonical", "rope", "rope-delta"]
CorrectionName = Literal["6x6", "full", "rigid"]
Origin = Literal["gripper", "base"]
MAP_GEOMETRIES: tuple[GeometryName, ...] = ("rgb", "rays", "pointmap", "canonical")
ROPE_GEOMETRIES: tuple[GeometryName, ...] = ("rgb", "rope", "rope-delta")
EncoderName = Literal[
    "auto", "early", "late", "pose-token", "tower", "tower-concat", "light", "point-mlp", "point-transformer"
]
