import shutil
import time
import tracemalloc

import numpy as np
import pytest

from anyview import CalibratedRobot, Dataset
from anyview.cli import main
from anyview.episode import keys
from anyview.sim.lerobot_robot import SimArm, SimLeader

pytestmark = pytest.mark.usefixtures("hurried")


class Leader:
    """Turns the base joint steadily, and presses keys at some of its readings."""

    def __init__(self, arm, events=None, presses=None):
        self.pose = dict(zip(arm.names[keys.ACTION], arm.observe()[keys.STATE].tolist(), strict=True))
        self.events, self.presses, self.count = events, presses or {}, 0

    def get_action(self):
        self.count += 1
        self.pose["joint1.pos"] += 1
        if self.count in self.presses:
            self.events[self.presses[self.count]] = True
        return dict(self.pose)


def test_the_follower_keeps_following_between_episodes(how_to, tmp_path):
    arm = how_to.wrapped(fps=20)
    leader = Leader(arm)

    def prepare():
        goal, deadline = leader.count + 8, time.monotonic() + 20
        while leader.count < goal and time.monotonic() < deadline:
            time.sleep(0.01)

    arm.record(tmp_path / "data", leader, "Turn.", episodes=2, seconds=0.2, prepare=prepare)
    dataset = Dataset(tmp_path / "data")
    actions, states = (dataset.columns[key][:, 0] for key in (keys.ACTION, keys.STATE))
    assert actions[4] - actions[3] > 8 and np.abs(actions - states).max() < 4


def test_an_episode_can_end_early_or_be_redone_and_recording_can_stop(how_to, tmp_path, monkeypatch):
    monkeypatch.setattr("anyview.runtime.recording._GRACE", 60)  # So that only the episodes read the leader.
    arm, events = how_to.wrapped(fps=20), {}
    leader = Leader(arm, events, {3: "exit_early", 5: "rerecord_episode", 17: "stop_recording"})
    start = leader.pose["joint1.pos"]
    arm.record(tmp_path / "data", leader, "Turn.", episodes=9, seconds=0.5, prepare=lambda: None, events=events)
    dataset = Dataset(tmp_path / "data")
    assert np.diff(dataset.bounds).tolist() == [3, 10, 2]
    assert (dataset.columns[keys.ACTION][:, 0] - start).round().tolist() == [1, 2, 3, *range(6, 18)]


def test_a_long_episode_does_not_pile_up_in_memory(tmp_path, monkeypatch):
    follower = SimArm()
    follower.connect()
    large = {"scene": np.zeros((480, 640, 3), np.uint8), "scene_depth": np.full((480, 640, 1), 900, np.uint16)}
    monkeypatch.setattr(follower, "get_observation", (follower.get_observation() | large).copy)
    monkeypatch.setattr(follower, "send_action", lambda action: action)
    arm, peaks = CalibratedRobot(follower), []
    for seconds in (1, 3):
        tracemalloc.start()
        arm.record(tmp_path / str(seconds), Leader(arm), "Turn.", episodes=1, seconds=seconds, prepare=lambda: None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 60 * 0.5e6 and Dataset(tmp_path / "3").frame_count == 90


def test_recording_goes_on_after_calibrate_has_been_applied(how_to, tmp_path):
    arm, data = how_to.wrapped(fps=20, calibration=how_to.folder / "lens.json"), tmp_path / "data"
    options = {"task": "Lift.", "seconds": 1.5, "prepare": arm.device.new_scene, "resume": True}
    arm.record(data, SimLeader(arm.device), episodes=2, **options)
    assert main(["calibrate", str(data), "--robot", str(how_to.folder / "arm.urdf"), "--apply"]) == 0
    before = Dataset(shutil.copytree(data, tmp_path / "before")).columns[keys.extrinsics("scene")]
    arm.record(data, SimLeader(arm.device), episodes=3, **options)
    after = Dataset(data)
    assert len(after) == 3 and (after.columns[keys.extrinsics("scene")][:60] == before).all()
