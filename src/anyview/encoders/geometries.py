"""The seam between a geometry and a host.

A host resizes and crops its `View`s as it likes, hands them to a `Geometry`, and gets back `Picture`s: images with a
map on the same pixel grid. The host learns nothing of cameras, and the geometry nothing of the host.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, get_args

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from anyview.encoders import CorrectionName, EncoderName, GeometryName, Origin
from anyview.episode import keys
from anyview.errors import AnyviewError, require_choice, require_range
from anyview.geometry.camera import Camera
from anyview.geometry.canonical import CanonicalViews, VirtualCamera
from anyview.geometry.maps import DEPTH_RANGE, depth_within, raymap
from anyview.geometry.view import View

Size = tuple[int, int]
CANONICAL = "canonical"


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: Float[Tensor, "*b 3 h w"]
    camera: Camera | None
    """The real or virtual camera of this pixel grid, if it is known."""
    map: Float[Tensor, "*b c h w"] | None = None
    """Float32, in metres and base axes, and not normalised."""
    valid: Bool[Tensor, "*b h w"] | None = None
    """Where the map means something. None is everywhere."""
    arm: int | None = None
    """The arm whose gripper it follows, if it does."""

    def stacked(self) -> Float[Tensor, "*b channels h w"]:
        """Colour, map and mask as one image, so that whatever a host does to its images it does to all three."""
        if self.map is None:
            return self.rgb
        valid = torch.ones_like(self.map[..., :1, :, :]) if self.valid is None else self.valid.unsqueeze(-3)
        return torch.cat([self.rgb, self.map, valid], dim=-3)


def unstack(stack: Float[Tensor, "b channels h w"]) -> tuple[Tensor, Tensor, Tensor]:
    """Undo `Picture.stacked`: colour, map and mask."""
    return stack[:, :3], stack[:, 3:-1], stack[:, -1] > 0.5


@dataclass(frozen=True)
class GeometryConfig:
    kind: GeometryName = "canonical"
    origin: Origin = "gripper"
    """What points and ray moments are measured from. The axes are the base's either way."""
    encoder: EncoderName = "auto"
    """How the map enters the host. A policy settles `auto` when it is built."""
    ray_depth: bool = False
    """With `rays`, add z-depth as a seventh channel."""
    without_depth: list[str] = field(default_factory=list)
    """Cameras that have no depth. Where the geometry needs depth, they give colour alone."""
    virtual_cameras: list[VirtualCamera] = field(default_factory=list)
    """The canonical views. With none, a policy takes one from just above the fingertips and one at a slant."""
    correction: CorrectionName | None = None
    """With `rope-delta`: ΔM for all frequencies alike, which is the default, ΔM across them, or a rigid motion."""
    per_layer: bool = False
    """With `rope-delta`, predict the correction again before each layer."""
    gripper_head: bool = False
    """With `rope` or `rope-delta`, add the loss of a head that tells the gripper's position from each camera."""
    augment: bool = False
    """Train on the fixed cameras' views as if they had moved."""
    arms: int = 1
    """With several, each has canonical views of its own, and a real camera's map is measured from their middle."""
    scale: float = 1.0
    """Shrinks the default canonical views and the augmentation's lengths, for an arm smaller than a Panda."""

    def __post_init__(self) -> None:
        require_choice("geometry", self.kind, get_args(GeometryName))
        require_range("The number of arms", self.arms, 1 + max((x.arm for x in self.virtual_cameras), default=0))
        require_range("The geometry's scale", self.scale, 0.05, 10)
        require_choice("origin", self.origin, get_args(Origin))
        require_choice(f"encoder for geometry {self.kind}:", self.encoder, ("auto", *_GEOMETRIES[self.kind].encoders))
        if self.ray_depth and (self.kind != "rays" or self.encoder == "pose-token"):
            raise AnyviewError("--ray-depth adds depth to a ray map, so it needs --geometry rays, early or late.")
        if self.kind == "rope-delta":
            object.__setattr__(self, "correction", self.correction or "6x6")
            require_choice("correction", self.correction, get_args(CorrectionName))
        elif self.correction or self.per_layer:
            raise AnyviewError("--correction and --per-layer need --geometry rope-delta.")
        if self.gripper_head and _GEOMETRIES[self.kind] is not Rope:
            raise AnyviewError("--gripper-head needs --geometry rope or rope-delta.")
        if self.augment and not self.needs_depth:
            raise AnyviewError(f"--augment on works on the depth, which geometry {self.kind} does not read.")

    @property
    def needs_depth(self) -> bool:
        return issubclass(_GEOMETRIES[self.kind], Pointmaps)

    @property
    def needs_gripper(self) -> bool:
        follows = [camera.follow_gripper for camera in self.virtual_cameras] or [True]
        always = (self.kind == CANONICAL and any(follows)) or _GEOMETRIES[self.kind] is Rope
        return always or (self.origin == "gripper" and self.kind != "rgb")

    @property
    def hand_key(self) -> str:
        """The observation that has the end effectors' poses."""
        return keys.EE_POSE if self.arms == 1 else keys.EE_POSES

    def keys(self, cameras: Iterable[str]) -> list[str]:
        """The observations that this geometry reads."""
        wanted = []
        for camera in cameras:
            has_depth = camera not in self.without_depth
            on_points = self.needs_depth and has_depth
            wanted.append(keys.rgb(camera))
            if on_points or (self.ray_depth and has_depth):
                wanted.append(keys.depth(camera))
            if on_points or self.kind == "rays":
                wanted += [keys.intrinsics(camera), keys.extrinsics(camera)]
        return [*wanted, self.hand_key] if self.needs_gripper else wanted

    def picture_sizes(self, cameras: Mapping[str, Size]) -> dict[str, Size]:
        """The pictures that cameras of these sizes give."""
        if self.kind != CANONICAL:
            return dict(cameras)
        virtual = {f"{CANONICAL}{i}": (camera.pixels,) * 2 for i, camera in enumerate(self.virtual_cameras)}
        return virtual | {name: size for name, size in cameras.items() if name in self.without_depth}

    def build(self) -> Geometry:
        return (Pose if self.encoder == "pose-token" else _GEOMETRIES[self.kind])(self)


class Geometry(torch.nn.Module):
    """Turns views into pictures. This base class is `rgb`, which adds nothing."""

    encoders: ClassVar[tuple[EncoderName, ...]] = ()
    channels = 0

    def __init__(self, config: GeometryConfig) -> None:
        super().__init__()
        self.config = config

    def forward(
        self,
        views: Mapping[str, View],
        grippers: Float[Tensor, "*b arms 3"] | None = None,
        resize: Callable[[Size], Size] = lambda size: size,
    ) -> dict[str, Picture]:
        """Make the pictures. `resize` gives the size at which the host wants each."""
        if grippers is None and self.config.needs_gripper:
            raise AnyviewError(
                f"Geometry {self.config.kind!r} is centred on the gripper, so it needs {self.config.hand_key}."
            )
        config, pictures = self.config, {}
        virtual = dict(zip(config.picture_sizes({}), config.virtual_cameras, strict=False))
        for name, view in self._views(views, grippers).items():
            arm, origin = virtual[name].arm if name in virtual and virtual[name].follow_gripper else None, None
            if grippers is not None and config.origin == "gripper":
                origin = grippers.mean(-2) if arm is None else grippers[..., arm, :]
            picture = self._picture(view.resize(resize(view.size)), origin, name not in config.without_depth)
            pictures[name] = replace(picture, arm=arm)
        return pictures

    def _views(self, views: Mapping[str, View], grippers: Tensor | None) -> Mapping[str, View]:
        return views

    def _picture(self, view: View, origin: Tensor | None, has_depth: bool) -> Picture:
        return Picture(view.rgb, view.camera)


class Rays(Geometry):
    encoders = ("early", "late", "light", "pose-token")

    def __init__(self, config: GeometryConfig) -> None:
        super().__init__(config)
        self.channels = 6 + config.ray_depth

    def _picture(self, view: View, origin: Tensor | None, has_depth: bool) -> Picture:
        rays = raymap(view.require_camera(), origin)
        if self.config.ray_depth:
            depth = view.require_depth() if has_depth else torch.zeros_like(rays[..., 0, :, :])
            rays = torch.cat([rays, depth_within(depth).unsqueeze(-3)], dim=-3)
        return Picture(view.rgb, view.camera, rays)


class Pose(Geometry):
    """The ablation of rays that gives only the camera's 4×4 pose, the same at every pixel."""

    channels = 16

    def _picture(self, view: View, origin: Tensor | None, has_depth: bool) -> Picture:
        camera = view.require_camera()
        pose = (camera if origin is None else camera.shift(-origin)).base_from_camera.flatten(-2)
        return Picture(view.rgb, camera, pose[..., None, None].expand(*pose.shape, *view.size))


class Pointmaps(Geometry):
    encoders: ClassVar[tuple[EncoderName, ...]] = (
        "tower",
        "tower-concat",
        "light",
        "early",
        "point-mlp",
        "point-transformer",
    )
    channels = 3
    _depth_range = DEPTH_RANGE

    def _picture(self, view: View, origin: Tensor | None, has_depth: bool) -> Picture:
        if has_depth:
            return Picture(view.rgb, view.camera, *view.pointmap(origin, self._depth_range))
        nothing = torch.zeros_like(view.rgb)
        return Picture(view.rgb, view.camera, nothing, nothing[..., 0, :, :].bool())


class Canonical(Pointmaps):
    """Pointmaps of the canonical views."""

    _depth_range = (DEPTH_RANGE[0], 1e3)  # A wide virtual camera stands further back than a real one can see.

    def __init__(self, config: GeometryConfig) -> None:
        super().__init__(config)
        self.draw = CanonicalViews(config.virtual_cameras)

    def _views(self, views: Mapping[str, View], grippers: Tensor | None) -> Mapping[str, View]:
        flat = {name: view for name, view in views.items() if name in self.config.without_depth}
        drawn = self.draw([view for name, view in views.items() if name not in flat], grippers)
        return dict(zip(self.config.picture_sizes({}), drawn, strict=True)) | flat


class Rope(Pointmaps):
    """Pointmaps from the base's own origin, at which a host places its tokens. Attention sees only differences."""

    encoders = ()

    def _picture(self, view: View, origin: Tensor | None, has_depth: bool) -> Picture:
        return super()._picture(view, None, has_depth)


_GEOMETRIES: dict[str, type[Geometry]] = {
    "rgb": Geometry,
    "rays": Rays,
    "pointmap": Pointmaps,
    CANONICAL: Canonical,
    "rope": Rope,
    "rope-delta": Rope,
}
