import dataclasses
import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from support import seeds, shared_file

from anyview import AnyviewError, Robot
from anyview.episode import keys
from anyview.robots.panda import PANDA
from anyview.sim.demonstrate import demonstrate, run_expert
from anyview.sim.env import ArmEnv, episode_seed
from anyview.sim.rig import parse_cameras


@pytest.fixture(scope="module")
def env():
    return ArmEnv(cameras=parse_cameras("fixed", (8, 8)))


def test_the_kinematics_give_a_real_pandas_recorded_flange_poses():
    with h5py.File(shared_file("droid_raw_episode/trajectory.h5")) as file:
        joints, poses = (file[f"observation/robot_state/{x}"][:] for x in ("joint_positions", "cartesian_position"))
    hand = PANDA.base_from_links(np.pad(joints, [(0, 0), (0, 2)]))["hand"]
    assert_allclose(hand[:, :3, 3], poses[:, :3], atol=1e-3)
    flange = Rotation.from_matrix(hand[:, :3, :3]) * Rotation.from_euler("z", np.pi / 4)
    assert (flange.inv() * Rotation.from_euler("xyz", poses[:, 3:])).magnitude().max() < 2e-3


def test_the_flange_of_the_upright_arm_is_where_the_data_sheet_has_it():
    assert_allclose(PANDA.base_from_links(np.zeros(9))["hand"][:3, 3], [0.088, 0, 0.926], atol=1e-9)


@given(seed=seeds)
def test_the_robot_model_agrees_with_mujoco(env, seed):
    env.reset(seed=seed)
    observation, *_ = env.step(np.random.default_rng(seed).uniform(-1, 1, 7))
    assert_allclose(PANDA.base_from_ee(observation[keys.JOINT_POSITIONS]), observation[keys.EE_POSE], atol=1e-5)


def test_a_robot_survives_json():
    assert Robot.from_dict(json.loads(json.dumps(dataclasses.asdict(PANDA)))) == PANDA


@given(seed=seeds)
def test_a_delta_moves_and_turns_the_hand_in_base_axes(env, seed):
    env.reset(seed=seed)
    before, delta = env.arm.base_from_ee, np.random.default_rng(seed).uniform(-1, 1, 6) * np.repeat([0.03, 0.15], 3)
    for action in [np.append(delta, -1), *[np.array([0, 0, 0, 0, 0, 0, -1])] * 10]:
        env.advance(action)
    assert_allclose(env.arm.base_from_ee[:3, 3], before[:3, 3] + delta[:3], atol=5e-4)
    assert_allclose(
        env.arm.base_from_ee[:3, :3], Rotation.from_rotvec(delta[3:]).as_matrix() @ before[:3, :3], atol=3e-3
    )


def test_the_expert_succeeds_and_the_grasp_holds_still(env):
    for seed in range(30):
        run_expert(env, seed)
        assert env.succeeded
        held = env.data.body("cube").xpos[2] - env.arm.base_from_ee[2, 3]
        for _ in range(40):
            env.advance(np.array([0, 0, 0, 0, 0, 0, 1]))
        assert env.data.body("cube").xpos[2] - env.arm.base_from_ee[2, 3] == pytest.approx(held, abs=2e-3)


def test_a_demonstration_replays_and_fails_with_the_gripper_open(env):
    actions = demonstrate(env, seed=0, episode=0).action
    for gripper_works in (True, False):
        env.reset(seed=episode_seed("train", 0, 0))
        for action in actions:
            env.advance(action if gripper_works else np.append(action[:6], -1))
        assert env.succeeded == gripper_works


def test_a_bad_action_is_refused(env):
    env.reset(seed=0)
    for action in (np.zeros(6), np.full(7, np.nan)):
        with pytest.raises(AnyviewError, match="7 finite numbers"):
            env.step(action)
