import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from anyview import Dataset, load_policy
from anyview.cli import main
from anyview.files import read_json
from anyview.store.frames import Frames
from anyview.training.batches import ALONE, Batches, Share, split_rows


def test_two_processes_train_as_one_does_and_each_caches_only_its_shard(recorded, tmp_path):
    arguments = [
        "train",
        str(recorded),
        "--steps",
        "4",
        "--save-every",
        "2",
        "--batch-size",
        "4",
        "--precision",
        "fp32",
    ]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes",
        "2",
        "--main_process_port",
        str(port),
    ]
    script = [str(Path(__file__).with_name("processes.py")), str(tmp_path), *arguments, "--device", "cpu"]
    environment = os.environ | {"ANYVIEW_CACHE": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, *launch, *script], env=environment, check=True, timeout=600)
    assert main([*arguments, "--device", "cpu", "--out", str(tmp_path / "one")]) == 0

    def last(run):
        folder = tmp_path / run / "checkpoints/last"
        history = read_json(folder / "training_state/training_step.json")["history"]
        return load_file(folder / "pretrained_model/model.safetensors"), [x["loss"] for x in history]

    weights, losses = last("one")
    for run in ("ddp", "fsdp", "resumed"):
        # Adam turns rounding in a gradient that is all but zero into a whole step, of up to 3e-3.
        gaps = torch.cat([(last(run)[0][key] - x).abs().flatten() for key, x in weights.items()])
        assert (gaps < 1e-5).float().mean() > 0.99
        assert last(run)[1] == pytest.approx(losses, rel=1e-4)
    assert load_policy(tmp_path / "fsdp").config.geometry.augment

    whole = Dataset(recorded).frame_count * 40 * 48 * 3
    shards = [path for path in (tmp_path / "cache").glob("frames/*/*") if not path.suffix]
    assert len(shards) == 8 and max(path.stat().st_size for path in shards) < 0.75 * whole


@given(st.sampled_from([1, 2, 3, 6]), st.sampled_from([6, 12, 600]), st.integers(0, 99))
def test_the_processes_parts_make_the_one_batch_and_stay_in_their_shards(recorded, processes, size, step):
    dataset = Dataset(recorded)
    rows = split_rows(dataset, 0.2, seed=step)[0]
    batches = Batches(Frames(dataset, ["index"]), [0], None, {}, size, seed=0)

    def drawn(share):
        return next(batches.training(rows, range(step, step + 1), share, read_ahead=False))["index"][:, 0]

    shares = [Share(process, processes) for process in range(processes)]
    assert np.array_equal(np.concatenate([drawn(share) for share in shares]), drawn(ALONE))
    assert all(set(dataset.episode_of(drawn(share))) <= set(share.episodes(dataset, rows)) for share in shares)
