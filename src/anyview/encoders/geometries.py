"""The seam between a geometry and a host.

A host resizes and crops its `View`s as it likes, hands them to a `Geometry`, and gets back `Picture`s: images with a
map on the same pixel grid. The host learns nothing of cameras, and the geometry nothing of the host.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, get_args

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from anyview.encoders import GeometryName, Origin
from anyview.episode import keys
from anyview.errors import AnyviewError, require_choice
from anyview.geometry.camera import Camera
from anyview.geometry.canonical import CanonicalViews, VirtualCamera
from anyview.geometry.maps import DEPTH_RANGE, raymap
from anyview.geometry.view import View


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: Float[Tensor, "*b 3 h w"]
    camera: Camera | None
    """The real or virtual camera of this pixel grid, if it is known."""
    map: Float[Tensor, "*b c h w"] | None = None
    """Float32, in metres and base axes, and not normalised."""
    valid: Bool[Tensor, "*b h w"] | None = None
    """Where the map means something. None is everywhere."""


@dataclass(frozen=True)
class GeometryConfig:
    kind: GeometryName = "canonical"
    origin: Origin = "gripper"
    """What points and ray moments are measured from. The axes are the base's either way."""
    virtual_cameras: list[VirtualCamera] = field(default_factory=lambda: [VirtualCamera(clearance=0.03)])
    """The canonical views. The default looks down from just above the fingertips, under the hand."""

    def __post_init__(self) -> None:
        require_choice("geometry", self.kind, get_args(GeometryName))
        require_choice("origin", self.origin, get_args(Origin))

    @property
    def needs_gripper(self) -> bool:
        follows = self.kind == "canonical" and any(camera.follow_gripper for camera in self.virtual_cameras)
        return follows or (self.origin == "gripper" and self.kind != "rgb")

    def keys(self, cameras: Iterable[str]) -> list[str]:
        """The observations that this geometry reads."""
        geometry = _GEOMETRIES[self.kind]
        parts = [keys.rgb] + [keys.depth] * geometry.needs_depth
        parts += [keys.intrinsics, keys.extrinsics] * geometry.needs_calibration
        return [part(camera) for camera in cameras for part in parts] + [keys.EE_POSE] * self.needs_gripper

    def build(self) -> "Geometry":
        return _GEOMETRIES[self.kind](self)


class Geometry(torch.nn.Module):
    """Turns views into pictures. This base class is `rgb`, which adds nothing."""

    channels: ClassVar[int] = 0
    needs_calibration: ClassVar[bool] = False
    needs_depth: ClassVar[bool] = False

    def __init__(self, config: GeometryConfig) -> None:
        super().__init__()
        self.config = config

    def picture_count(self, cameras: int) -> int:
        return cameras

    def forward(self, views: Sequence[View], gripper: Float[Tensor, "*b 3"] | None = None) -> list[Picture]:
        if gripper is None and self.config.needs_gripper:
            raise AnyviewError(f"Geometry {self.config.kind!r} is centred on the gripper, so it needs {keys.EE_POSE}.")
        origin = gripper if self.config.origin == "gripper" else None
        return [self._picture(view, origin) for view in self._views(views, gripper)]

    def _views(self, views: Sequence[View], gripper: Tensor | None) -> Sequence[View]:
        return views

    def _picture(self, view: View, origin: Tensor | None) -> Picture:
        return Picture(view.rgb, view.camera)


class Rays(Geometry):
    channels = 6
    needs_calibration = True

    def _picture(self, view: View, origin: Tensor | None) -> Picture:
        if view.camera is None:
            raise AnyviewError("This view has no camera, so it has no rays.")
        return Picture(view.rgb, view.camera, raymap(view.camera, origin))


class Pointmaps(Geometry):
    channels = 3
    needs_calibration = needs_depth = True
    _depth_range = DEPTH_RANGE

    def _picture(self, view: View, origin: Tensor | None) -> Picture:
        return Picture(view.rgb, view.camera, *view.pointmap(origin, self._depth_range))


class Canonical(Pointmaps):
    """Pointmaps of the canonical views."""

    _depth_range = (DEPTH_RANGE[0], 1e3)  # A wide virtual camera stands further back than a real one can see.

    def __init__(self, config: GeometryConfig) -> None:
        super().__init__(config)
        self.draw = CanonicalViews(config.virtual_cameras)

    def picture_count(self, cameras: int) -> int:
        return len(self.config.virtual_cameras)

    def _views(self, views: Sequence[View], gripper: Tensor | None) -> Sequence[View]:
        return self.draw(views, gripper)


_GEOMETRIES: dict[str, type[Geometry]] = {"rgb": Geometry, "rays": Rays, "pointmap": Pointmaps, "canonical": Canonical}
