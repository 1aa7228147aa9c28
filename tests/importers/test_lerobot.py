import json
import shutil
import zipfile
from dataclasses import replace

import av
import huggingface_hub
import numpy as np
import other_arm
import pandas as pd
import pytest
from lerobot.datasets import LeRobotDataset, delete_episodes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from support import edit_json, kill_when, write_with_lerobot

from anyview import AnyviewError, Dataset, DatasetWriter, Episode, Footage, check
from anyview.calibration.importing import import_dataset
from anyview.cli import main
from anyview.episode import keys
from anyview.importers.settings import ImportSettings
from anyview.importers.source import Source
from anyview.policies import weights
from anyview.store import repairs

MOTORS = ["pan", "lift", "elbow", "flex", "roll", "spin"]
RGB = keys.rgb("camera")
URDF = """<robot name="r"><link name="base"/><link name="upper"/><link name="hand"/><link name="jaw"/><link name="tip"/>
<joint name="gripper" type="revolute"><parent link="hand"/><child link="jaw"/>{limit}</joint>
<joint name="tool" type="fixed"><parent link="hand"/><child link="tip"/><origin xyz=".1 0 0"/></joint>
<joint name="elbow" type="revolute"><parent link="upper"/><child link="hand"/><origin xyz=".3 0 0"/>{limit}</joint>
<joint name="pan" type="revolute"><parent link="base"/><child link="upper"/>{limit}</joint>
</robot>""".format(limit='<axis xyz="0 0 1"/><limit lower="-1" upper="2" effort="1" velocity="1"/>')


def contents(root):
    files = [path for path in root.rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(root): path.read_bytes() for path in files}


def run(source, out, **settings):
    result = import_dataset(source, out, ImportSettings(**settings), workers=1, check=False)
    return result, Dataset(out)


def plain(root, states, names=None):
    with DatasetWriter(root, 10, names=names and {keys.STATE: names}) as writer:
        for number, state in enumerate(np.array(states, float)):
            writer.add(Episode({"camera": Footage(np.full((len(state), 8, 8, 3), number, np.uint8))}, state, state))
    return root


@pytest.fixture(scope="module")
def films():
    return [other_arm.film(3, 36, (64, 96), other=False), other_arm.film(3, 12, (64, 96), other=False)]


@pytest.fixture(scope="module")
def stock(films, tmp_path_factory):
    """What lerobot-record leaves: videos, and joints in degrees beside the gripper. Do not change it."""
    root, episodes = tmp_path_factory.mktemp("stock"), []
    for film in films:
        footage, state = film.cameras["camera"], np.float32(np.c_[np.degrees(film.joint_positions), [50] * len(film)])
        episodes.append({RGB: footage.rgb, keys.depth("camera"): footage.depth, keys.STATE: state, keys.ACTION: state})
    write_with_lerobot(root / "v3", episodes, "video")
    names = [f"{name}.pos" for name in [*MOTORS, "gripper"]]
    edit_json(root / "v3/meta/info.json", lambda x: x["features"][keys.STATE].update(names=names))
    (root / "arm.xml").write_text(other_arm.MJCF)
    np.savetxt(root / "K.txt", footage.intrinsics[0])
    np.savetxt(root / "pose.txt", np.linalg.inv(footage.base_from_camera[0] @ np.diag([1, -1, -1, 1])))
    return root


@pytest.fixture
def old(films, tmp_path):
    """Version 2.1, with key names of its own."""
    root, length = tmp_path / "old", len(film := films[1])
    hand = np.c_[film.base_from_ee[:, :3, 3], Rotation.from_matrix(film.base_from_ee[:, :3, :3]).as_quat()]
    for folder in ("meta", "data/chunk-000", "videos/chunk-000/observation.image"):
        (root / folder).mkdir(parents=True)
    for number in range(3):
        rows = {"proprio": list(np.c_[hand, [number] * length]), "actions": list(hand), "episode_index": number}
        pd.DataFrame(rows | {"task_index": 0}).to_parquet(root / f"data/chunk-000/episode_{number:06d}.parquet")
        with av.open(str(root / f"videos/chunk-000/observation.image/episode_{number:06d}.mp4"), "w") as video:
            stream = video.add_stream("libx264", 10, {"crf": "10"}, width=96, height=64)
            for frame in [*map(av.VideoFrame.from_ndarray, film.cameras["camera"].rgb), None]:
                video.mux(stream.encode(frame))
    shapes = {"proprio": 8, "actions": 7, "episode_index": 1, "task_index": 1}
    features = {key: {"dtype": "int64" if n == 1 else "float64", "shape": [n]} for key, n in shapes.items()}
    features["observation.image"] = {"dtype": "video", "shape": [64, 96, 3], "names": ["height", "width", "channels"]}
    name = "episode_{episode_index:06d}"
    info = {"codebase_version": "v2.1", "fps": 10, "total_episodes": 3, "chunks_size": 1000, "features": features}
    info["data_path"] = "data/chunk-{episode_chunk:03d}/" + name + ".parquet"
    info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/" + name + ".mp4"
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "Wave é"}\n', "utf-8-sig", newline="\r\n")
    lines = (json.dumps({"episode_index": number, "length": length}) + "\n" for number in range(3))
    (root / "meta/episodes.jsonl").write_text("".join(lines))
    return root


def test_joints_a_model_and_calibration_files_give_right_geometry_and_keep_the_videos(stock, films, tmp_path, capsys):
    before, out = contents(stock), tmp_path / "out"
    command = ["import", stock / "v3", "--out", out, "--robot", stock / "arm.xml", "--workers", 1, "--json"]
    command = [*map(str, command), "--calibration", str(stock / "K.txt"), str(stock / "pose.txt")]
    assert main(command) == 1
    assert "--joint-unit" in capsys.readouterr().err and not out.exists()
    assert main([*command, "--joint-unit", "degrees"]) == 0
    assert json.loads(capsys.readouterr().out)["check"]["ok"]

    episode, true = Dataset(out).episode(1), films[1]
    assert_allclose(episode.joint_positions, true.joint_positions, atol=1e-5)
    assert_allclose(episode.base_from_ee[:, :3, :3], true.base_from_ee[:, :3, :3], atol=1e-4)
    assert_allclose(episode.cameras["camera"].base_from_camera, true.cameras["camera"].base_from_camera, atol=1e-5)
    videos = [{path: x for path, x in contents(root).items() if path.suffix == ".mp4"} for root in (stock / "v3", out)]
    assert videos[0] == videos[1] and len(videos[0]) == 2
    assert contents(stock) == before
    theirs, ours = LeRobotDataset("tests/a", stock / "v3"), LeRobotDataset("tests/b", out)
    for key in (RGB, keys.depth("camera"), keys.STATE, keys.ACTION):
        assert_array_equal(ours[40][key], theirs[40][key])
    delete_episodes(ours, [0], tmp_path / "edited", "tests/c")
    assert_array_equal(Dataset(tmp_path / "edited").episode(0).state, episode.state)
    assert main([*command, "--joint-unit", "degrees"]) == 1
    assert "--resume" in capsys.readouterr().err


@pytest.mark.parametrize(("options", "kept"), [({}, False), ({"undistort": False}, True)])
def test_a_lens_that_distorts_costs_the_videos_unless_it_is_ignored(stock, options, kept, tmp_path):
    (tmp_path / "lens.yaml").write_text("K: [70, 0, 47, 0, 70, 31, 0, 0, 1]\nD: [-0.2, 0, 0, 0, 0]")
    run(stock / "v3", tmp_path / "out", calibration=(str(tmp_path / "lens.yaml"),), episodes=1, **options)
    assert any(tmp_path.rglob("*.mp4")) == kept


def test_shrinking_keeps_the_intrinsics_true(stock, tmp_path):
    _, dataset = run(stock / "v3", tmp_path, calibration=(str(stock / "K.txt"),), size=(32, 48))
    small, true = dataset.episode(1).cameras["camera"], other_arm.film(3, 12, (32, 48), other=False).cameras["camera"]
    assert_allclose(small.intrinsics, true.intrinsics, atol=1e-4)
    assert np.median(np.abs(small.depth - true.depth)) < 0.02
    assert dataset.length(0) == 36


@pytest.mark.parametrize(
    ("settings", "pan", "elbow"),
    [
        ({"joint_unit": "degrees"}, np.radians(-20), np.radians(50)),
        ({"joint_unit": "degrees", "joint_signs": (-1, 1), "joint_offsets": (0, 40)}, np.radians(20), np.pi / 2),
        ({"joint_unit": "limits"}, 0.2, 1.25),
        ({"joint_unit": "normalised", "motors": "motors.json"}, 200 * 2 * np.pi / 4095, 250 * 2 * np.pi / 4095),
    ],
)
def test_joints_are_found_by_name_and_converted(settings, pan, elbow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.urdf").write_text(URDF)
    motors = {"pan": (1000, 3000, 1), "elbow": (2000, 3000, 0)}
    motors = {key: dict(zip(("range_min", "range_max", "drive_mode"), x, strict=True)) for key, x in motors.items()}
    (tmp_path / "motors.json").write_text(json.dumps(motors))
    source = plain(tmp_path / "source", [[[50, 99, -20]] * 2], ["elbow.pos", "gripper.pos", "pan.pos"])
    settings = settings | {"motors": tmp_path / "motors.json"} if "motors" in settings else settings
    _, dataset = run(source, tmp_path / "out", robot=tmp_path / "arm.urdf", end_effector="tip", **settings)
    tip = 0.3 * np.exp(1j * pan) + 0.1 * np.exp(1j * (pan + elbow))
    assert_allclose(dataset.episode(0).base_from_ee[0, :3, 3], [tip.real, tip.imag, 0], atol=1e-6)
    assert_array_equal(dataset.episode(0).action[0], [50, 99, -20])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"joint_unit": "degrees"}, "has 4 entries"),
        ({"joint_unit": "radians", "keys": ("observation.joint_positions=observation.state[:2]",)}, "no angle in rad"),
        ({"joint_unit": "normalised", "keys": ("observation.joint_positions=observation.state[:2]",)}, "--motors"),
        ({"keys": ("action=acton",)}, "Unknown key 'acton'"),
        ({"keys": ("acton=action",)}, "Unknown feature"),
        ({"keys": ("action",)}, "OURS=THEIRS"),
        ({"cameras": ("top",)}, "Unknown camera 'top'"),
    ],
)
def test_wrong_settings_are_refused_before_anything_is_written(settings, message, tmp_path):
    (tmp_path / "arm.urdf").write_text(URDF)
    with pytest.raises(AnyviewError, match=message):
        run(plain(tmp_path / "in", [[[30, 40, 50, 60]]]), tmp_path / "out", robot=tmp_path / "arm.urdf", **settings)
    assert not (tmp_path / "out").exists()


def test_version_2_with_its_own_key_names_comes_from_the_hub(old, films, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: asked.append((a, k)) or str(old))
    mapping = (f"{RGB}=observation.image", "action=actions", "observation.ee_pose=proprio[:7]")
    with pytest.raises(AnyviewError, match="--rotation xyzw or wxyz"):
        run("me/wave@v2.1", tmp_path / "out", keys=mapping)
    _, dataset = run("me/wave@v2.1", tmp_path / "out", keys=mapping, rotation="xyzw")
    assert asked[0] == (("me/wave",), {"repo_type": "dataset", "revision": "v2.1"})
    assert_allclose(dataset.episode(2).base_from_ee, films[1].base_from_ee, atol=1e-6)
    item = LeRobotDataset("tests/old", tmp_path / "out")[12 + 5]
    assert item["task"] == "Wave é"
    assert np.abs(255 * item[RGB].permute(1, 2, 0).numpy() - films[1].cameras["camera"].rgb[5]).mean() < 4
    assert len(list((tmp_path / "out").rglob("*.mp4"))) == 3


@pytest.mark.parametrize("pattern", ["*1.mp4", "*1.parquet"])
def test_a_cut_episode_is_named_and_added_once_it_is_mended(old, pattern, tmp_path, capsys):
    whole = (file := next(old.rglob(pattern))).read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    command = ["import", str(old), "--out", str(tmp_path / "out"), "--keys", "action=proprio[7:]", "--workers", "1"]
    assert main(command) == 1
    assert "Left out 1: 1." in capsys.readouterr().out
    assert LeRobotDataset("tests/cut", tmp_path / "out")[12][keys.ACTION] == 2
    file.write_bytes(whole)
    assert main([*command, "--resume"]) == 0
    assert Dataset(tmp_path / "out").columns[keys.ACTION][::12, 0].tolist() == [0, 2, 1]


def test_a_killed_import_resumes_to_the_same_bytes_though_episodes_are_left_out(tmp_path):
    states = np.random.default_rng(0).normal(size=(30, 3, 2))
    states[[1, 20], 1] = np.nan
    source, killed = plain(tmp_path / "source", states), tmp_path / "killed"
    (source / "data/chunk-000/file-000.parquet").write_text("?")
    (source / "meta/episodes/chunk-000/file-002.parquet").write_text("?")
    kill_when(["import", source, "--out", killed, "--workers", 2], (killed / "data/chunk-000/file-004.parquet").exists)
    assert 4 <= len(Dataset(killed)) < 27
    result = import_dataset(source, killed, resume=True, workers=1, check=False)
    assert [x["episode"] for x in result["skipped"]] == ["0", "1", "20"]
    run(source, tmp_path / "whole")
    assert contents(killed) == contents(tmp_path / "whole")


def test_depth_of_no_stated_unit_and_another_size_is_converted_and_aligned(films, tmp_path):
    true = films[1].cameras["camera"]
    small = other_arm.film(3, 12, (32, 48), other=False).cameras["camera"]
    columns = {RGB: true.rgb, keys.depth("camera"): small.depth, keys.ACTION: np.zeros((12, 2), np.float32)}
    source = write_with_lerobot(tmp_path / "source", [columns], "image", 1000, np.uint16)
    edit_json(source / "meta/info.json", lambda x: x["features"][keys.depth("camera")].pop("info"))
    lenses = {name: {"K": x.intrinsics[0].ravel().tolist()} for name, x in [("colour", true), ("depth", small)]}
    (tmp_path / "lenses.json").write_text(json.dumps(lenses))
    for settings, message in [({}, "--depth-unit"), ({"depth_unit": "m"}, "millim"), ({"depth_unit": "mm"}, "size")]:
        with pytest.raises(AnyviewError, match=message):
            run(source, tmp_path / "out", **settings)
    _, dataset = run(source, tmp_path / "out", depth_unit="mm", calibration=(str(tmp_path / "lenses.json"),))
    assert np.median(np.abs(dataset.episode(0).cameras["camera"].depth - true.depth)) < 0.02


def test_the_source_cannot_be_written_into(tmp_path):
    with pytest.raises(AnyviewError, match="inside the source"):
        run(plain(tmp_path, [[[0]]]), tmp_path / "copy")


def test_a_renamed_camera_keeps_its_calibration_its_mount_and_the_doubts_about_it(recorded, tmp_path):
    source = shutil.copytree(recorded, tmp_path / "source")
    repairs.note(source, {"untrusted": {"wrist": [2]}}, complete=True)
    (source / "data/chunk-000/file-000.parquet").unlink()
    mapping = (f"{keys.rgb('hand')}={keys.rgb('wrist')}",)
    _, dataset = run(source, tmp_path / "out", keys=mapping, cameras=("hand",), episodes=3)
    assert (dataset.mounts, dataset.untrusted(["hand"])) == ({"hand": "wrist"}, [1])
    original = Dataset(recorded)
    assert (dataset.notes.robot, dataset.notes.action_spec) == (original.notes.robot, original.notes.action_spec)
    for key, values in vars(original.episode(1).cameras["wrist"]).items():
        assert_array_equal(getattr(dataset.episode(0).cameras["hand"], key), values)


def test_a_folder_of_npz_files_is_imported_and_checked(films, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    footage = films[0].cameras["camera"]
    arrays = {"rgb": footage.rgb, "depth_mm": 1000 * footage.depth, "K": footage.intrinsics}
    arrays |= {"base_from_camera": footage.base_from_camera, "joint_positions": films[0].joint_positions}
    np.savez(folder / "b.npz", **arrays)
    (folder / "a.npz").write_bytes((folder / "b.npz").read_bytes()[:999])
    (tmp_path / "arm.xml").write_text(other_arm.MJCF)
    settings = ImportSettings(robot=tmp_path / "arm.xml")
    assert check(folder, settings, workers=1)["ok"]
    result = import_dataset(folder, tmp_path / "out", replace(settings, fps=10, task="Wave."), workers=1, check=False)
    assert [x["episode"] for x in result["skipped"]] == ["a.npz#"]
    episode = Dataset(tmp_path / "out").episode(0)
    assert episode.task == "Wave."
    assert_array_equal(episode.cameras["camera"].rgb, footage.rgb)


def test_a_slip_in_a_local_path_does_not_go_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: pytest.fail("the hub was asked"))
    with pytest.raises(AnyviewError, match="does not exist"):
        check("data/lfit")
    (tmp_path / "data").mkdir()
    with pytest.raises(AnyviewError, match="does not exist"):
        import_dataset("data/lfit", "out")


def test_a_folder_named_lerobot_does_not_hide_the_hubs_datasets_or_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lerobot/src").mkdir(parents=True)
    source = plain(tmp_path / "cache", [[[1, 2]]])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: str(source))
    monkeypatch.setattr(weights, "hf_hub_download", lambda *a, **k: "/".join(a))
    assert len(run("lerobot/anyview_test", tmp_path / "out")[1]) == 1
    assert weights.find_file("lerobot/act", "config.json").as_posix() == "lerobot/act/config.json"


@pytest.mark.parametrize("stored", [3.0, 9.0, 0.3], ids=["counts", "far counts", "converted before"])
def test_a_sensors_unit_of_depth_is_applied_once(stored, tmp_path):
    columns = {RGB: np.zeros((2, 8, 8, 3), np.uint8), keys.depth("camera"): np.full((2, 8, 8), stored)}
    source = write_with_lerobot(tmp_path / "in", [columns | {keys.ACTION: np.zeros((2, 2), "f4")}], "image", 1000, "u2")
    lens = {"fx": 9, "fy": 9, "ppx": 3.5, "ppy": 3.5, "width": 8, "height": 8}
    (tmp_path / "d405.json").write_text(json.dumps({"color": lens, "depth_scale": 9.999999747e-05}))
    settings = {"calibration": (str(tmp_path / "d405.json"),)}
    run(source, tmp_path / "out", **settings)
    for opened in (
        Dataset(tmp_path / "out"),
        *(Source(x, ImportSettings(**settings)) for x in (source, tmp_path / "out")),
    ):
        assert_allclose(opened.episode(0).cameras["camera"].depth, 0.9 if stored == 9 else 0.3, rtol=1e-6)


def test_a_hand_eye_pose_is_in_the_link_that_its_file_names(tmp_path):
    (tmp_path / "arm.urdf").write_text(URDF)
    (tmp_path / "eye.yaml").write_text(
        "eye_on_hand: true\nrobot_effector_frame: hand\ntracking_base_frame: optical\n"
        "transformation: {qw: 1, qx: 0, qy: 0, qz: 0, x: 0, y: 0, z: 0.05}\n"
    )
    source = plain(tmp_path / "in", [[[0, 0]] * 2], ["pan", "elbow"])
    settings = {"robot": tmp_path / "arm.urdf", "calibration": (str(tmp_path / "eye.yaml"),)}
    _, dataset = run(source, tmp_path / "out", joint_unit="radians", end_effector="tip", **settings)
    for opened in (dataset, Source(tmp_path / "out", ImportSettings(**settings))):
        assert_allclose(opened.columns[keys.EE_POSE][0, :3, 3], [0.4, 0, 0], atol=1e-6)
        assert_allclose(opened.columns[keys.extrinsics("camera")][0, :3, 3], [0.3, 0, 0.05], atol=1e-6)


def test_an_import_says_what_a_moving_base_means(tmp_path, capsys):
    source = plain(tmp_path / "in", [[[1, 2, 3, 4]]], ["arm_gripper.pos", "x.vel", "y.vel", "theta.vel"])
    assert main(["import", str(source), "--out", str(tmp_path / "out"), "--workers", "1"]) == 0
    assert "a camera that rides on the base counts as fixed" in capsys.readouterr().out
    assert run(plain(tmp_path / "arm", [[[1]]], ["pan.pos"]), tmp_path / "fixed")[0]["remarks"] == []


def test_an_npz_that_declares_a_huge_array_is_refused(tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("rgb.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (10**5,) * 3 + (3,)}
        )
    assert main(["check", str(tmp_path / "huge.npz")]) == 1
    assert "declares the shape (100000, 100000, 100000, 3), but holds only" in capsys.readouterr().err
