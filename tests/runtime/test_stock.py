import numpy as np
import pytest
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file

from anyview import AnyviewError, load_policy
from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.sim.env import ArmEnv

RGB = keys.rgb("scene")


@pytest.fixture(scope="module")
def vqbet(tmp_path_factory):
    """A LeRobot policy that anyview has no host for, with a history of two frames."""
    folder = tmp_path_factory.mktemp("vqbet")
    inputs = {RGB: PolicyFeature(FeatureType.VISUAL, (3, 96, 96)), keys.STATE: PolicyFeature(FeatureType.STATE, (10,))}
    config = make_policy_config(
        "vqbet",
        input_features=inputs,
        output_features={keys.ACTION: PolicyFeature(FeatureType.ACTION, (7,))},
        device="cpu",
        n_obs_steps=2,
        pretrained_backbone_weights=None,
        bet_softmax_temperature=1e-6,
        **dict.fromkeys(("gpt_input_dim", "gpt_output_dim", "gpt_hidden_dim", "vqvae_embedding_dim"), 16),
        gpt_n_layer=1,
    )
    model = get_policy_class("vqbet")(config).eval()
    model.vqbet.action_head.vqvae_model.discretized.fill_(True)
    stats = {key: {"min": -torch.ones(n), "max": torch.ones(n)} for key, n in [(keys.STATE, 10), (keys.ACTION, 7)]}
    parts = model, *make_pre_post_processors(config, dataset_stats=stats)
    for part in parts:
        part.save_pretrained(folder)
    return folder, *parts


def test_any_lerobot_policy_acts_as_under_lerobot_and_can_have_its_view_restored(vqbet, tmp_path):
    (folder, model, before, after), env = vqbet, ArmEnv()
    policy, observation = load_policy(folder, "cpu"), env.reset(seed=0)[0]
    for _ in range(7):
        batch = as_batch({key: observation[key][None] for key in (RGB, keys.STATE)})
        theirs = after(model.select_action({key: x for key, x in before(batch).items() if key in batch}))
        assert_allclose(policy(observation), theirs[0], atol=1e-5)
        observation = env.step(env.expert())[0]

    for name in (keys.intrinsics, keys.extrinsics):
        np.save(tmp_path / name.__name__, observation[name("scene")])
    files = {"trained_camera": sorted(tmp_path.iterdir()), "axes": "optical", "direction": "robot-from-camera"}
    live = load_policy(folder, "cpu", restore_view=True, **files)
    assert live(ArmEnv(cameras="front").reset(seed=0)[0]).shape == (7,)
    assert_allclose(live.seen[keys.extrinsics("scene")], observation[keys.extrinsics("scene")], atol=1e-6)


def test_weights_that_lerobot_would_skip_are_an_error(vqbet):
    path = vqbet[0] / "model.safetensors"
    save_file({key: x.clone() for key, x in load_file(path).items() if "state_projector" not in key}, path)
    with pytest.raises(AnyviewError, match="did not load"):
        load_policy(vqbet[0], "cpu")
