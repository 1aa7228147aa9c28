import dataclasses
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from lerobot.datasets import LeRobotDataset, delete_episodes
from numpy.testing import assert_allclose, assert_array_equal
from support import edit_json, kill_when

from anyview import AnyviewError, Dataset, DatasetWriter, Episode, Footage
from anyview.episode import keys
from anyview.robots.panda import PANDA
from anyview.sim.arm import ACTIONS
from anyview.sim.record import record
from anyview.sim.settings import SimSettings


def episode(seed, size=(6, 8), **fields):
    rng = np.random.default_rng(seed)
    length = 3 + seed
    footage = Footage(rng.integers(256, size=(length, *size, 3), dtype=np.uint8), rng.uniform(0.2, 3, (length, *size)))
    return Episode({"left eye": footage}, action=rng.normal(size=(length, 1)).astype(np.float32), **fields)


def contents(root):
    files = [path for path in root.rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(root): path.read_bytes() for path in files}


def test_episodes_come_back_as_they_went_in(tmp_path):
    episodes = [episode(0, task="a", lab="north"), episode(70, task="b, «c»", lab="north"), episode(2, task="a")]
    episodes[0].cameras["left eye"].depth[0, 0, :4] = [0, np.nan, np.inf, -1]
    with DatasetWriter(tmp_path, 10) as writer:
        for each in episodes:
            writer.add(each)
    dataset = Dataset(tmp_path)
    for number, written in enumerate(episodes):
        read = dataset.episode(number)
        assert (read.task, read.lab) == (written.task, written.lab)
        assert_array_equal(read.action, written.action)
        assert_array_equal(read.cameras["left eye"].rgb, written.cameras["left eye"].rgb)
        depth = np.nan_to_num(written.cameras["left eye"].depth, posinf=0).clip(0)
        assert_allclose(read.cameras["left eye"].depth, depth, atol=5.01e-4)


def test_a_recording_keeps_its_robot_mounts_and_action_spec(recorded):
    dataset = Dataset(recorded)
    assert (dataset.notes.robot, dataset.notes.action_spec) == (PANDA, ACTIONS["ee_delta"].spec)
    assert dataset.mounts == {"scene": "static", "wrist": "wrist"}


def test_stock_lerobot_opens_our_dataset_and_reads_the_same(recorded):
    ours, theirs = Dataset(recorded), LeRobotDataset("tests/ours", recorded, depth_output_unit="m")
    assert (len(theirs), theirs.num_episodes) == (ours.frame_count, len(ours))
    assert theirs.meta.depth_keys == [keys.depth("scene"), keys.depth("wrist")]
    item = theirs[int(ours.bounds[4]) + 5]
    assert item["task"] == "Lift the red cube."
    for key, values in ours.episode(4).columns().items():
        expected = np.moveaxis(values[5], -1, 0) / 255 if values.dtype == np.uint8 else values[5]
        assert_allclose(item[key].squeeze(), expected, atol=1e-6)
    for name in ("mean", "std", "min", "max"):
        expected = getattr(ours.columns[keys.ACTION].astype(float), name)(0)
        assert_allclose(theirs.meta.stats[keys.ACTION][name], expected, atol=1e-9)
    assert theirs.meta.stats[keys.rgb("scene")]["mean"].shape == (3, 1, 1)


def test_stock_lerobots_tools_can_edit_our_dataset(recorded, tmp_path):
    delete_episodes(LeRobotDataset("tests/ours", recorded), [1], tmp_path / "edited", "tests/edited")
    edited, whole = Dataset(tmp_path / "edited").episode(1), Dataset(recorded).episode(2)
    for key, values in whole.columns().items():
        assert_array_equal(edited.columns()[key], values)
    assert edited.mounts == whole.mounts


def test_a_crash_between_any_two_files_loses_only_that_episode(tmp_path, monkeypatch):
    episodes = [episode(0, task="a", lab="north"), episode(1, task="b", lab="south"), episode(2, task="a")]

    def write(root):
        with DatasetWriter(root, 10, resume=True) as writer:
            for each in episodes[len(writer) :]:
                writer.add(each)

    write(tmp_path / "whole")
    replace = Path.replace
    for crash_at in itertools.count():
        root, done = tmp_path / str(crash_at), []

        def crashing(draft, path, done=done, crash_at=crash_at):
            if len(done) == crash_at:
                raise SystemExit
            done.append(replace(draft, path).name)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", crashing)
            try:
                write(root)
                break
            except SystemExit:
                pass
        if saved := done.count("info.json"):
            assert len(Dataset(root)) == LeRobotDataset("tests/crashed", root).num_episodes == saved
        write(root)
        assert contents(root) == contents(tmp_path / "whole")
    assert crash_at > 12


def test_a_killed_recording_keeps_its_episodes_and_resumes_to_the_same_files(tmp_path):
    killed, info = tmp_path / "killed", tmp_path / "killed/meta/info.json"
    arguments = ["record", "lift", "--episodes", 1000, "--image-size", 16, 16, "--out", killed]
    kill_when(arguments, lambda: info.exists() and json.loads(info.read_text())["total_episodes"] >= 3)
    kept = LeRobotDataset("tests/killed", killed)
    assert kept.num_episodes >= 3 and kept[len(kept) - 1]["episode_index"] == kept.num_episodes - 1
    settings = SimSettings(episodes=kept.num_episodes + 2)
    record("lift", killed, settings, size=(16, 16), resume=True)
    record("lift", tmp_path / "whole", settings, size=(16, 16), workers=1)
    assert contents(killed) == contents(tmp_path / "whole")


def test_nothing_is_overwritten_or_mixed(recorded, tmp_path):
    root = shutil.copytree(recorded, tmp_path / "copy")
    before, settings = contents(root), SimSettings(cameras="front,wrist", episodes=7)
    with pytest.raises(AnyviewError, match="--resume"):
        record("lift", root, settings, size=(40, 48))
    with pytest.raises(AnyviewError, match="other settings: seed was 0, not 1"):
        record("lift", root, dataclasses.replace(settings, seed=1), size=(40, 48), resume=True)
    with pytest.raises(AnyviewError, match="other files"):
        record("lift", tmp_path, settings, resume=True)
    assert contents(root) == before


def test_a_second_writer_and_a_misfit_episode_are_refused(tmp_path):
    with DatasetWriter(tmp_path, 10) as writer:
        writer.add(episode(0))
        with pytest.raises(AnyviewError, match="Another process"), DatasetWriter(tmp_path, 10, resume=True):
            pass
        with pytest.raises(AnyviewError, match="left eye"):
            writer.add(episode(1, size=(8, 8)))
        in_millimetres = episode(1)
        in_millimetres.cameras["left eye"].depth[:] *= 1000
        with pytest.raises(AnyviewError, match="millimetres"):
            writer.add(in_millimetres)
        writer.add(episode(2))
    assert [Dataset(tmp_path).length(number) for number in range(2)] == [3, 5]


def test_a_newer_format_is_refused(recorded, tmp_path):
    root = shutil.copytree(recorded, tmp_path / "copy")
    edit_json(root / "meta/anyview.json", lambda notes: notes.update(format_version=2))
    with pytest.raises(AnyviewError, match="Upgrade anyview"):
        Dataset(root)
