import json
import os
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest

from anyview import AnyviewError, Dataset, cluster, load_policy
from anyview.cli import main
from anyview.evaluation.evaluate import evaluate
from anyview.runtime.policy import Policy
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.studies.cells import Cell, run_cells
from anyview.studies.data import Recording
from anyview.training.settings import TrainSettings
from anyview.workers import process_pool


@pytest.fixture(scope="module")
def address(private_caches):
    """Two nodes of one core each, on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps every address on loopback.
        import anyview.ray_pool  # noqa: F401

        nodes = pytest.importorskip("ray.cluster_utils").Cluster()
        for _ in range(2):
            nodes.add_node(num_cpus=1, object_store_memory=2**27, include_dashboard=False, node_ip_address="127.0.0.1")
        yield nodes.address
        nodes.shutdown()


@contextmanager
def killing_a_worker():
    """Kill the first of the cluster's workers that is found in the middle of a job."""
    killed, over = [], threading.Event()

    def hunt():
        while not killed and not over.wait(0.05):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if not killed and "".join(process.cmdline()).startswith(("ray::_call", "ray::_Resident.call")):
                        process.kill()
                        killed.append(process)

    (hunter := threading.Thread(target=hunt)).start()
    try:
        yield
    finally:
        over.set()
        hunter.join()
    assert killed


def run(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return {key: value for key, value in json.loads(capsys.readouterr().out).items() if key != "seconds"}


def test_import_and_calibrate_come_out_the_same_on_a_cluster_that_loses_a_worker(
    address, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # Paths are relative, as users give them.
    record("lift", "source", SimSettings(cameras="front", episodes=3, miscalibration="missing"), workers=1)
    local = run(capsys, "calibrate", "source", "--workers", 1)
    with killing_a_worker():
        spread = run(capsys, "calibrate", "source", "--workers", 2, "--ray", address)
    assert spread == local and any(camera["trusted"] for camera in local["cameras"])

    with killing_a_worker():
        run(capsys, "import", "source", "--out", "copy", "--no-check", "--ray", address)
    for number in range(3):
        np.testing.assert_equal(*(Dataset(root).episode(number).columns() for root in ("copy", "source")))


def test_eval_and_a_study_come_out_the_same_on_a_cluster_that_loses_a_worker(address, tmp_path, monkeypatch):
    test = SimSettings(cameras="front", episodes=2)
    cell = Cell(
        {}, Recording("lift", replace(test, episodes=1), side=24), TrainSettings(steps=2, batch_size=2), name="run"
    )
    (local,) = run_cells([cell], tmp_path / "local", workers=1).training
    policy = load_policy(tmp_path / "local/run")
    alone = evaluate(policy, "lift", test, workers=1, films=2)
    with cluster(address):
        with killing_a_worker():
            (spread,) = run_cells([cell], tmp_path / "spread").training
        assert spread["loss"] == pytest.approx(local["loss"], rel=1e-3)

        plan, calls = Policy.plan, []

        def plan_and_kill(model, history):
            """In mid-episode, when the simulators have something to lose."""
            if len(calls) == 5:
                own = (x for x in psutil.Process().children(recursive=True) if "ray::_Resident" in "".join(x.cmdline()))
                next(own).kill()
            calls.append(history)
            return plan(model, history)

        monkeypatch.setattr(Policy, "plan", plan_and_kill)
        together = evaluate(policy, "lift", test, workers=2, films=2)
    assert len(calls) > 6 and together.result["rollouts"] == alone.result["rollouts"]
    np.testing.assert_equal(together.films, alone.films)


def test_a_workers_refusal_reaches_the_user_as_it_is(address, tmp_path):
    with cluster(address), pytest.raises(AnyviewError, match=r"^\S+ is not a LeRobot"), process_pool(1) as pool:
        pool.submit(Dataset, tmp_path).result()


def test_a_local_worker_that_dies_is_an_error_with_a_likely_cause():
    with pytest.raises(AnyviewError, match="want of memory"), process_pool(1) as pool:
        pool.submit(os._exit, 9).result()


def test_a_worker_that_keeps_state_is_not_replaced_when_it_grows():
    def grow():
        sys.kept = b"x" * 320_000_000
        time.sleep(1.1)  # loky looks once a second.

    with process_pool(1, keeps_state=True) as pool:
        before = pool.submit(os.getpid).result()
        pool.submit(grow).result()
        assert pool.submit(os.getpid).result() == before
