"""The pinhole camera."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from anyview.errors import AnyviewError


def matmul(a: Float[Tensor, "*b i j"], b: Float[Tensor, "*b j k"]) -> Float[Tensor, "*b i k"]:
    """`a @ b` for small matrices, at full precision: autocast and TF32 would round `@` by millimetres."""
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def at_least_float32(values: Tensor) -> Tensor:
    values = torch.as_tensor(values)
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera placed in the robot's base frame, with any leading batch axes.

    Axes are OpenCV's (x right, y down, z forward) and pixel (row i, column j) has its centre at (u, v) = (j, i).
    A negative focal length is a mirrored image. `size` is (height, width).
    """

    intrinsics: Float[Tensor, "*b 3 3"]
    base_from_camera: Float[Tensor, "*b 4 4"]
    size: tuple[int, int]

    def __post_init__(self) -> None:
        intrinsics, pose = at_least_float32(self.intrinsics), at_least_float32(self.base_from_camera)
        if intrinsics.shape[-2:] != (3, 3) or pose.shape[-2:] != (4, 4):
            raise AnyviewError(
                f"A camera takes intrinsics of shape (..., 3, 3) and base_from_camera of shape (..., 4, 4), "
                f"not {tuple(intrinsics.shape)} and {tuple(pose.shape)}."
            )
        if len(self.size) != 2 or min(self.size) < 1:
            raise AnyviewError(f"A camera's size is (height, width) in pixels, not {self.size}.")
        if intrinsics.shape[:-2] != pose.shape[:-2]:
            batch = torch.broadcast_shapes(intrinsics.shape[:-2], pose.shape[:-2])
            intrinsics, pose = intrinsics.expand(*batch, 3, 3), pose.expand(*batch, 4, 4)
        dtype = torch.promote_types(intrinsics.dtype, pose.dtype)
        object.__setattr__(self, "intrinsics", intrinsics.to(dtype))
        object.__setattr__(self, "base_from_camera", pose.to(dtype))
        object.__setattr__(self, "size", tuple(self.size))

    @property
    def batch_shape(self) -> torch.Size:
        return self.intrinsics.shape[:-2]

    @property
    def rotation(self) -> Float[Tensor, "*b 3 3"]:
        return self.base_from_camera[..., :3, :3]

    @property
    def position(self) -> Float[Tensor, "*b 3"]:
        return self.base_from_camera[..., :3, 3]

    def __getitem__(self, index: int | slice | Tensor) -> Camera:
        """Index the first batch axis."""
        return Camera(self.intrinsics[index], self.base_from_camera[index], self.size)

    def to(self, target: torch.device | torch.dtype | str | Tensor) -> Camera:
        return Camera(self.intrinsics.to(target), self.base_from_camera.to(target), self.size)

    def ray_from_pixel(self) -> Float[Tensor, "*b 3 3"]:
        """The matrix that takes (u, v, 1) to that pixel's ray in base axes, scaled to a z-depth of one."""
        return torch.linalg.solve_triangular(self.intrinsics, self.rotation, upper=True, left=False)

    def pixel_from_base(self) -> Float[Tensor, "*b 3 4"]:
        """The matrix that takes a base-frame point (x, y, z, 1) to (u, v, 1) times its z-depth."""
        linear = matmul(self.intrinsics, self.rotation.mT)
        return torch.cat([linear, -matmul(linear, self.position.unsqueeze(-1))], dim=-1)

    def project(self, points: Float[Tensor, "*b n 3"]) -> tuple[Float[Tensor, "*b n 2"], Float[Tensor, "*b n"]]:
        """The pixels (u, v) and z-depths of base-frame points. The depth is negative behind the camera."""
        matrix = self.pixel_from_base().mT
        scaled = matmul(points, matrix[..., :3, :]) + matrix[..., 3:, :]
        return scaled[..., :2] / scaled[..., 2:], scaled[..., 2]

    def shift(self, offset: Float[Tensor, "*b 3"]) -> Camera:
        """The same camera, moved by `offset` along the base's axes."""
        column = torch.nn.functional.pad(offset.unsqueeze(-1), (3, 0, 0, 1))
        return replace(self, base_from_camera=self.base_from_camera + column)

    def window(
        self,
        top: float | Tensor,
        left: float | Tensor,
        height: float | Tensor,
        width: float | Tensor,
        size: tuple[int, int],
    ) -> Camera:
        """The camera whose image of `size` is this box of ours, stretched. The box may differ across the batch."""
        x_row, y_row, one_row = self.intrinsics.unbind(-2)

        def stretch(row: Tensor, start: float | Tensor, extent: float | Tensor, pixels: int) -> Tensor:
            start, extent = (x.unsqueeze(-1) if isinstance(x, Tensor) else x for x in (start, extent))
            return (row + (0.5 - start) * one_row) * (pixels / extent) - 0.5 * one_row

        rows = stretch(x_row, left, width, size[1]), stretch(y_row, top, height, size[0]), one_row
        return Camera(torch.stack(torch.broadcast_tensors(*rows), dim=-2), self.base_from_camera, size)

    def crop(self, top: int, left: int, height: int, width: int) -> Camera:
        return self.window(top, left, height, width, (height, width))

    def resize(self, size: tuple[int, int]) -> Camera:
        return self.window(0, 0, *self.size, size)

    def mirror(self) -> Camera:
        """The camera of the left-right mirrored image. The world is unchanged, so fx turns negative."""
        height, width = self.size
        return self.window(0, width, height, -width, self.size)
