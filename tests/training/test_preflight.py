import shutil

import numpy as np
import pytest
from support import edit_json, rewrite, write_with_lerobot

from anyview import AnyviewError, Dataset
from anyview.episode import keys
from anyview.training.settings import TrainSettings
from anyview.training.train import train

K, POSE, DEPTH = keys.intrinsics("wrist"), keys.extrinsics("wrist"), keys.depth("wrist")


def refused(root, out, message, **settings):
    with pytest.raises(AnyviewError, match=message):
        train(root, out, TrainSettings(steps=1, batch_size=2, **settings))
    assert not out.exists()


@pytest.mark.parametrize(
    ("key", "geometry", "message"),
    [
        (K, "rays", "'wrist' has no calibration"),
        (POSE, "pointmap", "'wrist' has no calibration"),
        (DEPTH, "canonical", "'wrist' has no depth"),
        (keys.EE_POSE, "pointmap", "--origin base"),
        (keys.ACTION, "rgb", "vector named action"),
    ],
)
def test_a_missing_stream_stops_training(recorded, tmp_path, key, geometry, message):
    root = rewrite(recorded, tmp_path / "data", lambda columns, _: columns.pop(key))
    refused(root, tmp_path / "run", message, geometry=geometry)


@pytest.mark.parametrize(
    ("key", "fault", "message"),
    [
        (K, lambda k: k * 0, "are missing"),
        (K, lambda k: k.swapaxes(1, 2), "Transposed"),
        (K, lambda k: np.diag([1 / 48, 1 / 40, 1]) @ k, "in pixels"),
        (K, lambda k: np.diag([4, 4, 1]) @ k, "resized"),
        (POSE, lambda pose: pose * [1, 1, 1, np.nan], "are missing"),
        (POSE, lambda pose: pose * 0 + np.eye(4), "placeholder"),
        (POSE, lambda pose: pose.swapaxes(1, 2), "Transposed"),
        (POSE, lambda pose: pose @ np.diag([1.1, 1.1, 1.1, 1]), "rotation"),
        (POSE, lambda pose: pose @ np.diag([1, -1, 1, 1]), "mirrored"),
        (POSE, lambda pose: np.diag([1e3, 1e3, 1e3, 1]) @ pose @ np.diag([1e-3, 1e-3, 1e-3, 1]), "millimetres"),
        (DEPTH, lambda depth: depth * 0, "every pixel is missing"),
    ],
)
def test_one_impossible_episode_stops_training_and_is_named(recorded, tmp_path, key, fault, message):
    root = rewrite(recorded, tmp_path / "data", lambda x, number: x.update({key: fault(x[key])} if number == 4 else {}))
    refused(root, tmp_path / "run", f"'wrist'.* episode 4.*{message}", geometry="pointmap")


@pytest.mark.parametrize(
    ("unit", "message"), [("m", "'wrist'.*millimetres"), (None, "wrist_depth has depth_unit None")]
)
def test_a_wrong_or_absent_depth_unit_stops_training(recorded, tmp_path, unit, message):
    root = shutil.copytree(recorded, tmp_path / "data")
    edit_json(root / "meta/info.json", lambda info: info["features"][DEPTH]["info"].update(depth_unit=unit))
    refused(root, tmp_path / "run", message)


@pytest.mark.parametrize(
    ("dtype", "scale", "depth_type"),
    [("image", 1000, np.float32), ("image", 1, np.uint16), ("video", 1000, np.float32), ("video", 1, np.uint16)],
)
def test_depth_given_to_lerobots_writer_in_the_wrong_unit_stops_training(recorded, tmp_path, dtype, scale, depth_type):
    columns = Dataset(recorded).episode(0, range(4)).columns()
    columns = {key: values for key, values in columns.items() if "wrist" not in key}
    root = write_with_lerobot(tmp_path / "data", [columns], dtype, scale, depth_type)
    refused(root, tmp_path / "run", "'scene'.*millimetres")


def test_a_geometry_needs_only_what_it_reads(recorded, tmp_path):
    root = rewrite(
        recorded, tmp_path / "data", lambda x, _: [x.pop(key) for key in (K, DEPTH, keys.EE_POSE, keys.STATE)]
    )
    refused(root, tmp_path / "run", "--aux-loss on.*'wrist'", geometry="rgb", aux_loss="on")
    refused(root, tmp_path / "run", "Unknown camera 'top'.*scene, wrist", cameras="top")
    assert not train(root, tmp_path / "rgb", TrainSettings(geometry="rgb", steps=1, batch_size=2))["aux_loss"]
    result = train(root, tmp_path / "base", TrainSettings(origin="base", cameras="scene", steps=1, batch_size=2))
    assert np.isfinite(result["loss"])
