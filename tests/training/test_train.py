import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import save_file
from support import DEVICES, edit_json, kill_when, rewrite, write_with_lerobot

from anyview import AnyviewError, Dataset, load_policy
from anyview.episode import keys
from anyview.evaluation.evaluate import evaluate
from anyview.geometry.canonical import VirtualCamera
from anyview.policies.compact.configuration_compact import CompactConfig
from anyview.sim.demonstrate import demonstrate
from anyview.sim.env import ArmEnv
from anyview.sim.record import record
from anyview.sim.rig import SimCamera
from anyview.sim.settings import SimSettings
from anyview.store.frames import Frames
from anyview.training import checkpoints
from anyview.training.batches import ALONE, Batches, split_rows
from anyview.training.grasps import grasp_points
from anyview.training.settings import TrainSettings
from anyview.training.train import train

WEIGHTS = "checkpoints/last/pretrained_model/model.safetensors"


def test_trained_from_one_camera_it_succeeds_from_others(tmp_path):
    record("lift", tmp_path / "data", SimSettings(cameras="fixed", episodes=60))
    train(tmp_path / "data", tmp_path / "run", TrainSettings(geometry="canonical", steps=400))
    result = evaluate(load_policy(tmp_path / "run"), "lift", SimSettings(cameras="front", episodes=30, seed=1)).result
    assert result["success_rate"] >= 0.7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("geometry", ["rgb", "rays", "pointmap", "canonical"])
def test_any_state_and_action_size_trains_in_mixed_precision(recorded, tmp_path, geometry, device):
    def resize_vectors(columns, _):
        columns[keys.STATE] = columns[keys.STATE][:, :1]
        columns[keys.ACTION] = np.hstack([columns[keys.ACTION], np.ones((len(columns[keys.STATE]), 5))])

    root = rewrite(recorded, tmp_path / "data", resize_vectors)
    settings = TrainSettings(geometry=geometry, steps=2, batch_size=3, precision="bf16")
    assert np.isfinite(train(root, tmp_path / "run", settings, device=device, check=False)["held_out_loss"])
    action = load_policy(tmp_path / "run", device)({k: x[0] for k, x in Dataset(root).episode(0).columns().items()})
    assert action.shape == (12,) and abs(action[6]) == pytest.approx(1)
    assert_allclose(action[7:], 1)


def test_it_learns_from_stock_lerobots_videos_with_other_names_and_sizes(tmp_path):
    env = ArmEnv(cameras=[SimCamera("over shoulder", "fixed", (96, 128)), SimCamera("hand", "wrist", (64, 64))])
    root = write_with_lerobot(tmp_path / "data", [demonstrate(env, 0, n).columns() for n in range(8)], "video")
    settings = TrainSettings(geometry="pointmap", steps=120, batch_size=8)
    history = train(root, tmp_path / "run", settings, save_every=10)["history"]
    assert history[-1]["loss"] < 0.75 * history[0]["loss"]
    assert history[-1]["held_out_loss"] < 0.9 * history[0]["held_out_loss"]
    policy = load_policy(tmp_path / "run")
    assert policy.config.cameras == {"over shoulder": (96, 128), "hand": (64, 64)}
    assert evaluate(policy, "lift", SimSettings(cameras="fixed,wrist", episodes=1)).result["episodes"] == 1


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(recorded, tmp_path):
    killed, settings = tmp_path / "killed", TrainSettings(steps=60, batch_size=4)
    arguments = ["train", recorded, "--steps", 60, "--batch-size", 4, "--device", "cpu", "--out", killed]
    kill_when(arguments, (killed / "checkpoints/000012").exists)
    assert not (killed / "checkpoints/000060").exists()
    resumed = train(recorded, killed, settings, resume=True, device="cpu")
    whole = train(recorded, tmp_path / "whole", settings, device="cpu", cache=False)
    assert (killed / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()
    assert resumed["history"] == whole["history"]


def test_a_run_is_not_overwritten_or_resumed_as_something_else(recorded, trained, tmp_path):
    run, settings = shutil.copytree(trained, tmp_path / "run", symlinks=True), TrainSettings(steps=4, batch_size=4)
    with pytest.raises(AnyviewError, match="--resume"):
        train(recorded, run, settings)
    with pytest.raises(AnyviewError, match="geometry was 'canonical', not 'rays'"):
        train(recorded, run, TrainSettings(steps=4, batch_size=4, geometry="rays"), resume=True)
    other = rewrite(recorded, tmp_path / "other", lambda columns, _: columns[keys.STATE].fill(0))
    with pytest.raises(AnyviewError, match="dataset_digest"):
        train(other, run, settings, resume=True)
    (run / "checkpoints/last").unlink()
    train(shutil.copytree(recorded, tmp_path / "moved"), run, settings, resume=True)
    assert (run / WEIGHTS).read_bytes() == (trained / WEIGHTS).read_bytes()


@pytest.mark.parametrize("key", [keys.rgb("scene"), keys.depth("wrist")])
def test_a_run_is_not_resumed_on_other_pictures(recorded, trained, tmp_path, key):
    other = shutil.copytree(recorded, tmp_path / "other")
    table = pq.ParquetFile(path := other / "data/chunk-000/file-003.parquet").read()
    pictures = table[key].take([0, 2, 1, *range(3, len(table))])
    pq.write_table(table.set_column(table.column_names.index(key), key, pictures), path)
    with pytest.raises(AnyviewError, match="pictures_digest"):
        train(other, shutil.copytree(trained, tmp_path / "run"), TrainSettings(steps=4, batch_size=4), resume=True)


def stopped(trained, folder):
    """A run as it was after two steps, and copied with its links followed."""
    run = shutil.copytree(trained, folder, ignore=shutil.ignore_patterns("000004", "last"))
    shutil.copytree(run / "checkpoints/000002", run / "checkpoints/last")
    return run


def test_a_run_resumes_after_a_copy_that_followed_its_links_and_after_a_full_disk(
    recorded, trained, tmp_path, monkeypatch
):
    run, settings = stopped(trained, tmp_path / "run"), TrainSettings(steps=4, batch_size=4)
    with monkeypatch.context() as patch, pytest.raises(AnyviewError, match=r"000003 is not saved.*--resume"):
        patch.setattr(checkpoints, "save_torch_state_dict", lambda x, *_, **__: save_file({}, tmp_path / "no/room"))
        train(recorded, run, settings, resume=True)
    assert sorted(x.name for x in (run / "checkpoints").iterdir()) == ["000002", "last"]
    train(recorded, run, settings, resume=True)
    assert (run / WEIGHTS).read_bytes() == (trained / WEIGHTS).read_bytes()


def test_a_run_of_an_older_release_resumes(recorded, trained, tmp_path):
    def as_before(groups):
        groups[0].update(fused=None)
        del groups[0]["differentiable"]

    run = stopped(trained, tmp_path / "run")
    edit_json(run / "checkpoints/000002/training_state/optimizer_param_groups.json", as_before)
    edit_json(run / "run.json", lambda record: record.pop("pictures_digest"))
    result = train(recorded, run, TrainSettings(steps=4, batch_size=4), resume=True)
    unbroken = json.loads((trained / "checkpoints/last/training_state/training_step.json").read_text())["history"]
    assert result["held_out_loss"] == pytest.approx(unbroken[-1]["held_out_loss"], rel=1e-2)


def test_options_that_make_no_model_are_named(recorded, tmp_path):
    settings = TrainSettings(policy="act", size="small", geometry="rgb", steps=1, batch_size=2)
    with pytest.raises(AnyviewError, match=r"--set dim_model 100: .*divisible by num_heads"):
        train(recorded, tmp_path / "run", settings, options={"dim_model": "100"})
    assert not (tmp_path / "run").exists()


def test_a_resumed_run_keeps_its_canonical_view_when_the_default_has_changed(recorded, tmp_path, monkeypatch):
    settings = TrainSettings(steps=2, batch_size=2)
    with monkeypatch.context() as patch:
        patch.setattr(CompactConfig, "canonical_views", lambda _: [VirtualCamera(clearance=0.03)])
        train(recorded, tmp_path, settings, save_every=1)
    whole = (tmp_path / WEIGHTS).read_bytes()
    shutil.rmtree(tmp_path / "checkpoints/000002")
    (tmp_path / "checkpoints/last").unlink()
    (tmp_path / "checkpoints/last").symlink_to("000001")
    train(recorded, tmp_path, settings, resume=True)
    assert (tmp_path / WEIGHTS).read_bytes() == whole


def test_a_checkpoint_holds_no_pickle(trained):
    files = [path for path in (trained / "checkpoints/000004").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors"}
    assert json.loads((trained / "checkpoints/last/pretrained_model/config.json").read_text())["format_version"] == 1


def test_batches_cover_the_training_episodes_and_keep_chunks_within_one(recorded):
    dataset = Dataset(recorded)
    rows, held = split_rows(dataset, 0.3, seed=0)
    assert len(set(dataset.episode_of(held))) == 2 and not set(dataset.episode_of(held)) & set(dataset.episode_of(rows))
    batches = Batches(Frames(dataset, ["index"]), [0, 1, 2], None, {}, size=1, seed=0)
    seen = [x["index"].item() for x in batches.training(rows, range(len(rows)), ALONE, read_ahead=True)]
    assert sorted(seen) == rows.tolist() != seen
    last = dataset.bounds[1] - 1
    batch = batches.read(np.array([last - 1]))
    assert_array_equal(batch[keys.ACTION][0], dataset.columns[keys.ACTION][[last - 1, last, last]])
    assert batch[keys.ACTION_IS_PAD].tolist() == [[False, False, True]]


def test_the_grasp_point_is_the_hand_at_its_next_closing(recorded):
    dataset = Dataset(recorded)
    episode, points = dataset.episode(3), grasp_points(dataset)[dataset.rows(3)]
    closing, hand = int(np.argmax(episode.action[:, 6] > 0)), episode.base_from_ee[:, :3, 3]
    assert (points[: closing + 1] == hand[closing]).all()
    assert torch.equal(torch.tensor(points[-3:]), torch.tensor(hand[-3:]))


def test_fine_tuning_takes_the_gripper_commands_of_the_new_dataset(recorded, trained, tmp_path):
    def other_gripper(columns, _):
        columns[keys.ACTION][:, 6] = np.where(np.arange(len(columns[keys.ACTION])) < 3, 0.02, 0.08)

    root = rewrite(recorded, tmp_path / "data", other_gripper)
    train(root, tmp_path / "run", TrainSettings(start_from=str(trained), steps=1, batch_size=2), check=False)
    chunk = load_policy(tmp_path / "run").plan({key: x[:9] for key, x in Dataset(root).episode(0).columns().items()})
    assert np.isclose(chunk[..., 6, None], [0.02, 0.08], atol=1e-5).any(-1).all()
