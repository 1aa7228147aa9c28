from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from anyview import CalibratedRobot, TrainSettings, train
from anyview.serving import recording
from anyview.sim.lerobot_robot import SimArm, SimLeader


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
