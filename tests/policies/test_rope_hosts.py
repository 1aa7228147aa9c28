import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lerobot.policies.groot.action_head.cross_attention_dit import DiT
from lerobot.policies.groot.modeling_groot import GrootPolicy
from lerobot.policies.groot.processor_groot import GrootN17VLMEncodeStep, make_groot_pre_post_processors
from scipy.spatial.transform import Rotation
from support import edit_json, rewrite, seeds
from torch.testing import assert_close

from anyview import ActionSpec, AnyviewError, Dataset, load_policy
from anyview.encoders.dit import DitRope, Placement
from anyview.encoders.geometries import GeometryConfig, Picture
from anyview.encoders.tokens import Places
from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.policies.flowmatch.poses import Poses
from anyview.policies.flowmatch.scene import most_isolated
from anyview.policies.groot.miniature import miniature_processor
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras
from anyview.store.events import keypose_rows
from anyview.training.batches import Batches
from anyview.training.learner import Learner
from anyview.training.plan import make_plan
from anyview.training.settings import TrainSettings
from anyview.training.train import _accelerator, train

HOSTS = ["flowmatch", "groot"]
ARMS = {
    "rgb": {"geometry": "rgb"},
    "rope": {"geometry": "rope"},
    "6x6": {"geometry": "rope-delta"},
    "full": {"geometry": "rope-delta", "correction": "full"},
    "rigid": {"geometry": "rope-delta", "correction": "rigid"},
    "per layer": {"geometry": "rope-delta", "per_layer": True},
    "gripper head": {"geometry": "rope", "gripper_head": True, "without_depth": "wrist"},
}
EVERY_PART = {"kept_share": 0.25, "own_layers": 1}


def settings(policy, arm, **more):
    return TrainSettings(policy=policy, size="small", steps=2, batch_size=2, held_out=0, **ARMS[arm], **more)


def learner_and_batch(dataset, policy, arm, **options):
    options = (EVERY_PART if policy == "flowmatch" else {}) | options
    plan = make_plan(Dataset(dataset), settings(policy, arm), options, "cpu", True)
    rows = np.arange(plan.frames.dataset.frame_count)
    batch = Batches(plan.frames, plan.config.action_delta_indices, None, plan.labels, 2, 0).read(np.array([3, 50]))
    return Learner(plan, rows, None, 0, _accelerator("cpu", False, 2)), batch


def loss_of(learner, batch):
    torch.manual_seed(0)
    learner.policy.eval()
    return learner._forward(batch)[0]


@pytest.fixture
def observation():
    env = ArmEnv(cameras=parse_cameras("front,wrist", (40, 48)))
    return env.reset(seed=0)[0] | {keys.TASK: env.task.instruction}


@pytest.mark.parametrize("arm", ["rgb", "per layer", "gripper head"])
@pytest.mark.parametrize("policy", HOSTS)
def test_it_trains_saves_loads_and_acts(policy, arm, recorded, observation, tmp_path):
    result = train(recorded, tmp_path, settings(policy, arm), save_every=2)
    assert result["aux_loss"] == (arm == "gripper head")
    actions = load_policy(tmp_path).plan(observation)
    assert actions.shape == (4, 7)
    assert np.abs(actions[:, 6]).max() <= 1


@pytest.mark.parametrize("arm", ["6x6", "full", "rigid", "per layer", "gripper head"])
@pytest.mark.parametrize("policy", HOSTS)
def test_the_new_parts_get_a_gradient_at_initialisation(policy, arm, recorded):
    learner, batch = learner_and_batch(recorded, policy, arm)
    loss_of(learner, batch).backward()
    (last,) = [
        x for name, x in learner.policy.named_parameters() if name.endswith(("n.head.3.weight", "head.2.weight"))
    ]
    assert 0 < last.grad.abs().max() < 1e4


@pytest.mark.parametrize("policy", HOSTS)
def test_with_delta_m_at_the_identity_it_is_plain_rope(policy, recorded):
    (plain, batch), (delta, _) = (learner_and_batch(recorded, policy, arm) for arm in ("rope", "6x6"))
    (last,) = [x for name, x in delta.policy.named_parameters() if name.endswith("correction.head.3.weight")]
    last.data.zero_()
    assert loss_of(delta, batch) == loss_of(plain, batch)
    last.data.normal_()
    assert loss_of(delta, batch) != loss_of(plain, batch)


@pytest.mark.parametrize("policy", HOSTS)
def test_delta_m_is_predicted_from_the_image_alone(policy, recorded):
    learner, batch = learner_and_batch(recorded, policy, "6x6")
    (head,) = [module for name, module in learner.policy.named_modules() if name.endswith("correction")]
    head.head[-1].weight.data.normal_()
    seen = []
    head.register_forward_hook(lambda *call: seen.append(call[2]))
    moved = batch | {key: batch[key] * 1.1 for key in (keys.depth("scene"), keys.STATE)}
    assert loss_of(learner, batch) != loss_of(learner, moved)
    assert_close(seen[: len(seen) // 2], seen[len(seen) // 2 :], atol=0, rtol=0)


@pytest.mark.parametrize("arm", ["rgb", "rope", "6x6"])
def test_groot_with_zero_positions_is_stock_groot(arm, recorded):
    learner, batch = learner_and_batch(recorded, "groot", arm)
    stock = copy.deepcopy(learner_and_batch(recorded, "groot", "rgb")[0].policy)
    columns = Dataset(recorded).columns
    stats = {key: {"min": columns[key].min(0), "max": columns[key].max(0)} for key in (keys.STATE, keys.ACTION)}
    before = make_groot_pre_post_processors(stock.config, stats)[0]
    next(step for step in before.steps if isinstance(step, GrootN17VLMEncodeStep))._proc = miniature_processor()
    colour = {
        key: torch.tensor(x).movedim(-1, 1) for key, x in batch.items() if key in map(keys.rgb, ("scene", "wrist"))
    }
    numbers = {key: torch.tensor(batch[key]) for key in (keys.STATE, keys.ACTION, keys.ACTION_IS_PAD)}
    stock_batch = before(colour | numbers | {keys.TASK: ["Lift the red cube."] * 2})
    torch.manual_seed(0)
    expected = GrootPolicy.forward(stock.eval(), stock_batch)[0]

    if arm != "rgb":
        assert loss_of(learner, batch) != expected
        batch |= {keys.depth(name): 0 * batch[keys.depth(name)] for name in ("scene", "wrist")}
        batch[keys.EE_POSE][:, :3, 3] = 0
    assert_close(loss_of(learner, batch), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(("albumentations", "letter_box"), [(False, False), (False, True), (True, False), (True, True)])
def test_groots_tokens_stand_where_their_pixels_are(albumentations, letter_box, recorded):
    """The colour holds each pixel's coordinates, so the patches that the backbone gets say where they came from."""
    policy = learner_and_batch(recorded, "groot", "rope")[0].policy
    policy._encode = replace(policy._encode, use_albumentations=albumentations, letter_box_transform=letter_box)
    policy._encode._proc = miniature_processor()
    ramps = torch.stack(torch.meshgrid(torch.linspace(0, 1, 120), torch.linspace(0, 1, 200), indexing="ij"))
    image = torch.cat([ramps, torch.ones(1, 120, 200)])[None]
    policy.pictures = lambda *_: dict.fromkeys(("scene", "wrist"), Picture(image, None, image, image[:, 2] > 0))
    with policy._looking({keys.TASK: ["a"], keys.EE_POSE: torch.eye(4)[None]}) as (encoded, placement):
        places = placement.views[0]
        patches = encoded["pixel_values"].view(2, places.valid.shape[1], 4, 3, -1)[0].mean((1, 3)) / 2 + 0.5
    whole = patches[:, 2] > 0.99
    assert whole.sum() >= 32
    assert_close(places.points[0, whole], patches[whole], atol=0.015, rtol=0)


def test_the_same_processor_serves_a_dit_that_sees_text_and_images_together():
    """That is N1.5's: every even block attends to all tokens, and learned tokens stand before the actions."""
    torch.manual_seed(0)
    dit = DiT(2, 12, 8, 4, interleave_self_attention=True, cross_attention_dim=10, positional_embeddings=None).eval()
    inputs = {"hidden_states": torch.randn(2, 9, 24), "encoder_hidden_states": torch.randn(2, 7, 10)}
    inputs["timestep"] = torch.tensor([3, 500])
    expected, rope = dit(**inputs), DitRope(dit, GeometryConfig("rope"))
    image_mask, points = torch.tensor([0, 1, 1, 1, 1, 0, 0]).bool().expand(2, -1), torch.randn(2, 4, 3)

    def run(points):
        with rope.placed(Placement([Places(points, image_mask[:, 1:5])], image_mask, points[:, 0], action_tokens=4)):
            return dit(**inputs)

    assert_close(run(0 * points), expected)
    assert (run(points) - expected).abs().max() > 1e-3


@given(seeds, st.sampled_from([("ee_delta", "base"), ("ee_delta", "ee"), ("ee_absolute", "base")]), st.booleans())
def test_actions_become_the_poses_that_they_lead_to_and_back(seed, space, relative):
    rng, spec = np.random.default_rng(seed), ActionSpec(*space, rate=20)
    position, rotation, moves = rng.normal(size=3), Rotation.random(rng=rng), rng.normal(0, 0.4, (5, 6))
    now = Poses(torch.tensor(position)[None, None], torch.tensor(rotation.as_matrix())[None, None])
    for shift, turn in zip(moves[:, :3], Rotation.from_rotvec(moves[:, 3:]), strict=True):
        position, rotation = {
            ("ee_delta", "base"): (position + shift, turn * rotation),
            ("ee_delta", "ee"): (position + rotation.apply(shift), rotation * turn),
            ("ee_absolute", "base"): (shift, turn),
        }[space]
    poses, start = Poses.from_actions(torch.tensor(moves)[None], now, spec), now if relative else None
    assert_close(poses.position[0, -1].numpy(), position)
    assert_close(poses.rotation[0, -1].numpy(), rotation.as_matrix())
    assert_close(Poses.from_vectors(poses.as_vectors(start), start).as_actions(now, spec)[0].numpy(), moves)


def test_keyposes_are_the_grasp_and_the_end(recorded):
    dataset = Dataset(recorded)
    ahead, rows = keypose_rows(dataset, [6])[dataset.rows(1)], dataset.rows(1)
    grasp = rows.start + int((dataset.columns[keys.ACTION][rows, 6] > 0).argmax())
    assert (ahead[0], ahead[-1]) == (grasp, rows.stop - 1)
    assert (ahead >= np.arange(rows.start, rows.stop)).all()


def test_a_keypose_is_approached_at_the_demonstrations_speed(recorded, observation, tmp_path):
    train(recorded, tmp_path, settings("flowmatch", "rope"), options={"keyposes": "true", "relative": "false"})
    policy = load_policy(tmp_path)
    actions = policy.plan(observation)
    assert actions.shape == (30, 7)
    assert 0 < np.linalg.norm(actions[:, :3], axis=1).max() <= policy.config.speeds[0] * 1.001 < 0.03
    assert (actions[:20, 6] == actions[0, 6]).all()


def test_the_published_size_has_a_frozen_backbone_and_a_token_for_eight_pixels(recorded, monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    plan = make_plan(Dataset(recorded), TrainSettings(policy="flowmatch", size="full"), {}, "cpu", True)
    learner = Learner(plan, np.arange(9), None, 0, _accelerator("cpu", False, 2))
    eyes = learner.policy.network.eyes
    trunk = copy.deepcopy(eyes.trunk.state_dict())
    learner.step(Batches(plan.frames, list(range(16)), None, {}, 2, 0).read(np.array([3, 50])), 0)
    assert_close(eyes.trunk.state_dict(), trunk, atol=0, rtol=0)
    assert eyes(torch.rand(1, 3, 64, 96)).shape == (1, 120, 8, 12)


def test_the_kept_tokens_are_the_odd_ones_out():
    tokens = torch.randn(1, 40, 5) * 0.01
    tokens[0, [7, 31]] += torch.tensor([[1.0], [-1.0]])
    assert sorted(most_isolated(tokens, 2)[0].tolist()) == [7, 31]


def test_flowmatch_reads_its_instruction_whatever_else_is_in_the_batch(recorded, observation):
    policy = learner_and_batch(recorded, "flowmatch", "rope")[0].policy
    batch = as_batch({key: np.stack([x, x]) for key, x in observation.items() if key != keys.TASK})

    def first(*tasks):
        torch.manual_seed(0)
        return policy.predict_action_chunk(batch | {keys.TASK: tasks})[0]

    assert_close(first("Lift it", ""), first("lift it.", "A far longer one than the first"))
    assert not torch.allclose(first("Lift it", ""), first("Push it", ""))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"policy": "act", "geometry": "rope"}, "rgb, rays, pointmap, canonical. .* flowmatch, groot"),
        ({"policy": "groot", "geometry": "rays"}, "rgb, rope, rope-delta. .*compact"),
        ({"policy": "flowmatch", "per_layer": True}, "need --geometry rope-delta"),
        ({"gripper_head": True}, "needs --geometry rope"),
        ({"policy": "groot", "geometry": "rope-delta", "correction": "full"}, "1536×1536"),
    ],
)
def test_a_pair_that_makes_no_sense_is_refused(chosen, message, recorded, tmp_path):
    with pytest.raises(AnyviewError, match=message):
        train(recorded, tmp_path, TrainSettings(**chosen))


@pytest.mark.parametrize(
    ("spec", "message"),
    [(None, "does not say what its actions mean"), ({"space": "joint_delta", "frame": "joints"}, "end-effector")],
)
def test_flowmatch_never_guesses_what_an_action_means(spec, message, recorded, tmp_path):
    root = rewrite(recorded, tmp_path / "data", lambda *_: None)
    edit_json(root / "meta/anyview.json", lambda notes: notes.update(action_spec=spec and notes["action_spec"] | spec))
    with pytest.raises(AnyviewError, match=message):
        train(root, tmp_path / "run", settings("flowmatch", "rope"))
    told = {"action_spec": '{"space": "ee_delta", "frame": "base", "rate": 20, "gripper": [6]}'}
    assert np.isfinite(train(root, tmp_path / "run", settings("flowmatch", "rope"), options=told)["loss"])
