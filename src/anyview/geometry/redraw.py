"""Draw RGB-D views again from another camera."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera, matmul
from anyview.geometry.maps import DEPTH_RANGE, times_pixel_grid
from anyview.geometry.view import View

_NOWHERE = 1e6  # Metres or pixels: stands in for infinity, and stays finite in differences.
_INDEX_BITS = 32
_LONGEST_FOOTPRINT = 3.0  # In head-on footprints; enough for a surface tilted by 70°.


def redraw(
    views: Sequence[View],
    camera: Camera,
    near: float = DEPTH_RANGE[0],
    reach: int = 2,
    depth_range: tuple[float, float] = DEPTH_RANGE,
) -> View:
    """What `camera` would see of the surfaces in `views`. Where it sees nothing, depth and colour are zero.

    The nearest surface wins each pixel, and anything closer to `camera` than `near` is cut away. Each source pixel
    covers its own footprint, up to `reach` pixels around its centre, so a sparse foreground still hides what is behind.
    """
    if not views:
        raise AnyviewError("There is no view to draw from.")
    rgb, depth = _draw(views[0], camera, near, reach, depth_range)
    for view in views[1:]:
        other_rgb, other_depth = _draw(view, camera, near, reach, depth_range)
        rgb = torch.where((other_depth < depth).unsqueeze(-3), other_rgb, rgb)
        depth = torch.minimum(depth, other_depth)
    seen = depth < _NOWHERE
    return View(rgb * seen.unsqueeze(-3), depth * seen, camera)


def _draw(
    view: View, camera: Camera, near: float, reach: int, depth_range: tuple[float, float]
) -> tuple[Float[Tensor, "*b 3 h w"], Float[Tensor, "*b h w"]]:
    if view.depth is None or view.camera is None:
        raise AnyviewError("Only a view with depth and a camera can be drawn again.")
    height, width = camera.size
    source, target = view.camera.to(torch.float32), camera.to(torch.float32)

    # Every source pixel's place (u, v) and depth z in the target, flattened to (b, pixels).
    matrix = target.pixel_from_base()
    linear, offset = matrix[..., :3], matrix[..., 3:]
    rays = times_pixel_grid(matmul(linear, source.ray_from_pixel()), view.size)
    depth = view.depth.float()
    kept = depth.clamp(*depth_range)
    start = matmul(linear, source.position.unsqueeze(-1)) + offset
    scaled = torch.addcmul(start.unsqueeze(-1), rays, kept.unsqueeze(-3))
    batch = scaled.shape[:-3]
    u, v, z = scaled.reshape(-1, 3, view.size[0] * view.size[1]).unbind(1)
    u, v = u / z, v / z
    z = torch.where((kept == depth).expand(*batch, *view.size).reshape_as(z) & (z >= near), z, _NOWHERE)

    # The z-buffer has a margin for points that land outside and reach in, and a rim that catches all the rest.
    pad = reach + 1
    rows, columns = height + 2 * pad, width + 2 * pad
    column = (u + (pad + 0.5)).nan_to_num(0.0).clamp(0, columns - 1).long()
    row = (v + (pad + 0.5)).nan_to_num(0.0).clamp(0, rows - 1).long()
    index = torch.arange(z.shape[1], device=z.device)
    empty = _key(z.new_full((1, 1), _NOWHERE), index[:1])
    nearest = empty.expand(z.shape[0], rows * columns).scatter_reduce(1, row * columns + column, _key(z, index), "amin")
    nearest = nearest.view(-1, rows, columns)[:, 1:-1, 1:-1]

    if reach:
        focal_ratio = (target.intrinsics[..., 0, 0] / source.intrinsics[..., 0, 0]).abs()
        head_on = (kept * focal_ratio[..., None, None]).expand(*batch, *view.size).reshape_as(z)
        nearest = _spread(nearest, empty, u, v, z, head_on, view.size[1], reach)

    winner = _index(nearest).flatten(1)
    colour = view.rgb.expand(*batch, 3, *view.size).reshape(z.shape[0], 3, -1)
    rgb = colour.gather(2, winner.unsqueeze(1).expand(-1, 3, -1))
    drawn = (nearest >> _INDEX_BITS).int().view(torch.float32)
    return rgb.reshape(*batch, 3, height, width), drawn.reshape(*batch, height, width)


def _key(z: Tensor, index: Tensor) -> Tensor:
    """Positive floats sort as their bits do, so one integer minimum finds the nearest point and breaks ties alike."""
    return (z.view(torch.int32).long() << _INDEX_BITS) | index


def _index(key: Tensor) -> Tensor:
    return key & ((1 << _INDEX_BITS) - 1)


def _spread(
    nearest: Tensor, empty: Tensor, u: Tensor, v: Tensor, z: Tensor, head_on: Tensor, source_width: int, reach: int
) -> Tensor:
    """Let each cell's point take the nearby pixels that its footprint covers, and drop the margin."""
    winner = _index(nearest).flatten(1)
    steps = torch.tensor([0, -1, 1, -source_width, source_width], device=z.device)
    around = (winner.unsqueeze(1) + steps.unsqueeze(-1)).remainder(z.shape[1]).flatten(1)
    place = torch.stack([u.gather(1, around), v.gather(1, around)]).unflatten(2, (5, -1)).nan_to_num(_NOWHERE)
    centre = place[:, :, 0]

    # A footprint spans half the way to the next source pixel. Of the two neighbours along an axis, the closer one
    # is on the same surface; the limit is for a sliver, whose neighbours are both on others.
    gap = (place[:, :, 1:] - centre.unsqueeze(2)).abs()
    extent = torch.minimum(gap[:, :, 0], gap[:, :, 1]) + torch.minimum(gap[:, :, 2], gap[:, :, 3])
    limit = _LONGEST_FOOTPRINT * head_on.gather(1, winner) / z.gather(1, winner)
    half = 0.5 * torch.minimum(extent, limit)
    (left, top), (right, bottom) = ((centre + sign * half).view(2, *nearest.shape) for sign in (-1, 1))

    height, width = nearest.shape[1] - 2 * reach, nearest.shape[2] - 2 * reach
    x, y = torch.arange(width, device=z.device), torch.arange(height, device=z.device).unsqueeze(-1)
    result = F.pad(nearest, (-reach,) * 4)
    for i in range(2 * reach + 1):
        for j in range(2 * reach + 1):
            at = slice(None), slice(i, i + height), slice(j, j + width)
            covers = (left[at] <= x) & (x <= right[at]) & (top[at] <= y) & (y <= bottom[at])
            result = torch.minimum(result, torch.where(covers, nearest[at], empty))
    return result
