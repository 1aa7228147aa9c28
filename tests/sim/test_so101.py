import numpy as np
import pytest

from anyview import AnyviewError, SimSettings
from anyview.episode import keys
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import run_expert
from anyview.sim.lerobot_robot import SimArm, SimArmConfig, SimLeader
from anyview.sim.tasks import TASKS

pytestmark = pytest.mark.usefixtures("menagerie")
CHEAP = SimSettings(arm="so101", hardware="cheap")


@pytest.mark.parametrize("task", ["lift", "can", "push"])
def test_the_expert_succeeds_at_half_the_size_and_a_still_arm_does_not(task):
    env, full = make_env(task, (), CHEAP), make_env(task, (), SimSettings())
    for seed in range(3):
        run_expert(env, seed)
        assert env.succeeded
    observation, _ = env.reset(seed=0)
    full.reset(seed=0)
    assert env.landmarks() - env.task.centre == pytest.approx((full.landmarks() - TASKS[task].centre) / 2)
    assert not any(env.step(observation[keys.STATE])[2] for _ in range(10))


def test_a_motor_reads_its_target_while_its_link_is_off_by_the_zero():
    env = make_env("lift", (), CHEAP)
    target = env.reset(seed=0)[0][keys.STATE] + np.array([10, -5, -5, -5, 20, 30])
    for _ in range(15):
        observation = env.step(target)[0]
    assert observation[keys.STATE] == pytest.approx(target, abs=0.2)
    truth = env.rig_truth
    assert np.degrees(truth.joint_positions - truth.joint_offsets)[:5] == pytest.approx(target[:5], abs=0.4)
    assert np.abs(truth.joint_offsets).max() > 0.01


def test_a_leader_lifts_the_cube_through_lerobots_interface():
    follower = SimArm(SimArmConfig(arm="so101", webcam=True, size=(24, 32)))
    follower.connect()
    assert follower.get_observation().keys() == follower.observation_features.keys() >= {"wrist_roll.pos", "scene"}
    for _ in range(80):
        follower.send_action(SimLeader(follower).get_action())
    assert follower.env.succeeded


@pytest.mark.parametrize(("task", "actions"), [("square", None), ("two-arm-lift", None), ("lift", "ee_delta")])
def test_what_the_so101_lacks_is_refused(task, actions):
    with pytest.raises(AnyviewError, match="--arm"):
        make_env(task, (), SimSettings(arm="so101", actions=actions))
