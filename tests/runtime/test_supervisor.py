from dataclasses import replace

import numpy as np
import pytest
from live import envelope
from numpy.testing import assert_allclose, assert_array_equal

from anyview import ActionSpec, AnyviewError
from anyview.episode import keys
from anyview.evaluation.supervised import SupervisedRun, sim_rig
from anyview.geometry.poses import pose_error
from anyview.robots.catalogue import load_robot
from anyview.robots.model import Mesh
from anyview.robots.panda import PANDA
from anyview.runtime.drive import Drive, Gauge
from anyview.runtime.movement import Movement, routes_of
from anyview.runtime.restore import Restorer, TrainedView
from anyview.runtime.safety.demonstrated import Demonstrations, demonstrated_limits
from anyview.runtime.safety.limiter import Limiter
from anyview.runtime.supervisor import Supervisor
from anyview.sim.arm import ACTIONS
from anyview.sim.env import ArmEnv

RGB, DEPTH = keys.rgb("scene"), keys.depth("scene")


def lifted(space):
    env = ArmEnv(actions=space)
    env.reset(seed=0)
    while not env.finished:
        env.advance(action := env.express(env.expert()))
    return env, action


def tour(env, still, space):
    """The hand's places during the movement."""
    own, path = envelope(space), []
    movement, limiter = Movement(own.limits, PANDA, own.routes, env.arm.joint_positions, still), Limiter(own.limits)
    limiter.read({"last_action": still})
    while not movement.finished:
        for action in movement.chunk(5):
            assert_allclose(limiter.limit(action), action, atol=0.01)
            env.act(action)
            path.append(env.arm.base_from_ee[:3, 3])
    return np.array(path)


@pytest.mark.parametrize("space", ACTIONS)
def test_with_the_lens_covered_the_arm_stays_and_keeps_the_cube(space):
    env, last = lifted(space)
    rig, start = sim_rig(env, 4, True, True, envelope=envelope(space)), env.arm.base_from_command
    supervisor = Supervisor(rig)
    for _ in range(8):
        covered = env.observe() | {DEPTH: np.zeros((96, 96), np.float32), "last_action": last}
        supervisor.see([covered])
        chunk = supervisor.intervene(covered)
        assert (supervisor.mode, supervisor.trusted) == ("holding", False)
        for last in chunk:
            env.act(last)
    assert np.abs(env.arm.base_from_ee - start).max() < 0.01
    assert np.linalg.norm(env.data.body("cube").xpos - env.arm.base_from_ee[:3, 3]) < 0.02
    supervisor.see([env.observe()])
    assert supervisor.may_drive


@pytest.mark.parametrize("space", ACTIONS)
def test_the_calibration_movement_goes_slowly_where_the_demonstrations_went_and_comes_back(space):
    env = ArmEnv(actions=space)
    env.reset(seed=0)
    start, cube = env.arm.base_from_ee, env.data.body("cube").xpos.copy()
    path = tour(env, env.express(np.append(np.zeros(6), -1)), space)
    shown = PANDA.base_from_ee(np.concatenate(envelope(space).routes))[:, :3, 3]
    assert np.linalg.norm(path[:, None] - shown, axis=2).min(1).max() < 0.04
    assert np.ptp(path, axis=0).max() > 0.1 and path[:, 2].min() > shown[:, 2].min() + 0.05
    assert 20 * np.linalg.norm(np.diff(path, axis=0), axis=1).max() < 0.17
    assert np.abs(env.arm.base_from_ee - start).max() < 0.01
    assert_allclose(env.data.body("cube").xpos, cube, atol=1e-3)


@pytest.mark.parametrize("space", ["ee_delta", "joint_absolute"])
def test_the_calibration_movement_keeps_what_the_hand_holds(space):
    env, last = lifted(space)
    still = envelope(space).limits.drive.still({"last_action": last})
    for _ in range(4):
        env.act(still)
    start = env.arm.base_from_ee
    assert (tour(env, still, space)[:, 2] > min(start[2, 3], 0.07) - 0.005).all()
    assert np.abs(env.arm.base_from_ee - start).max() < 0.01
    assert np.linalg.norm(env.data.body("cube").xpos - env.arm.base_from_ee[:3, 3]) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_an_so101_moves_within_its_limits_and_its_demonstrations(menagerie, seed):
    """Its demonstrations reach for a table just under the base, some with a joint at its limit."""
    robot, rng = load_robot("so101"), np.random.default_rng(seed)
    low, high = np.transpose([x.limits for x in robot.joints])
    rest, rise = np.array([0, -1.2, 1.0, high[3], 0, 0]), 0.5 - np.cos(np.linspace(0, 2 * np.pi, 150))[:, None] / 2
    goals = np.array([0, 0.3, 0, 1.3, 0, 0.5]) + rng.uniform(-1, 1, (6, 1, 6)) * [0.7, 0.1, 0.1, 0.2, 0.5, 0]
    joints = np.concatenate(rest + rise * (goals - rest) - np.sin(np.pi * rise) * [0, 0, 0.9, 0, 0, 0])
    columns = {keys.JOINT_POSITIONS: joints, keys.STATE: np.degrees(joints), keys.ACTION: np.degrees(joints)}
    names = dict.fromkeys((keys.STATE, keys.ACTION), tuple(f"{x.joint_name}.pos" for x in robot.joints))
    shown = Demonstrations(columns, 150 * np.arange(7), 30, None, names, robot)
    limits, start = demonstrated_limits(shown), (joints[20] + rng.normal(0, 0.03, 6)).clip(low, high)
    movement, commands = Movement(limits, robot, routes_of(shown), start, np.degrees(start)), [np.degrees(start)]
    while not movement.finished:
        commands += list(movement.chunk(100)[:10])
    path = np.radians(commands)
    tips, crossed = (robot.base_from_ee(x)[:, :3, 3] for x in (path, joints))
    assert limits.unit == "degrees" and np.ptp(tips, axis=0).max() > 0.1
    assert (path > low - 1e-6).all() and (path < high + 1e-6).all() and np.ptp(path[:, 5]) == 0
    assert 30 * np.abs(np.diff(commands, axis=0)).max() < 46
    assert 30 * np.linalg.norm(np.diff(tips, axis=0), axis=1).max() < 0.16
    assert np.linalg.norm(tips[:, None] - crossed, axis=2).min(1).max() < 0.03
    assert tips[:, 2].min() > crossed[:, 2].min() + 0.04
    assert_allclose(path[-1], start, atol=1e-6)
    assert Movement(limits, robot, routes_of(shown), start + 1, np.degrees(start)).finished


def test_moves_in_the_hands_axes():
    path = np.array([ArmEnv().reset(seed=seed)[0][keys.JOINT_POSITIONS] for seed in (0, 1)], float)
    base, own = (
        Drive(ActionSpec("ee_delta", x, 20), 6).along(path, np.zeros(6), path[0], PANDA) for x in ("base", "ee")
    )
    assert_allclose(own.reshape(2, 3) @ PANDA.base_from_ee(path[0])[:3, :3].T, base.reshape(2, 3), atol=1e-6)


def test_an_arm_is_held_at_its_last_command_or_else_where_it_stands():
    spec, seen = ActionSpec("joint_absolute", "joints", 30, (1,)), {keys.STATE: np.array([10.0, 30.0])}
    gauged = Drive(spec, 2, {entry: Gauge(keys.STATE, entry) for entry in range(2)})
    assert_array_equal(gauged.still(seen), [10, 30])
    assert_array_equal(gauged.still(seen | {"last_action": np.array([11.0, 0.0])}), [11, 0])
    with pytest.raises(AnyviewError, match="last_action"):
        Drive(spec, 2).still(seen)


def test_with_no_pose_the_calibration_movement_finds_one_and_comes_back():
    env = ArmEnv(cameras="front", miscalibration="missing", depth_noise=True)
    observation, _ = env.reset(seed=1)
    run, start = SupervisedRun(env, sim_rig(env, 4, True, True, envelope=envelope("ee_delta"))), env.arm.base_from_ee
    (seen,) = run.until_the_policy_drives([observation])
    assert np.less(pose_error(seen[keys.extrinsics("scene")], env.true_pose(0), env.task.centre), (0.012, 1.5)).all()
    assert (run.summary()["trusted"], env.steps) == (True, 0)
    assert run.summary()["calibration_steps"] > 0
    assert np.abs(env.arm.base_from_ee - start).max() < 0.005


def test_strict_does_not_run_on_a_pose_that_nothing_has_checked():
    env = ArmEnv()
    seen = env.reset(seed=0)[0]
    seen[DEPTH][:48] = 0
    for strict in (False, True):
        supervisor = Supervisor(sim_rig(env, 4, True, strict=strict))
        supervisor.see([seen])
        assert (supervisor.intervene(seen | {"last_action": np.zeros(7)}) is not None) == strict
        assert not supervisor.trusted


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
