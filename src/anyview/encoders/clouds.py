"""Encoders that forget the pixel grid and give tokens of their own. They are the papers' ablation arms."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

POINTS = 1024
_GRID = 0.01  # Metres: the cell of the curve that points are sorted along.
_GRID_BITS = 11
_PATCH = 64
_POOL = 4
_HEAD_WIDTH = 16


def sample_cloud(points: Float[Tensor, "b 3 h w"], valid: Bool[Tensor, "b h w"]) -> Float[Tensor, "b n 3"]:
    """`POINTS` points, spread evenly over the valid pixels. They repeat if there are fewer."""
    rank = valid.flatten(1).cumsum(1)
    wanted = ((torch.arange(POINTS, device=rank.device) + 0.5) / POINTS * rank[:, -1:]).long() + 1
    index = torch.searchsorted(rank, wanted).clamp(max=rank.shape[1] - 1)
    return points.flatten(2).gather(2, index.unsqueeze(1).expand(-1, 3, -1)).mT


class PoseToken(nn.Module):
    """One linear token from a map that holds the camera's flattened pose at every valid pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(16, width)

    def forward(self, poses: Float[Tensor, "b 16 h w"], valid: Bool[Tensor, "b h w"]) -> Float[Tensor, "b 1 d"]:
        return self.linear(poses.sum((2, 3)) / valid.sum((1, 2)).clamp(min=1).unsqueeze(1)).unsqueeze(1)


class PointMLP(nn.Module):
    """An MLP on each point, then the maximum over points: one token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        stages = [(nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU()) for a, b in [(3, 64), (64, 128), (128, 256)]]
        self.each = nn.Sequential(*(layer for stage in stages for layer in stage))
        self.out = nn.Linear(256, width)

    def forward(self, points: Float[Tensor, "b 3 h w"], valid: Bool[Tensor, "b h w"]) -> Float[Tensor, "b 1 d"]:
        cloud = sample_cloud(points, valid)
        with torch.no_grad():  # Only each feature's winning point has a gradient, so the others need no backward pass.
            winners = torch.cat(
                [self.each(part).max(1).indices for part in cloud.split(1 if cloud.is_cpu else len(cloud))]
            )
        hidden = self.each(cloud.take_along_dim(winners.unsqueeze(2), 1))
        return self.out(hidden.diagonal(dim1=1, dim2=2).unsqueeze(1))


class PointTransformer(nn.Module):
    """Serialised attention in the manner of Point Transformer V3, in plain torch: 64 tokens.

    Points are sorted along a Z-order curve, whose axes swap from block to block, and attend within runs of it.
    A convolution along the curve stands in for PTv3's sparse one, and pooling merges neighbours on the curve.
    """

    def __init__(self, width: int, widths: tuple[int, int, int] = (32, 64, 128)) -> None:
        super().__init__()
        self.embed = nn.Linear(3, widths[0])
        self.stages = nn.ModuleList(nn.ModuleList(_CurveBlock(w) for _ in range(2)) for w in widths)
        self.widen = nn.ModuleList(nn.Linear(a, b) for a, b in zip(widths, (*widths[1:], width), strict=True))

    def forward(self, points: Float[Tensor, "b 3 h w"], valid: Bool[Tensor, "b h w"]) -> Float[Tensor, "b n d"]:
        cloud = sample_cloud(points, valid)
        features = self.embed(cloud)
        for number, (blocks, widen) in enumerate(zip(self.stages, self.widen, strict=True)):
            if number:
                cloud = cloud.unflatten(1, (-1, _POOL)).mean(2)
                features = features.unflatten(1, (-1, _POOL)).amax(2)
            for axes, block in zip(([0, 1, 2], [1, 0, 2]), blocks.children(), strict=True):
                order = z_order(cloud[..., axes]).argsort(dim=1, stable=True).unsqueeze(-1)
                cloud, features = cloud.take_along_dim(order, 1), features.take_along_dim(order, 1)
                features = block(features, cloud)
            features = widen(features)
        return features


TOKEN_ENCODERS = {"pose-token": PoseToken, "point-mlp": PointMLP, "point-transformer": PointTransformer}


class TokenPool(nn.Module):
    """One of those encoders for a host with no transformer: `heads` attention heads pool its tokens into a vector."""

    def __init__(self, name: str, width: int, heads: int) -> None:
        super().__init__()
        self.encoder, self.scores, self.width = TOKEN_ENCODERS[name](width), nn.Linear(width, heads), heads * width

    def forward(self, maps: Float[Tensor, "b c h w"], valid: Bool[Tensor, "b h w"]) -> Float[Tensor, "b d"]:
        tokens = self.encoder(maps, valid)
        return (self.scores(tokens).softmax(1).mT @ tokens).flatten(1).float()


def z_order(cloud: Float[Tensor, "b n 3"]) -> Tensor:
    """Each point's place on the Morton curve: the bits of its three grid coordinates, interleaved."""
    cells = ((cloud - cloud.amin(1, keepdim=True)) / _GRID).long().clamp(max=2**_GRID_BITS - 1)
    bits = torch.arange(_GRID_BITS, device=cloud.device)
    places = 3 * bits + torch.arange(3, device=cloud.device).unsqueeze(1)
    return ((cells.unsqueeze(-1) >> bits & 1) << places).sum((-2, -1))


class _CurveBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.place = nn.Linear(3, width)
        self.along_curve = nn.Conv1d(width, width, 3, padding=1, groups=width)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Float[Tensor, "b n d"], cloud: Float[Tensor, "b n 3"]) -> Float[Tensor, "b n d"]:
        x = x + self.place(cloud) + self.along_curve(x.mT).mT
        q, k, v = self.qkv(x).reshape(-1, _PATCH, 3, x.shape[-1] // _HEAD_WIDTH, _HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))
        return x + self.mlp(x)
