"""Builders and references that several test files share."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from anyview import Camera, Dataset, DatasetWriter, Episode
from anyview.episode import keys
from anyview.episode.batch import as_batch, view_of
from anyview.geometry.placement import rigid

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
seeds = st.integers(0, 2**31)


def shared_file(name):
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"the outside data file {name} is absent")
    return SHARED_DATA / name


def random_camera(seed, batch=(), size=(12, 16), dtype=torch.float32):
    """Off-centre, skewed, with unequal focal lengths, and pointing anywhere."""
    rng, count = np.random.default_rng(seed), int(np.prod(batch))
    intrinsics = np.tile(np.eye(3), (count, 1, 1))
    intrinsics[:, [0, 1], [0, 1]] = rng.uniform(0.8, 1.6, (count, 2)) * size[1]
    intrinsics[:, :2, 2] = rng.uniform(0.4, 0.6, (count, 2)) * size[::-1]
    intrinsics[:, 0, 1] = rng.uniform(-0.5, 0.5, count)
    poses = np.stack([rigid(Rotation.random(rng=rng).as_matrix(), rng.uniform(-1, 1, 3)) for _ in range(count)])
    tensors = (torch.tensor(x, dtype=dtype).reshape(*batch, *x.shape[1:]) for x in (intrinsics, poses))
    return Camera(*tensors, size)


def random_depth(seed, shape):
    return torch.tensor(np.random.default_rng(seed).uniform(0.3, 2.0, shape), dtype=torch.float32)


def reference_points(depth, camera):
    """The textbook formula in float64, (*b 3 h w)."""
    intrinsics, pose = camera.intrinsics.double().cpu().numpy(), camera.base_from_camera.double().cpu().numpy()
    v, u = np.indices(camera.size).reshape(2, -1)
    z = depth.double().cpu().numpy().reshape(*depth.shape[:-2], 1, -1)
    points = pose[..., :3, :3] @ (np.linalg.inv(intrinsics) @ np.stack([u, v, np.ones_like(u)]) * z) + pose[..., :3, 3:]
    return torch.tensor(points).unflatten(-1, camera.size)


def view_in(observation, camera="scene"):
    """A simulator's observation as a view with a batch of one."""
    return view_of(as_batch({key: value[None] for key, value in observation.items()}), camera)


def rewrite(source, root, change):
    """A copy of a dataset, with `change(columns, episode_number)` applied to each episode's arrays."""
    dataset = Dataset(source)
    with DatasetWriter(root, dataset.fps, dataset.notes.action_spec) as writer:
        for number in range(len(dataset)):
            columns = dataset.episode(number).columns()
            change(columns, number)
            writer.add(Episode.from_columns(columns, dict.fromkeys(keys.cameras_in(columns), "static")))
    return root


def write_with_lerobot(root, episodes, dtype, depth_scale=1.0, depth_type=np.float32):
    """`episodes`, as dicts of arrays, through stock LeRobot's own writer. `dtype` is "video" or "image"."""
    from lerobot.datasets import LeRobotDataset

    features = {}
    for key, values in episodes[0].items():
        features[key] = {"dtype": "float32", "shape": values.shape[1:], "names": None}
        if key.startswith(keys.rgb("")):
            features[key] |= {"dtype": dtype, "names": ["height", "width", "channels"]}
        if key.endswith(keys.DEPTH_SUFFIX):
            features[key] |= {"shape": (*values.shape[1:], 1), "info": {"is_depth_map": True}}
    dataset = LeRobotDataset.create("tests/stock", 20, features, root)
    for columns in episodes:
        for t in range(len(columns[keys.ACTION])):
            frame = {key: values[t] for key, values in columns.items()}
            for key in (key for key in frame if key.endswith(keys.DEPTH_SUFFIX)):
                frame[key] = (frame[key][..., None] * depth_scale).astype(depth_type)
            dataset.add_frame(frame | {"task": "Lift it."})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def kill_when(arguments, ready):
    """Run the command line, and kill -9 it as soon as `ready()`."""
    with subprocess.Popen([sys.executable, "-m", "anyview", *map(str, arguments)]) as process:
        while not ready():
            assert process.poll() is None, "the command ended before it could be killed"
            time.sleep(0.002)
        process.kill()
