import json

import numpy as np
import other_arm
import pytest
from planted import FAULTS, arrays_of, change, save_npz, shifted
from support import rewrite, shared_file

from anyview import SourceSettings, check
from anyview.cli import main
from anyview.episode import keys
from anyview.importers.npz import read_npz
from anyview.sim.record import record
from anyview.sim.settings import SimSettings

JOINT_FAULTS = {
    "degrees": (change("joints", by=np.degrees), "robot_state"),
    "joints reversed": (change("joints", by=lambda x: x[:, ::-1]), "robot_state"),
    "joint's sign": (change("joints", by=lambda x: x * [1, 1, 1, -1, 1, 1]), "robot_state"),
}
EVERY = FAULTS | JOINT_FAULTS
ON_WRIST = ["pose off", "opengl", "inverse", "quaternion", "rows flipped", "depth in mm", "depth buffer", "resized"]


@pytest.fixture(scope="module")
def arrays():
    return arrays_of(other_arm.film(3), "camera")


@pytest.fixture(scope="module")
def with_arm(tmp_path_factory):
    (path := tmp_path_factory.mktemp("arm") / "arm.xml").write_text(other_arm.MJCF)
    return SourceSettings(robot=path)


def kinds_found(arrays, faults, folder, settings=None):
    arrays = dict(arrays)
    for fault in filter(None, faults):
        EVERY[fault][0](arrays)
    result = check(save_npz(folder / "file.npz", arrays), settings)
    assert result["ok"] == (not result["findings"])
    return [finding["kind"] for finding in result["findings"]]


def named(fault):
    return [EVERY[fault][1]] if fault else []


@pytest.mark.parametrize("fault", [None, *EVERY])
def test_each_planted_fault_is_named_in_simulation(fault, arrays, with_arm, tmp_path):
    assert kinds_found(arrays, [fault], tmp_path, with_arm) == named(fault)


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_each_planted_fault_is_named_on_a_real_recording(fault, tmp_path):
    arrays = arrays_of(read_npz(shared_file("rgbd/lbr_med7_zed2i_17poses.npz")), "camera")
    assert kinds_found(arrays, [fault], tmp_path) == named(fault)


@pytest.mark.parametrize("fault", [None, "pose off", "depth shifted", "knocked"])
def test_the_other_real_recording(fault, tmp_path):
    arrays = arrays_of(read_npz(shared_file("rgbd/lbr_med7_zed2i_5poses.npz")), "camera")
    assert kinds_found(arrays, [fault], tmp_path) == named(fault)


@pytest.mark.parametrize("fault", [None, *ON_WRIST])
def test_a_wrist_camera(fault, tmp_path):
    arrays = arrays_of(other_arm.film(0, wrist=True), "camera")
    if fault == "pose off":
        arrays["pose"], fault = arrays["ee"] @ shifted(other_arm.EE_FROM_WRIST_CAMERA[None]), None
        assert kinds_found(arrays, [], tmp_path, SourceSettings(wrist=("camera",))) == ["pose_error"]
    else:
        assert kinds_found(arrays, [fault], tmp_path, SourceSettings(wrist=("camera",))) == named(fault)


def test_a_pose_of_three_rows_is_read_as_it_is_meant(arrays, with_arm, tmp_path):
    assert kinds_found(arrays | {"pose": arrays["pose"][0, :3]}, [], tmp_path, with_arm) == []
    assert kinds_found(arrays | {"pose": np.eye(4)}, [], tmp_path, with_arm) == ["no_calibration"]


def test_a_wrist_camera_that_is_not_marked_as_one(tmp_path):
    assert kinds_found(arrays_of(other_arm.film(0, wrist=True), "camera"), [], tmp_path) == ["mount"]


@pytest.mark.parametrize("fault", [None, "pose off", "inverse", "depth in mm", "rows flipped", "hand in mm"])
def test_with_end_effector_poses_alone(fault, arrays, tmp_path):
    assert kinds_found({key: x for key, x in arrays.items() if key != "joints"}, [fault], tmp_path) == named(fault)


@pytest.mark.parametrize("fault", [None, "opengl", "inverse"])
def test_with_no_depth(fault, arrays, tmp_path):
    assert kinds_found({key: x for key, x in arrays.items() if key != "depth"}, [fault], tmp_path) == named(fault)


def test_a_streams_fault_is_found_with_no_pose_to_go_by(arrays, with_arm, tmp_path):
    assert kinds_found(arrays, ["no pose", "rows flipped"], tmp_path, with_arm) == ["no_calibration", "image_flipped"]


def test_a_recording_that_shows_nothing_does_not_pass(arrays, with_arm, tmp_path):
    still = {key: x[[0] * 4] for key, x in arrays.items()} | {"pose": arrays["pose"][:4] @ np.diag([-1, 1, -1, 1])}
    still["depth"] = np.ones_like(still["depth"]) * 2
    assert kinds_found(still, [], tmp_path, with_arm) == ["unverified"]


def test_the_one_wrong_episode_is_named_and_drawn(tmp_path, capsys):
    record("lift", tmp_path / "clean", SimSettings(cameras="wide,wrist", episodes=5, depth_noise=True), workers=1)
    assert main(["check", str(tmp_path / "clean")]) == 0

    def shift_one(columns, episode):
        name = "<i>scene"
        columns |= {key.replace("scene", name): columns.pop(key) for key in list(columns) if "scene" in key}
        for key in [key for key in columns if "wrist" in key]:
            del columns[key]
        if episode == 3:
            columns[keys.extrinsics(name)] = shifted(columns[keys.extrinsics(name)])

    root = rewrite(tmp_path / "clean", tmp_path / "data", shift_one)
    capsys.readouterr()
    assert main(["check", str(root), "--out", str(tmp_path / "check.html"), "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["kind"], finding["camera"], finding["episodes"]) == ("pose_error", "<i>scene", [3])
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    assert (page.count("<img"), "<i>" in page) == (2, False)
    assert main(["check", str(root), "--out", str(tmp_path / "check.html")]) == 1
    assert "--overwrite" in capsys.readouterr().err
