"""Two arms, from the simulator's task through the geometry and the hosts to the safety layer."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import anyview
from anyview import Dataset, SimSettings, TrainSettings
from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.runtime.movement import Movement
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import run_expert
from anyview.sim.two_arms import TWO_PANDAS
from anyview.training.grasps import grasp_points

TASK = "two-arm-lift"


@pytest.fixture(scope="module")
def pots(tmp_path_factory):
    root = tmp_path_factory.mktemp("pots") / "data"
    anyview.record(TASK, root, SimSettings(episodes=3, actions="ee_absolute"), size=(48, 48), workers=1)
    return root


@pytest.fixture(scope="module")
def run(pots, tmp_path_factory):
    out = tmp_path_factory.mktemp("pot-run") / "run"
    anyview.train(pots, out, TrainSettings(steps=2, batch_size=2), check=False)
    return out


@pytest.mark.parametrize("actions", ["ee_delta", "joint_absolute"])
def test_both_hands_lift_the_pot_and_the_model_has_them_where_they_are(actions):
    env = make_env(TASK, (), SimSettings(actions=actions))
    columns = run_expert(env, 0)
    assert env.succeeded
    assert_allclose(TWO_PANDAS.base_from_hands(columns[keys.JOINT_POSITIONS]), columns[keys.EE_POSES], atol=1e-5)


@pytest.mark.parametrize("arm", [0, 1])
def test_one_hand_cannot_lift_the_pot(arm):
    env = make_env(TASK, (), SimSettings())
    env.reset(seed=0)
    while not env.finished:
        action = np.zeros((2, 7))
        action[arm] = env.task.together(env.data, env.arms).reshape(2, 7)[arm]
        if action[arm, 6] > 0 and env.arms[arm].opening < 0.05 and env.arms[arm].base_from_ee[2, 3] < 0.2:
            action[arm, 2] = 0.005
        env.advance(action.ravel())
    assert env.landmarks()[arm, 2] > 0.08 and not env.succeeded


def test_each_arm_is_pointed_at_its_own_handle(pots):
    dataset = Dataset(pots)
    points = grasp_points(dataset, arms=2)[0]
    assert np.linalg.norm(points[0] - points[1]) == pytest.approx(0.38, abs=0.03)
    assert points[0, 1] > 0 > points[1, 1]


def test_each_arm_has_views_about_its_own_gripper(pots, run):
    columns = Dataset(pots).episode(0, [20]).columns()
    pictures = anyview.load_policy(run).model.pictures(as_batch(columns))
    assert [x.arm for x in pictures.values()] == [0, 0, 1, 1]
    for picture in pictures.values():
        pixel = picture.camera.project(torch.tensor(columns[keys.EE_POSES][:, None, picture.arm, :3, 3]))[0]
        assert_allclose(pixel.flatten(), (picture.rgb.shape[-1] - 1) / 2, atol=0.01)


def test_a_hold_keeps_both_hands_where_they_are(pots, run):
    policy, columns = anyview.load_policy(run), Dataset(pots).episode(0).columns()
    observation = {key: x[0] for key, x in columns.items()}
    command = policy(observation | {keys.rgb("scene"): 0 * observation[keys.rgb("scene")]}).reshape(2, 7)
    assert policy.status["mode"] == "holding"
    assert_allclose(command[:, :3], observation[keys.EE_POSES][:, :3, 3], atol=1e-5)


def test_the_calibration_movement_drives_both_arms_and_brings_them_back(run):
    env, envelope = make_env(TASK, (), SimSettings(actions="ee_absolute")), anyview.load_policy(run).envelope
    start = env.reset(seed=1)[0]
    still = envelope.limits.drive.still(start)
    movement, hands = Movement(envelope.limits, envelope.robot, envelope.routes, start[keys.JOINT_POSITIONS], still), []
    while not movement.finished:
        for action in movement.chunk(4):
            env.act(action)
            hands.append(env.senses()[keys.EE_POSES][:, :3, 3] - start[keys.EE_POSES][:, :3, 3])
    distances = np.linalg.norm(hands, axis=2)
    assert (distances.max(0) > 0.04).all() and (distances[-1] < 0.015).all()


@pytest.mark.parametrize("keyposes", [False, True])
def test_flowmatch_gives_each_arm_its_own_poses(pots, tmp_path, keyposes):
    settings = TrainSettings(policy="flowmatch", geometry="rope", steps=30, batch_size=4, held_out=0)
    anyview.train(pots, tmp_path, settings, options={"keyposes": keyposes}, check=False)
    columns = Dataset(pots).episode(0, [10, 12]).columns()
    actions = anyview.load_policy(tmp_path).plan(columns | {"task": "Lift."})[:, 0].reshape(2, 2, 7)
    assert_allclose(actions[..., :3], columns[keys.EE_POSES][..., :3, 3], atol=0.1)
    assert set(np.abs(actions[..., 6]).ravel()) == {1}


def test_a_policy_of_two_arms_is_evaluated(run):
    result = anyview.evaluate(anyview.load_policy(run), TASK, SimSettings(episodes=1), workers=1).result
    assert result["rollouts"][0]["steps"] == 150
