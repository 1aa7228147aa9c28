from dataclasses import replace

import numpy as np
import other_arm
import pytest

from anyview import AnyviewError, Tracker, load_policy
from anyview.calibration.icp.odometry import Frame, align
from anyview.episode import keys
from anyview.evaluation.evaluate import evaluate
from anyview.geometry.placement import look_at
from anyview.geometry.poses import pose_error
from anyview.robots.panda import PANDA
from anyview.robots.registry import read_robot
from anyview.sim.env import ArmEnv
from anyview.sim.miscalibration import Miscalibration, misplace
from anyview.sim.rough_model import roughened
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train


def is_right(pose, true, limits=(0.012, 1.5)):
    return np.less(pose_error(pose, true, np.array([0.53, 0, 0.1])), limits).all()


@pytest.mark.parametrize("seed", range(3))
def test_it_locks_on_and_recovers_from_a_bump_with_no_motion(seed):
    env = ArmEnv(cameras="fixed", miscalibration="episode:10,5", depth_noise=True, bump="10,10")
    tracker, (observation, _) = Tracker(roughened(PANDA), "scene"), env.reset(seed=seed)
    for _ in range(6):  # Down into the middle of the picture.
        env.arm.act(np.array([0, 0, -0.02, 0, 0, 0, -1]))
    moved = []
    for _ in range(20):
        before, observation = env.true_pose(0), env.step(np.array([0, 0, 0, 0, 0, 0, -1]))[0]
        lock = tracker.update(observation)
        moved.append(lock.moved)
        assert lock.moved == (before is not env.true_pose(0))
        assert is_right(lock.base_from_camera, env.true_pose(0))
    assert sum(moved) == 1


def test_with_the_arm_out_of_view_it_locks_on_to_the_remembered_scene(tmp_path):
    (tmp_path / "arm.xml").write_text(other_arm.MJCF)
    tracker, pose = Tracker(read_robot(tmp_path / "arm.xml"), "camera"), look_at((1.3, 0.3, 0.6), (0.5, 0, 0.1))
    knocked = misplace(pose, Miscalibration(False, 6, 5).draw(np.random.default_rng(0)))

    def show(episode, frame):
        return tracker.update(
            {key: values[frame] for key, values in episode.columns().items() if "extrinsics" not in key}
        )

    visible = other_arm.film(0, other=False, poses=[pose] * 24)
    assert [show(visible, frame).trusted for frame in range(12)][-1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(other_arm, "_HAND_DOWN", np.array([3.0, -1.6, 0.3, 0, 0, 0]))
        away = other_arm.film(0, 2, other=False, poses=[pose, knocked])
    before, after = show(away, 0), show(away, 1)
    assert (before.trusted, before.moved, after.trusted, after.moved) == (True, False, True, True)
    assert is_right(after.base_from_camera, knocked)


def test_an_arm_that_only_moves_is_no_bump():
    env = ArmEnv(cameras="front", depth_noise=True)
    for seed in range(4):
        tracker, (observation, _) = Tracker(roughened(PANDA), "scene"), env.reset(seed=seed)
        while not env.finished:
            assert not tracker.update(observation).moved
            for _ in range(4):
                observation = env.step(env.task.expert(env.data, env.arm))[0]


def test_a_given_pose_stands_until_the_arm_speaks_against_it():
    env = ArmEnv(cameras="fixed")
    observation, _ = env.reset(seed=0)
    lower_half = np.arange(96)[:, None] > 48
    observation[keys.depth("scene")] *= lower_half
    unchecked = Tracker(roughened(PANDA), "scene").update(observation)
    assert (unchecked.basis, unchecked.trusted) == ("given", False)
    observation = env.observe()
    observation[keys.depth("scene")] = np.full((96, 96), 2.0, np.float32)
    assert Tracker(roughened(PANDA), "scene").update(observation).basis is None


def test_a_covered_lens_is_not_trusted_and_is_no_bump():
    env = ArmEnv(cameras="fixed")
    tracker, (observation, _) = Tracker(roughened(PANDA), "scene"), env.reset(seed=0)
    covered = observation | {keys.depth("scene"): 0 * observation[keys.depth("scene")]}
    locks = [tracker.update(x) for x in (observation, covered, observation)]
    assert [(x.trusted, x.blind, x.moved) for x in locks] == [(1, 0, 0), (0, 1, 0), (1, 0, 0)]


def test_the_scene_alone_tells_a_knock_and_a_bare_plane_pins_nothing():
    env = ArmEnv(cameras="fixed", bump="10,10", depth_noise=True)
    first, pose, nothing = env.reset(seed=2)[0], env.true_pose(0), np.zeros((96, 96), bool)
    while env.true_pose(0) is pose:
        env.advance(np.array([0, 0, 0, 0, 0, 0, -1]))
    before, after = (
        Frame(*(x[key("scene")] for key in (keys.depth, keys.intrinsics, keys.rgb))) for x in (first, env.observe())
    )
    shift = align(before, after, nothing)
    assert shift.moved and shift.pinned and is_right(pose @ shift.before_from_after, env.true_pose(0))
    noise = np.random.default_rng(0).normal(1, 0.003, (2, 96, 96)).astype(np.float32)
    bare = align(*(Frame(depth, before.intrinsics) for depth in noise), nothing)
    assert not bare.moved and not bare.pinned


def test_eval_reports_the_calibration_steps_apart(tmp_path):
    from anyview.sim.record import record

    record("lift", tmp_path / "data", SimSettings(episodes=1), workers=1)
    train(tmp_path / "data", tmp_path / "run", TrainSettings(steps=1, batch_size=2))
    policy, settings = load_policy(tmp_path / "run"), SimSettings(episodes=1, miscalibration="missing")
    with pytest.raises(AnyviewError, match="needs the pose"):
        evaluate(policy, "lift", settings, self_calibrate=False)
    result = evaluate(policy, "lift", settings, self_calibrate=True, calibration_move=True).result
    (rollout,) = result["rollouts"]
    assert result["calibration_steps"] == rollout["calibration_steps"] > 0
    assert rollout["steps"] == 150
    still = evaluate(policy, "lift", replace(settings, miscalibration="episode:10,5"), self_calibrate=True).result
    assert still["calibration_steps"] == 0
    blind = evaluate(policy, "lift", settings, self_calibrate=True).result
    assert (blind["held_steps"], blind["rollouts"][0]["trusted"]) == (150, False)
