import json

import cv2
import numpy as np
import other_arm
import pytest
from numpy.testing import assert_allclose

from anyview import AnyviewError, Dataset, DatasetWriter, Episode, Footage, SourceSettings, calibrate, check
from anyview.cameras.lens import Lens, align_depth
from anyview.geometry.placement import centred_intrinsics, rigid
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source

SIZE = (120, 160)
K = centred_intrinsics(np.radians(50), SIZE)
BARREL = np.array([-0.3, 0.1, 0.004, -0.003, 0])


def distorted(images, undistort_points):
    """What the real lens shows, by OpenCV's inverse model, which ours does not use."""
    pixels = np.indices(SIZE)[::-1].reshape(2, 1, -1).T.astype(np.float32).copy()
    sources = undistort_points(pixels).reshape(*SIZE, 2)
    return np.stack([cv2.remap(image, sources, None, cv2.INTER_NEAREST) for image in images])


def barrel(pixels):
    return cv2.undistortPoints(pixels, K, BARREL, P=K)


@pytest.mark.parametrize("model", ["plumb_bob", "inverse_brown_conrady", "equidistant"])
def test_undistorting_gives_the_pinhole_picture(model):
    coefficients = np.array([0.05, -0.02, 0.01, 0]) if model == "equidistant" else BARREL
    inverse = (lambda x: cv2.fisheye.undistortPoints(x, K, coefficients, P=K)) if model == "equidistant" else barrel
    columns = np.indices(SIZE)[1:].astype(np.float32)
    seen = distorted(columns, inverse)
    assert np.abs(seen - columns)[seen > 0].max() > 5
    assert np.abs(Lens(K, SIZE, coefficients, model).undistort(seen) - columns)[:, 3:-3, 3:-3].max() <= 1


def test_a_lens_is_rescaled_only_to_the_same_shape():
    assert_allclose(Lens(K, SIZE).at_size((60, 80)).intrinsics, centred_intrinsics(np.radians(50), (60, 80)))
    with pytest.raises(AnyviewError, match="crop or a stretch"):
        Lens(K, SIZE).at_size((120, 120))


def test_depth_from_a_sensor_beside_the_lens_lands_on_the_colour():
    colour_from_depth, pose = rigid(None, (0.05, 0, 0.01)), other_arm.film(0, 1).cameras["camera"].base_from_camera[0]
    colour, own = (
        other_arm.film(0, 1, x, poses=[y]).cameras["camera"]
        for x, y in [(SIZE, pose), ((80, 130), pose @ colour_from_depth)]
    )
    aligned = align_depth(own.depth, own.intrinsics[0], colour_from_depth, Lens(K, SIZE))
    both = (aligned > 0) & (colour.depth > 0) & (colour.depth < 1.5)
    assert both.mean() > 0.4
    assert np.quantile(np.abs(aligned - colour.depth)[both], 0.85) < 0.012


def test_a_distorted_dataset_is_calibrated_and_copied_as_a_pinhole_one(tmp_path):
    episode = other_arm.film(3, size=SIZE)
    true = episode.cameras["camera"]
    raw = Footage(distorted(true.rgb, barrel), distorted(true.depth, barrel))
    with DatasetWriter(tmp_path / "raw", 10) as writer:
        writer.add(Episode({"camera": raw}, base_from_ee=episode.base_from_ee, joint_positions=episode.joint_positions))
    (tmp_path / "arm.xml").write_text(other_arm.MJCF)
    (tmp_path / "lens.yaml").write_text(f"K: {K.ravel().tolist()}\nD: {BARREL.tolist()}\nwidth: 160\nheight: 120")
    settings = SourceSettings(calibration=(str(tmp_path / "lens.yaml"),), robot=tmp_path / "arm.xml")
    with pytest.raises(AnyviewError, match="--out"):
        calibrate(tmp_path / "raw", settings, apply=True)

    calibrate(tmp_path / "raw", settings, out=tmp_path / "copy")
    copy = Dataset(tmp_path / "copy").episode(0).cameras["camera"]
    assert np.less(
        pose_error(copy.base_from_camera[0], true.base_from_camera[0], np.array([0.5, 0, 0.2])), (0.003, 0.4)
    ).all()
    assert_allclose(copy.intrinsics[0], K, rtol=1e-6)
    assert np.median(np.abs(copy.rgb.astype(int) - true.rgb)) <= 1
    assert check(tmp_path / "copy", SourceSettings(robot=settings.robot))["ok"]


@pytest.mark.parametrize("aligned", [True, False])
def test_the_edges_decide_whose_intrinsics_the_depth_has(aligned, tmp_path):
    true = other_arm.film(3, 1, SIZE).cameras["camera"]
    shrink = np.array([[0.63, 0, 0.37 * K[0, 2]], [0, 0.63, 0.37 * K[1, 2]]])
    depth = true.depth if aligned else cv2.warpAffine(true.depth[0], shrink, SIZE[::-1], flags=cv2.INTER_NEAREST)[None]
    np.savez(tmp_path / "file.npz", rgb=true.rgb, depth_mm=1000 * depth)
    centre = {"ppx": K[0, 2], "ppy": K[1, 2], "width": 160, "height": 120}
    streams = {name: {"fx": K[0, 0] * x, "fy": K[0, 0] * x, **centre} for name, x in [("color", 1), ("depth", 0.63)]}
    (tmp_path / "lenses.json").write_text(json.dumps({"1": streams, "2": streams}))
    with pytest.raises(AnyviewError, match="#ENTRY"):
        Source(tmp_path / "file.npz", SourceSettings(calibration=(f"{tmp_path}/lenses.json",)))
    source = Source(tmp_path / "file.npz", SourceSettings(calibration=(f"camera={tmp_path}/lenses.json#2",)))
    assert np.median(np.abs(source.pictures(0, "camera", [0]).depth - true.depth)) < 0.005
