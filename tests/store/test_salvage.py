"""Datasets whose files and metadata disagree."""

import shutil

import numpy as np
import pytest
from lerobot.configs import RGBEncoderConfig
from lerobot.datasets import LeRobotDataset
from numpy.testing import assert_array_equal
from support import edit_json

from anyview import AnyviewError, Dataset
from anyview.calibration.importing import import_dataset
from anyview.episode import keys

VIDEO, IMAGE = keys.rgb("filmed"), keys.rgb("stills")
LENGTHS = (5, 3, 6, 4)
DATA, LIST = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"
MOVIE = f"videos/{VIDEO}/chunk-000/file-000.mp4"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """What LeRobot's writer has on the disk before finalize(), which is what a kill leaves, and after it."""
    root, rng = tmp_path_factory.mktemp("stock"), np.random.default_rng(0)
    pictures = {"shape": (32, 32, 3), "names": ["height", "width", "channels"]}
    features = {
        keys.ACTION: {"dtype": "float32", "shape": (2,), "names": None},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
        keys.EE_POSE: {"dtype": "float32", "shape": (4, 4), "names": None},
        VIDEO: pictures | {"dtype": "video"},
        IMAGE: pictures | {"dtype": "image"},
    }
    encoder = RGBEncoderConfig(vcodec="h264")
    dataset = LeRobotDataset.create("tests/stock", 10, features, root / "whole", rgb_encoder=encoder)
    for number, length in enumerate(LENGTHS):
        for t in range(length):
            frame = {
                key: rng.normal(size=features[key]["shape"]).astype(np.float32) for key in (keys.ACTION, keys.EE_POSE)
            }
            frame |= {key: rng.integers(256, size=(32, 32, 3), dtype=np.uint8) for key in (VIDEO, IMAGE)}
            dataset.add_frame(frame | {"next.done": np.array([t == length - 1]), "task": f"Task {number % 2}"})
        dataset.save_episode(parallel_encoding=False)
        if number == 2:
            shutil.copyfile(root / "whole" / MOVIE, root / "three.mp4")
    shutil.copytree(root / "whole", root / "killed")
    dataset.finalize()
    return root


def cut(path, count):
    path.write_bytes(path.read_bytes()[:-count])


def recount(**totals):
    return lambda root: edit_json(root / "meta/info.json", lambda info: info.update(totals))


@pytest.mark.parametrize(
    ("start", "damage", "message", "whole"),
    [
        ("killed", lambda root: None, r"stopped before finalize\(\)", [0, 1, 2, 3]),
        ("killed", lambda root: shutil.copyfile(root / "../three.mp4", root / MOVIE), "finalize", [0, 1, 2]),
        (
            "killed",
            lambda root: (cut(root / DATA, 900), shutil.copyfile(root / "../three.mp4", root / MOVIE)),
            "finalize",
            [0, 1, 2],
        ),
        ("killed", lambda root: cut(root / DATA, 900), "finalize", [0, 1, 2]),
        ("whole", lambda root: (root / LIST).unlink(), "does not list episode 0 of 4.*disagree", [0, 1, 2, 3]),
        ("whole", lambda root: cut(root / DATA, 20), "file-000.parquet.*cut short", [0, 1, 2, 3]),
        ("whole", recount(total_episodes=2), "lists 4 episodes and counts 2", [0, 1, 2, 3]),
        ("whole", recount(total_episodes=5), "does not list episode 4 of 5", [0, 1, 2, 3]),
    ],
    ids=["killed", "in the video", "in the data", "data cut", "no list", "no footer", "too few", "too many"],
)
def test_the_cause_is_named_and_import_recovers_what_is_whole(stock, tmp_path, start, damage, message, whole):
    root = shutil.copytree(stock, tmp_path / "stock") / start
    damage(root)
    with pytest.raises(AnyviewError, match=f"{message}.*`anyview import"):
        Dataset(root)
    import_dataset(root, tmp_path / "new", workers=1, check=False)
    recovered, true = Dataset(tmp_path / "new"), Dataset(stock / "whole")
    assert len(recovered) == len(whole)
    for number, origin in enumerate(whole):
        assert recovered.episode(number).task == f"Task {origin % 2}"
        for key, values in true.episode(origin).columns().items():
            assert_array_equal(recovered.episode(number).columns()[key], values)


def test_what_does_not_keep_a_dataset_from_opening_is_reported(stock, tmp_path):
    assert Dataset(stock / "whole").disagreements() == []
    root = shutil.copytree(stock / "whole", tmp_path / "data")
    shutil.copyfile(stock / "three.mp4", root / MOVIE)
    shutil.copyfile(root / DATA, root / "data/chunk-000/file-007.parquet")
    recount(total_frames=99)(root)
    episodes, messages = zip(*Dataset(root).disagreements(), strict=True)
    assert episodes == ([3], [], [])
    assert all(x in message for x, message in zip(("too short", "file-007", "counts 99"), messages, strict=True))
