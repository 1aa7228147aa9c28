import numpy as np
import torch
from hypothesis import given
from support import seeds, view_in

from anyview.calibration.twists import pose_error
from anyview.episode import keys
from anyview.geometry.robust import DRAWS, as_if_moved, without_flying_pixels
from anyview.sim.env import ArmEnv

ENV = ArmEnv(cameras="wide")


def seen(seed, env=ENV):
    observation, _ = env.reset(seed=seed)
    return view_in(observation), torch.tensor(observation[keys.EE_POSE][None, :3, 3])


def test_flying_pixels_go_and_surfaces_stay():
    noisy_env, counts = ArmEnv(cameras="wide", depth_noise=True), np.zeros((2, 2))
    for seed in range(5):
        clean, noisy = seen(seed)[0], seen(seed, noisy_env)[0]
        near, kept = (noisy.depth > 0) & (clean.depth < 1.5), without_flying_pixels(noisy).depth > 0
        error = (noisy.depth - clean.depth).abs()
        counts += [[(x & kept).sum(), x.sum()] for x in (near & (error > 0.04), near & (error < 0.01))]
    flying, true = counts[:, 0] / counts[:, 1]
    assert flying < 0.15 and true > 0.95


@given(seeds)
def test_a_moved_view_invents_nothing_and_is_misplaced_only_a_little(seed):
    view, gripper = seen(seed)
    moved = as_if_moved(view, gripper, torch.rand(1, DRAWS, generator=torch.Generator().manual_seed(seed)))
    assert ((moved.depth == view.depth) | (moved.depth == 0)).all()
    poses = (x.camera.base_from_camera[0].double().numpy() for x in (moved, view))
    metres, degrees = pose_error(*poses, gripper[0].numpy())
    assert metres < 0.016 and degrees < 1.7


@given(seeds)
def test_the_hands_shadow_lies_on_the_table_behind_it(seed):
    view, gripper = seen(seed)
    heading = float(np.random.default_rng(seed).random())
    # A shadow of the greatest width from 45° above, no frame, and no error.
    draws = torch.tensor([[heading, 0.5, 0, 1, 0, 1, 0, 0, 0, 0] + [0.5] * 6])
    moved, (points, valid) = as_if_moved(view, gripper, draws), view.pointmap(gripper)
    torch.testing.assert_close(moved.camera.base_from_camera, view.camera.base_from_camera)
    x, y, z = points[0].double()
    cosine, sine = np.cos(2 * np.pi * heading), np.sin(2 * np.pi * heading)
    margin = torch.stack([0.1 - (y * cosine - x * sine).abs(), z - (x * cosine + y * sine), -z]).amin(0)
    sure = valid[0] & (margin.abs() > 1e-4)
    assert torch.equal((moved.depth[0] == 0)[sure], (margin > 0)[sure])
