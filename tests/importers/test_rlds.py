from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from anyview import AnyviewError, Dataset
from anyview.calibration.importing import import_dataset
from anyview.importers.settings import ImportSettings

pytest.importorskip("tfrecord")

STORED = Path(__file__).parent / "rlds"
"""Written and read back by tensorflow-datasets: see `write.py` there."""
SHARD = "tiny-train.tfrecord-00000-of-00001"
SETTINGS = ImportSettings(fps=5, keys=("action=action.arm+action.gripper", "observation.state=observation.packed[1:3]"))


def test_episodes_are_as_tensorflow_datasets_reads_them(tmp_path):
    with pytest.raises(AnyviewError, match="--fps"):
        import_dataset(STORED / "tiny", tmp_path)
    result = import_dataset(STORED / "tiny", tmp_path, SETTINGS, workers=1)
    assert (result["episodes"], result["check"]) == (3, None)
    with np.load(STORED / "expected.npz") as expected:
        for number in range(3):
            episode = Dataset(tmp_path).episode(number)
            assert episode.task == f"Hebe Würfel {number}"
            theirs = {key[2:]: expected[key][:-1] for key in expected if key[0] == str(number)}
            assert list(episode.cameras) == ["image", "raw", "wrist_image"]
            for name, footage in episode.cameras.items():
                assert_array_equal(footage.rgb, theirs[name])
            assert_array_equal(episode.action, np.c_[theirs["arm"], theirs["gripper"]])
            assert_allclose(episode.state, theirs["packed"][:, 0, 1:], rtol=1e-6)


@pytest.mark.parametrize(("cut", "record"), [(True, 2), (False, 0)])
def test_a_record_that_is_cut_or_changed_is_named(cut, record, tmp_path):
    (source := tmp_path / "source").mkdir()
    for path in (STORED / "tiny/1.0.0").iterdir():
        (source / path.name).write_bytes(path.read_bytes())
    whole = (source / SHARD).read_bytes()
    (source / SHARD).write_bytes(whole[:-50] if cut else whole[:500] + bytes([whole[500] ^ 1]) + whole[501:])
    result = import_dataset(source, tmp_path / "out", SETTINGS, workers=1)
    assert ([x["episode"] for x in result["skipped"]], result["episodes"]) == ([f"{SHARD}#{record}"], 2)
