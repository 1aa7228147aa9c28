from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from anyview import ActionSpec, AnyviewError
from anyview.calibration.twists import pose_error
from anyview.control.drive import Drive, Gauge
from anyview.control.movement import Movement
from anyview.control.restore import Restorer, TrainedView
from anyview.control.supervisor import Supervisor
from anyview.episode import keys
from anyview.episode.robot import Mesh
from anyview.evaluation.supervised import SupervisedRun, sim_rig
from anyview.sim.arm import ACTIONS
from anyview.sim.env import ArmEnv
from anyview.sim.panda import PANDA

RGB, DEPTH = keys.rgb("scene"), keys.depth("scene")


def lifted(space):
    env = ArmEnv(actions=space)
    env.reset(seed=0)
    while not env.finished:
        env.advance(action := env.express(env.expert()))
    return env, action


@pytest.mark.parametrize("space", ACTIONS)
def test_with_the_lens_covered_the_arm_stays_and_keeps_the_cube(space):
    env, last = lifted(space)
    supervisor, start = (
        Supervisor(sim_rig(env, 4, self_calibrate=True, calibration_move=True)),
        env.arm.base_from_command,
    )
    supervisor.sent(last[None])
    for _ in range(8):
        covered = env.observe() | {DEPTH: np.zeros((96, 96), np.float32)}
        supervisor.see([covered])
        supervisor.sent(chunk := supervisor.intervene(covered))
        assert (supervisor.mode, supervisor.trusted) == ("holding", False)
        for action in chunk:
            env.act(action)
    assert np.abs(env.arm.base_from_ee - start).max() < 0.01
    assert np.linalg.norm(env.data.body("cube").xpos - env.arm.base_from_ee[:3, 3]) < 0.02
    supervisor.see([seen := env.observe()])
    assert supervisor.intervene(seen) is None


@pytest.mark.parametrize("space", ACTIONS)
def test_the_calibration_movement_keeps_its_bounds_and_the_cube_and_comes_back(space):
    env, last = lifted(space)
    drive = Drive(env.actions.spec, len(last))
    still = drive.still({"last_action": last}, None)
    for _ in range(4):
        env.act(still)
    start, path = env.arm.base_from_ee, []
    movement = Movement(drive, PANDA, env.observe(), still, fresh=False)
    while not movement.finished:
        for action in movement.chunk(5):
            env.act(action)
            path.append(env.arm.base_from_ee[:3, 3] - start[:3, 3])
    assert_allclose([np.min(path, 0), np.max(path, 0)], [[0, -0.12, 0], [0.1, 0.12, 0.1]], atol=0.015)
    assert np.abs(env.arm.base_from_ee - start).max() < 0.01
    assert np.linalg.norm(env.data.body("cube").xpos - env.arm.base_from_ee[:3, 3]) < 0.02


@pytest.mark.parametrize("space", ACTIONS)
def test_the_first_movement_tilts_the_hand_within_its_bounds_and_comes_back(space):
    env = ArmEnv(actions=space)
    seen, _ = env.reset(seed=0)
    still, start, path = env.express(np.append(np.zeros(6), -1)), env.arm.base_from_ee, []
    movement = Movement(Drive(env.actions.spec, len(still)), PANDA, seen, still, fresh=True)
    while not movement.finished:
        for action in movement.chunk(5):
            env.act(action)
            path.append(env.arm.base_from_ee)
    shifts, axes = np.array(path)[:, :3, 3] - start[:3, 3], np.array(path)[:, :3, 2]
    assert (np.abs(shifts - [0.05, 0, -0.05]) < np.add([0.05, 0.12, 0.05], 0.015)).all()
    assert 20 < np.degrees(np.arccos((axes @ start[:3, 2]).min())) < 30
    assert np.abs(env.arm.base_from_ee - start).max() < 0.01


def test_moves_in_the_hands_axes_and_joints_in_degrees():
    seen, offsets = ArmEnv().reset(seed=0)[0], np.array([[0.0] * 6, [0.02, 0, 0, 0, 0, 0.1]])
    in_hand = Drive(ActionSpec("ee_delta", "ee", 20), 6).along(offsets, np.zeros(6), seen, PANDA)
    assert_allclose(in_hand.reshape(2, 3) @ seen[keys.EE_POSE][:3, :3].T, offsets[1].reshape(2, 3), atol=1e-6)
    drive, joints = Drive(ActionSpec("joint_absolute", "joints", 20), 7), seen[keys.JOINT_POSITIONS][:7].astype(float)
    assert_allclose(*(drive.along(offsets, joints * x, seen, PANDA) / x for x in (1, 180 / np.pi)))
    with pytest.raises(AnyviewError, match="radians or degrees"):
        drive.along(offsets, joints * 20, seen, PANDA)


def test_a_held_joint_stays_where_it_is_but_a_gripper_keeps_its_command():
    spec, seen = ActionSpec("joint_absolute", "joints", 30, (1,)), {keys.STATE: np.array([10.0, 30.0])}
    gauged = Drive(spec, 2, {entry: Gauge(keys.STATE, entry) for entry in range(2)})
    assert_array_equal(gauged.still(seen, np.array([50.0, 0.0])), [10, 0])
    with pytest.raises(AnyviewError, match="last_action"):
        Drive(spec, 2).still(seen, None)


def test_with_no_pose_the_calibration_movement_finds_one_and_comes_back():
    env = ArmEnv(cameras="front", miscalibration="missing", depth_noise=True)
    observation, _ = env.reset(seed=1)
    run, start = SupervisedRun(env, sim_rig(env, 4, True, True)), env.arm.base_from_ee
    (seen,) = run.until_the_policy_drives([observation])
    assert np.less(pose_error(seen[keys.extrinsics("scene")], env.true_pose(0), env.task.centre), (0.012, 1.5)).all()
    assert (run.summary()["trusted"], env.steps) == (True, 0)
    assert 0 < run.summary()["calibration_steps"] < 50
    assert np.abs(env.arm.base_from_ee - start).max() < 0.005


def test_strict_does_not_run_on_a_pose_that_nothing_has_checked():
    env = ArmEnv()
    seen = env.reset(seed=0)[0]
    seen[DEPTH][:48] = 0
    for strict in (False, True):
        supervisor = Supervisor(sim_rig(env, 4, True, strict=strict))
        supervisor.see([seen])
        assert (supervisor.intervene(seen | {"last_action": np.zeros(7)}) is not None) == strict


def trained_view():
    env = ArmEnv()
    env.reset(seed=0)
    return TrainedView(env.cameras[0].intrinsics, env.true_pose(0), (96, 96))


def is_red(rgb):
    return rgb[..., 0] > rgb[..., 1] + 60.0


@pytest.mark.parametrize("seed", range(3))
def test_a_restored_view_is_what_the_training_camera_sees(seed):
    moved, fixed = (ArmEnv(cameras=x).reset(seed=seed)[0] for x in ("front", "fixed"))
    restored = Restorer(trained_view(), PANDA).restore(moved, "scene")
    drawn = restored[DEPTH] > 0
    assert drawn.mean() > 0.4
    assert (np.abs(restored[DEPTH] - fixed[DEPTH])[drawn] < 0.03).mean() > 0.9
    assert (np.abs(restored[RGB] - fixed[RGB].astype(int))[drawn].max(1) < 30).mean() > 0.9
    centres = [np.argwhere(is_red(x[RGB])).mean(0) for x in (restored, fixed)]
    assert np.abs(np.subtract(*centres)).max() < 1.5
    assert_array_equal(Restorer(trained_view(), PANDA).restore(fixed, "scene")[RGB], fixed[RGB])


def test_what_is_hidden_is_remembered_and_what_has_gone_is_forgotten():
    env, restorer = ArmEnv(cameras="front"), Restorer(trained_view(), PANDA)
    seen = env.reset(seed=0)[0]
    cube = is_red(restorer.restore(seen, "scene")[RGB]).sum()
    hidden = seen | {DEPTH: 0 * seen[DEPTH]}
    assert is_red(restorer.restore(hidden, "scene")[RGB]).sum() == cube > 15
    env.data.joint(env.model.body("cube").jntadr[0]).qpos[2] = 9
    env.act(np.zeros(7))
    assert is_red(restorer.restore(env.observe(), "scene")[RGB]).sum() < cube / 4


def test_an_arm_of_meshes_is_drawn_where_the_picture_lacks_it():
    import trimesh

    def meshed(shape):
        box = trimesh.creation.box(2 * np.array(shape.size)) if shape.kind == "box" else None
        return shape if box is None else Mesh("mesh", (), shape.pose, shape.colour, box.vertices, box.faces)

    robot = replace(PANDA, links=tuple(replace(x, shapes=tuple(map(meshed, x.shapes))) for x in PANDA.links))
    moved, fixed = (ArmEnv(cameras=x).reset(seed=0)[0] for x in ("front", "fixed"))
    depth = Restorer(trained_view(), robot).restore(moved | {DEPTH: 0 * moved[DEPTH]}, "scene")[DEPTH]
    assert (depth > 0).sum() > 500
    assert_allclose(depth[depth > 0], fixed[DEPTH][depth > 0], atol=1e-3)
