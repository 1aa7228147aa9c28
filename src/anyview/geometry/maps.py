"""Per-pixel geometry in the robot's frame: pointmaps and Plücker rays.

Both are a small matrix times the pixel grid, which splits into a term per column and a term per row.
So each map is allocated once, by adding the two, and finished in place.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera, at_least_float32

# Just inside LeRobot's depth video, which stores a missing pixel as 10 mm and anything far as 10 m.
DEPTH_RANGE = (0.011, 9.99)


def times_pixel_grid(matrix: Float[Tensor, "*b c 3"], size: tuple[int, int]) -> Float[Tensor, "*b c h w"]:
    """`matrix @ (u, v, 1)` at every pixel."""
    v, u = (torch.arange(n, dtype=matrix.dtype, device=matrix.device) for n in size)
    per_u, per_v, constant = matrix.contiguous()[..., None, None].unbind(-3)
    return torch.addcmul(constant, per_v, v.unsqueeze(-1)) + per_u * u


def depth_within(depth: Tensor, depth_range: tuple[float, float] = DEPTH_RANGE) -> Tensor:
    """A copy that is zero wherever the depth is NaN or not inside the range."""
    # The gradient of a clamp is this very selection, in one pass where comparisons would take four.
    return torch.ops.aten.hardtanh_backward(depth, depth, *depth_range).nan_to_num_(0.0)


def require_depth_image(depth: Tensor, size: tuple[int, int]) -> None:
    if not depth.is_floating_point():
        raise AnyviewError(f"Depth has type {depth.dtype}, which suggests millimetres. Pass floats in metres.")
    if depth.shape[-2:] != size:
        raise AnyviewError(
            f"Depth has shape {tuple(depth.shape)}, but its camera's (height, width) is {size}. "
            "Resize the two together, as View.resize does."
        )


def pointmap(
    depth: Float[Tensor, "*b h w"],
    camera: Camera,
    origin: Float[Tensor, "*b 3"] | None = None,
    depth_range: tuple[float, float] = DEPTH_RANGE,
) -> tuple[Float[Tensor, "*b 3 h w"], Bool[Tensor, "*b h w"]]:
    """Return each pixel's XYZ in base axes, measured from `origin` or else the base, and which pixels have one.

    `depth` is z-depth in metres. A pixel that is NaN or outside `depth_range` is invalid, and its point is zero.
    """
    depth = torch.as_tensor(depth)
    require_depth_image(depth, camera.size)
    depth = at_least_float32(depth)
    rays = camera.ray_from_pixel().to(depth)
    offset = _position_from(origin, camera).to(depth)
    batch = offset.shape[:-1]
    if batch != depth.shape[:-2]:
        if 0 < len(batch) < depth.ndim - 2:
            raise AnyviewError(
                f"Depth has batch axes {tuple(depth.shape[:-2])} but the camera has {tuple(batch)}. "
                "Give them as many axes each: drop depth's channel axis, or add an axis of one to the camera."
            )
        batch = torch.broadcast_shapes(batch, depth.shape[:-2])
        depth = depth.expand(*batch, *camera.size)

    # The masked depth becomes the mask in place. Fresh memory costs more than this arithmetic does, and torch
    # multiplies by a float mask five times faster than it fills by a boolean one.
    z = depth_within(depth, depth_range).unsqueeze(-3)
    points = times_pixel_grid(rays.expand(*batch, 3, 3), camera.size).mul_(z)
    mask = z.sign() if points.requires_grad else z.sign_()
    return points.addcmul_(mask, offset[..., None, None]), mask.squeeze(-3).bool()


def raymap(camera: Camera, origin: Float[Tensor, "*b 3"] | None = None) -> Float[Tensor, "*b 6 h w"]:
    """Return each pixel's Plücker ray in base axes: the unit direction, then its moment about `origin` or the base."""
    direction, position = torch.broadcast_tensors(camera.ray_from_pixel(), _position_from(origin, camera).unsqueeze(-1))
    moment = torch.linalg.cross(position, direction, dim=-2)
    rays = times_pixel_grid(torch.cat([direction, moment], dim=-2), camera.size)

    # A ray's squared length is a quadratic in u, with coefficients that depend on the row alone.
    per_u = direction[..., :1].unsqueeze(-1)
    row_start = times_pixel_grid(direction, (camera.size[0], 1))
    u = torch.arange(camera.size[1], dtype=rays.dtype, device=rays.device)
    a, b, c = ((x * y).sum(-3, keepdim=True) for x, y in [(per_u, per_u), (per_u, row_start), (row_start, row_start)])
    return rays.mul_((c + a * u * u).addcmul_(b, 2 * u).rsqrt_())


def _position_from(origin: Tensor | None, camera: Camera) -> Tensor:
    return camera.position if origin is None else camera.position - torch.as_tensor(origin).to(camera.position)
