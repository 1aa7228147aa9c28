import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SHARED_DATA, shared_file

from anyview.cli import main

EXPECTED = SHARED_DATA / "expected.json"
NAMES = list(json.loads(EXPECTED.read_text())) if EXPECTED.exists() else ["expected.json"]
TOLD = {
    "camera_pose.txt": ("optical", "robot-from-camera"),
    "T_WC_head.npy": ("optical", "robot-from-camera"),
    "HT_body_axes.npy": ("ros", "robot-from-camera"),
    "HT_inverse_body_axes.npy": ("ros", "camera-from-robot"),
}
SAVED = {
    "as it is": lambda text: text.encode(),
    "by Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "with stray spaces": lambda text: ("\n" + text.replace("\n", "  \n") + "\n\n").encode(),
}

K = [[500, 0, 320], [0, 510, 240], [0, 0, 1]]
# A camera at (1, 2, 3) that looks along the base's y axis, upright.
POSE = [[1, 0, 0, 1], [0, 0, 1, 2], [0, -1, 0, 3], [0, 0, 0, 1]]
LENS = {"K": K, "width": 640, "height": 480}
DISTORTED = LENS | {"distortion": [0.1, -0.2, 1e-5, 0.002, 0.03]}
OWN = {
    "ros": (
        "# Left camera, 20 °C\nimage_width: 640\nimage_height: 480\ncamera_matrix:\n\trows: 3\n\tcols: 3\n"
        "\tdata: [500., 0, 320, 0, 510, 240,\n\t\t0, 0, 1,]\ndistortion_model: plumb_bob\n"
        "distortion_coefficients: {rows: 1, cols: 5, data: [.1, -.2, 1e-5, 2E-3, +0.03]}\n",
        DISTORTED,
    ),
    "ros 1 message": (
        'header:\n  seq: 1\nheight: 480\nwidth: 640\ndistortion_model: "plumb_bob"\n'
        "D: [0.1, -0.2, 1e-05, 0.002, 0.03]\n"
        "K: [500.0, 0.0, 320.0, 0.0, 510.0, 240.0, 0.0, 0.0, 1.0]\n---\n",
        DISTORTED,
    ),
    "opencv": (
        "%YAML:1.0\n---\ncameraMatrix: !!opencv-matrix\n  rows: 3\n  cols: 3\n  dt: d\n"
        "  data: [ 500., 0., 320., 0., 510., 240., 0., 0., 1. ]\n",
        {"K": K, "width": None},
    ),
    "opencv xml": (
        '<?xml version="1.0"?>\n<opencv_storage><camera_matrix type_id="opencv-matrix"><rows>3</rows><cols>3</cols>\n'
        "<data>500 0 320\n0 510 240 0 0 1</data></camera_matrix></opencv_storage>",
        {"K": K},
    ),
    "kalibr": (
        "cam0:\n  camera_model: pinhole\n  intrinsics: [500, 510, 320, 240]\n  resolution: [640, 480]\n"
        "  distortion_model: equidistant\n  distortion_coeffs: [1, 2, 3, 4]\n",
        LENS | {"distortion": [1, 2, 3, 4]},
    ),
    "realsense": ('{\n// D435\n\t"fx":500, "fy": 510, "ppx": 320, "ppy": 240, "width": 640, "height": 480,\n}', LENS),
    "zed": (
        "[LEFT_CAM_HD]\nfx = 500\n  fy=510 ; by hand\ncx=320\ncy=240\nk1=0.1\nk2=-0.2\nk3=0.03\np1=1e-5\np2=0.002\n",
        DISTORTED | {"width": 1280, "height": 720},
    ),
    "easy_handeye": (
        "eye_on_hand: True\nrobot_effector_frame: tool0\ntracking_base_frame: rgb_optical_frame\n"
        "transformation: {qw: 0.707, qx: -0.707, qy: 0, qz: 0, x: 1, y: 2, z: 3}\n",
        {"ee_from_camera": POSE, "base_from_camera": None},
    ),
    "easy_handeye2": (
        "parameters: {calibration_type: eye_on_base, robot_base_frame: base, tracking_base_frame: camera_link}\n"
        "transform:\n  translation: {x: 1, y: 2, z: 3}\n  rotation: {x: 0, y: 0, z: 0.7071, w: 0.7071}\n",
        {"base_from_camera": POSE, "ee_from_camera": None},
    ),
    "yaw, pitch and roll": (
        '<launch><node pkg="tf" type="static_transform_publisher" '
        'args="1 2 3 1.57079633 0 0 world camera_link 100"/></launch>',
        {"base_from_camera": POSE},
    ),
    "moveit 2": (
        'raise SystemExit\nNode(executable="static_transform_publisher", arguments=[\n"--frame-id", "base_link", '
        '"--child-frame-id", "camera_optical", "--x", "1", "--y", "2", "--z", "3",\n'
        '# "--yaw", "1",\n"--roll", "-1.57079633"])\n',
        {"base_from_camera": POSE},
    ),
    "droid": ('{"7_left": {"pose": [1, 2, 3, -1.57079633, 0, 0], "timestamp": 0}}', {"base_from_camera": POSE}),
    "open3d": ('{"width": 640, "height": 480, "intrinsic_matrix": [500, 0, 0, 0, 510, 0, 320, 240, 1]}', LENS),
    "csv": ("500,0,320\n0,510,240\n0,0,1\n", {"K": K}),
    "decimal commas": ("500,0;0;320,0\n0;510,00;240\n0;0;1\n", {"K": K}),
    "numpy": ("K = np.array([[500., 0., 320.], [0., 510., 240.],\n [0., 0., 1.]])  # Measured: today\n", {"K": K}),
}
BOMB = 'a0: &a0 [" ", " "]\n' + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
REFUSED = {
    "1 0 0 1\n0 0 1 2\n0 -1 0 3\n": "which axes .* nor which way",
    "1 0 0 900\n0 0 1 2\n0 -1 0 3\n": "millimetres",
    "500 0 0\n0 510 0\n320 240 1\n": "Transposed",
    "500 0 320\n0 510\n0 0 1\n": r"\[3, 2, 3\]",
    "K: [500,5, 0, 320, 0, 510, 240, 0, 0, 1]": "10 numbers, not 9",
    "K: [500, 0, 320, 0, 510, 240, 0, 0, 1]\nD: [1, 2, 3, 4]": "fisheye",
    "K: [500, 0, 320, 0, 510, 240, 0, 0, 1]\nD: [1, 2, 3, 4]\ndistortion_model: fov": "distortion model 'fov'",
    "K: [nan, 0, 320, 0, 510, 240, 0, 0, 1]": "finite",
    "fx: 500\nfx: 600": "'fx' twice",
    "fx: 500\nfy: 500\nppx: 3": "lacks 'ppy'",
    "name: !!python/object/apply:os.abort []": "holds no camera",
    '<launch><node type="static_transform_publisher" args="0 0 1 0 0 0 1 base cam"/></launch>': "which axes",
    '<launch><node type="static_transform_publisher" args="0 0 1 0 0 0 1 link5 a_link"/></launch>': "base or the hand",
    '<launch><node type="static_transform_publisher" args="0 0 1 0 0 0 2 base a_link"/></launch>': "length of one",
    "a: " + "[" * 5000: "Cannot read",
    "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)) + "K: *a60": "aliases",
    BOMB + "K: *a40": "aliases stand for over",
    BOMB + "fx: 500\nfy: 500\nppx: 3\nppy: 3\nmodel: *a40": "Its aliases",
    "T: [[1, 0, 0, null], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]": "For a pose it has 'null'",
    "K: &loop [*loop]": "Cannot read .*recursion",
    '{"T_base_cam": [[1, 0, 0, 1], [0, 0, 1, 2], [0, -1, 0, 3], [0, 0, 0, 1]]}': "which axes .* nor which way .*goes",
    "": "It is empty",
    "#" * 2**21: "too large",
}


def read(path, capsys, *options):
    assert main(["camera", str(path), "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)["cameras"]


def assert_says(camera, expected, atol):
    for key, value in expected.items():
        assert camera[key] is None if value is None else np.allclose(camera[key], value, atol=atol, rtol=0), key


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", NAMES)
def test_real_files_give_their_known_values(name, saved, tmp_path, capsys):
    source, expected = shared_file(name), json.loads(EXPECTED.read_text())[name]["cameras"]
    path, options = tmp_path / source.name, []
    path.write_bytes(source.read_bytes() if source.suffix == ".npy" else SAVED[saved](source.read_text()))
    if source.name in TOLD:
        assert main(["camera", str(path)]) == 1
        assert "ambiguous" in capsys.readouterr().err
        options = ["--axes", TOLD[source.name][0], "--direction", TOLD[source.name][1]]
    cameras = read(path, capsys, *options)
    assert [camera["name"] for camera in cameras] == list(expected)
    for camera, values in zip(cameras, expected.values(), strict=True):
        assert camera["distortion_model"] == values["distortion_model"]
        # A DROID episode's ee_from_camera is in another file.
        fields = ["K", "distortion", "width", "height", "base_from_camera"] + ["ee_from_camera"] * ("raw" not in name)
        assert_says(camera, {key: values.get(key) for key in fields}, 1e-6)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", OWN)
def test_files_as_people_type_and_save_them(name, saved, tmp_path, capsys):
    (tmp_path / "file").write_bytes(SAVED[saved](OWN[name][0]))
    (camera,) = read(tmp_path / "file", capsys)
    assert_says(camera, OWN[name][1], 1e-7)

    (tmp_path / "again").write_text(json.dumps({"cameras": [camera]}))
    assert read(tmp_path / "again", capsys)[0] | {"notes": []} == camera | {"notes": []}


@pytest.mark.parametrize(("text", "message"), REFUSED.items(), ids=REFUSED.values())
def test_an_ambiguous_or_broken_file_says_why(text, message, tmp_path, capsys):
    import re

    (tmp_path / "file").write_text(text)
    assert main(["camera", str(tmp_path / "file")]) == 1
    assert re.search(message, capsys.readouterr().err)


def test_the_user_settles_a_plain_matrix(tmp_path, capsys):
    np.save(tmp_path / "pose.npy", np.linalg.inv(POSE @ np.diag([1, -1, -1, 1]))[:3])
    told = "--axes", "opengl", "--direction", "camera-from-robot", "--mount", "wrist"
    assert_allclose(read(tmp_path / "pose.npy", capsys, *told)[0]["ee_from_camera"], POSE, atol=1e-12)


def test_a_pickle_is_never_loaded(tmp_path, capsys):
    np.save(tmp_path / "pose.npy", np.array([{}]), allow_pickle=True)
    assert main(["camera", str(tmp_path / "pose.npy")]) == 1
    assert "Python objects" in capsys.readouterr().err


def test_droids_wrist_entries_say_how_they_were_told(tmp_path, capsys):
    (tmp_path / "file").write_text('{"7_left": {"pose": [0.07, 0, 0, 0, 0, 0], "timestamp": 0}}')
    (camera,) = read(tmp_path / "file", capsys)
    assert camera["ee_from_camera"][0][3] == 0.07
    assert "0.07 m is under" in camera["notes"][0]


@pytest.mark.parametrize("suffix", ["yml", "xml"])
@pytest.mark.parametrize("names", ["M1 D1 M2 D2", "cameraMatrixL distCoeffsL cameraMatrixR distCoeffsR"])
def test_a_stereo_pair_as_opencv_writes_it(names, suffix, tmp_path, capsys):
    lenses = [np.array(K, float), np.full((1, 14), 0.01), np.diag([1.1, 1.1, 1]) @ K, np.zeros((1, 14))]
    file = cv2.FileStorage(str(tmp_path / f"intrinsics.{suffix}"), cv2.FILE_STORAGE_WRITE)
    for name, values in zip(names.split(), lenses, strict=True):
        file.write(name, values)
    file.release()
    left, right = read(tmp_path / f"intrinsics.{suffix}", capsys)
    assert (left["name"], right["name"]) == ("left", "right")
    assert_says(left, {"K": lenses[0], "distortion": lenses[1]}, 1e-9)
    assert_says(right, {"K": lenses[2], "distortion": lenses[3]}, 1e-9)


@pytest.mark.parametrize(
    ("document", "field"),
    [
        ({"rms": 0.2, "result": {"T": {"rows": 4, "cols": 4, "data": np.ravel(POSE).tolist()}}}, "base_from_camera"),
        ({"setup": "eye-in-hand", "ids": list(range(16)), "X": POSE[:3]}, "ee_from_camera"),
    ],
)
def test_a_pose_under_any_key(document, field, tmp_path, capsys):
    (tmp_path / "file").write_text(json.dumps(document))
    (camera,) = read(tmp_path / "file", capsys, "--axes", "optical", "--direction", "robot-from-camera")
    assert camera[field] == POSE


def test_real_files_of_open3d_and_of_a_hand_eye_solver(capsys):
    (camera,) = read(shared_file("other_files/camera_primesense.json"), capsys)
    assert (camera["K"], camera["width"]) == ([[525, 0, 319.5], [0, 525, 239.5], [0, 0, 1]], 640)
    path = shared_file("so101_board/handeye_cam_0.json")
    (camera,) = read(path, capsys, "--axes", "optical", "--direction", "robot-from-camera")
    assert_allclose(camera["base_from_camera"], json.loads(path.read_text())["transform"], atol=1e-9)


def test_a_camera_that_was_moved_has_its_latest_trusted_pose(tmp_path, capsys):
    places = [(POSE, True, [[1, 0, 9], [2, 0, 4]]), (np.eye(4), False, [[3, 0, 9]]), (np.eye(4), True, [[0, 0, 9]])]
    cameras = [
        {"name": "scene", "base_from_camera": np.array(pose).tolist(), "trusted": trusted, "spans": spans}
        for pose, trusted, spans in places
    ]
    (tmp_path / "file").write_text(json.dumps({"cameras": cameras}))
    (camera,) = read(tmp_path / "file", capsys)
    assert camera["base_from_camera"] == POSE and "latest that is trusted, from episode 2" in camera["notes"][0]
