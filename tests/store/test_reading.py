import errno
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from lerobot.datasets import LeRobotDataset
from numpy.testing import assert_allclose, assert_array_equal
from support import edit_json, rewrite, write_with_lerobot

from anyview import AnyviewError, Dataset
from anyview.episode import keys
from anyview.store import cache
from anyview.store.frames import Frames
from anyview.store.streams import Stream

SCENE = [keys.rgb("scene"), keys.depth("scene"), keys.extrinsics("scene")]
FIRST_FILE = "data/chunk-000/file-000.parquet"


@pytest.fixture
def copy(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "copy")


@pytest.mark.parametrize(
    ("dtype", "scale", "depth_type"), [("video", 1, np.float32), ("image", 1, np.float32), ("image", 1000, np.uint16)]
)
def test_stock_lerobots_datasets_read_as_in_lerobot(recorded, tmp_path, dtype, scale, depth_type):
    episodes = [Dataset(recorded).episode(number, range(0, 20, 2)).columns() for number in range(3)]
    episodes = [{key: columns[key] for key in [*SCENE, keys.ACTION]} for columns in episodes]
    for columns in episodes:
        columns[keys.depth("scene")][:, :2] = 0
    root = write_with_lerobot(tmp_path / "stock", episodes, dtype, scale, depth_type)
    theirs = LeRobotDataset("tests/stock", root, depth_output_unit="m", video_backend="pyav")
    rows = np.array([29, 0, 9, 10, 15, 20])
    for cached in (True, False):
        ours = Frames(Dataset(root), SCENE, cached).read(rows)
        assert not ours[keys.depth("scene")][:, :2].any()
        for i, row in enumerate(rows.tolist()):
            rgb, depth, pose = (theirs[row][key].numpy() for key in SCENE)
            assert_array_equal(ours[SCENE[0]][i], np.rint(rgb * 255).transpose(1, 2, 0))
            assert_allclose(ours[SCENE[1]][i], np.where(depth[0] > 0.0101, depth[0], 0), atol=1e-5)
            assert_allclose(ours[SCENE[1]][i], episodes[row // 10][SCENE[1]][row % 10], atol=2.5e-3)
            assert_array_equal(ours[SCENE[2]][i], pose)


def test_the_cache_decodes_once_and_leaves_the_dataset_alone(copy, monkeypatch):
    files, rows = sorted(copy.rglob("*")), np.arange(Dataset(copy).frame_count)
    direct = Frames(Dataset(copy), SCENE, cache=False).read(rows)
    Frames(Dataset(copy), SCENE)
    monkeypatch.delattr(Stream, "read")
    for key, values in Frames(Dataset(copy), SCENE).read(rows).items():
        assert_array_equal(values, direct[key])
    assert sorted(copy.rglob("*")) == files


def test_the_cache_notices_changed_pixels_behind_an_old_timestamp(copy, tmp_path):
    Frames(Dataset(copy), SCENE)
    dark = rewrite(copy, tmp_path / "dark", lambda columns, _: columns[keys.rgb("scene")].fill(7))
    stamp = (copy / FIRST_FILE).stat()
    (copy / FIRST_FILE).write_bytes((dark / FIRST_FILE).read_bytes())
    os.utime(copy / FIRST_FILE, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert (Frames(Dataset(copy), SCENE).read(np.array([0]))[keys.rgb("scene")] == 7).all()


@pytest.mark.parametrize("when", ["at the start", "midway"])
def test_a_full_disk_gives_way_to_direct_reads(copy, tmp_path, monkeypatch, caplog, when):
    def fills_up(*_):
        yield np.zeros(5, np.uint8)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("ANYVIEW_CACHE", str(tmp_path / "cache"))
    if when == "midway":
        monkeypatch.setattr(cache, "in_threads", lambda *_: fills_up())
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    frames = Frames(Dataset(copy), SCENE)
    assert not frames.cached and "ANYVIEW_CACHE" in caplog.text
    assert not list((tmp_path / "cache").rglob("*.partial"))
    assert_array_equal(frames.read(np.array([3]))[SCENE[0]][0], Dataset(copy).episode(0).cameras["scene"].rgb[3])


def test_the_cache_of_a_deleted_dataset_is_freed(recorded, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYVIEW_CACHE", str(tmp_path / "cache"))
    Frames(Dataset(copy), SCENE)
    shutil.rmtree(copy)
    Frames(Dataset(recorded), SCENE)
    assert len(list(cache.cache_home().glob("*/cache.json"))) == 1


def test_metadata_saved_on_windows_read_the_same(copy):
    before = Dataset(copy).digest()
    for path in (copy / "meta/info.json", copy / "meta/anyview.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Dataset(copy).digest() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / FIRST_FILE).write_bytes((root / FIRST_FILE).read_bytes()[:-99]), "file-000.parquet"),
        (lambda root: (root / FIRST_FILE).unlink(), "file-000.parquet"),
        (lambda root: (root / "meta/episodes/chunk-000/file-002.parquet").unlink(), "episode 2"),
        (lambda root: (root / "meta/info.json").write_text("{"), "not valid JSON"),
        (lambda root: (root / "meta/info.json").write_text("[]"), "info.json"),
        (lambda root: (root / "meta/tasks.parquet").write_text("?"), "tasks.parquet"),
        (lambda root: edit_json(root / "meta/info.json", lambda x: x.pop("fps")), "fps"),
        (lambda root: edit_json(root / "meta/info.json", lambda x: x.update(codebase_version="v2.1")), "v2.1"),
    ],
)
def test_a_damaged_dataset_is_named(copy, damage, message):
    damage(copy)
    with pytest.raises(AnyviewError, match=message):
        Dataset(copy)


@pytest.mark.parametrize("kept", [0.0, 0.5])
def test_a_video_that_is_cut_short_is_named(recorded, tmp_path, kept):
    columns = Dataset(recorded).episode(0).columns()
    root = write_with_lerobot(tmp_path / "stock", [{key: columns[key] for key in (SCENE[0], keys.ACTION)}], "video")
    video = next(root.rglob("*.mp4"))
    video.write_bytes(video.read_bytes()[: int(kept * video.stat().st_size)])
    with pytest.raises(AnyviewError, match=r"file-000\.mp4"):
        Frames(Dataset(root), SCENE[:1])
