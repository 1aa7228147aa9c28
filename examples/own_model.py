"""Add robot-frame pointmaps to a model that is not LeRobot's: two lines in `__init__` and `forward`."""

import torch
import torchvision
from torch import Tensor, nn

import anyview
from anyview.encoders.pointmaps import PointmapTower


class MyPolicy(nn.Module):
    def __init__(self, actions: int = 7) -> None:
        super().__init__()
        self.backbone = nn.Sequential(*list(torchvision.models.resnet18().children())[:-2])
        self.points = PointmapTower(self.backbone)  # A copy, so load any pretrained weights first.
        self.head = nn.Linear(512, actions)

    def forward(self, view: anyview.View, gripper: Tensor) -> Tensor:
        view = view.resize((96, 128))  # Resize and crop the view, never the image alone.
        if self.training:
            view = view.random_zoom(0.8)
        tokens = self.backbone(view.rgb) + self.points(*view.pointmap(origin=gripper))
        return self.head(tokens.mean((2, 3)))


if __name__ == "__main__":
    intrinsics = torch.tensor([[300.0, 0, 159.5], [0, 300, 119.5], [0, 0, 1]])
    looking_down = torch.tensor([[0.0, 1, 0, 0.5], [1, 0, 0, 0], [0, 0, -1, 0.9], [0, 0, 0, 1]])
    camera = anyview.Camera(intrinsics, looking_down, size=(240, 320))
    view = anyview.View(torch.rand(2, 3, 240, 320), torch.full((2, 240, 320), 0.9), camera)
    print(MyPolicy()(view, gripper=torch.tensor([0.5, 0.0, 0.2])).shape)
