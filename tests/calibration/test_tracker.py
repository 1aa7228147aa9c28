from dataclasses import replace

import numpy as np
import other_arm
import pytest

from anyview import AnyviewError, Tracker, load_policy
from anyview.calibration.twists import pose_error
from anyview.episode import keys
from anyview.evaluation.evaluate import evaluate
from anyview.evaluation.tracking import Tracking
from anyview.geometry.placement import look_at
from anyview.importers.robots import read_robot
from anyview.sim.env import ArmEnv
from anyview.sim.panda import PANDA
from anyview.sim.rig import Miscalibration, misplace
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


def test_with_no_pose_the_calibration_movement_finds_one_and_comes_back():
    env = ArmEnv(cameras="front", miscalibration="missing", depth_noise=True)
    observation, _ = env.reset(seed=1)
    tracking, start = Tracking(env), env.arm.base_from_ee
    tracking.correct(observation)
    assert keys.extrinsics("scene") not in observation
    assert not tracking.trusted
    tracking.move_until_locked()
    assert is_right(tracking.correct(env.observe())[keys.extrinsics("scene")], env.true_pose(0))
    assert (tracking.trusted, env.steps) == (True, 0)
    assert 0 < tracking.calibration_steps < 50
    assert np.abs(env.arm.base_from_ee - start).max() < 0.005


def test_eval_reports_the_calibration_steps_apart(tmp_path):
    from anyview.sim.record import record

    record("lift", tmp_path / "data", SimSettings(episodes=1), workers=1)
    train(tmp_path / "data", tmp_path / "run", TrainSettings(steps=1, batch_size=2))
    policy, settings = load_policy(tmp_path / "run"), SimSettings(episodes=1, miscalibration="missing")
    with pytest.raises(AnyviewError, match="--self-calibrate"):
        evaluate(policy, "lift", settings)
    result = evaluate(policy, "lift", settings, self_calibrate=True, calibration_move=True).result
    (rollout,) = result["rollouts"]
    assert result["calibration_steps"] == rollout["calibration_steps"] > 0
    assert rollout["steps"] == 150
    still = evaluate(policy, "lift", replace(settings, miscalibration="episode:10,5"), self_calibrate=True).result
    assert still["calibration_steps"] == 0
