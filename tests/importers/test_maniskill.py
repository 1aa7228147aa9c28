"""The reader, on files written here in ManiSkill's layout. tests/sim/test_maniskill.py tries it on ManiSkill's own."""

import json
import shutil

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from support import edit_json

from anyview import Dataset
from anyview.calibration.importing import import_dataset
from anyview.episode.actions import ActionSpec
from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid
from anyview.importers.maniskill import ManiSkillReader
from anyview.importers.maniskill_actions import control_mode
from anyview.importers.settings import ImportSettings
from anyview.robots.panda import HOME, PANDA
from anyview.sim.maniskill_conventions import read_depth

WORLD_FROM_BASE = rigid(Rotation.from_euler("z", -1.2).as_matrix(), (-0.1, 1.0, 0.3))
CAMERAS = {"scene": "base_camera", "wrist": "left_eye"}


def xyz_wxyz(poses):
    return np.c_[poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat(scalar_first=True)]


def write(path, episodes, robot="panda", images=True):
    """Each episode's last frame is the observation that follows the last action."""
    with h5py.File(path, "w") as file:
        for number, episode in episodes.items():
            group, count, joints = file.create_group(f"traj_{number}"), len(episode), episode.joint_positions
            root = xyz_wxyz(np.tile(WORLD_FROM_BASE, (count, 1, 1)))
            group[f"env_states/articulations/{robot}"] = np.c_[root, np.zeros((count, 6)), joints, np.ones_like(joints)]
            group["actions"] = np.c_[joints[1:, :7], -episode.action[:-1, -1]]
            group["obs/extra/tcp_pose"] = xyz_wxyz(WORLD_FROM_BASE @ episode.base_from_ee)
            for ours, theirs in CAMERAS.items() if images else ():
                footage, data, calibration = (
                    episode.cameras[ours],
                    f"obs/sensor_data/{theirs}",
                    f"obs/sensor_param/{theirs}",
                )
                group[f"{data}/rgb"] = footage.rgb
                group[f"{data}/depth"] = np.rint(1000 * footage.depth[..., None]).astype(np.int16)
                group[f"{calibration}/extrinsic_cv"] = np.linalg.inv(WORLD_FROM_BASE @ footage.base_from_camera)[:, :3]
                intrinsics = footage.intrinsics.copy()
                intrinsics[:, :2, 2] = np.array(footage.rgb.shape[2:0:-1]) / 2
                group[f"{calibration}/intrinsic_cv"] = intrinsics
    notes = [{"episode_id": n, "episode_seed": n, "control_mode": "pd_joint_pos", "success": True} for n in episodes]
    task = {"env_id": "LiftCube-v1", "env_kwargs": {"obs_mode": "rgbd"}, "max_episode_steps": 50}
    path.with_suffix(".json").write_text(json.dumps({"env_info": task, "episodes": notes}))
    return path


@pytest.fixture(scope="module")
def episodes(recorded):
    return {number: Dataset(recorded).episode(i) for i, number in enumerate([2, 10, 11])}


@pytest.fixture
def path(tmp_path, episodes):
    return write(tmp_path / "trajectory.h5", episodes)


def test_an_import_gives_back_what_was_written(path, episodes, tmp_path):
    before = path.read_bytes()
    result = import_dataset(path, tmp_path / "out", ImportSettings(), workers=1, check=False)
    dataset = Dataset(tmp_path / "out")
    assert (result["format"], result["skipped"], path.read_bytes()) == ("ManiSkill", [], before)
    assert dataset.notes.action_spec == ActionSpec("joint_absolute", "joints", 20, (7,))
    for number, truth in enumerate(episodes.values()):
        episode = dataset.episode(number)
        assert episode.mounts == {"base_camera": "static", "left_eye": "wrist"}
        assert episode.task == "Lift cube."
        assert_array_equal(episode.action, np.c_[truth.joint_positions[1:, :7], truth.action[:-1, -1]])
        for part in ("state", "base_from_ee", "joint_positions"):
            assert_allclose(getattr(episode, part), getattr(truth, part)[:-1], atol=1e-5)
        for ours, theirs in CAMERAS.items():
            for part in ("rgb", "depth", "intrinsics", "base_from_camera"):
                found, expected = getattr(episode.cameras[theirs], part), getattr(truth.cameras[ours], part)
                assert_allclose(found, expected[:-1], atol=1e-5)


def test_another_robot_keeps_its_actions_and_has_no_rate(tmp_path, episodes, caplog):
    reader = ManiSkillReader(write(tmp_path / "a.h5", episodes, robot="xarm6_robotiq"), ImportSettings())
    episode = reader.read(reader.episodes()[0])
    assert (reader.action_spec, reader.robot, reader.fps) == (None, None, None)
    assert "as stored" in caplog.text
    assert_array_equal(episode.action[:, -1], -episodes[2].action[:-1, -1])
    assert_allclose(episode.base_from_ee, episodes[2].base_from_ee[:-1], atol=1e-5)


def test_a_json_saved_on_windows_reads_the_same_and_gives_the_rate(path):
    notes = path.with_suffix(".json")
    edit_json(notes, lambda x: x["env_info"]["env_kwargs"].update(sim_config={"control_freq": 50}))
    notes.write_text(json.dumps(json.loads(notes.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    reader = ManiSkillReader(path, ImportSettings())
    assert (reader.episodes(), reader.fps, reader.action_spec.rate) == (["traj_2", "traj_10", "traj_11"], 50, 50)


@pytest.mark.parametrize("lost", ["traj_2", "traj_2/actions", "traj_2/env_states", "traj_2/obs", "notes"])
def test_a_damaged_trajectory_is_named_and_the_rest_come_in(path, tmp_path, lost):
    if lost == "notes":
        edit_json(path.with_suffix(".json"), lambda x: x["episodes"].pop(0))
    else:
        with h5py.File(path, "a") as file:
            del file[lost]
    result = import_dataset(path, tmp_path / "out", ImportSettings(), workers=1, check=False)
    assert (result["episodes"], [x["episode"] for x in result["skipped"]]) == (2, ["traj_2"])


def test_what_cannot_be_imported_is_refused_with_the_fix(path, tmp_path, episodes):
    def refused(path, message, **settings):
        with pytest.raises(AnyviewError, match=message):
            ManiSkillReader(path, ImportSettings(**settings))

    refused(path, "base_camera, left_eye", cameras=("hand",))
    refused(write(tmp_path / "states.h5", episodes, images=False), "--replay")
    refused(write(tmp_path / "fetch.h5", episodes, "fetch", images=False), "replay_trajectory", replay="front")
    refused(shutil.copy(path, tmp_path / "alone.h5"), "no .*alone.json")
    edit_json(path.with_suffix(".json"), lambda x: x["episodes"][0].update(control_mode="pd_ee_pose"))
    refused(path, "commands no joints", actions="joint_delta")
    edit_json(path.with_suffix(".json"), lambda x: x["episodes"][0].update(control_mode="pd_joint_vel"))
    refused(path, "pd_joint_vel", actions="ee_delta")
    edit_json(path.with_suffix(".json"), lambda x: x.update(env_info=None))
    refused(path, "RecordEpisode")


def test_depth_that_overflowed_is_missing():
    assert_allclose(read_depth(np.array([[0], [1234], [32767], [-32768], [-20000]], np.int16)), [0, 1.234, 0, 0, 0])


STILL = np.tile(np.append(HOME, [0.04, 0.04]), (2, 1))


@pytest.mark.parametrize(
    ("mode", "action", "first"),
    [
        ("pd_ee_{}delta_pos", [0.5, -3, 0, 1], [0.05, -0.1, 0, 0, 0, 0, -1]),
        ("pd_ee_{}delta_pose", [0, 0, 0.2, 0, 0, 4, -7], [0, 0, 0.02, 0, 0, -0.1, 1]),
        ("pd_joint_{}delta_pos", [0.3, 0, 0, 0, 0, 0, -2, 0.5], [0.03, 0, 0, 0, 0, 0, -0.1, -0.5]),
    ],
)
def test_a_delta_is_scaled_and_repeats_only_if_it_adds_to_the_target(mode, action, first):
    """The arm is blocked, so a delta from where it is aims at the same place twice."""
    for prefix, repeats in [("", 0), ("target_", 1)]:
        known = control_mode(mode.format(prefix))
        converted = known.convert(np.array([action] * 2, float), STILL, known.space)
        assert_allclose(converted, [first, [*repeats * np.array(first[:-1]), first[-1]]], atol=1e-9)


def test_poses_and_joints_give_the_same_absolute_actions_with_no_jump_at_half_a_turn():
    joints = STILL + np.outer([-0.1, 0.1], np.eye(9)[4])
    hand = PANDA.base_from_ee(joints)
    as_poses = np.c_[hand[:, :3, 3], Rotation.from_matrix(hand[:, :3, :3]).as_euler("XYZ"), [1, 1]]
    converted = control_mode("pd_ee_pose").convert(as_poses, STILL, "ee_absolute")
    from_joints = control_mode("pd_joint_pos").convert(np.c_[joints[:, :7], [1, 1]], STILL, "ee_absolute")
    assert_allclose(from_joints, converted, atol=1e-9)
    assert_allclose(Rotation.from_rotvec(converted[:, 3:6]).as_matrix(), hand[:, :3, :3], atol=1e-9)
    assert np.abs(converted[1] - converted[0]).max() < 0.5
