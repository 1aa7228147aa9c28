import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from anyview import AnyviewError, Camera, Dataset, DatasetWriter, Episode, Footage, load_policy
from anyview.encoders.geometries import Picture
from anyview.encoders.pointing import pointing_loss
from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.episode.batch import as_batch, view_of
from anyview.robots.model import Arm, Link, Pose, Robot
from anyview.training.batches import Batches
from anyview.training.grasps import grasp_points
from anyview.training.learner import Learner
from anyview.training.plan import make_plan
from anyview.training.settings import TrainSettings
from anyview.training.train import _accelerator, train


@pytest.mark.parametrize("stride", [2, 8])
def test_the_loss_is_the_log_attention_at_the_points_pixel_and_nothing_for_a_point_behind(stride):
    intrinsics = torch.tensor([[[100.0, 0, 16], [0, 100, 8], [0, 0, 1]]])
    picture = Picture(torch.zeros(1, 3, 32, 48), Camera(intrinsics, torch.eye(4)[None], (32, 48)))
    log_attention = -torch.rand(1, 2, 32 // stride, 48 // stride, generator=torch.Generator().manual_seed(0))
    points = torch.tensor([[[0.32, 0.16, 2], [0, 0, -1]]])  # The first is in column 32 and row 16.
    expected = -log_attention[0, 0, 16 // stride, 32 // stride]
    assert pointing_loss(log_attention, picture, points, stride).item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("encoder", ["early", "pose-token"])
def test_acts_first_head_learns_to_look_at_the_grasp_in_each_camera(recorded, encoder):
    settings = TrainSettings(policy="act", size="small", geometry="rays", encoder=encoder, aux_loss="on", crop=1)
    plan = make_plan(Dataset(recorded), settings, {"cosine_decay": False, "use_vae": False}, "cpu", cache=False)
    batch = Batches(plan.frames, plan.config.action_delta_indices, None, plan.labels, 1, 0).read(np.array([9]))
    learner, seen = Learner(plan, plan.rows, None, 0, _accelerator("cpu", False, 1)), []
    learner.policy.model.decoder.layers[0].multihead_attn.register_forward_hook(lambda *x: seen.append(x[2][1]))
    for step in range(80):
        learner.step(batch, step)

    tensors, by_camera = as_batch(batch), seen[-1][0, 0, :, 2:].mean(0).chunk(2)  # After the latent and the state.
    for camera, attention in zip(plan.config.cameras, by_camera, strict=True):
        pixel = view_of(tensors, camera).camera.project(tensors[keys.GRASP_POINT][:, None])[0].flatten()
        row, column = divmod(int(attention.argmax()), 48 // 4)
        assert (4 * torch.tensor([column, row]) - pixel).abs().max() < 4


def test_act_has_the_loss_only_when_asked_and_keeps_its_tokens_places(recorded, tmp_path):
    observation, actions = {key: x[5] for key, x in Dataset(recorded).episode(0).columns().items()}, {}
    for name, aux_loss, places in [
        ("plain", "auto", False),
        ("off", "off", False),
        ("on", "on", False),
        ("places", "off", True),
    ]:
        settings = TrainSettings(policy="act", size="small", geometry="rgb", steps=2, batch_size=2, aux_loss=aux_loss)
        assert train(recorded, tmp_path / name, settings, options={"token_places": places})["aux_loss"] == (
            name == "on"
        )
        actions[name] = load_policy(tmp_path / name).plan(observation)
    assert_array_equal(actions["plain"], actions["off"])
    assert (actions["on"] != actions["off"]).any() and np.abs(actions["places"] - actions["off"]).max() > 1e-4


def test_a_weight_for_acts_loss_brings_its_labels(recorded):
    settings = TrainSettings(policy="act", size="small", geometry="rgb")
    plan = make_plan(Dataset(recorded), settings, {"aux_weight": 0.5}, "cpu", cache=False)
    assert plan.config.aux_weight == 0.5 and keys.GRASP_POINT in plan.labels


def test_a_host_without_the_loss_says_which_have_it(recorded, tmp_path):
    with pytest.raises(AnyviewError, match="compact and act"):
        train(recorded, tmp_path, TrainSettings(policy="diffusion", size="small", aux_loss="on"))


@pytest.mark.parametrize("known_by", ["model", "state", None])
def test_the_grasp_point_is_on_the_hand_that_closes(known_by, tmp_path):
    def arm(side, y):
        return Link(side, None, Pose((0, y, 0)), "revolute"), Link(f"{side} tip", side, Pose((0.5, 0, 0)))

    arms = tuple(Arm(side, f"{side} tip") for side in ("left", "right"))
    robot, angles = (
        Robot("two", (*arm("left", 0.3), *arm("right", -0.3)), "left tip", arms),
        np.linspace([0, 0], [1, -1], 6),
    )
    second, action = robot.base_from_links(angles)["right tip"][:, :3, 3], np.zeros((6, 4))
    action[3:, 3] = 1
    names = {keys.STATE: [f"hand2_{axis}" for axis in "xyz"]} if known_by == "state" else None
    spec = ActionSpec("joint_absolute", "joints", 10, (1, 3))
    with DatasetWriter(tmp_path, 10, spec, robot if known_by == "model" else None, names) as writer:
        hands = robot.base_from_hands(angles) if known_by == "model" else None
        cameras = {"top": Footage(np.zeros((6, 8, 8, 3), np.uint8))}
        writer.add(Episode(cameras, action, second, robot.base_from_ee(angles), angles, base_from_hands=hands))
    points = grasp_points(Dataset(tmp_path))
    assert points is None if known_by is None else np.allclose(points, second[[3, 3, 3, 3, 4, 5]], atol=1e-6)
