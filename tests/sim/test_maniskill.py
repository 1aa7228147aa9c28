"""Against ManiSkill itself, and files that its own code writes."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.importers.maniskill import ManiSkillReader
from anyview.importers.settings import ImportSettings
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import run_expert
from anyview.sim.rig import SimCamera, parse_cameras
from anyview.sim.settings import SimSettings

pytest.importorskip("mani_skill")
from maniskill_geometry import SEGMENTED, measure, redrawn_by_maniskill, write

TINY = parse_cameras("fixed", (16, 16))


def blind(task, actions=None):
    env = make_env(f"maniskill:{task}", TINY, SimSettings(actions=actions))
    env.observe = env.senses
    return env


@pytest.fixture(scope="module", autouse=True)
def shaders():
    """Built once, for ManiSkill's own cameras too."""
    make_env("maniskill:PushCube-v1", TINY, SimSettings()).reset(seed=0)


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    return write(tmp_path_factory.mktemp("states"), "PushCube-v1", 2, 2, robot_uids="panda_wristcam")


@pytest.mark.parametrize("source", ["RecordEpisode", "replay_trajectory", "replay"])
def test_the_table_is_flat_the_cubes_are_in_place_and_cameras_agree(source, states, tmp_path):
    if source == "RecordEpisode":
        errors = measure(*write(tmp_path, "StackCube-v1", obs_mode=SEGMENTED))
    elif source == "replay_trajectory":
        errors = measure(redrawn_by_maniskill(states[0]), states[1])
    else:
        errors = measure(*states, "front,side,wrist")
    for what in ("table", "objects"):
        assert errors[what]["pixels"] > 10 and errors[what]["worst_mm"] < 2, what
    for what in ("two_cameras_table", "two_cameras_cubes"):  # Seen edge on, a face stretches depth's rounding.
        assert errors[what]["pixels"] > 10 and errors[what]["median_mm"] < 0.6 and errors[what]["p99_mm"] < 3, what


def test_a_turned_base_is_undone_and_half_a_pixel_would_show(tmp_path):
    written = write(tmp_path, "RollBall-v1", steps=1, obs_mode=SEGMENTED)
    errors = measure(*written)
    assert max(errors["table"]["worst_mm"], errors["objects"]["worst_mm"]) < 2
    assert measure(*written, pixel_shift=0.5)["table"]["worst_mm"] > 2


def test_own_cameras_draw_what_maniskill_drew_even_where_each_scene_is_built_anew(tmp_path):
    path, _ = write(tmp_path, "PegInsertionSide-v1", 2, 2, obs_mode="rgb+depth")
    stored, redrawn = (ManiSkillReader(path, ImportSettings(replay=x, size=(128, 128))) for x in (None, "own,wrist"))
    for name in ("traj_1", "traj_0"):
        theirs, ours = stored.read(name), redrawn.read(name)
        assert list(theirs.mounts.values()) == list(ours.mounts.values()) == ["static", "wrist"]
        for first, second in zip(theirs.cameras.values(), ours.cameras.values(), strict=True):
            assert_allclose(first.intrinsics, second.intrinsics, atol=1e-3)
            assert_allclose(first.base_from_camera, second.base_from_camera, atol=1e-4)
            assert (np.abs(first.depth - second.depth) < 0.0015).mean() > 0.99
            assert np.abs(first.rgb.astype(int) - second.rgb).mean() < 1


def to_a_pose(env, step):
    return np.array([0.55, 0.01 * step, 0.2, 3.0, 0.2, -0.3, -1], np.float32)


def to_some_joints(env, step):
    return np.array([0.02 * step, 0.2, 0.1, -1.9, 0.1, 2.3, 0.5, -1], np.float32)


@pytest.mark.parametrize(
    ("mode", "act", "spaces"),
    [
        ("pd_ee_delta_pos", None, ["ee_delta"]),
        ("pd_ee_delta_pose", None, ["ee_delta", "ee_absolute"]),
        ("pd_ee_target_delta_pos", None, ["ee_absolute"]),
        ("pd_ee_target_delta_pose", None, ["ee_delta"]),
        ("pd_ee_pose", to_a_pose, ["ee_absolute"]),
        ("pd_joint_delta_pos", None, ["joint_delta"]),
        ("pd_joint_target_delta_pos", None, ["joint_delta"]),
        ("pd_joint_pos", to_some_joints, ["joint_absolute", "ee_delta"]),
    ],
)
def test_converted_actions_take_the_hand_where_maniskill_took_it(mode, act, spaces, tmp_path):
    path, _ = write(tmp_path, "PushCube-v1", steps=6, control_mode=mode, act=act)
    with h5py.File(path) as file:
        joints = file["traj_0/env_states/articulations/panda"][-1, 13:22]
    for space in spaces:
        episode = ManiSkillReader(path, ImportSettings(replay="fixed", size=(8, 8), actions=space)).read("traj_0")
        env = blind(path, space)
        next(env.replay(0, 0, {}, [{}]))
        for action in episode.action:
            env.advance(action)
        error = np.linalg.solve(env.robot.base_from_ee(joints), env.base_from_ee)
        # From joints to poses, the spare joint takes another way, and the lagging hand with it.
        limit = 3e-3 if space[:2] != mode[3:5] else 1e-4
        assert np.linalg.norm(error[:3, 3]) < limit and Rotation.from_matrix(error[:3, :3]).magnitude() < 5 * limit
        assert np.linalg.norm(env.base_from_ee[:3, 3] - episode.base_from_ee[0, :3, 3]) > 0.015
        assert env.opening == pytest.approx(joints[7:].sum(), abs=1e-4)


@pytest.mark.parametrize("space", ["ee_delta", "ee_absolute", "joint_delta", "joint_absolute"])
def test_the_expert_succeeds_in_time_and_a_seed_gives_one_episode(space):
    env = blind("PushCube-v1", space)
    first = run_expert(env, 1)
    assert env.succeeded and env.steps <= env.step_limit == 50
    run_expert(env, 2)
    assert_array_equal(run_expert(env, 1)[keys.ACTION], first[keys.ACTION])


@pytest.mark.parametrize("task", ["PushCube-v1", "PickCube-v1", "StackCube-v1", "RollBall-v1", "PegInsertionSide-v1"])
def test_the_fixed_camera_sees_every_start(task):
    env = blind(task)
    env.reset(seed=0)
    assert env.cameras[0].sees(env.scene.starts(300), env.true_pose(0))


def test_a_name_sets_the_time_limit_and_bad_ones_are_refused():
    assert blind("PushCube-v1,steps=120").step_limit == 120
    for name, message in [("pushcube", "PushCube-v1"), ("PushT-v1", "panda_stick"), ("none.h5", "no none.json")]:
        with pytest.raises(AnyviewError, match=message):
            blind(name)
    with pytest.raises(AnyviewError, match="only base_camera"):
        make_env("maniskill:PushCube-v1", [SimCamera("hand_camera", "wrist")], SimSettings())
