"""From pictures and an instruction to the tokens that the flow attends to."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from anyview.errors import AnyviewError

_WORD_BUCKETS = 2048
_MOST_WORDS = 64
_NEIGHBOURS = 8


class Pyramid(nn.Module):
    """A frozen CNN under a feature pyramid that trains, with a token for each 8×8 pixels."""

    trunk: Any

    def __init__(self, name: str, width: int, download: bool) -> None:
        import timm

        super().__init__()
        try:
            self.trunk = timm.create_model(name, pretrained=download, features_only=True, out_indices=(-3, -2, -1))
        except (OSError, RuntimeError) as error:
            raise AnyviewError(f"Cannot load the backbone {name!r} from timm: {error}") from error
        self.trunk.requires_grad_(False)
        self.pyramid = FeaturePyramidNetwork(self.trunk.feature_info.channels(), width)

    def forward(self, rgb: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b d gh gw"]:
        mean, std = (rgb.new_tensor(self.trunk.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
        levels = self.trunk.eval()(((rgb - mean) / std).contiguous(memory_format=torch.channels_last))
        return self.pyramid(dict(zip("abc", levels, strict=True)))["a"]


class Narrow(nn.Sequential):
    """Three convolutions, with a token centred on each 4×4 pixels."""

    def __init__(self, widths: tuple[int, int], width: int) -> None:
        fine, coarse = widths
        super().__init__(
            nn.Conv2d(3, fine, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(fine, coarse, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(coarse, width, 1),
        )

    def forward(self, rgb: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b d gh gw"]:
        return super().forward((rgb * 4 - 2).contiguous(memory_format=torch.channels_last))


class Words(nn.Module):
    """An instruction as a learned token for each word, so that no tokenizer has to be fetched."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.words, self.order = nn.Embedding(_WORD_BUCKETS, width), nn.Embedding(_MOST_WORDS + 1, width)

    def forward(self, tasks: Sequence[str]) -> tuple[Float[Tensor, "b n d"], Bool[Tensor, "b n"]]:
        """A first token is always there, so an empty instruction has something to attend to."""
        rows = []
        for task in tasks:
            words = re.findall(r"\w+", task.casefold())
            if len(words) > _MOST_WORDS:
                raise AnyviewError(f"The instruction has {len(words)} words; flowmatch reads up to {_MOST_WORDS}.")
            rows.append([zlib.crc32(word.encode()) % _WORD_BUCKETS for word in ["", *words]])
        longest = max(map(len, rows))
        ids = torch.tensor([row + [-1] * (longest - len(row)) for row in rows], device=self.words.weight.device)
        return self.words(ids.clamp(min=0)) + self.order.weight[:longest], ids >= 0


@torch.no_grad()
def most_isolated(tokens: Float[Tensor, "b n d"], count: int, quick: bool = False) -> Int[Tensor, "b count"]:
    """The tokens that are furthest, on average, from their eight nearest neighbours in feature space.

    With `quick`, those furthest from the nearest of every seventh token, which is about the same for a tenth the work.
    """
    with torch.autocast(tokens.device.type, enabled=False):
        tokens = tokens.float()
        others = tokens[:, :: _NEIGHBOURS - 1] if quick else tokens
        squares = torch.baddbmm(others.square().sum(2).unsqueeze(2), others, tokens.mT, alpha=-2)
        own = torch.arange(others.shape[1], device=tokens.device)
        squares[:, own, own * (_NEIGHBOURS - 1 if quick else 1)] = torch.inf
        nearest = squares.amin(1, keepdim=True) if quick else squares.topk(min(_NEIGHBOURS, len(own)), 1, False).values
        return (nearest + tokens.square().sum(2).unsqueeze(1)).clamp(min=0).sqrt().sum(1).topk(count).indices


def image_places(grid: Sequence[int], device: torch.device) -> Float[Tensor, "n 10"]:
    """What the 2D baseline knows of where a token is: its row and column, with sines of them."""
    axes = (torch.linspace(-1, 1, cells, device=device) for cells in grid)
    places = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=2).flatten(0, 1)
    return torch.cat([3 * places, *(wave(places * rate) for rate in (3, 9) for wave in (torch.sin, torch.cos))], dim=1)
