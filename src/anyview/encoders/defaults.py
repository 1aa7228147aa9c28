"""How policies take in their pictures by default. It is apart from them so that `show` need not load LeRobot."""

from dataclasses import replace

from anyview.encoders.geometries import Size
from anyview.geometry.canonical import VirtualCamera
from anyview.robots.model import Robot

COMPACT_IMAGE_SIZE = 96
UNDER_THE_HAND = 0.03
"""Metres above the fingertips at which the default view from above cuts the scene."""
_SMALL_ARM, _FULL_SIZE = 0.8, 1.4  # Metres along an arm.
_SLANT = 1.0  # Radians above the horizon.


def shrunk(size: Size, image_size: int | None) -> Size:
    """The size of a picture that is reduced to about `image_size` pixels squared, keeping its shape."""
    scale = 1.0 if image_size is None else min(1.0, image_size / (size[0] * size[1]) ** 0.5)
    return round(size[0] * scale), round(size[1] * scale)


def with_whole_view(view: VirtualCamera) -> list[VirtualCamera]:
    """Add to a view from above one that cuts and blanks nothing. It is at a slant, so that it sees under the hand."""
    return [view, replace(view, elevation=_SLANT, clearance=None, isolate=False)]


def compact_views(image_size: int = COMPACT_IMAGE_SIZE) -> list[VirtualCamera]:
    return with_whole_view(VirtualCamera(width=0.8, pixels=image_size // 2, clearance=UNDER_THE_HAND, isolate=True))


def scale_for(robot: Robot | None) -> float:
    """Return the size of an arm's work over that for which the default views are made."""
    return 1.0 if robot is None or not 0 < robot.length < _SMALL_ARM else max(round(robot.length / _FULL_SIZE, 1), 0.1)


def scaled(views: list[VirtualCamera], scale: float) -> list[VirtualCamera]:
    return [replace(x, width=x.width * scale, clearance=x.clearance and x.clearance * scale) for x in views]


def for_each_arm(views: list[VirtualCamera], arms: int) -> list[VirtualCamera]:
    """Repeat views that follow a gripper for each of so many arms."""
    return [replace(view, arm=arm) for arm in range(arms) for view in views]
