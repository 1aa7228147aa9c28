"""LeRobot's own commands, run on our datasets, policies and simulator."""

import gc
import json
import subprocess
import sys

import numpy as np
import pytest
from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata
from lerobot.policies import make_policy
from lerobot.scripts import lerobot_eval, lerobot_train
from support import rewrite

from anyview import AnyviewError, Dataset, load_policy
from anyview.episode import keys
from anyview.evaluation.evaluate import evaluate
from anyview.policies.hosts import HOSTS
from anyview.policies.lerobot_data import train_on
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train

MODEL = "checkpoints/last/pretrained_model"


@pytest.fixture
def lerobot(monkeypatch):
    def run(script, *arguments):
        from accelerate.state import AcceleratorState

        AcceleratorState._reset_state(reset_partial_state=True)
        monkeypatch.setattr(sys, "argv", [script.__name__, *arguments])
        script.main()

    return run


def train_arguments(recorded, out):
    dataset = ["--dataset.repo_id=tests/ours", f"--dataset.root={recorded}", "--trackio.enable=false"]
    return [*dataset, f"--output_dir={out}", "--steps=2", "--batch_size=2", "--num_workers=0", "--policy.device=cpu"]


def policy_arguments(tiny, policy, geometry):
    small = {name: x for name, x in HOSTS[policy].sizes.get("small", {}).items() if name != "steps"}
    fields = small if policy in ("compact", "flowmatch", "groot") else tiny(policy)
    given = [f"--policy.{name}={x if isinstance(x, str) else json.dumps(x)}" for name, x in fields.items()]
    return [f"--policy.type=anyview_{policy}", f"--policy.geometry.kind={geometry}", *given]


def run_eval(lerobot, checkpoint, out):
    simulator = ["--env.type=anyview", "--env.cameras=front,wrist", "--env.image_size=[40,48]"]
    episodes = ["--eval.n_episodes=2", "--eval.batch_size=2", f"--output_dir={out}"]
    lerobot(lerobot_eval, f"--policy.path={checkpoint}", "--policy.device=cpu", *simulator, *episodes)
    return json.loads((out / "eval_info.json").read_text())["overall"]


def test_a_plain_install_is_found_by_the_real_command(recorded, tmp_path):
    command = [sys.executable, "-m", "lerobot.scripts.lerobot_train", "--policy.type=anyview_compact"]
    subprocess.run([*command, *train_arguments(recorded, tmp_path / "run")], check=True)
    assert load_policy(tmp_path / "run").config.mounts == {"scene": "static", "wrist": "wrist"}


@pytest.mark.parametrize(
    ("policy", "geometry"),
    [
        ("act", "pointmap"),
        ("diffusion", "canonical"),
        ("smolvla", "rays"),
        ("pi05", "pointmap"),
        ("flowmatch", "rope-delta"),
        ("groot", "rope-delta"),
    ],
)
def test_checkpoints_pass_both_ways(lerobot, tiny, recorded, tmp_path, policy, geometry):
    theirs, ours, again = tmp_path / "theirs", tmp_path / "ours", tmp_path / "again"
    lerobot(lerobot_train, *policy_arguments(tiny, policy, geometry), *train_arguments(recorded, theirs))
    loaded = load_policy(theirs)
    assert set(loaded.config.input_features) == {keys.rgb("scene"), keys.rgb("wrist"), keys.STATE}
    assert evaluate(loaded, "lift", SimSettings(cameras="front", episodes=1)).result["geometry"] == geometry

    train(recorded, ours, TrainSettings(geometry=geometry, start_from=str(theirs), steps=1, batch_size=2, held_out=0))
    assert run_eval(lerobot, ours / MODEL, tmp_path / "eval")["n_episodes"] == 2
    lerobot(lerobot_train, f"--policy.path={ours / MODEL}", *train_arguments(recorded, again))
    assert load_policy(again).config.geometry == loaded.config.geometry


@pytest.mark.parametrize("unit", ["mm", "m"])
def test_lerobots_trainer_gives_the_policy_true_points(lerobot, tiny, recorded, tmp_path, monkeypatch, unit):
    from anyview.encoders.geometries import Geometry

    heights, forward = [], Geometry.forward

    def watch(*arguments):
        pictures = forward(*arguments)
        heights.append(pictures["scene"].map[:, 2][pictures["scene"].valid].numpy())
        return pictures

    monkeypatch.setattr(Geometry, "forward", watch)
    options = ["--policy.geometry.origin=base", "--policy.crop=1", f"--dataset.depth_output_unit={unit}"]
    lerobot(
        lerobot_train,
        *policy_arguments(tiny, "compact", "pointmap"),
        *options,
        *train_arguments(recorded, tmp_path / "run"),
    )
    assert (np.abs(np.concatenate(heights)) < 1e-3).mean() > 0.2  # The table.


def test_an_augmentation_that_moves_colour_alone_is_refused(lerobot, tiny, recorded, tmp_path, monkeypatch):
    arguments = [*policy_arguments(tiny, "compact", "rays"), *train_arguments(recorded, tmp_path / "run")]
    arguments.append("--dataset.image_transforms.enable=true")
    with pytest.raises(AnyviewError, match="RandomAffine"):
        lerobot(lerobot_train, *arguments)
    with monkeypatch.context() as patch, pytest.raises(AnyviewError, match="RandomAffine"):
        patch.setattr("lerobot.datasets.factory.ImageTransforms", lambda _: None)  # As when it runs on the GPU.
        lerobot(lerobot_train, *arguments)
    colour = {"hue": {"type": "ColorJitter", "kwargs": {"hue": [-0.1, 0.1]}}}
    lerobot(lerobot_train, *arguments, f"--dataset.image_transforms.tfs={json.dumps(colour)}")
    assert (tmp_path / "run" / MODEL).exists()


def test_an_untrusted_episode_is_refused_whichever_metadata_are_given(lerobot, recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(gc, "get_objects", lambda: pytest.fail("the heap was searched"))
    pose = keys.extrinsics("scene")
    root = rewrite(recorded, tmp_path / "data", lambda x, number: x[pose].fill(np.nan) if number == 1 else None)
    with pytest.raises(AnyviewError, match=r"--dataset.episodes=\[0,2,3,4,5\]"):
        make_policy(HOSTS["compact"](device="cpu"), ds_meta=LeRobotDatasetMetadata("tests/ours", root))
    for unit, metres in [("m", 1), ("mm", 0.001)]:
        config, dataset = (
            HOSTS["compact"](device="cpu"),
            LeRobotDataset("tests/ours", root, [0], depth_output_unit=unit),
        )
        train_on(config, dataset)
        assert make_policy(config, ds_meta=LeRobotDatasetMetadata("tests/ours", root))._metres_in_dataset_unit == metres
        meta = LeRobotDataset("tests/ours", recorded, depth_output_unit=unit).meta
        assert make_policy(HOSTS["compact"](device="cpu"), ds_meta=meta)._metres_in_dataset_unit == metres
    arguments = ["--policy.type=anyview_compact", *train_arguments(root, tmp_path / "run")]
    lerobot(lerobot_train, *arguments, "--dataset.exclude_episodes=[1]")
    assert (tmp_path / "run" / MODEL).exists()


def test_lerobots_lora_trains_and_saves_the_geometry(lerobot, tiny, recorded, tmp_path):
    from safetensors.torch import load_file

    base, tuned = tmp_path / "base", tmp_path / "tuned"
    lerobot(lerobot_train, *policy_arguments(tiny, "smolvla", "rgb"), *train_arguments(recorded, base))
    options = [f"--policy.pretrained_path={base / MODEL}", "--policy.geometry.encoder=light", "--peft.r=2"]
    lerobot(lerobot_train, *policy_arguments(tiny, "smolvla", "pointmap"), *options, *train_arguments(recorded, tuned))
    adapter = load_file(tuned / MODEL / "adapter_model.safetensors")
    assert next(value for key, value in adapter.items() if key.endswith("fusion.encoder.layers.2.weight")).any()
    assert run_eval(lerobot, tuned / MODEL, tmp_path / "eval")["n_episodes"] == 2


def test_lerobots_evaluation_sees_what_ours_does(recorded):
    from lerobot.envs import make_env
    from lerobot.envs.utils import prepare_canonical_observation

    from anyview.episode.batch import as_batch
    from anyview.sim.env import ArmEnv, episode_seed
    from anyview.sim.lerobot_env import AnyviewEnv

    vector = make_env(AnyviewEnv(cameras="wide,wrist"))["lift"][0]
    theirs = prepare_canonical_observation(vector.reset(seed=[3])[0])
    ours, _ = ArmEnv(cameras="wide,wrist").reset(seed=episode_seed("test", 0, 3))
    assert theirs.keys() == ours.keys() <= Dataset(recorded).features.keys()
    assert all(theirs[key].equal(value) for key, value in as_batch({key: x[None] for key, x in ours.items()}).items())
