"""Draw RGB-D views again from another camera."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from anyview.errors import AnyviewError
from anyview.geometry.camera import Camera, matmul
from anyview.geometry.maps import DEPTH_RANGE, depth_within, times_pixel_grid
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
    """Draw what `camera` would see of the surfaces in `views`. Where it sees nothing, depth and colour are zero.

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
    height, width = camera.size
    source, target = view.require_camera().to(torch.float32), camera.to(torch.float32)
    batch, pixels = torch.broadcast_shapes(view.batch_shape, target.batch_shape), view.size[0] * view.size[1]

    with torch.no_grad():  # Which point wins a pixel has no gradient, and so all of this can work in place.
        # Every source pixel's place (u, v) and depth z in the target, flattened to (b, pixels).
        matrix = target.pixel_from_base().expand(*batch, 3, 4)
        start = matmul(matrix[..., :3], source.position.unsqueeze(-1)) + matrix[..., 3:]
        depth = depth_within(view.require_depth().float(), depth_range).expand(*batch, *view.size)
        scaled = times_pixel_grid(matmul(matrix[..., :3], source.ray_from_pixel()), view.size)
        scaled = scaled.mul_(depth.unsqueeze(-3)).add_(start.unsqueeze(-1)).reshape(-1, 3, pixels)
        depth = depth.reshape(-1, pixels)
        place = scaled[:, :2].div_(scaled[:, 2:]).nan_to_num_(_NOWHERE)
        z = torch.threshold_(depth.sign().mul_(scaled[:, 2]), near, _NOWHERE)

        # The z-buffer has a margin for points that land outside and reach in, and a rim that catches all the rest.
        pad = reach + 1
        rows, columns = height + 2 * pad, width + 2 * pad
        column = (place[:, 0] + (pad + 0.5)).clamp_(0, columns - 1).int()
        cell = (place[:, 1] + (pad + 0.5)).clamp_(0, rows - 1).int().mul_(columns).add_(column)
        index = torch.arange(pixels, device=z.device)
        empty = _key(z.new_full((1, 1), _NOWHERE), index[:1])
        nearest = empty.repeat(len(z), rows * columns).scatter_reduce_(1, cell.long(), _key(z, index), "amin")
        nearest = nearest.view(-1, rows, columns)[:, 1:-1, 1:-1]

        if reach:
            winner = _index(nearest).flatten(1)
            zoom = (target.intrinsics[..., 0, 0] / source.intrinsics[..., 0, 0]).abs().expand(batch).reshape(-1, 1)
            head_on = zoom * depth.gather(1, winner) / z.gather(1, winner)
            nearest = _spread(nearest, empty, _footprints(place, winner, head_on, view.size[1]), reach)

    winner = _index(nearest).flatten(1)
    colour = view.rgb.expand(*batch, 3, *view.size).reshape(z.shape[0], 3, -1)
    rgb = colour.gather(2, winner.unsqueeze(1).expand(-1, 3, -1))
    drawn = (nearest >> _INDEX_BITS).int().view(torch.float32)
    return rgb.reshape(*batch, 3, height, width), drawn.reshape(*batch, height, width)


def _key(z: Tensor, index: Tensor) -> Tensor:
    """Positive floats sort as their bits do, so one integer minimum finds the nearest point and breaks ties alike."""
    return z.view(torch.int32).long().mul_(1 << _INDEX_BITS).add_(index)


def _index(key: Tensor) -> Tensor:
    return key & ((1 << _INDEX_BITS) - 1)


def _footprints(
    place: Float[Tensor, "b 2 pixels"], winner: Tensor, head_on: Float[Tensor, "b n"], source_width: int
) -> Float[Tensor, "4 b n"]:
    """The left, top, right and bottom of the winners' footprints, which span half the way to the next source pixel.

    Of the two neighbours along an axis, the closer one is on the same surface. The limit is for a sliver, whose
    neighbours are both on others.
    """
    centre, *around = (
        place.gather(2, (winner + step).remainder_(place.shape[2]).unsqueeze(1).expand(-1, 2, -1))
        for step in (0, -1, 1, -source_width, source_width)
    )
    left, right, above, below = (neighbour.sub_(centre).abs_() for neighbour in around)
    extent = torch.minimum(left, right).add_(torch.minimum(above, below))
    half = 0.5 * torch.minimum(extent, _LONGEST_FOOTPRINT * head_on.unsqueeze(1))
    return torch.cat([centre - half, centre + half], dim=1).transpose(0, 1)


def _spread(nearest: Tensor, empty: Tensor, footprints: Tensor, reach: int) -> Tensor:
    """Let each cell's point take the nearby pixels that its footprint covers, and drop the margin."""
    left, top, right, bottom = footprints.unflatten(2, nearest.shape[1:])
    height, width = nearest.shape[1] - 2 * reach, nearest.shape[2] - 2 * reach
    x = torch.arange(-reach, width + reach, dtype=left.dtype, device=left.device)
    y = torch.arange(-reach, height + reach, dtype=left.dtype, device=left.device).unsqueeze(-1)
    offsets = range(-reach, reach + 1)
    across = {j: (left <= x - j) & (x - j <= right) for j in offsets}
    result = F.pad(nearest, (-reach,) * 4)
    for i in offsets:
        down = nearest.where((top <= y - i) & (y - i <= bottom), empty)
        for j in offsets:
            at = slice(None), slice(reach + i, reach + i + height), slice(reach + j, reach + j + width)
            result = torch.minimum(result, down[at].where(across[j][at], empty))
    return result
