import json
import shutil
from dataclasses import replace

import numpy as np
import other_arm
import pytest
from numpy.testing import assert_array_equal
from planted import arrays_of, knock, save_npz
from support import rewrite, shared_file, write_with_lerobot

from anyview import AnyviewError, Dataset, DatasetWriter, Footage, SourceSettings, calibrate, check
from anyview.calibration.calibrate import undo_calibration
from anyview.cli import main
from anyview.episode import keys
from anyview.episode.kinematics import completed
from anyview.geometry.placement import look_at, rigid
from anyview.geometry.poses import pose_error
from anyview.importers.npz import read_npz
from anyview.robots.panda import PANDA
from anyview.robots.registry import read_robot
from anyview.sim.record import record
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings
from anyview.store import columns as stored_columns
from anyview.training.settings import TrainSettings
from anyview.training.train import train

POSE = keys.extrinsics("scene")
GRIPPER = np.array([0.53, 0, 0.1])
LABS = SimSettings(cameras="front", labs=2, episodes=4, depth_noise=True)


def assert_near(pose, true, metres, degrees, at=GRIPPER):
    assert np.less(pose_error(np.array(pose), true, at), (metres, degrees)).all()


def write(root, episodes):
    with DatasetWriter(root, 10) as writer:
        for episode in episodes:
            writer.add(episode)
    return root


@pytest.fixture(scope="module")
def true(tmp_path_factory):
    record("lift", root := tmp_path_factory.mktemp("true"), LABS, workers=1)
    return Dataset(root)


@pytest.fixture(scope="module")
def wrong_once(tmp_path_factory):
    record("lift", root := tmp_path_factory.mktemp("wrong"), replace(LABS, miscalibration="episode:10,5"), workers=1)
    return root


@pytest.fixture
def wrong(wrong_once, tmp_path):
    return shutil.copytree(wrong_once, tmp_path / "wrong")


@pytest.fixture
def with_arm(tmp_path):
    (tmp_path / "arm.xml").write_text(other_arm.MJCF)
    return SourceSettings(robot=tmp_path / "arm.xml")


@pytest.mark.parametrize("workers", [1, 2])
def test_episodes_whose_camera_did_not_move_are_pooled(wrong_once, true, workers):
    before = Dataset(wrong_once).digest()
    cameras = calibrate(wrong_once, robot=roughened(PANDA), workers=workers)["cameras"]
    assert [(x["episodes"], x["trusted"]) for x in cameras] == [([0, 2], True), ([1, 3], True)]
    for episode, camera in enumerate(cameras):
        assert_near(camera["base_from_camera"], true.columns[POSE][true.bounds[episode]], 0.004, 0.4)
        assert camera["change"]["degrees"] == pytest.approx(10, abs=0.4)
        assert max(camera["residual"], camera["uncertainty"]["metres"]) < 0.003
    assert Dataset(wrong_once).digest() == before


def test_an_episode_is_split_where_its_camera_moved(tmp_path):
    record("lift", tmp_path, SimSettings(cameras="front", episodes=1, bump="3,0", depth_noise=True), workers=1)
    before, after = calibrate(tmp_path)["cameras"]
    assert 8 <= before["spans"][0][2] == after["spans"][0][1] <= 16
    assert (before["change"]["degrees"], after["change"]["degrees"]) == pytest.approx((0, 3), abs=0.5)


def test_end_effector_poses_alone_will_do_for_an_arm_of_another_shape(tmp_path):
    episodes = [replace(other_arm.film(seed), joint_positions=None) for seed in (0, 3, 6)]
    cameras = calibrate(write(tmp_path, episodes))["cameras"]
    assert [(x["basis"], x["trusted"]) for x in cameras] == [("gripper", True)] * 3
    for camera, episode in zip(cameras, episodes, strict=True):
        assert_near(camera["base_from_camera"], episode.cameras["camera"].base_from_camera[0], 0.01, 1)


@pytest.mark.parametrize("radius", [0.035, 0.075])
def test_joint_origins_alone_will_do_for_a_thin_arm_and_a_thick_one(radius, tmp_path, monkeypatch):
    axes, lengths = ["0 0 1", "0 1 0", "0 1 0", "0 0 1", "0 1 0", "0 0 1"], [0.3, 0.35, 0.2, 0.15, 0.15, 0.1]
    links = [
        f'<body name="{"tool" if i == 5 else i}" pos="0 0 {[0, *lengths][i]}"><joint axis="{axes[i]}"/>'
        f'<geom type="capsule" size="{radius * (1 - i / 20)}" fromto="0 0 0 0 0 {lengths[i]}"/>'
        for i in range(6)
    ]
    monkeypatch.setattr(other_arm, "ARM", "".join(links) + "</body>" * 6)
    monkeypatch.setattr(other_arm, "_HAND_DOWN", np.array([0, 0.5, 1.1, 0, 0.9, 0]))
    episode = other_arm.film(0, 10, (120, 160), poses=[pose := look_at((1.1, -1.0, 0.9), (0.3, 0, 0.35))] * 10)
    (tmp_path / "arm.xml").write_text(other_arm._FILE.format(other_arm.ARM))
    origins = completed(episode.motion, read_robot(tmp_path / "arm.xml")).joint_origins
    episode = replace(episode, joint_origins=origins, joint_positions=None, base_from_ee=None)
    (camera,) = calibrate(path := save_npz(tmp_path / "file.npz", arrays_of(episode, "camera")))["cameras"]
    assert (camera["basis"], camera["reason"]) == ("joint origins", None)
    assert_near(camera["base_from_camera"], pose, 0.015, 1.5, origins[0, -1])
    assert check(path)["ok"]


def test_a_wrist_cameras_mount_comes_from_the_scene_and_is_written_for_every_frame(tmp_path):
    episode = other_arm.film(0, wrist=True)
    footage = episode.cameras["camera"]
    write(tmp_path, [replace(episode, cameras={"camera": replace(footage, base_from_camera=None)})])
    (camera,) = calibrate(tmp_path, apply=True)["cameras"]
    assert camera["trusted"]
    assert_near(camera["ee_from_camera"], other_arm.EE_FROM_WRIST_CAMERA, 0.003, 0.5, np.zeros(3))
    assert np.abs(Dataset(tmp_path).columns[keys.extrinsics("camera")] - footage.base_from_camera).max() < 0.01


def test_still_pictures_one_an_episode_are_solved_together(tmp_path, with_arm):
    episode = other_arm.film(0, 8, other=False)
    (camera,) = calibrate(write(tmp_path / "data", [episode.take([i]) for i in range(8)]), with_arm)["cameras"]
    assert (camera["trusted"], camera["episodes"]) == (True, list(range(8)))
    assert_near(camera["base_from_camera"], episode.cameras["camera"].base_from_camera[0], 0.003, 0.4)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: other_arm.film(0).take([5] * 9), "barely moves"),
        (lambda: other_arm.film(0, other=False, poses=[look_at((1, 0, 0.5), (2, 0, 0))] * 24), "Too little of the arm"),
        (lambda: other_arm.film(0, poses=[look_at((1.2, 0, 0.3), (0.6, 0, -0.25))] * 24), ""),
        (
            lambda: replace(other_arm.film(0), joint_positions=other_arm.film(1).joint_positions, base_from_ee=None),
            "No pose",
        ),
    ],
)
def test_what_cannot_be_known_is_not_trusted(make, reason, tmp_path, with_arm):
    for camera in calibrate(write(tmp_path / "data", [make()]), with_arm)["cameras"]:
        assert not camera["trusted"]
        assert reason in camera["reason"]


def far_outliers(arrays, rng):
    arrays["depth"] = np.where(rng.random(arrays["depth"].shape) < 0.02, 9.0, arrays["depth"])


def passer_by(arrays, rng):
    height, width = arrays["depth"].shape[1:]
    v, u = np.indices((height, width)) / width
    for depth in arrays["depth"]:
        inside = 0.09**2 - (u - rng.choice([0.15, 0.85]) - rng.normal(0, 0.04)) ** 2 - ((v - 0.3) / 2) ** 2
        depth[inside > 0] = (1.1 - 1.5 * np.sqrt(inside.clip(min=0)))[inside > 0]


def new_background(arrays, rng):
    late = arrays["depth"][len(arrays["depth"]) // 2 :, :, : arrays["depth"].shape[2] // 3]
    late[(late == 0) | (late > 1.5)] = 1.5


def flange_out_of_frame(arrays, rng):
    top = int(0.38 * arrays["depth"].shape[1])
    arrays |= {"rgb": arrays["rgb"][:, top:], "depth": arrays["depth"][:, top:]}
    arrays["K"] = arrays["K"] - [[0, 0, 0], [0, 0, top], [0, 0, 0]]


@pytest.mark.parametrize("trouble", [None, far_outliers, passer_by, new_background, flange_out_of_frame])
@pytest.mark.parametrize("poses", [17, 5])
def test_real_recordings_with_the_reference_withheld(poses, trouble, tmp_path):
    arrays = arrays_of(read_npz(shared_file(f"rgbd/lbr_med7_zed2i_{poses}poses.npz")), "camera")
    reference = arrays.pop("pose")[0]
    if trouble is not None:
        trouble(arrays, np.random.default_rng(0))
    (camera,) = calibrate(save_npz(tmp_path / "blind.npz", arrays))["cameras"]
    errors = np.mean(
        [pose_error(np.array(camera["base_from_camera"]), reference, x) for x in arrays["ee"][:, :3, 3]], 0
    )
    assert camera["trusted"]
    assert np.less(errors, (0.02, 2)).all()


def test_a_real_recording_is_split_where_it_was_knocked(tmp_path):
    arrays = arrays_of(read_npz(shared_file("rgbd/lbr_med7_zed2i_17poses.npz")), "camera")
    knock(arrays)
    cameras = calibrate(save_npz(tmp_path / "knocked.npz", arrays))["cameras"]
    assert [x["spans"] for x in cameras] == [[[0, 0, 8]], [[0, 8, 17]]]


def opens_in_lerobot(root):
    from lerobot.datasets import LeRobotDataset

    return LeRobotDataset("tests/repaired", root)


@pytest.mark.parametrize("stored", ["ours", "none", "video"])
def test_apply_reaches_every_trainer_and_undo_brings_back_the_originals(stored, wrong, true, tmp_path):
    if stored != "ours":
        episodes = [Dataset(wrong).episode(i).columns() for i in range(2)]
        episodes = [{key: x for key, x in columns.items() if key != POSE or stored == "video"} for columns in episodes]
        wrong = write_with_lerobot(tmp_path / "stock", episodes, "video" if stored == "video" else "image")
    before = Dataset(wrong)
    opens_in_lerobot(wrong)  # Which leaves a cache that must not go stale.
    for _ in range(2):
        calibrate(wrong, robot=PANDA, apply=True)
    after, row = Dataset(wrong), before.frame_count - 1
    assert_near(opens_in_lerobot(wrong)[row][POSE].numpy(), true.columns[POSE][row], 0.004, 0.4)
    assert all(np.array_equal(x, after.columns[key]) for key, x in before.columns.items() if key != POSE)
    assert_array_equal(after.episode(1).cameras["scene"].depth, before.episode(1).cameras["scene"].depth)

    assert main(["calibrate", str(wrong), "--undo"]) == 0
    assert Dataset(wrong).digest() == before.digest()
    assert (POSE in opens_in_lerobot(wrong)[0]) == (stored != "none")
    with pytest.raises(AnyviewError, match="no repair to undo"):
        undo_calibration(wrong)


@pytest.mark.parametrize("then", ["--apply", "--undo"])
def test_a_repair_that_is_stopped_halfway_is_not_trained_on_and_loses_nothing(then, wrong, monkeypatch):
    before, rewrite_data = Dataset(wrong).digest(), stored_columns._rewrite_data

    def stop_at_the_third(dataset, path, *rest):
        if path == dataset.places[2][0]:
            raise KeyboardInterrupt
        rewrite_data(dataset, path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(stored_columns, "_rewrite_data", stop_at_the_third)
        assert main(["calibrate", str(wrong), "--apply"]) == 130
    with pytest.raises(AnyviewError, match="stopped halfway"):
        Dataset(wrong)
    assert main(["calibrate", str(wrong), then]) == 0
    if then == "--apply":
        assert Dataset(wrong).digest() != before
        undo_calibration(wrong)
    assert Dataset(wrong).digest() == before


def test_episodes_recorded_after_a_repair_are_repaired_and_restored_too(wrong, tmp_path):
    more = replace(LABS, miscalibration="episode:10,5", episodes=5)
    calibrate(wrong, apply=True)
    for root in (wrong, tmp_path / "untouched"):
        record("lift", root, more, resume=True, workers=1)
    assert calibrate(wrong, apply=True)["cameras"][0]["episodes"] == [0, 2, 4]
    undo_calibration(wrong)
    assert Dataset(wrong).digest() == Dataset(tmp_path / "untouched").digest()


def test_poses_stored_as_three_rows_are_flagged_repaired_and_restored(true, tmp_path):
    columns = true.episode(0).columns()
    root = write_with_lerobot(tmp_path / "stock", [columns | {POSE: columns[POSE][:, :3]}], "image")
    before = Dataset(root).digest()
    assert [finding["kind"] for finding in check(root)["findings"]] == ["matrix_shape"]
    calibrate(root, robot=PANDA, apply=True)
    assert opens_in_lerobot(root)[0][POSE].shape == (4, 4)
    undo_calibration(root)
    assert Dataset(root).digest() == before


def test_untrusted_episodes_are_reported_and_not_trained_on(wrong, tmp_path):
    def blind_one(columns, episode):
        del columns[POSE]
        if episode == 1:
            columns[keys.depth("scene")][:] = 1.0

    root = rewrite(wrong, tmp_path / "data", blind_one)
    assert calibrate(root, robot=PANDA, apply=True)["untrusted"] == {"scene": [1]}
    assert np.isnan(Dataset(root).episode(1).cameras["scene"].base_from_camera).all()
    result = train(root, tmp_path / "run", TrainSettings(steps=6, origin="base"))
    assert result["left_out"] == [1]
    assert np.isfinite([result["loss"], result["held_out_loss"]]).all()
    assert train(root, tmp_path / "rgb", TrainSettings(geometry="rgb", aux_loss="off", steps=1))["left_out"] == []

    from lerobot.policies import make_policy

    from anyview.policies.compact.configuration_compact import CompactConfig

    dataset = opens_in_lerobot(root)
    with pytest.raises(AnyviewError, match=r"--dataset.episodes=\[0,2,3\]"):
        make_policy(CompactConfig(device="cpu"), ds_meta=dataset.meta)


def test_an_npz_file_is_repaired_in_place_and_keeps_all_it_had(tmp_path, with_arm):
    arrays = arrays_of(other_arm.film(0), "camera")
    true, arrays["pose"] = arrays["pose"][0], rigid(None, (1, 1, 1))
    path = save_npz(tmp_path / "file.npz", arrays | {"remarks": np.array(["mine"])})
    before = dict(np.load(path))
    calibrate(path, with_arm, apply=True)
    assert_near(np.load(path)["base_from_camera"], true, 0.003, 0.4)
    undo_calibration(path)
    np.testing.assert_equal(dict(np.load(path)), before)


def test_the_data_decide_how_a_plain_matrix_is_meant(wrong, true, tmp_path, caplog):
    np.savetxt(tmp_path / "pose.txt", np.linalg.inv(true.columns[POSE][0] @ np.diag([1, -1, -1, 1])))
    assert main(["check", str(wrong), "--calibration", str(tmp_path / "pose.txt")]) == 1  # Wrong for the other lab.
    assert "--axes opengl --direction camera-from-robot" in caplog.text


def test_a_camera_without_depth_takes_its_calibration_from_a_file(tmp_path, capsys):
    episode = other_arm.film(0, 2)
    true = episode.cameras["camera"]
    root = write(tmp_path / "data", [replace(episode, cameras={"camera": Footage(true.rgb)})])
    assert main(["calibrate", str(root)]) == 1
    assert "anyview lens" in capsys.readouterr().err
    np.savetxt(tmp_path / "K.txt", true.intrinsics[0])
    np.savetxt(tmp_path / "pose.txt", true.base_from_camera[0])
    files = ["calibrate", str(root), "--apply", "--json", "--calibration", f"{tmp_path}/K.txt", f"{tmp_path}/pose.txt"]
    assert main(files) == 1
    assert "ambiguous" in capsys.readouterr().err
    assert main([*files, "--axes", "optical", "--direction", "robot-from-camera"]) == 0
    assert "no depth" in json.loads(capsys.readouterr().out)["skipped"]["camera"]
    written = Dataset(root).episode(0).cameras["camera"]
    assert np.allclose(written.intrinsics, true.intrinsics)
    assert np.allclose(written.base_from_camera, true.base_from_camera, atol=1e-6)
