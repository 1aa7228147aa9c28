"""Canonical views: the scene from virtual cameras that never move with the real ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from anyview.errors import AnyviewError, require_range
from anyview.geometry.camera import Camera
from anyview.geometry.isolation import isolated, without_strays
from anyview.geometry.maps import DEPTH_RANGE
from anyview.geometry.placement import centred_intrinsics, direction, look_at
from anyview.geometry.redraw import redraw
from anyview.geometry.view import View

# A virtual camera stands this many image widths back, so that things keep their size as they rise and fall.
_STANDOFF = 3.0


@dataclass(frozen=True)
class VirtualCamera:
    """A square camera that looks at `target` from a direction fixed in the base frame. The default looks down."""

    azimuth: float = 0.0
    """Radians about the base's z axis; 0 faces the robot."""
    elevation: float = math.pi / 2
    width: float = 0.64
    """Metres across the image, at the target."""
    pixels: int = 40
    follow_gripper: bool = True
    """Whether `target` is measured from the gripper or from the base."""
    target: tuple[float, float, float] = (0.0, 0.0, 0.0)
    clearance: float | None = None
    """Cut away whatever is more than this many metres in front of the target, such as the arm above the gripper."""
    isolate: bool = False
    """Keep only what stands out from the main surface, such as the table, in height or in colour.

    The rest takes that surface's colour and has no depth, so the view does not show where the real camera stood.
    """
    arm: int = 0
    """The number of the arm whose gripper it follows, where there are several."""

    def __post_init__(self) -> None:
        require_range("A virtual camera's width in metres", self.width, 0.01, 100)
        require_range("A virtual camera's arm", self.arm, 0)
        require_range("A virtual camera's size in pixels", self.pixels, 1, 4096)
        require_range("A virtual camera's elevation in radians", self.elevation, -math.pi / 2, math.pi / 2)


class CanonicalViews(torch.nn.Module):
    """Draws RGB-D views from each of a set of virtual cameras. It has no weights.

    Args:
        cameras: One for each view.
        reach: The most pixels around its centre that a source pixel may cover.
        depth_range: The metres within which a depth counts.
    """

    def __init__(
        self, cameras: Sequence[VirtualCamera], reach: int = 1, depth_range: tuple[float, float] = DEPTH_RANGE
    ) -> None:
        super().__init__()
        self.cameras, self.reach, self.depth_range = tuple(cameras), reach, depth_range
        # Kept as lists rather than buffers, which `module.to(torch.bfloat16)` would round.
        self._placements = [_place(camera) for camera in cameras]

    def forward(self, views: Sequence[View], gripper: Tensor | None = None) -> list[View]:
        """Draw the views. `gripper` is its position, or (*b arms 3) for several arms."""
        drawn, several = [], gripper is not None and gripper.ndim > len(views[0].batch_shape) + 1
        for virtual, placement in zip(self.cameras, self._placements, strict=True):
            intrinsics, pose = (torch.tensor(x, dtype=torch.float32, device=views[0].rgb.device) for x in placement)
            camera = Camera(intrinsics, pose, (virtual.pixels, virtual.pixels))
            if virtual.follow_gripper:
                if gripper is None:
                    raise AnyviewError("A virtual camera that follows the gripper needs the gripper's position.")
                camera = camera.shift(gripper[..., virtual.arm, :] if several else gripper)
            near = 0.0 if virtual.clearance is None else _STANDOFF * virtual.width - virtual.clearance
            sources = list(map(without_strays, views)) if virtual.isolate else views
            view = redraw(sources, camera, max(near, DEPTH_RANGE[0]), self.reach, self.depth_range)
            drawn.append(isolated(view) if virtual.isolate else view)
        return drawn


def _place(camera: VirtualCamera) -> tuple[list[list[float]], list[list[float]]]:
    position = camera.target + _STANDOFF * camera.width * direction(camera.azimuth, camera.elevation)
    up = direction(camera.azimuth, camera.elevation + math.pi / 2)
    intrinsics = centred_intrinsics(2 * math.atan(0.5 / _STANDOFF), (camera.pixels, camera.pixels))
    return intrinsics.tolist(), look_at(position, camera.target, up).tolist()


def find_workspace(views: Sequence[View]) -> tuple[tuple[float, float, float], float]:
    """The centre and width of the space that these views look at. Far points, which are mostly room, are left out."""
    clouds = []
    for view in views:
        points, valid = view.pointmap()
        depth = view.require_depth()
        near = valid & (depth <= 1.25 * depth[valid].median())
        clouds.append(points.movedim(-3, -1)[near])
    cloud = torch.cat(clouds)
    if len(cloud) == 0:
        raise AnyviewError("No pixel has a depth, so there is nothing to draw.")
    low, high = cloud[:: 1 + len(cloud) // 100_000].quantile(cloud.new_tensor([0.01, 0.99]), dim=0)
    x, y, z = ((low + high) / 2).tolist()
    return (x, y, z), max(1.1 * float((high - low).max()), 0.1)
