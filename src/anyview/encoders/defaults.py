"""How policies take in their pictures by default. It is apart from them so that `show` need not load LeRobot."""

from anyview.encoders.geometries import Size
from anyview.geometry.canonical import VirtualCamera

COMPACT_IMAGE_SIZE = 96
UNDER_THE_HAND = 0.03
"""Metres above the fingertips at which the default canonical view cuts the scene."""


def shrunk(size: Size, image_size: int | None) -> Size:
    """The size of a picture that is reduced to about `image_size` pixels squared, keeping its shape."""
    scale = 1.0 if image_size is None else min(1.0, image_size / (size[0] * size[1]) ** 0.5)
    return round(size[0] * scale), round(size[1] * scale)


def compact_view(image_size: int = COMPACT_IMAGE_SIZE) -> VirtualCamera:
    return VirtualCamera(width=0.8, pixels=image_size // 2, clearance=UNDER_THE_HAND, isolate=True)
