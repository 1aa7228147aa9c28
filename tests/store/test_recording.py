"""Episodes that stream to the disk, and datasets that are added to around a repair."""

import itertools
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from lerobot.datasets import LeRobotDataset, delete_episodes
from numpy.testing import assert_allclose, assert_array_equal

from anyview import AnyviewError, Dataset, DatasetWriter, Episode, Footage
from anyview.cameras.calibration import Calibration, JointOffsets
from anyview.cameras.storage import as_document
from anyview.episode import keys
from anyview.geometry.placement import rigid
from anyview.robots.joint_map import JointMap
from anyview.robots.model import Mesh
from anyview.robots.panda import PANDA
from anyview.sim.rough_model import bare
from anyview.store import repairs

ARM = PANDA.first_joints(7)
POSE, LENS, DEPTH = keys.extrinsics("scene"), keys.intrinsics("scene"), keys.depth("scene")
K = np.array([[9.0, 0, 3.5], [0, 9, 2.5], [0, 0, 1]])
CLAIMED, FOUND, OTHER = (rigid(None, (1, y, 1)) for y in (0.0, 0.1, 0.5))
ZEROS = np.array([0, 0.07, 0, 0, 0, 0, 0])


def demonstration(seed, pose=None, depth=True, joints=True, length=3):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-1, 1, (length, 7))
    footage = Footage(
        rng.integers(256, size=(length, 6, 8, 3), dtype=np.uint8),
        rng.uniform(0.2, 3, (length, 6, 8)) if depth else None,
        np.tile(K, (length, 1, 1)) if joints else None,
        None if pose is None else np.tile(pose, (length, 1, 1)),
    )
    motion = (ARM.base_from_ee(angles), angles) if joints else ()
    return Episode({"scene": footage}, angles, np.degrees(angles), *motion)


def frames_of(episode):
    return [{key: x[t] for key, x in episode.columns().items()} for t in range(len(episode))]


def stream(root, *episodes):
    with DatasetWriter(root, 10, robot=ARM, resume=True) as writer:
        for episode in episodes:
            with writer.episode(episode.mounts) as draft:
                for frame in frames_of(episode):
                    draft.add(frame)
                draft.keep("Lift it.")
    return Dataset(root)


def repair(dataset, untrusted=()):
    """What `calibrate --apply` writes on finding the camera at FOUND and the second joint's zero off."""
    from_state = keys.JOINT_POSITIONS not in dataset.columns
    joint_map = JointMap(tuple(range(7)), (np.pi / 180,) * 7, (0.0,) * 7, "degrees") if from_state else None
    found = Calibration(joint_offsets=JointOffsets(ZEROS, np.full(7, 0.001)), robot=ARM, joint_map=joint_map)
    joints = dataset.columns[keys.ACTION] + ZEROS
    fitted = {keys.JOINT_POSITIONS: joints, keys.EE_POSE: ARM.base_from_ee(joints)}
    fitted |= {LENS: np.tile(K, (len(joints), 1, 1))} if from_state else {}
    record = as_document(found) | {"untrusted": {"scene": list(untrusted)}, "fitted": sorted(fitted)}
    poses = {POSE: np.tile(FOUND, (len(joints), 1, 1))}
    repairs.apply_columns(dataset, fitted | poses, record, ARM if from_state else None)


def assert_lerobot_reads(root):
    ours, theirs = Dataset(root), LeRobotDataset("tests/ours", root)
    assert len(theirs) == ours.frame_count
    assert_array_equal(theirs[len(theirs) - 1][keys.ACTION], ours.columns[keys.ACTION][-1])


def test_a_streamed_episode_is_the_one_that_add_writes(tmp_path):
    episode = demonstration(0, CLAIMED, length=70)
    with DatasetWriter(tmp_path / "whole", 10) as writer:
        writer.add(replace(episode, task="Lift it."))
    with DatasetWriter(tmp_path / "streamed", 10) as writer:
        with writer.episode() as draft:
            draft.add(frames_of(demonstration(1))[0])  # Never kept.
        with writer.episode() as draft:
            reused = {key: x.copy() for key, x in frames_of(episode)[0].items()}
            for frame in frames_of(episode):
                for key, values in frame.items():
                    reused[key][...] = values
                draft.add(reused)
            with pytest.raises(AnyviewError, match=r"Frame 70 has action of shape \(2,\)"):
                draft.add(reused | {keys.ACTION: np.zeros(2)})
            draft.keep("Lift it.")
    name = "data/chunk-000/file-000.parquet"
    assert (tmp_path / "streamed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert len(Dataset(tmp_path / "streamed")) == 1 and not list(tmp_path.rglob("*.partial"))
    assert_lerobot_reads(tmp_path / "streamed")


def test_memory_does_not_grow_with_a_streamed_episode(tmp_path, monkeypatch):
    rgb, arrow, write = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8), [], pa.table
    monkeypatch.setattr(pa, "table", lambda *args: (arrow.append(pa.total_allocated_bytes()), write(*args))[1])
    tracemalloc.start()
    with DatasetWriter(tmp_path, 30) as writer, writer.episode() as draft:
        for _ in range(640):
            draft.add({keys.rgb("scene"): rgb.copy()})
        draft.keep()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, np.ptp(arrow)) < 640 * rgb.nbytes / 3
    assert Dataset(tmp_path).frame_count == 640


@pytest.mark.parametrize("meanwhile", [False, True], ids=["after", "while solving"])
@pytest.mark.parametrize(
    ("before", "new", "stored", "zeros"),
    [
        ({}, {}, None, ZEROS),
        ({"depth": False, "joints": False}, {"depth": False, "joints": False}, None, ZEROS),
        ({"pose": CLAIMED}, {"pose": CLAIMED}, FOUND, ZEROS),
        ({"pose": CLAIMED}, {}, None, ZEROS),
        ({"pose": CLAIMED}, {"pose": OTHER}, OTHER, 0),
    ],
    ids=["no poses", "webcam", "the same file", "poses no more", "a new file"],
)
def test_an_episode_is_added_around_a_repair_and_both_can_be_undone(tmp_path, before, new, stored, zeros, meanwhile):
    opened, added = stream(tmp_path / "data", demonstration(0, **before)), demonstration(1, **new)
    stream(tmp_path / "plain", demonstration(0, **before), added)
    steps = [lambda: repair(opened), lambda: stream(tmp_path / "data", added)]
    for step in reversed(steps) if meanwhile else steps:
        step()
    dataset = Dataset(tmp_path / "data")
    read = dataset.episode(1)
    assert_array_equal(read.cameras["scene"].rgb, added.cameras["scene"].rgb)
    assert_allclose(read.joint_positions, added.action + zeros, atol=1e-6)
    assert_allclose(read.base_from_ee, ARM.base_from_ee(added.action + zeros), atol=1e-5)
    assert_allclose(read.cameras["scene"].intrinsics[-1], K)
    assert_allclose(read.cameras["scene"].base_from_camera[-1], np.nan if stored is None else stored)
    assert dataset.untrusted(["scene"]) == ([1] if stored is None else [])
    repairs.undo(opened)
    assert Dataset(tmp_path / "data").digest() == Dataset(tmp_path / "plain").digest()


def test_a_dataset_without_poses_takes_an_episode_that_has_them(tmp_path, monkeypatch):
    old, rename = [demonstration(0, joints=False), demonstration(1, joints=False)], Path.replace
    new = replace(demonstration(2, OTHER), base_from_ee=None, joint_positions=None)
    for crash_at in itertools.count(2, 2):
        root, renames = tmp_path / str(crash_at), itertools.count()
        stream(root, *old)

        def crashing(draft, path, renames=renames, crash_at=crash_at):
            return rename(draft, path) if next(renames) < crash_at else pytest.fail("killed")

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", crashing)
            try:
                stream(root, new)
                break
            except pytest.fail.Exception:
                assert len(Dataset(root)) == 2
        assert len(stream(root, old[0])) == 3
        assert len({tuple(pa.parquet.read_schema(x).names) for x in root.glob("data/*/*.parquet")}) == 1
    assert Dataset(root).untrusted(["scene"]) == [0, 1]
    assert_allclose(Dataset(root).columns[POSE][-1], OTHER)
    assert_lerobot_reads(root)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {k: v for k, v in x.items() if k != DEPTH}, f"has no {DEPTH}, but"),
        (lambda x: x | {keys.rgb("top"): x[keys.rgb("scene")]}, "before it have no observation.images.top"),
        (lambda x: x | {keys.ACTION: np.zeros(6)}, r"action of shape \[6\]"),
        (lambda x: x | {DEPTH: x[DEPTH] * 1000}, "millimetres"),
        (lambda x: x | {"force": np.zeros(3)}, "no place for the frame's 'force'"),
    ],
)
def test_a_mismatch_is_refused_before_the_demonstration(tmp_path, change, message):
    repair(stream(tmp_path, demonstration(0)))
    frame = frames_of(demonstration(1))[0]
    with DatasetWriter(tmp_path, 10, robot=ARM, resume=True) as writer:
        writer.require_fit(frame)
        with pytest.raises(AnyviewError, match=message):
            writer.require_fit(change(frame))
        with pytest.raises(AnyviewError, match=message), writer.episode() as draft:
            draft.add(change(frame))


def test_a_recording_goes_on_with_another_model_of_the_same_hand_only(tmp_path):
    stream(tmp_path, demonstration(0))
    with DatasetWriter(tmp_path, 10, robot=bare(ARM), resume=True) as writer:
        writer.add(demonstration(1))
    other = replace(ARM, end_effector=ARM.joints[-1].name)
    with pytest.raises(AnyviewError, match="end effector 'tcp'"), DatasetWriter(tmp_path, 10, robot=other, resume=True):
        pass
    assert (len(Dataset(tmp_path)), Dataset(tmp_path).notes.robot) == (2, ARM)


def test_a_robots_meshes_are_not_stored(tmp_path):
    links = (replace(ARM.links[0], shapes=(Mesh("mesh", ()),)), *ARM.links[1:])
    with DatasetWriter(tmp_path, 10, robot=replace(ARM, links=links)) as writer:
        writer.add(demonstration(0))
    assert Dataset(tmp_path).notes.robot == bare(ARM)


def test_a_repair_is_refused_while_another_command_writes_or_after_one_has(tmp_path):
    opened = stream(tmp_path, demonstration(0, CLAIMED))
    with DatasetWriter(tmp_path, 10, robot=ARM, resume=True), pytest.raises(AnyviewError, match="Another process"):
        repair(opened)
    repair(opened)
    with pytest.raises(AnyviewError, match="Another command changed"):
        repair(opened)
    repairs.undo(opened)
    assert Dataset(tmp_path).digest() == opened.digest()


def test_a_repair_clears_what_a_killed_writer_left(tmp_path):
    stream(tmp_path, demonstration(0))
    info = (tmp_path / "meta/info.json").read_bytes()
    stream(tmp_path, demonstration(1))
    (tmp_path / "meta/info.json").write_bytes(info)
    repair(Dataset(tmp_path))
    assert_lerobot_reads(tmp_path)


def test_distrust_survives_lerobots_tools_and_a_copy(tmp_path):
    repair(stream(tmp_path / "data", *(demonstration(seed, CLAIMED) for seed in range(3))), untrusted=[2])
    delete_episodes(LeRobotDataset("tests/a", tmp_path / "data"), [0], tmp_path / "fewer", "tests/b")
    assert Dataset(tmp_path / "fewer").untrusted(["scene"]) == [1]
    assert stream(tmp_path / "copy", Dataset(tmp_path / "data").episode(2)).untrusted(["scene"]) == [0]
