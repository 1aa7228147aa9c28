"""The choice of CNN that ACT and Diffusion Policy share."""

from collections import OrderedDict
from dataclasses import dataclass

from torch import nn

from anyview.encoders.fusion import Tower
from anyview.policies.config import HostConfig
from anyview.policies.weights import WEIGHTS, find_file, load_weights, read_weights

FULL_SIZE = {"steps": 100_000, "pretrained_backbone_weights": None, "backbone_repo": "timm/resnet18.a1_in1k"}
SMALL_SIZE = {"steps": 6000, "pretrained_backbone_weights": None, "narrow_widths": [16, 32], "image_size": 96}
_RESNET_STAGES = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4")


@dataclass
class CnnHostConfig(HostConfig):
    backbone_repo: str | None = None
    """A folder or hub model with ResNet weights under torchvision's names, to use in place of torchvision's own."""
    narrow_widths: list[int] | None = None
    """In place of the ResNet, a few plain convolutions of these widths, which get maps scaled like colour."""

    def starts_pretrained(self) -> bool:
        return self.narrow_widths is None and bool(self.backbone_repo or self.pretrained_backbone_weights)


def load_resnet(layers: list[nn.Module], source: str) -> None:
    resnet, path = nn.Sequential(OrderedDict(zip(_RESNET_STAGES, layers, strict=True))), find_file(source, WEIGHTS)
    own = resnet.state_dict()
    weights = read_weights(path)  # The classifier is not wanted, and a frozen batch norm has no counter.
    spare = [
        key for key in weights if key.startswith("fc.") or (key.endswith("num_batches_tracked") and key not in own)
    ]
    load_weights(resnet, {key: value for key, value in weights.items() if key not in spare}, path)


def cnn_tower(config: CnnHostConfig, layers: list[nn.Module], pretrained: bool) -> Tower:
    trunk = nn.Sequential(*layers)
    convolutions = [module for module in trunk.modules() if isinstance(module, nn.Conv2d)]
    stride = 1
    for name, module in trunk.named_modules():
        if isinstance(module, (nn.Conv2d, nn.MaxPool2d)) and "downsample" not in name:
            stride *= module.stride if isinstance(module.stride, int) else module.stride[0]
    return Tower(
        trunk, convolutions[0], stride, convolutions[-1].out_channels, pretrained, raw_metres=not config.narrow_widths
    )
