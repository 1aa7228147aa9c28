import numpy as np
import torch
from hypothesis import given
from support import seeds, view_in

from anyview.episode import keys
from anyview.geometry.augment import DRAWS, as_if_moved
from anyview.geometry.view import View
from anyview.sim.env import ArmEnv

ENV = ArmEnv(cameras="wide")


def seen(seed):
    observation, _ = ENV.reset(seed=seed)
    return view_in(observation), torch.tensor(observation[keys.EE_POSE][None, :3, 3])


def test_a_sample_loses_only_depth_and_its_history_loses_the_same():
    view, gripper = seen(0)
    pair = View(view.rgb.expand(8, 2, -1, -1, -1), view.depth.expand(8, 2, -1, -1), view.camera[None])
    moved = as_if_moved(
        pair, gripper.expand(8, 2, 1, 3), torch.rand(8, 1, DRAWS, generator=torch.Generator().manual_seed(0))
    )
    assert ((moved.depth == view.depth) | (moved.depth == 0)).all()
    assert torch.equal(moved.depth[:, 0], moved.depth[:, 1])
    assert len(moved.depth.count_nonzero((1, 2, 3)).unique()) > 3


@given(seeds)
def test_the_hands_shadow_lies_on_the_table_behind_it(seed):
    view, gripper = seen(seed)
    heading = float(np.random.default_rng(seed).random())
    # A shadow of the greatest width from 45° above, and no frame.
    draws = torch.tensor([[heading, 0.5, 0, 1, 0.5, 1, 0, 0, 0]])
    moved, (points, valid) = as_if_moved(view, gripper.unsqueeze(-2), draws), view.pointmap(gripper)
    x, y, z = points[0].double()
    cosine, sine = np.cos(2 * np.pi * heading), np.sin(2 * np.pi * heading)
    margin = torch.stack([0.1 - (y * cosine - x * sine).abs(), z - (x * cosine + y * sine), -z]).amin(0)
    sure = valid[0] & (margin.abs() > 1e-4)
    assert torch.equal((moved.depth[0] == 0)[sure], (margin > 0)[sure])
