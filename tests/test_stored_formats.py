"""Files as each format version wrote them. They must keep opening, so add new ones and never rewrite these."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file

from anyview import ActionSpec, Dataset, TrainSettings, load_policy, train
from anyview.calibration.calibrate import undo_calibration
from anyview.cli import main
from anyview.files import read_json
from anyview.robots.panda import PANDA
from anyview.runtime import policy as runner

VERSION_1 = Path(__file__).parent / "stored" / "v1"


def test_a_version_1_dataset_opens_whole():
    dataset = Dataset(VERSION_1 / "dataset")
    episode = dataset.episode(0)
    assert dataset.notes.action_spec == ActionSpec("ee_delta", "base", 20, (6,))
    assert (episode.task, episode.lab, episode.mounts) == ("Lift the red cube.", "lab-0", {"scene": "static"})
    assert_allclose(dataset.notes.robot.base_from_ee(episode.joint_positions), episode.base_from_ee, atol=1e-5)
    assert dataset.notes.robot.name == PANDA.name
    with np.load(VERSION_1 / "expected.npz") as expected:
        for key, values in episode.columns().items():
            assert_allclose(values, expected[key], atol=1e-6)


def test_a_version_1_checkpoint_gives_the_same_actions():
    actions = load_policy(VERSION_1 / "checkpoint", "cpu").plan(Dataset(VERSION_1 / "dataset").episode(0).columns())
    with np.load(VERSION_1 / "expected.npz") as expected:
        assert_allclose(actions, expected["planned"], atol=1e-5)


def test_a_version_1_flowmatch_checkpoint_gives_the_same_actions():
    columns, policy = Dataset(VERSION_1 / "dataset").episode(0).columns(), load_policy(VERSION_1 / "flowmatch", "cpu")
    torch.manual_seed(0)
    assert_allclose(policy.plan(columns | {"task": "Lift it."}), np.load(VERSION_1 / "flowmatch.npy"), atol=1e-5)


def test_a_version_1_repair_is_heeded_and_can_be_undone(tmp_path):
    root = shutil.copytree(VERSION_1 / "dataset", tmp_path / "dataset")
    shutil.copytree(VERSION_1 / "repair", root, dirs_exist_ok=True)
    original = Dataset(VERSION_1 / "dataset").digest()
    assert Dataset(root).untrusted(["scene"]) == [0]
    assert Dataset(root).digest() != original
    undo_calibration(root)
    assert Dataset(root).digest() == original


def test_a_pi05_whose_towers_have_lerobot_06s_names_gives_the_same_actions(recorded, tiny, tmp_path):
    settings = TrainSettings(policy="pi05", geometry="pointmap", steps=1, batch_size=2, held_out=0)
    train(recorded, tmp_path / "run", settings, options=tiny("pi05"))
    observation = {key: x[0] for key, x in Dataset(recorded).episode(0).columns().items()} | {"task": "Lift it."}

    def actions():
        policy = load_policy(tmp_path / "run")
        torch.manual_seed(0)
        return policy.plan(observation)

    expected, path = actions(), tmp_path / "run/checkpoints/last/pretrained_model/model.safetensors"
    weights = {re.sub(r"(vision_tower|vision_model)\.", r"\1.vision_model.", k): x for k, x in load_file(path).items()}
    assert "geometry_fusion.encoder.tower.0.vision_model.vision_model.embeddings.patch_embedding.bias" in weights
    save_file({key: x.clone() for key, x in weights.items()}, path)
    np.testing.assert_array_equal(actions(), expected)


def test_a_groot_that_names_our_processor_step_by_its_class_loads(recorded, tmp_path):
    train(recorded, tmp_path / "run", TrainSettings(policy="groot", size="small", steps=1, batch_size=2, held_out=0))
    path = tmp_path / "run/checkpoints/last/pretrained_model/policy_preprocessor.json"
    by_class = '"class": "anyview.policies.groot.processor_groot.SetImagesAside"'
    path.write_text(path.read_text().replace('"registry_name": "anyview_set_images_aside"', by_class))
    assert by_class in path.read_text()
    assert "SetImagesAside" in [type(step).__name__ for step in load_policy(tmp_path / "run")._before.steps]


@pytest.mark.parametrize("name", ["compact_rgb", "compact_rays", "compact_pointmap", "act_rays"])
def test_a_version_1_checkpoint_of_another_geometry_gives_the_same_actions(name):
    columns, planned = Dataset(VERSION_1 / "dataset").episode(0).columns(), np.load(VERSION_1 / "hosts/planned.npz")
    batch = {key: values[: len(planned[name])] for key, values in columns.items()}
    assert_allclose(runner.load_policy(VERSION_1 / "hosts" / name, "cpu").plan(batch), planned[name], atol=1e-5)


def test_a_version_1_run_resumes_to_the_weights_that_it_would_have_had(tmp_path):
    run = shutil.copytree(VERSION_1 / "run", tmp_path / "run")
    settings = TrainSettings(steps=4, batch_size=2, held_out=0, precision="fp32")
    options = {"widths": (4, 4, 4), "maps": 2, "summary": 2, "hidden": 8}
    train(VERSION_1 / "dataset", run, settings, resume=True, save_every=2, options=options)
    weights = load_file(run / "checkpoints/last/pretrained_model/model.safetensors")
    torch.testing.assert_close(weights, load_file(VERSION_1 / "run_end.safetensors"), atol=1e-5, rtol=1e-4)


def test_a_version_1_calibration_file_gives_its_latest_pose(capsys):
    assert main(["camera", str(VERSION_1 / "calibration.json"), "--json"]) == 0
    (camera,) = json.loads(capsys.readouterr().out)["cameras"]
    assert camera | {"notes": []} == read_json(VERSION_1 / "calibration_read.json")["cameras"][-1]


def test_a_version_1_study_resumes_with_its_results(tmp_path):
    out = shutil.copytree(VERSION_1 / "study", tmp_path / "study")
    scale = ["--demonstrations", "2", "--steps", "1", "--episodes", "1", "--seeds", "1", "--workers", "1"]
    assert main(["study", "crop", "--out", str(out), "--resume", *scale]) == 0
    now, before = (read_json(x / "results.json") for x in (out, VERSION_1 / "study"))
    assert (now["results"], now["training"]) == (before["results"], before["training"])
