"""What `calibrate` and `check` both find, and what `--apply` then does."""

import json
from dataclasses import replace

import numpy as np
import other_arm
import planted_faults as faults
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import arrays_of, save_npz
from planted_faults import CAMERA, OTHER, POSE, plant
from support import shared_file, write_with_lerobot

from anyview import Dataset, DatasetWriter, Episode, Footage, SimSettings, SourceSettings, calibrate, check, record
from anyview.calibration import swapping
from anyview.calibration.calibrate import undo_calibration
from anyview.calibration.check.streams import stream_faults
from anyview.calibration.icp.locate import widened
from anyview.cameras.calibration import Estimate
from anyview.cli import main
from anyview.episode import keys
from anyview.episode.kinematics import completed
from anyview.geometry.placement import centred_intrinsics, look_at
from anyview.geometry.poses import pose_error
from anyview.geometry.raster import rasterise
from anyview.importers.npz import read_npz
from anyview.importers.source import Source
from anyview.robots.catalogue import load_robot
from anyview.robots.kinematics import link_poses
from anyview.robots.mesh import robot_mesh
from anyview.robots.registry import read_robot
from anyview.sim.depth_noise import add_depth_noise

LATER, RGB = (2, 3), keys.rgb(CAMERA)


def recording(root, size, **settings):
    record("lift", root, SimSettings(cameras="fixed,side", episodes=4, labs=1, **settings), size=size, workers=1)
    return faults.read_episodes(root)


@pytest.fixture(scope="module")
def lift(tmp_path_factory):
    return recording(tmp_path_factory.mktemp("lift"), (96, 96))


@pytest.fixture(scope="module")
def colour(tmp_path_factory):
    """Every other frame, which halves the time that it takes to write them."""
    episodes = recording(tmp_path_factory.mktemp("colour"), (180, 240), no_depth=True)
    return [{key: x[::2] for key, x in columns.items()} for columns in episodes]


def named(result):
    return [(x["kind"], x["episodes"]) for x in result["findings"]]


def whole(episodes, key):
    return np.concatenate([columns[key] for columns in episodes])


def degrees(part):
    return np.degrees([x["value"] for x in part["joint_offsets"].values()])


@pytest.mark.parametrize(
    ("pictures", "joint", "angle"), [("lift", 1, 4), ("lift", 3, 10), ("lift", 6, 45), ("colour", 1, 4)]
)
def test_a_zero_that_changes_is_named_and_fitted_and_the_camera_stays(pictures, joint, angle, request, tmp_path):
    true = request.getfixturevalue(pictures)
    root = plant(true, tmp_path, faults.zeros({joint: angle}, LATER))
    result, after = calibrate(root, apply=True), Dataset(root).columns
    assert named(result) == [("joint_zeros", [2, 3])]
    assert [x["episodes"] for x in result["episode_offsets"]] == [[0, 1], [2, 3]]
    for part in (result, result["findings"][0]):
        assert_allclose(degrees(part), -angle * np.eye(9)[joint], atol=0.02 * angle + 0.1)
    assert_array_equal(after[POSE], whole(true, POSE))
    assert_allclose(after[keys.EE_POSE][:, :3, 3], whole(true, keys.EE_POSE)[:, :3, 3], atol=0.002)
    if joint == 1:
        assert check(root)["ok"]


def test_check_names_what_calibrate_does_and_draws_it(lift, tmp_path, capsys):
    root = plant(lift, tmp_path / "data", faults.zeros({1: 4}, LATER))
    assert main(["check", str(root), "--out", str(tmp_path / "check.html"), "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["kind"], finding["episodes"], finding["repair"]) == ("joint_zeros", [2, 3], "--apply")
    assert "link2 by -4.0°" in finding["message"] and "<img" in (tmp_path / "check.html").read_text(encoding="utf-8")


def test_a_zero_that_changes_is_told_from_a_moved_camera_with_no_stored_pose(lift, tmp_path):
    result = calibrate(plant(lift, tmp_path, faults.no_pose(), faults.zeros({1: 4}, LATER)))
    assert named(result) == [("joint_zeros", [2, 3]), ("no_calibration", [0, 1, 2, 3])]
    (camera,) = result["cameras"]
    assert pose_error(np.array(camera["base_from_camera"]), lift[0][POSE][0], np.array([0.5, 0, 0.1]))[0] < 0.003


@pytest.mark.parametrize("stored", [True, False])
def test_an_so101s_zeros_are_named_and_not_its_focal_length(stored, menagerie, tmp_path):
    robot, rng, size = load_robot("so101"), np.random.default_rng(0), (120, 160)
    pose, lens = look_at((0.5, 0.35, 0.35), (0.15, 0, 0.12)), centred_intrinsics(np.radians(43), size)
    time, mesh, offsets = np.linspace(0, 1, 16)[:, None], robot_mesh(robot), np.array([0, 4, -7, 3, 0, 0])
    with DatasetWriter(tmp_path, 10) as writer:
        for _ in range(2):
            joints = [0, -0.2, 0.3, 0.7, 0, 0.5] + 0.5 * np.sin(rng.uniform(3, 7, 6) * time + rng.uniform(0, 7, 6))
            links = np.linalg.inv(pose) @ link_poses(robot, joints)
            drawn = [rasterise(mesh.placed(x) @ lens.T, mesh.faces, size) for x in links]
            depth = np.stack([np.where(face >= 0, z, 1.0) for z, face in drawn]).astype(np.float32)
            rgb = (200 * depth).astype(np.uint8)[..., None].repeat(3, 3)
            depth = np.stack([add_depth_noise(x, rng) for x in depth])
            footage = Footage(rgb, depth, np.tile(lens, (16, 1, 1)), np.tile(pose, (16, 1, 1)) if stored else None)
            writer.add(Episode({CAMERA: footage}, joint_positions=joints - np.radians(offsets)))
    result = calibrate(tmp_path, robot=robot)
    assert [kind for kind, _ in named(result)] == ["joint_zeros"] + ["no_calibration"] * (not stored)
    assert_allclose(degrees(result), offsets, atol=1)
    (camera,) = result["cameras"]
    assert (
        camera["trusted"] and pose_error(np.array(camera["base_from_camera"]), pose, np.array([0.2, 0, 0.1]))[0] < 0.005
    )


@pytest.mark.parametrize(
    ("pictures", "fault", "repair"),
    [
        ("lift", faults.depth_scale(1.02), "--out"),
        ("lift", faults.focal(1.03), "--apply"),
        ("lift", faults.focal(0.95), "--apply"),
        ("lift", faults.late(1), None),
        ("colour", faults.focal(1.03), "--apply"),
    ],
)
def test_a_right_pose_is_not_made_worse_by_another_term(pictures, fault, repair, request, tmp_path):
    true = request.getfixturevalue(pictures)
    result = calibrate(root := plant(true, tmp_path / "data", fault), apply=True)
    assert [(x["kind"], x["repair"]) for x in result["findings"]] == [(fault.kinds[0], repair)]
    assert_array_equal(Dataset(root).columns[POSE], whole(true, POSE))
    assert_allclose(Dataset(root).columns[keys.intrinsics(CAMERA)], whole(true, keys.intrinsics(CAMERA)), rtol=0.005)
    if repair == "--out":  # The depth is still too large, so the advice must work.
        assert named(check(root)) == named(result)
        calibrate(root, out=tmp_path / "copy")
        assert check(tmp_path / "copy")["ok"]


def test_a_wrong_focal_length_is_fitted_with_a_pose_that_is_not_stored(lift, tmp_path):
    result = calibrate(plant(lift[:2], tmp_path, faults.no_pose(), faults.focal(1.05)))
    (camera,) = result["cameras"]
    assert camera["K"][0][0] == pytest.approx(lift[0][keys.intrinsics(CAMERA)][0, 0, 0], rel=0.01)
    assert pose_error(np.array(camera["base_from_camera"]), lift[0][POSE][0], np.array([0.5, 0, 0.1]))[0] < 0.003


def test_a_pose_whose_uncertainty_is_widened_is_judged_again():
    estimate = Estimate(np.eye(4), uncertainty=(0.002, 0.2))
    assert [widened(estimate, x, "model").trusted for x in [(0.005, 0.5), (0.01, 0.5), (0.005, 1)]] == [1, 0, 0]


@pytest.mark.parametrize("poses", [17, 5])
def test_a_real_recording_has_one_pose_whose_uncertainty_covers_its_error(poses, tmp_path):
    arrays = arrays_of(read_npz(shared_file(f"rgbd/lbr_med7_zed2i_{poses}poses.npz")), "camera")
    reference, settings = arrays.pop("pose")[0], SourceSettings(robot=next(shared_file("robots/med7").glob("*.urdf")))
    (camera,) = calibrate(save_npz(tmp_path / "blind.npz", arrays), settings)["cameras"]
    errors = pose_error(np.array(camera["base_from_camera"]), reference, arrays["ee"][:, :3, 3].mean(0))
    assert camera["trusted"] and np.less(errors, 3 * np.array(list(camera["uncertainty"].values()))).all()


def test_an_arm_that_capsules_fit_poorly_is_given_no_fault_and_keeps_its_pose(tmp_path):
    (tmp_path / "arm.xml").write_text(other_arm.MJCF)
    episode = other_arm.film(0, 10, (120, 160), other=False, poses=[look_at((1.3, -1, 0.9), (0.3, 0, 0.3))] * 10)
    origins = completed(episode.motion, read_robot(tmp_path / "arm.xml")).joint_origins
    arrays = arrays_of(replace(episode, joint_origins=origins, joint_positions=None), "camera")
    path = save_npz(tmp_path / "file.npz", arrays)
    assert named(calibrate(path, apply=True)) == []
    assert_allclose(np.load(path)["base_from_camera"].reshape(-1, 4, 4)[0], arrays["pose"][0], atol=1e-6)
    assert check(path)["ok"]


def test_lerobots_codes_are_named_as_codes(tmp_path):
    from lerobot.datasets.depth_utils import quantize_depth

    arrays = arrays_of(read_npz(shared_file("rgbd/lbr_med7_zed2i_17poses.npz")), "camera")
    codes = np.stack([quantize_depth(x, video_backend=None) for x in arrays["depth"]])
    (finding,) = check(save_npz(tmp_path / "file.npz", arrays | {"depth": codes / 1000}))["findings"]
    assert finding["kind"] == "depth_meaning" and "12-bit codes" in finding["message"]


def test_cameras_that_traded_names_are_named_and_get_their_pictures_back(lift, tmp_path):
    root = plant(lift, tmp_path, faults.swapped(LATER))
    crossed, result = Dataset(root).episode(3).columns(), calibrate(root, apply=True)
    assert named(result) == [("cameras_swapped", [2, 3])] * 2
    for episode, key in ((x, key(name)) for x in (1, 3) for name in (CAMERA, OTHER) for key in (keys.rgb, keys.depth)):
        assert_array_equal(Dataset(root).episode(episode).columns()[key], lift[episode][key])
    assert_array_equal(Dataset(root).columns[POSE], whole(lift, POSE))
    undo_calibration(root)
    np.testing.assert_equal(Dataset(root).episode(3).columns(), crossed)


@pytest.fixture(scope="module")
def videos(lift, tmp_path_factory):
    """As stock LeRobot stores two webcams: each one's episodes in one video."""
    wanted = (RGB, keys.rgb(OTHER), keys.ACTION, keys.EE_POSE)
    episodes = [{key: columns[key][:24] for key in wanted} for columns in lift]
    return write_with_lerobot(tmp_path_factory.mktemp("videos") / "data", episodes, "video")


def test_a_swap_of_videos_that_is_killed_is_finished_and_can_be_undone(videos, tmp_path, monkeypatch):
    from lerobot.datasets import LeRobotDataset

    root, before = videos.copy(tmp_path / "data"), Dataset(videos)

    def frame(dataset, camera, episode):
        return dataset.images(keys.rgb(camera), episode, [9])[0]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(swapping, "_linked", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        swapping.swap_streams(root, {(CAMERA, 2): OTHER, (OTHER, 2): CAMERA})
    swapping.finish_swaps(root)
    assert_array_equal(frame(Dataset(root), CAMERA, 2), frame(before, OTHER, 2))
    assert_array_equal(frame(Dataset(root), CAMERA, 3), frame(before, CAMERA, 3))
    stock = LeRobotDataset("tests/swapped", root)[57][keys.rgb(OTHER)]
    assert_allclose(255 * stock.permute(1, 2, 0), frame(before, CAMERA, 2), atol=8)
    assert not stream_faults(Source(root), 1)
    swapping.undo_swaps(root)
    assert Dataset(root).streams[RGB]._places[2] == (root / before.streams[RGB]._places[2][0].relative_to(videos), 48)


@pytest.mark.parametrize("moves", [{2: 0, 3: 1}, {1: 2}, {0: 3, 1: 2}, {1: 2, 2: 1}])
def test_video_windows_that_lie_on_other_episodes_are_named(moves, videos, tmp_path):
    root = videos.copy(tmp_path / "data")
    (path,) = root.glob("meta/episodes/*/*.parquet")
    rows = pq.read_table(path).to_pylist()
    for key in (f"videos/{RGB}/{end}_timestamp" for end in ("from", "to")):
        for row, time in [(rows[episode], rows[other][key]) for episode, other in moves.items()]:
            row[key] = time
    pq.write_table(pa.Table.from_pylist(rows), path)
    assert [x for x in named(check(root)) if x[0] != "no_calibration"] == [("video_window", sorted(moves))]


@pytest.mark.parametrize(
    ("pictures", "streams", "start"),
    [
        ("lift", [RGB, keys.depth(CAMERA)], 8),
        ("lift", [keys.depth(CAMERA)], 0),
        ("lift", [keys.JOINT_POSITIONS, keys.EE_POSE], 2),
        ("colour", [RGB], 8),
    ],
)
def test_a_stream_that_stopped_updating_is_named(pictures, streams, start, request, tmp_path):
    true = request.getfixturevalue(pictures)
    result = calibrate(plant(true[:2], tmp_path, faults.frozen(1, start, 20, streams)))
    assert named(result) == [("stream_stopped", [1])] and result["untrusted"] == {CAMERA: [1]}
    assert f"{streams[0]} stopped updating from frame {start} to " in result["findings"][0]["message"]


def test_real_video_has_no_stream_that_stops(menagerie):
    assert not stream_faults(Source(shared_file("droid_video/six_scenes"), SourceSettings(robot="droid")), 1)


def unaligned(columns):
    columns[keys.depth(CAMERA)] = np.roll(columns[keys.depth(CAMERA)], 4, axis=2)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (faults.sign(3), "Joint 4 has the wrong sign"),
        (faults.Planted("unaligned", ("depth_misaligned",), (0,), unaligned), "not aligned to the colour"),
    ],
)
def test_with_no_stored_pose_the_cause_is_named_and_nothing_is_written(fault, cause, lift, tmp_path, capsys):
    root = plant(lift[:1], tmp_path, faults.no_pose(), fault)
    assert main(["calibrate", str(root), "--apply"]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err and "anyview check" not in printed.err and "Wrote" not in printed.out
    assert POSE not in Dataset(root).columns and not (root / "meta/calibration.json").exists()
    if fault.name == "unaligned":
        assert [(x["kind"], x["repair"]) for x in check(root)["findings"]] == [
            ("no_calibration", None),
            ("depth_misaligned", None),
        ]


def test_with_no_stored_pose_wrong_zeros_are_named_and_the_advice_works(lift, tmp_path):
    root = plant(lift[:2], tmp_path, faults.no_pose(), faults.zeros({1: -5, 3: 8, 5: 6}))
    findings = calibrate(root, apply=True)["findings"]
    assert [(x["kind"], x["repair"]) for x in findings] == [("joint_zeros", "--apply"), ("no_calibration", "--apply")]
    assert check(root)["ok"]
