"""An image, its depth and its camera, which change together or not at all."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera
from anyview.geometry.maps import DEPTH_RANGE, pointmap, require_depth_image


@dataclass(frozen=True, eq=False)
class View:
    """What one camera saw: colour in [0, 1] and, where known, z-depth in metres (0 for none) and the calibration."""

    rgb: Float[Tensor, "*b 3 h w"]
    depth: Float[Tensor, "*b h w"] | None = None
    camera: Camera | None = None

    def __post_init__(self) -> None:
        if self.rgb.ndim < 3 or self.rgb.shape[-3] != 3 or not self.rgb.is_floating_point():
            raise AnyviewError(
                f"A view's image is floats of shape (..., 3, height, width), not {self.rgb.dtype} of shape "
                f"{tuple(self.rgb.shape)}."
            )
        if self.depth is not None:
            require_depth_image(self.depth, self.size)
            if self.depth.shape[:-2] != self.batch_shape:
                raise AnyviewError(
                    f"Depth has shape {tuple(self.depth.shape)}, but the image of shape {tuple(self.rgb.shape)} "
                    f"needs {(*self.batch_shape, *self.size)}."
                )
        if self.camera is not None and self.camera.size != self.size:
            raise AnyviewError(
                f"The image's (height, width) is {self.size} but its camera's is {self.camera.size}. "
                "If the image was resized, use Camera.resize too."
            )

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[-2], self.rgb.shape[-1]

    @property
    def batch_shape(self) -> torch.Size:
        return self.rgb.shape[:-3]

    def pointmap(
        self, origin: Float[Tensor, "*b 3"] | None = None, depth_range: tuple[float, float] = DEPTH_RANGE
    ) -> tuple[Float[Tensor, "*b 3 h w"], Bool[Tensor, "*b h w"]]:
        return pointmap(self.require_depth(), self.require_camera(), origin, depth_range)

    def require_depth(self) -> Float[Tensor, "*b h w"]:
        if self.depth is None:
            raise AnyviewError("This needs a view with depth.")
        return self.depth

    def require_camera(self) -> Camera:
        if self.camera is None:
            raise AnyviewError("This needs a view with a calibrated camera.")
        return self.camera

    def crop(self, top: int, left: int, height: int, width: int) -> View:
        if min(top, left, height - 1, width - 1) < 0 or top + height > self.size[0] or left + width > self.size[1]:
            raise AnyviewError(f"The box of {height}×{width} at ({top}, {left}) leaves the image of size {self.size}.")
        return self._map(
            lambda image: image[..., top : top + height, left : left + width],
            lambda camera: camera.crop(top, left, height, width),
        )

    def mirror(self) -> View:
        return self._map(lambda image: image.flip(-1), Camera.mirror)

    def resize(self, size: tuple[int, int]) -> View:
        """Colour is filtered. Depth takes the nearest pixel, because an average would lie between two surfaces."""
        if size == self.size:
            return self
        rgb = F.interpolate(self.rgb.reshape(-1, 3, *self.size), size, mode="bilinear", antialias=True)
        depth = self.depth
        if depth is not None:
            depth = F.interpolate(depth.reshape(-1, 1, *self.size), size, mode="nearest-exact")
            depth = depth.reshape(*self.batch_shape, *size)
        camera = None if self.camera is None else self.camera.resize(size)
        return View(rgb.reshape(*self.batch_shape, 3, *size), depth, camera)

    def zoom(self, top: Float[Tensor, "*b"], left: Float[Tensor, "*b"], fraction: Float[Tensor, "*b"]) -> View:
        """Enlarge a box of each sample to the full size, by nearest pixel. Its sides are `fraction` of the image's."""
        height, width = self.size

        def nearest(start: Tensor, pixels: int) -> Tensor:
            centres = torch.arange(pixels, device=start.device) + 0.5
            return (start.unsqueeze(-1) + fraction.unsqueeze(-1) * centres).long().clamp(0, pixels - 1)

        index = (nearest(top, height).unsqueeze(-1) * width + nearest(left, width).unsqueeze(-2)).flatten(-2)

        def sample(image: Tensor) -> Tensor:
            flat = image.reshape(*self.batch_shape, -1, height * width)
            return flat.gather(-1, index.unsqueeze(-2).expand_as(flat)).reshape(image.shape)

        return self._map(
            sample, lambda camera: camera.window(top, left, fraction * height, fraction * width, self.size)
        )

    def random_zoom(self, smallest: float, draws: Float[Tensor, "#*b 3"] | None = None) -> View:
        """The joint random crop: a box with sides of `smallest` to 1 of the image's, placed uniformly.

        The box differs along the first batch axis only, so the frames of one sample's history share it. `draws`,
        in [0, 1), stand in for fresh random numbers.
        """
        samples = [n if axis == 0 else 1 for axis, n in enumerate(self.batch_shape)]
        down, across, scale = torch.rand(3, *samples, device=self.rgb.device) if draws is None else draws.unbind(-1)
        fraction = smallest + (1 - smallest) * scale
        return self.zoom(down * (1 - fraction) * self.size[0], across * (1 - fraction) * self.size[1], fraction)

    def _map(self, on_image: Callable[[Tensor], Tensor], on_camera: Callable[[Camera], Camera]) -> View:
        return View(
            on_image(self.rgb),
            None if self.depth is None else on_image(self.depth),
            None if self.camera is None else on_camera(self.camera),
        )
