import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in two processes.

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import settings

from anyview import CalibratedRobot, TrainSettings, train
from anyview.runtime import recording
from anyview.sim.lerobot_robot import SimArm, SimLeader
from anyview.sim.record import record
from anyview.sim.settings import SimSettings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["ANYVIEW_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(autouse=True)
def ordinary_priority():
    """LeRobot's AV1 encoder leaves a root process at real-time priority, where it starves the other tests."""
    yield
    if hasattr(os, "sched_setscheduler"):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture
def menagerie(monkeypatch):
    from support import shared_file

    monkeypatch.setenv("MENAGERIE_ROOT", str(shared_file("robots/menagerie")))


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, private_caches):
    """Six short demonstrations from a moving and a wrist camera. Do not change it."""
    root = tmp_path_factory.mktemp("recorded") / "lift"
    record("lift", root, SimSettings(cameras="front,wrist", episodes=6), size=(40, 48), workers=1)
    return root


@pytest.fixture(scope="session")
def trained(tmp_path_factory, recorded):
    """A few steps of `canonical` on `recorded`."""
    run = tmp_path_factory.mktemp("trained") / "run"
    train(recorded, run, TrainSettings(steps=4, batch_size=4), save_every=2)
    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives, for a host's name, the fields that make it tiny."""
    import tiny_hosts

    smolvlm = tiny_hosts.save_smolvlm(tmp_path_factory.mktemp("smolvlm"))
    with pytest.MonkeyPatch.context() as patch:
        tiny_hosts.shrink_pi05(patch)
        yield lambda policy: tiny_hosts.stock_fields(policy, smolvlm)


@contextmanager
def no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            recording, "time", SimpleNamespace(sleep=lambda _: None, perf_counter=recording.time.perf_counter)
        )
        yield


@pytest.fixture
def hurried():
    with no_waiting():
        yield


@pytest.fixture(scope="session")
def how_to(tmp_path_factory, private_caches):
    """The rig of docs/robot.md with its true pose: a dataset, a `canonical` run, and a maker of its robots."""
    folder = tmp_path_factory.mktemp("how-to")

    def wrapped(follower=None, **options):
        follower = follower or SimArm()
        follower.connect()
        if not (folder / "arm.urdf").exists():
            follower.write_files(folder / "arm.urdf", folder / "lens.json")
            (folder / "pose.txt").write_text("\n".join(" ".join(map(str, x)) for x in follower.env.true_pose(0)))
        files = {"calibration": [folder / "lens.json", folder / "pose.txt"], "robot": folder / "arm.urdf"}
        reading = {"joint_unit": "degrees", "end_effector": "tcp", "axes": "optical", "direction": "robot-from-camera"}
        return CalibratedRobot(follower, **files | reading | {"mount": "static"} | options)

    arm = wrapped(fps=20)
    with no_waiting():
        arm.record(
            folder / "data", SimLeader(arm.device), "Lift.", episodes=3, seconds=1.5, prepare=arm.device.new_scene
        )
    train(
        folder / "data",
        folder / "run",
        TrainSettings(steps=2, batch_size=2, robot=str(folder / "arm.urdf")),
        check=False,
    )
    return SimpleNamespace(data=folder / "data", run=folder / "run", wrapped=wrapped, folder=folder)
