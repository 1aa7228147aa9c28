import json
import shutil

import cv2
import droid_like
import h5py
import numpy as np
import pytest
from droid_like import IDLE, POSES, WRONG
from lerobot.datasets import LeRobotDataset
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from support import edit_json, shared_file

from anyview import AnyviewError, Dataset
from anyview.calibration.importing import import_dataset
from anyview.cameras.lens import resize
from anyview.cli import main
from anyview.episode import keys
from anyview.geometry.placement import rigid
from anyview.importers.droid.trajectory import FRANKA, read_trajectory
from anyview.importers.settings import ImportSettings

STEPS, SIZE, SMALL = 8, (180, 320), (90, 160)


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    root = tmp_path_factory.mktemp("droid")
    truth = droid_like.write_episode(root / "raw/LAB/success/day/a", 0, STEPS, SIZE)
    droid_like.write_corrections(root / "corrections", [0], SIZE)
    return root, *truth


@pytest.fixture
def root(filmed, tmp_path):
    return shutil.copytree(filmed[0], tmp_path / "droid")


def run(root, **settings):
    settings = ImportSettings(**{"corrections": root / "corrections", "size": SMALL} | settings)
    return import_dataset(root / "raw", root / "out", settings, workers=1, check=False), Dataset(root / "out")


def another(root, name, number):
    folder = shutil.copytree(root / "raw/LAB/success/day/a", root / "raw/LAB" / name)
    (folder / "metadata_LAB+0.json").rename(folder / f"metadata_LAB+{number}.json")
    return folder


def test_shrunk_stereo_depth_and_calibration_agree_with_the_scene(root, filmed):
    _, joints, depths = filmed
    episode = run(root)[1].episode(0)
    assert (len(episode), episode.lab, episode.task) == (STEPS - IDLE - 1, "LAB", "Wave.")
    assert_allclose(episode.joint_positions, joints[IDLE:-1], atol=0.006)  # As filmed, and not as read 55 ms later.
    assert np.abs(episode.state[:, :7] - joints[IDLE:-1]).max() > 0.03
    for name, footage in episode.cameras.items():
        holder = droid_like.flange(joints[IDLE:-1]) if name == "wrist" else np.eye(4)
        assert np.abs(footage.base_from_camera - holder @ POSES[name]).max() < 0.008
        assert_allclose(footage.intrinsics[0], droid_like.intrinsics(name, SMALL), atol=1e-3)
        true = np.stack([resize(x, SMALL) for x in depths[name][IDLE:-1]])
        near = (true > 0) & (true < 1.2)
        assert (footage.depth[near] > 0).mean() > 0.5
        assert np.median(np.abs(footage.depth / true.clip(0.01) - 1)[near & (footage.depth > 0)]) < 0.025
        assert (footage.depth[true == 0] > 0).sum() <= 0.05 * (true == 0).sum()  # The blank sky gets none.
    assert LeRobotDataset("tests/droid", root / "out")[1][keys.depth("ext1")].shape == (1, *SMALL)


def test_what_the_corrections_lack_falls_back(root):
    another(root, "success/day/b", 1), another(root, "failure/day/c", 2)
    zeros = {serial: {"cameraMatrix": [0] * 4, "width": 0, "height": 0} for serial in droid_like.SERIALS.values()}
    edit_json(root / "corrections/intrinsics.json", lambda x: x.update({"LAB+1": zeros}))
    (root / "corrections/droid_language_annotations.json").write_text('{"LAB+0": {"language_instruction1": "Stir"}}')
    _, dataset = run(root, cameras=("ext2",), stereo=False)
    first, second = dataset.episode(0), dataset.episode(1)
    assert (len(dataset), first.task, second.task, dataset.has_depth("ext2")) == (2, "Stir", "Wave.", False)
    assert_allclose(second.cameras["ext2"].base_from_camera[0], POSES["ext2"] @ WRONG, atol=1e-6)
    assert_allclose(second.cameras["ext2"].intrinsics, first.cameras["ext2"].intrinsics)


def test_a_lens_that_the_user_gives_is_for_the_recorded_size(root):
    np.savetxt(root / "K.txt", droid_like.intrinsics("ext1", SIZE))
    _, dataset = run(root, cameras=("ext1",), corrections=None, calibration=(str(root / "K.txt"),))
    assert_allclose(dataset.columns[keys.intrinsics("ext1")][0], droid_like.intrinsics("ext1", SMALL), atol=1e-3)


@pytest.mark.parametrize("unit", ["m", "mm"])
def test_stored_depth_goes_before_stereo_and_needs_its_unit(root, filmed, unit):
    true, folder = filmed[2]["ext1"], root / "depth/LAB/success/day/a/recordings/Depth"
    (folder / "22").mkdir(parents=True)
    if unit == "m":
        np.save(folder / "22.npy", true)
    for step, frame in enumerate(true):
        cv2.imwrite(str(folder / f"22/{step}.png"), np.rint(1000 * frame).astype(np.uint16))
    with pytest.raises(AnyviewError, match="--depth-unit"):
        run(root, cameras=("ext1",), depth=root / "depth")
    _, dataset = run(root, cameras=("ext1",), depth=root / "depth", depth_unit=unit)
    assert_allclose(dataset.episode(0).cameras["ext1"].depth[1], resize(true[IDLE + 1], SMALL), atol=6e-4)


def test_damaged_episodes_are_named_and_the_rest_import(root):
    video = "recordings/MP4/22.mp4"
    for number, file in enumerate(["trajectory.h5", video, "metadata_LAB+3.json"], 1):
        path = another(root, f"success/cut/{number}", number) / file
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    path = another(root, "success/scratched/4", 4) / video
    path.write_bytes(path.read_bytes()[:2000] + b"\xff" * 3000 + path.read_bytes()[5000:])
    result, dataset = run(root, cameras=("ext1",), stereo=False)
    assert [x["episode"][-6] for x in result["skipped"]] == ["1", "2", "3", "4"]
    assert len(dataset) == 1


def test_show_reads_raw_episodes_and_calibrate_will_not_write_to_them(root, capsys):
    options = [str(root / "raw"), "--corrections", str(root / "corrections")]
    assert main(["show", *options, "--frames", "1", "--out", str(root / "a.png"), "--json"]) == 0
    assert [x["name"] for x in json.loads(capsys.readouterr().out)["cameras"]] == ["ext1", "ext2", "wrist"]
    assert main(["calibrate", *options, "--apply"]) == 1
    assert "anyview import" in capsys.readouterr().err


def test_a_real_trajectory_agrees_with_the_kinematics_and_with_its_own_wrist_poses():
    path = shared_file("droid_raw_episode/trajectory.h5")
    read = read_trajectory(path, ["90000001", "90000002", "90000003"], "90000001")
    hand, action = read.columns[keys.EE_POSE], read.columns[keys.ACTION]
    assert_allclose(FRANKA.base_from_ee(read.columns[keys.JOINT_POSITIONS]), hand, atol=1e-3)
    with h5py.File(path) as file:
        first, commanded = file["observation/camera_extrinsics/90000001_left"][0], file["action/cartesian_position"][:]
    expected = rigid(Rotation.from_euler("xyz", first[3:]).as_matrix(), first[:3])
    assert_allclose(hand[0] @ read.stored_poses["90000001"][0], expected, atol=1e-9)
    assert (
        Rotation.from_rotvec(action[:, 3:6]) * Rotation.from_euler("xyz", commanded[:, 3:]).inv()
    ).magnitude().max() < 1e-9
    assert np.abs(np.diff(action[:, 3:6], axis=0)).max() < 0.2
    assert read.acted.sum() == 226 - 24
