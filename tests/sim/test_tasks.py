import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import view_in

from anyview import AnyviewError, Dataset, load_policy
from anyview.episode import keys
from anyview.evaluation.evaluate import evaluate
from anyview.sim.arm import ACTIONS
from anyview.sim.demonstrate import run_expert
from anyview.sim.env import ArmEnv
from anyview.sim.record import record
from anyview.sim.rig import CAMERA_SETS, parse_cameras
from anyview.sim.settings import SimSettings
from anyview.sim.tasks import TASKS
from anyview.training.settings import TrainSettings
from anyview.training.train import train

TINY = parse_cameras("fixed", (8, 8))


@pytest.mark.parametrize("task", TASKS)
def test_the_expert_succeeds_and_an_idle_arm_does_not(task):
    env, successes = ArmEnv(task, TINY), 0
    for seed in range(10):
        run_expert(env, seed)
        successes += env.succeeded
        env.reset(seed=seed)
        for _ in range(20):
            env.advance(np.zeros(7))
        assert not env.succeeded
    assert successes >= 9


def test_the_nut_ends_around_a_peg_that_still_stands():
    env = ArmEnv("square", TINY)
    for seed in range(5):
        run_expert(env, seed)
        nut, peg = env.data.body("nut").xpos, env.data.body("peg")
        assert peg.xmat[8] > 0.99
        assert np.linalg.norm((nut - peg.xpos)[:2]) < 0.012


@pytest.mark.parametrize("space", ACTIONS)
@pytest.mark.parametrize("task", TASKS)
def test_a_demonstration_replays_in_each_action_space_along_the_same_path(task, space):
    env = ArmEnv(task, TINY, actions=space)
    recorded = run_expert(env, 1)
    assert_allclose(recorded[keys.EE_POSE][:12], run_expert(ArmEnv(task, TINY), 1)[keys.EE_POSE][:12], atol=1e-3)
    env.reset(seed=1)
    for action in recorded[keys.ACTION]:
        env.advance(action)
    assert env.succeeded
    if space.endswith("absolute"):
        assert np.abs(np.diff(recorded[keys.ACTION][:, :-1], axis=0)).max() < 0.5


@pytest.mark.parametrize("task", TASKS)
def test_every_camera_set_sees_the_objects_where_they_are(task):
    for placement in CAMERA_SETS:
        env = gymnasium.make(f"anyview.sim.env:anyview/{type(TASKS[task]).__name__}-v0", cameras=placement).unwrapped
        points, valid = view_in(env.reset(seed=2)[0]).pointmap()
        cloud = points.movedim(1, -1)[valid].numpy()
        assert np.abs(np.median(cloud[np.abs(cloud[:, 2]) < 0.005, 2])) < 1e-4
        if placement == "fixed":
            assert env.cameras[0].sees(env.task.corners, env.true_pose(0))
            above = cloud[cloud[:, 2] > 0.0005]
            assert all(np.linalg.norm(above - x, axis=1).min() < 0.05 for x in env.task.landmarks(env.data))


@pytest.mark.parametrize("task", ["can", "push"])
def test_the_fixed_scene_keeps_its_backdrop_and_has_the_same_objects(task):
    fixed, moving = ArmEnv(task, TINY, fixed_scene=True), ArmEnv(task, TINY)
    tables = []
    for seed in range(2):
        fixed.reset(seed=seed), moving.reset(seed=seed)
        assert_allclose(fixed.task.landmarks(fixed.data), moving.task.landmarks(moving.data))
        tables.append([env.data.body("table").xmat.copy() for env in (fixed, moving)])
    assert np.isclose(*tables).all(1).tolist() == [True, False]


def test_a_policy_is_tested_in_the_action_space_that_it_learned(tmp_path):
    record("push", tmp_path / "data", SimSettings(episodes=1, actions="joint_delta"), size=(16, 16), workers=1)
    assert Dataset(tmp_path / "data").episode(0).task == "Push the blue cube on to the green mark."
    train(tmp_path / "data", tmp_path / "run", TrainSettings(steps=1, batch_size=2))
    policy = load_policy(tmp_path / "run")
    assert evaluate(policy, "push", SimSettings(episodes=1)).result["actions"] == "joint_delta"
    with pytest.raises(AnyviewError, match=r"acts in .*joint_delta"):
        evaluate(policy, "push", SimSettings(episodes=1, actions="joint_absolute"))
