"""`train` checks a dataset's geometry, and repairs it for the run or refuses."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from anyview import AnyviewError, Dataset, DatasetWriter, Episode, calibrate, load_policy
from anyview.calibration.calibrate import undo_calibration
from anyview.calibration.recovery.repaired import RepairedDataset, Repairs
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.robots.panda import PANDA
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.store import repairs as store_repairs
from anyview.training import verification
from anyview.training.settings import TrainSettings
from anyview.training.train import train
from anyview.training.verification import Verification

RGB, DEPTH, POSE = keys.rgb("scene"), keys.depth("scene"), keys.extrinsics("scene")
BRIEF = TrainSettings(steps=2, batch_size=2, held_out=0)
WEIGHTS = "checkpoints/last/pretrained_model/model.safetensors"


@pytest.fixture(scope="module")
def lift(tmp_path_factory):
    record("lift", root := tmp_path_factory.mktemp("lift"), SimSettings(episodes=2), workers=1)
    return Dataset(root)


def changed(lift, root, change, episodes=(0, 1)):
    """`change` gets an episode's arrays and its number, and returns those that differ."""
    with DatasetWriter(root, lift.fps, lift.notes.action_spec, lift.notes.robot) as writer:
        for number, origin in enumerate(episodes):
            columns = lift.episode(origin).columns()
            writer.add(Episode.from_columns(columns | change(columns, number), lift.mounts))
    return Dataset(root)


def assert_true(repaired, lift):
    for episode in range(len(repaired)):
        found, true = repaired.episode(episode, [5]), lift.episode(episode, [5])
        poses = (x.cameras["scene"].base_from_camera[0] for x in (found, true))
        assert np.less(pose_error(*poses, true.base_from_ee[0, :3, 3]), (0.004, 0.6)).all()
        assert_allclose(found.base_from_ee, true.base_from_ee, atol=0.008)
        assert_allclose(found.cameras["scene"].depth, true.cameras["scene"].depth, atol=0.002)
        assert (found.cameras["scene"].rgb == true.cameras["scene"].rgb).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, _: {POSE: x[POSE] @ np.diag([1, -1, -1, 1])}, "OpenGL"),
        (lambda x, _: {DEPTH: x[DEPTH] * 4}, "four times too large"),
        (lambda x, _: {DEPTH: x[DEPTH][:, ::-1]}, "upside down"),
    ],
    ids=["opengl", "depth x4", "depth upside down"],
)
def test_what_the_arm_proves_is_repaired(lift, tmp_path, change, cause):
    dataset = changed(lift, tmp_path, change, [0])
    repairs = Verification(dataset, ["scene"], ["scene"]).run()
    assert cause in " ".join(repairs.findings) and repairs.calibration is None
    assert_true(RepairedDataset(dataset, repairs), lift)


def test_an_episode_that_is_recorded_while_calibrate_solves_is_kept_and_gets_its_pose(lift, tmp_path, monkeypatch):
    def add(number):
        with DatasetWriter(tmp_path, lift.fps, robot=lift.notes.robot, resume=True) as writer:
            writer.add(Episode.from_columns(lift.episode(number).columns() | {POSE: None}, lift.mounts))

    add(0)
    apply = store_repairs.apply_columns
    monkeypatch.setattr(store_repairs, "apply_columns", lambda *arguments: (add(1), apply(*arguments)))
    calibrate(tmp_path, apply=True, workers=1)
    dataset = Dataset(tmp_path)
    assert dataset.untrusted(["scene"]) == [1]
    assert_true(RepairedDataset(dataset, Verification(dataset, ["scene"], ["scene"]).run()), lift)
    undo_calibration(tmp_path)
    assert len(Dataset(tmp_path)) == 2 and POSE not in Dataset(tmp_path).columns


def test_a_run_keeps_its_repairs_and_leaves_the_dataset_alone(lift, tmp_path, monkeypatch):
    dataset, run = changed(lift, tmp_path / "data", lambda x, _: {POSE: np.linalg.inv(x[POSE])}, [0]), tmp_path / "run"
    assert "the inverse of what it should be" in train(dataset.root, run, BRIEF, save_every=1)["repairs"][0]
    assert Dataset(dataset.root).digest() == dataset.digest() and load_policy(run).rig is None
    assert_true(RepairedDataset(dataset, Repairs.load(run / "repairs")), lift)
    whole = (run / WEIGHTS).read_bytes()
    shutil.rmtree(run / "checkpoints/000002")
    monkeypatch.setattr(Verification, "run", lambda _: pytest.fail("it was checked again"))
    train(dataset.root, run, BRIEF, resume=True)
    assert (run / WEIGHTS).read_bytes() == whole
    assert train(dataset.root, tmp_path / "unchecked", BRIEF, check=False)["repairs"] == []


def test_a_joints_zero_goes_into_the_checkpoint(lift, tmp_path):
    def high(columns, _):
        joints = columns[keys.JOINT_POSITIONS] + np.radians(4) * (np.arange(9) == 1)
        return {keys.JOINT_POSITIONS: joints, keys.EE_POSE: PANDA.base_from_ee(joints)}

    dataset = changed(lift, tmp_path / "data", high)
    train(dataset.root, tmp_path / "run", BRIEF)
    live = load_policy(tmp_path / "run").rig.motion(dataset.episode(0).columns())
    assert_allclose(live.base_from_ee[:, :3, 3], lift.episode(0).base_from_ee[:, :3, 3], atol=0.004)


def blind(columns, _):
    return {DEPTH: columns[DEPTH] * np.isin(range(len(columns[DEPTH])), [0, len(columns[DEPTH]) - 1])[:, None, None]}


def frozen(columns, _):
    return {key: columns[key][np.minimum(range(len(columns[key])), 5)] for key in (RGB, DEPTH)}


@pytest.mark.parametrize(("change", "cause"), [(blind, "every pixel is missing"), (frozen, "stopped updating")])
def test_what_cannot_be_repaired_is_refused_with_its_cause(lift, tmp_path, change, cause):
    with pytest.raises(AnyviewError, match=cause):
        train(changed(lift, tmp_path / "data", change).root, tmp_path / "run", BRIEF)
    assert not (tmp_path / "run").exists()


def test_one_odd_episode_among_many_is_in_the_sample(lift, tmp_path):
    dataset = changed(lift, tmp_path, lambda x, n: {POSE: np.linalg.inv(x[POSE])} if n == 7 else {}, [0, 1] * 6)
    assert 7 in verification.sample_episodes(dataset, ["scene"], ["scene"])


def test_clean_data_and_a_planted_miscalibration_are_left_alone(lift, trained, tmp_path):
    assert Verification(lift, ["scene"], ["scene"]).examine_sample() == [] and not (trained / "repairs").exists()
    record("lift", tmp_path / "data", SimSettings(episodes=1, miscalibration="lab:10,5"), workers=1)
    assert train(tmp_path / "data", tmp_path / "run", BRIEF)["repairs"] == []
