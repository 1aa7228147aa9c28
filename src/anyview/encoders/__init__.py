"""The seam between a geometry and a host, and the modules that turn geometry into features."""

from typing import Literal

GeometryName = Literal["rgb", "rays", "pointmap", "canonical"]
Origin = Literal["gripper", "base"]
