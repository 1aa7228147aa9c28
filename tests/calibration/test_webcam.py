import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from anyview import Dataset, DatasetWriter, Episode, Footage, SourceSettings, calibrate
from anyview.calibration.markers import BOARD, DICTIONARY, MARKER
from anyview.cli import main
from anyview.geometry.placement import look_at, rigid
from anyview.geometry.poses import pose_error

SIZE, SIDE = (480, 640), 0.07
K, BARREL = np.array([[560.0, 0, 325], [0, 555, 235], [0, 0, 1]]), np.array([-0.2, 0.06, 0.001, -0.002, 0])
RAYS = cv2.undistortPoints(np.indices(SIZE)[::-1].reshape(2, 1, -1).T.astype(float).copy(), K, BARREL)[:, 0]
CAMERA = look_at((0.9, 0.2, 0.5), (0.4, 0, 0.25))
HAND_FROM_MARKER = rigid(Rotation.from_rotvec([0.2, 1.3, -0.4]).as_matrix(), (0.01, -0.02, 0.08))


def photograph(pattern, width, camera_from_paper, rng):
    """A printed pattern, `width` metres wide and centred on the paper's origin, through the distorting lens."""
    pattern = cv2.GaussianBlur(pattern, (0, 0), 1.5)
    on_paper = np.c_[RAYS, np.ones(len(RAYS))] @ np.linalg.inv(camera_from_paper[:3, [0, 1, 3]]).T
    sources = on_paper[:, :2] / on_paper[:, 2:] * pattern.shape[1] / width + (np.array(pattern.shape[::-1]) - 1) / 2
    image = cv2.remap(pattern, sources.reshape(*SIZE, 2).astype(np.float32), None, cv2.INTER_LINEAR, borderValue=255)
    image = cv2.GaussianBlur(image, (0, 0), 0.6) * 0.8 + 20 + rng.normal(0, 2, SIZE)
    return image.astype(np.uint8)[..., None].repeat(3, 2)


def held(rng, tilt):
    return rigid(
        Rotation.from_rotvec(rng.uniform(-tilt, tilt, 3)).as_matrix(), rng.uniform((-0.1, -0.07, 0.4), (0.1, 0.07, 0.6))
    )


def save_photos(folder, count, tilt):
    rng, board = np.random.default_rng(0), BOARD.generateImage((700, 1000))
    for i in range(count):
        cv2.imwrite(str(folder / f"{i}.jpg"), photograph(board, 0.168, held(rng, tilt), rng))


def marker_recording(root, tilt, wrist=False):
    rng, marker = np.random.default_rng(0), np.pad(DICTIONARY.generateImageMarker(MARKER, 210), 45, constant_values=255)
    seen = np.stack([held(rng, tilt) for _ in range(16)])
    # On the wrist, the marker lies still and the two transforms change places.
    hands = (
        CAMERA @ np.linalg.inv(HAND_FROM_MARKER @ seen) if wrist else CAMERA @ seen @ np.linalg.inv(HAND_FROM_MARKER)
    )
    footage = Footage(
        np.stack([photograph(marker, SIDE * 300 / 210, x, rng) for x in seen]), mount="wrist" if wrist else "static"
    )
    with DatasetWriter(root, 1) as writer:
        writer.add(Episode({"webcam": footage}, base_from_ee=hands))
    return root


@pytest.fixture(scope="module")
def lens(tmp_path_factory):
    save_photos(folder := tmp_path_factory.mktemp("photos"), 14, 0.6)
    assert main(["lens", str(folder), "--out", str(folder / "lens.json")]) == 0
    return SourceSettings(calibration=(str(folder / "lens.json"),))


def test_the_lens_comes_from_photos_of_the_board(lens):
    with open(lens.calibration[0]) as file:  # noqa: PTH123
        (camera,) = json.load(file)["cameras"]
    assert np.abs(camera["K"] - K).max() < 2.5
    assert camera["distortion"][0] == pytest.approx(BARREL[0], abs=0.02)
    assert camera["residual_pixels"] < 0.3


@pytest.mark.parametrize(("count", "tilt", "message"), [(8, 0.0, "too alike"), (3, 0.6, "in 3 photos")])
def test_photos_that_cannot_tell_the_lens_give_no_file(count, tilt, message, tmp_path, capsys):
    save_photos(tmp_path, count, tilt)
    assert main(["lens", str(tmp_path), "--out", str(tmp_path / "lens.json")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "lens.json").exists()


@pytest.mark.parametrize("wrist", [False, True])
def test_the_pose_comes_from_the_marker_even_if_the_printer_shrank_it(wrist, lens, tmp_path):
    (camera,) = calibrate(marker_recording(tmp_path, 0.6, wrist), lens, marker=SIDE * 1.04)["cameras"]
    found, true = (camera["ee_from_camera"], HAND_FROM_MARKER) if wrist else (camera["base_from_camera"], CAMERA)
    assert camera["trusted"]
    assert np.less(pose_error(np.array(found), true, true[:3] @ [0, 0, 0.5, 1]), (0.003, 0.5)).all()


@pytest.mark.parametrize(
    ("tilt", "side", "reason"), [(0.0, SIDE, "moves too little|No pose"), (0.6, 0.05, "0.070 m wide")]
)
def test_a_marker_that_cannot_tell_the_pose_is_not_trusted(tilt, side, reason, lens, tmp_path):
    import re

    (camera,) = calibrate(marker_recording(tmp_path, tilt), lens, marker=side)["cameras"]
    assert not camera["trusted"]
    assert re.search(reason, camera["reason"])


def test_the_result_calibrates_the_demonstrations(lens, tmp_path, capsys):
    root = marker_recording(tmp_path / "marker", 0.6)
    capsys.readouterr()
    assert main(["calibrate", str(root), "--marker", str(SIDE), "--calibration", *lens.calibration, "--json"]) == 0
    (tmp_path / "webcam.json").write_text(capsys.readouterr().out)
    calibrate(root, replace(lens, calibration=(str(tmp_path / "webcam.json"),)), out=tmp_path / "ready")
    footage = Dataset(tmp_path / "ready").episode(0).cameras["webcam"]
    assert np.abs(footage.base_from_camera - CAMERA).max() < 0.01
    assert np.abs(footage.intrinsics - K).max() < 2.5


def test_the_printed_marker_has_the_stated_size(tmp_path, monkeypatch):
    from PIL import Image

    from anyview.calibration.markers import find_marker

    saved = {}
    monkeypatch.setattr(Image.Image, "save", lambda page, path, *_, **options: (saved.update(options), path.touch()))
    assert main(["board", "--out", str(tmp_path / "board.pdf")]) == 0
    corners = find_marker(np.array(saved["append_images"][0].convert("L")))
    assert np.ptp(corners, axis=0) / saved["resolution"] * 0.0254 == pytest.approx([SIDE, SIDE], abs=2e-4)
