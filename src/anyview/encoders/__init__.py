"""The seam between a geometry and a host, and the modules that turn geometry into features."""

from typing import Literal

GeometryName = Literal["rgb", "rays", "pointmap", "canonical"]
Origin = Literal["gripper", "base"]
EncoderName = Literal[
    "auto", "early", "late", "pose-token", "tower", "tower-concat", "light", "point-mlp", "point-transformer"
]
