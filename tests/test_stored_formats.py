"""Files as each format version wrote them. They must keep opening, so add new ones and never rewrite these."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from anyview import ActionSpec, Dataset, load_policy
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
