"""Files as each format version wrote them. They must keep opening, so add new ones and never rewrite these."""

import shutil
from pathlib import Path

import numpy as np
import torch
from numpy.testing import assert_allclose

from anyview import ActionSpec, Dataset, load_policy
from anyview.repair.calibrate import undo_calibration
from anyview.sim.panda import PANDA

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
