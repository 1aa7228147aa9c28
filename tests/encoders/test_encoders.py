import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import random_camera, random_depth, seeds
from torch import nn
from torch.testing import assert_close

from anyview import View
from anyview.encoders.clouds import POINTS, PointMLP, PointTransformer, sample_cloud, z_order
from anyview.encoders.pointmaps import LightEncoder, PointmapTower
from anyview.encoders.rays import LateFusion, RayEncoder
from anyview.encoders.scaling import as_colour, read_out


def test_the_example_runs_and_its_model_reads_the_geometry(capsys):
    model = runpy.run_path(Path(__file__).parents[2] / "examples/own_model.py", run_name="__main__")["MyPolicy"]()
    assert capsys.readouterr().out == "torch.Size([2, 7])\n"
    view = View(torch.rand(2, 3, 12, 16), random_depth(0, (2, 12, 16)), random_camera(0, (2,)))
    model(view, torch.zeros(3)).sum().backward()
    assert all(parameter.grad.any() for parameter in model.points.parameters())
    assert not model.eval()(view, torch.zeros(3)).equal(model(view, torch.ones(3)))


def test_a_tower_is_a_trainable_copy_and_adds_nothing_for_a_view_with_no_depth():
    frozen = nn.Conv2d(3, 4, 2, 2).requires_grad_(False)
    tower, points = PointmapTower(frozen), torch.rand(2, 3, 4, 4)
    tokens = tower(points, torch.tensor([True, False])[:, None, None].expand(2, 4, 4))
    assert tokens[0].equal(frozen(points)[0]) and not tokens[1].any()
    assert tower.tower.weight.requires_grad and tower.tower.weight.data_ptr() != frozen.weight.data_ptr()


@given(st.integers(8, 70), st.integers(8, 70))
def test_the_light_encoder_starts_at_zero_on_the_grid_of_a_padded_cnn(height, width):
    points = torch.rand(1, 3, height, width)
    tokens = LightEncoder(8, stride=32)(points, torch.ones(1, height, width, dtype=torch.bool))
    assert not tokens.any() and tokens.shape[2:] == RayEncoder(3, [1] * 5)(points).shape[2:]


def test_the_ray_encoder_is_the_published_one():
    encoder = RayEncoder()
    assert encoder(torch.rand(1, 6, 256, 256)).shape == (1, 512, 8, 8)
    shapes = [(64, 6, 7, 7), (128, 64, 3, 3), (256, 128, 3, 3), (512, 256, 3, 3), (512, 512, 3, 3)]
    assert [tuple(parameter.shape) for parameter in encoder.parameters()] == shapes


def test_late_fusion_starts_by_passing_the_image_through():
    image, rays = torch.randn(2, 8, 4, 4), torch.randn(2, 5, 2, 2)
    assert_close(LateFusion(8, 5)(image, rays), image)
    normalised = (image - image.mean(1, keepdim=True)) / image.std(1, correction=0, keepdim=True)
    assert_close(LateFusion(8, 5, normalise=True)(image, rays), normalised, atol=1e-3, rtol=0)


@given(seeds, st.floats(0.01, 1))
def test_a_cloud_holds_valid_points_only_and_repeats_none_needlessly(seed, share):
    points = random_depth(seed, (1, 3, 40, 40))
    valid = torch.rand(1, 40, 40, generator=torch.Generator().manual_seed(seed)) < share
    cloud = sample_cloud(points, valid)[0]
    assert torch.isin(cloud[:, 0], points[:, 0][valid]).all()
    assert len(cloud.unique(dim=0)) == min(POINTS, valid.sum())


def test_the_z_order_interleaves_bits():
    cells = torch.tensor([[[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [2, 0, 0], [3, 5, 1]]])
    assert z_order(cells * 0.01001).tolist() == [[0, 0b1, 0b10, 0b100, 0b1000, 0b010_001_111]]


@pytest.mark.parametrize("kind", [PointMLP, PointTransformer])
def test_cloud_encoders_ignore_the_order_of_the_pixels(kind):
    torch.manual_seed(0)
    encoder, points, valid = kind(8), torch.rand(1, 3, 32, 32) * 5, torch.ones(1, 32, 32, dtype=torch.bool)
    shuffled = points.flatten(2)[..., torch.randperm(POINTS)].reshape(points.shape)
    assert_close(encoder(shuffled, valid), encoder(points, valid), atol=1e-4, rtol=0)


def test_scaling_keeps_apart_all_that_lies_within_an_arms_reach():
    metres = torch.arange(-1.4, 1.4, 0.001).reshape(1, 1, 1, -1)
    assert (as_colour(metres).diff() > 0).all() and as_colour(metres * 100).abs().max() < 2
    assert (read_out(metres, stride=1).diff() > 0).all()


@pytest.mark.parametrize("autocast", [False, True])
def test_the_point_mlp_has_the_value_and_the_gradients_of_a_maximum_over_all_points(autocast):
    torch.manual_seed(0)
    encoder, points, valid = PointMLP(8), torch.randn(2, 3, 8, 8), torch.rand(2, 8, 8) > 0.2
    with torch.autocast("cpu", enabled=autocast):
        ours = encoder(points, valid)
    plain = encoder.out(encoder.each(sample_cloud(points, valid)).amax(1, keepdim=True))
    found, expected = ([x, *torch.autograd.grad(x.float().square().sum(), encoder.parameters())] for x in (ours, plain))
    for a, b in zip(found, expected, strict=True):
        assert (a - b).norm() < (0.2 if autocast else 1e-4) * b.norm()
