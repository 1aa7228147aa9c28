"""What the server adds, whether it keeps clients apart, and how long restoring a view takes.

Run it with OMP_NUM_THREADS=1. The server is a process of its own, on loopback.
"""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import tyro
from timing import publish, race
from websockets.sync.client import connect

from anyview import RemotePolicy, load_policy
from anyview.episode import keys
from anyview.robots.panda import PANDA
from anyview.runtime.restore import Restorer, TrainedView
from anyview.serving.wire import pack, unpack
from anyview.sim.env import ArmEnv
from anyview.sim.record import record
from anyview.sim.rig import parse_cameras
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train

SIZE = 224, 224


@contextmanager
def served(*arguments):
    """Gives the URL and the process of `anyview serve`."""
    command = [sys.executable, "-m", "anyview", "serve", *map(str, arguments), "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"ws://\S+", line))), server
        finally:
            server.terminate()
            server.communicate()


def overhead(policy, url, server, observation):
    """The round trip, with the client's packing, against the bare policy in this process."""
    with RemotePolicy(url) as remote:
        calls = {"in_process": lambda: policy.plan(observation), "served": lambda: remote.plan(observation)}
        wall, cpu = race(calls, rounds=40, calls=10), dict.fromkeys(calls, 0.0)
        for _ in range(5):
            for name, call in calls.items():
                start = time.process_time() + sum(server.cpu_times()[:2])
                for _ in range(100):
                    call()
                cpu[name] += 2 * (time.process_time() + sum(server.cpu_times()[:2]) - start)
    return {"median_ms": wall, "added_ms": round(wall["served"] - wall["in_process"], 2), "mean_cpu_ms": cpu}


def load(policy, url, server, observations, requests):
    """Each client has scenes of its own, and checks every reply's number and actions."""

    def client(number):
        own, right = observations[number::8], 0
        with connect(url, compression=None, proxy=None) as socket:
            socket.recv()
            for i in range(requests // 8):
                socket.send(pack(own[i % len(own)] | {"id": f"{number}/{i}"}))
                reply = unpack(socket.recv(60))
                same = np.allclose(reply["actions"], expected[number::8][i % len(own)], rtol=0, atol=1e-7)
                right += same and reply["id"] == f"{number}/{i}"
                if number == 0 and (i + 1) % (requests // 80) == 0:
                    memory.append(round(server.memory_info().rss / 1e6, 1))
        return right

    expected, memory, start = [policy.plan(x) for x in observations], [], time.perf_counter()
    assert len({x.round(6).tobytes() for x in expected}) == len(expected)
    with ThreadPoolExecutor(8) as pool:
        right = sum(pool.map(client, range(8)))
    seconds = round(time.perf_counter() - start, 1)
    return {"clients": 8, "requests": requests, "right": int(right), "seconds": seconds, "megabytes_by_tenth": memory}


def restoring():
    """Every frame of five of the expert's episodes, with the robot's model."""
    fixed, front = (ArmEnv(cameras=parse_cameras(x, SIZE), depth_noise=True) for x in ("fixed", "front"))
    background, robot, times = fixed.reset(seed=0)[0][keys.rgb("scene")], roughened(PANDA), []
    view = TrainedView(fixed.cameras[0].intrinsics, fixed.true_pose(0), SIZE, background)
    for seed in range(5):
        frames, restorer = [front.reset(seed=seed)[0]], Restorer(view, robot)
        while not front.finished:
            frames.append(front.step(front.expert())[0])
        for frame in frames:
            start = np.array([time.perf_counter(), time.process_time()])
            restorer.restore(frame, "scene")
            times.append(1000 * ([time.perf_counter(), time.process_time()] - start))
    wall, cpu = np.quantile(times, [0.5, 0.95], axis=0).round(2).T.tolist()
    return {"frames": len(times), "median_and_95th_ms": wall, "median_and_95th_cpu_ms": cpu}


def main(requests: int = 10_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data, run = Path(folder, "data"), Path(folder, "run")
        record("lift", data, SimSettings(cameras="front,side", episodes=2), size=SIZE, workers=1)
        train(data, run, TrainSettings(policy="compact", geometry="pointmap", steps=2, batch_size=2))
        policy, env = load_policy(run, "cpu"), ArmEnv(cameras=parse_cameras("front,side", SIZE))
        observations = [env.reset(seed=seed)[0] for seed in range(32)]
        with served(run, "--device", "cpu") as (url, server):
            figures = {"request_bytes": len(pack(observations[0])), "restoring": restoring()}
            figures["overhead"] = overhead(policy, url, server, observations[0])
            print(figures, flush=True)
            figures["load"] = load(policy, url, server, observations, requests)
    publish("serving", figures | {"load_average": psutil.getloadavg()[0]})


if __name__ == "__main__":
    tyro.cli(main)
