import shutil

import numpy as np
import pytest
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.datasets import LeRobotDataset
from lerobot.policies import make_policy, make_pre_post_processors
from numpy.testing import assert_allclose, assert_array_equal
from support import edit_json

from anyview import AnyviewError, Dataset, load_policy
from anyview.episode import keys

MODEL = "checkpoints/last/pretrained_model"


@pytest.fixture(scope="module")
def policy(trained):
    return load_policy(trained, "cpu")


@pytest.fixture
def observation(recorded):
    return {key: values[0] for key, values in Dataset(recorded).episode(0).columns().items()}


def test_calls_run_through_a_chunk_and_reset_drops_it(policy, observation):
    chunk = policy.plan(observation)
    policy.reset()
    assert_array_equal([policy(observation) for _ in range(len(chunk) + 1)], [*chunk, chunk[0]])
    policy.reset()
    assert_array_equal(policy(observation), chunk[0])


def test_every_usual_layout_gives_the_same_actions(policy, observation, recorded):
    expected, depth, rgb = policy.plan(observation), keys.depth("scene"), keys.rgb("scene")
    for same in [
        LeRobotDataset("tests/ours", recorded, depth_output_unit="m")[0],
        observation | {depth: np.rint(observation[depth] * 1000).astype(np.uint16)[..., None]},
        observation | {rgb: observation[rgb][..., ::-1].copy()[..., ::-1]},
        {key: value.tolist() if value.size < 20 else value for key, value in observation.items()},
    ]:
        assert_allclose(policy.plan(same), expected, atol=1e-6)
    assert_allclose(policy.plan({key: np.stack([x, x]) for key, x in observation.items()}), [expected] * 2, atol=1e-6)


def test_a_state_of_whole_numbers_spoils_no_later_call(policy, observation):
    expected = policy.plan(observation)
    zeros = [policy.plan(observation | {keys.STATE: [zero] * 10}) for zero in (0, 0.0)]
    assert_array_equal(*zeros)
    assert_array_equal(policy.plan(observation), expected)


def test_a_mistyped_run_is_not_looked_up_on_the_hub(trained, monkeypatch):
    monkeypatch.chdir(trained.parent)
    with pytest.raises(AnyviewError, match=r"run/lfit does not exist\. It is not looked for on the hub"):
        load_policy("run/lfit")


@pytest.mark.parametrize(
    ("key", "fault", "message"),
    [
        (keys.depth("scene"), lambda x: x * 1000, "'scene'.*millimetres"),
        (keys.depth("scene"), lambda x: x[::2, ::2], "'scene'.*Align"),
        (keys.rgb("scene"), lambda x: x.astype(float), "scene.*uint8"),
        (keys.extrinsics("wrist"), lambda x: x * np.nan, "'wrist'.*missing"),
        (keys.intrinsics("wrist"), lambda x: x.ravel(), "'wrist'.*3×3"),
        (keys.STATE, lambda x: x[:3], "10 finite numbers"),
        (keys.EE_POSE, None, "lacks observation.ee_pose"),
    ],
)
def test_a_bad_observation_is_refused_by_name(policy, observation, key, fault, message):
    value = observation.pop(key)
    with pytest.raises(AnyviewError, match=message):
        policy.plan(observation | ({key: fault(value)} if fault else {}))


def test_lerobots_own_factory_loads_the_checkpoint_and_refuses_millimetres(policy, observation, recorded, trained):
    config = PreTrainedConfig.from_pretrained(trained / MODEL, cli_overrides=["--device=cpu"])
    config.pretrained_path = trained / MODEL
    in_metres = LeRobotDataset("tests/ours", recorded, depth_output_unit="m")
    model = make_policy(config, in_metres.meta)
    before, after = make_pre_post_processors(config, str(trained / MODEL))
    with pytest.raises(AnyviewError, match="depth_output_unit"):
        model.select_action(before(torch.utils.data.default_collate([LeRobotDataset("tests/ours", recorded)[0]])))
    action = after(model.select_action(before(torch.utils.data.default_collate([in_metres[0]]))))
    assert_allclose(action[0], policy.plan(observation)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: (model / "model.safetensors").write_bytes(b"\0" * 99), "Cannot load the weights"),
        (lambda model: edit_json(model / "config.json", lambda x: x.update(hidden=7)), "Cannot load the weights"),
        (lambda model: edit_json(model / "config.json", lambda x: x.update(format_version=9)), "Upgrade anyview"),
        (lambda model: (model / "config.json").unlink(), "no checkpoint"),
        (lambda model: next(model.glob("*_normalizer*")).unlink(), "Cannot load the checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_an_error_and_never_a_random_model(trained, tmp_path, damage, message):
    model = shutil.copytree(trained / MODEL, tmp_path / "model")
    damage(model)
    with pytest.raises(AnyviewError, match=message):
        load_policy(model)
