"""Train LeRobot's own ACT on a CPU, to have a frozen stock checkpoint that succeeds from its own camera.

    python benchmarks/stock_act.py DATASET OUT

`lerobot-train` would need days here. So LeRobot's model is trained with a quarter of ResNet-18's channels, from
scratch, and with a further loss that tells the joints at the grasp from the picture. The other channels are then
filled with zeros. OUT is a checkpoint of LeRobot's unchanged class, with the files that `lerobot-train` writes.
"""

from pathlib import Path

import numpy as np
import torch
import tyro
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.configs.default import DatasetConfig
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import LeRobotDatasetMetadata
from lerobot.policies import make_pre_post_processors
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from torch import nn
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.resnet import BasicBlock, resnet18

from anyview.episode import keys
from anyview.store.dataset import Dataset

_WIDTHS, _BATCH = (16, 32, 64, 128), 32
_CAMERA = keys.rgb("scene")


def main(dataset: tyro.conf.Positional[Path], out: tyro.conf.Positional[Path], steps: int = 6000) -> None:
    torch.manual_seed(0)
    data, rng = Dataset(dataset), np.random.default_rng(0)
    pictures = torch.from_numpy(
        np.concatenate([data.images(_CAMERA, x, range(data.length(x))) for x in range(len(data))])
    )
    states, actions = (torch.tensor(data.columns[key]) for key in (keys.STATE, keys.ACTION))
    ends = torch.tensor(data.bounds[data.episode_of(np.arange(data.frame_count)) + 1])
    closing = [data.bounds[x] + int(actions[data.rows(x), -1].argmin()) for x in range(len(data))]
    grasps = ((actions - actions.mean(0)) / actions.std(0))[np.repeat(closing, np.diff(data.bounds)), :4]

    config = ACTConfig(
        input_features={
            _CAMERA: PolicyFeature(FeatureType.VISUAL, (3, *pictures.shape[1:3])),
            keys.STATE: PolicyFeature(FeatureType.STATE, states.shape[1:]),
        },
        output_features={keys.ACTION: PolicyFeature(FeatureType.ACTION, actions.shape[1:])},
        dim_model=128,
        n_heads=4,
        dim_feedforward=256,
        n_encoder_layers=1,
        dropout=0.0,
        chunk_size=20,
        n_action_steps=10,
        use_vae=False,
        pretrained_backbone_weights=None,
        device="cpu",
        push_to_hub=False,
    )
    processors = make_pre_post_processors(config, dataset_stats=LeRobotDatasetMetadata("local/data", dataset).stats)
    policy, features = ACTPolicy(config), {}
    policy.model.backbone = _narrow_resnet()
    policy.model.backbone.register_forward_hook(lambda module, inputs, output: features.update(output))
    policy.model.encoder_img_feat_input_proj = nn.Conv2d(_WIDTHS[-1], config.dim_model, 1)
    pointer = nn.Linear(_WIDTHS[-1], grasps.shape[1])
    optimizer = torch.optim.AdamW([*policy.parameters(), *pointer.parameters()], weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps, pct_start=0.05)
    losses = []
    for step in range(1, steps + 1):
        rows = torch.tensor(rng.integers(data.frame_count, size=_BATCH))
        ahead = torch.minimum(rows[:, None] + torch.arange(config.chunk_size), ends[rows, None] - 1)
        batch = {_CAMERA: pictures[rows].permute(0, 3, 1, 2) / 255, keys.STATE: states[rows]}
        batch |= {keys.ACTION: actions[ahead], keys.ACTION_IS_PAD: torch.zeros_like(ahead, dtype=torch.bool)}
        loss = policy(processors[0](batch))[0]
        pointing = (pointer(features["feature_map"].mean((2, 3))) - grasps[rows]).abs().mean()
        (loss + 0.5 * pointing).backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
        losses.append((loss.item(), pointing.item()))
        if step % 200 == 0:
            print(step, np.mean(losses[-200:], axis=0).round(3), flush=True)

    stock = ACTPolicy(config)
    for name, whole in stock.state_dict().items():
        own = policy.state_dict()[name]
        whole.fill_(name.endswith("running_var"))[tuple(map(slice, own.shape))] = own
    stock.save_pretrained(out)
    for processor in processors:
        processor.save_pretrained(out)
    TrainPipelineConfig(DatasetConfig("local/data", root=str(dataset.resolve())), policy=config).save_pretrained(out)


def _narrow_resnet() -> nn.Module:
    network = resnet18()
    network.conv1, network.bn1 = nn.Conv2d(3, _WIDTHS[0], 7, 2, 3, bias=False), nn.BatchNorm2d(_WIDTHS[0])
    network.inplanes = _WIDTHS[0]
    for number, width in enumerate(_WIDTHS, 1):
        setattr(network, f"layer{number}", network._make_layer(BasicBlock, width, 2, stride=min(number, 2)))
    return IntermediateLayerGetter(network, {"layer4": "feature_map"}).to(memory_format=torch.channels_last)


if __name__ == "__main__":
    tyro.cli(main)
