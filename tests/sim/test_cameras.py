import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from support import seeds, view_in

from anyview import AnyviewError
from anyview.episode import keys
from anyview.sim.depth_noise import add_depth_noise
from anyview.sim.env import ArmEnv, episode_seed
from anyview.sim.rig import parse_cameras


def tiny(cameras, **options):
    return ArmEnv(cameras=parse_cameras(cameras, (8, 8)), **options)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_it_is_a_gymnasium_environment_that_times_out():
    env = gymnasium.make(
        "anyview.sim.env:anyview/Lift-v0", cameras=parse_cameras("front,wrist", (16, 16)), depth_noise=True
    )
    check_env(env.unwrapped)
    env.reset(seed=0)
    ends = [env.step(np.zeros(7, np.float32))[2:4] for _ in range(150)]
    assert ends == [(False, False)] * 149 + [(False, True)]


@pytest.mark.parametrize("seed", range(3))
def test_each_camera_sees_a_flat_table_and_the_cube_where_it_is(seed):
    env = ArmEnv(cameras=parse_cameras("wide,side,wrist", (72, 96)))
    env.reset(seed=seed)
    for _ in range(12):
        observation, *_ = env.step(env.task.expert(env.data, env.arm))
    cube, half = env.data.body("cube"), env.model.geom("cube").size[0]
    cube_pixels = 0
    for camera in env.cameras:
        points = view_in(observation, camera.name).pointmap()[0][0].movedim(0, -1).numpy()
        rgb = observation[keys.rgb(camera.name)].astype(int)
        table = (rgb == 233).all(-1)
        assert table.any() and np.abs(points[table][:, 2]).max() < 1e-5
        local = (points[rgb[..., 0] > 3 * rgb[..., 1]] - cube.xpos) @ cube.xmat.reshape(3, 3)
        assert_allclose(np.abs(local).max(1), half, atol=1e-5)
        cube_pixels += len(local)
    assert cube_pixels > 20


@pytest.mark.parametrize("seed", range(6))
def test_the_picture_is_that_of_casting_each_ray_alone(seed):
    env = ArmEnv(cameras=parse_cameras("wide,side,wrist", (48, 48)))
    env.reset(seed=seed)
    for _ in range(6 * seed + 1):
        observation, *_ = env.step(env.task.expert(env.data, env.arm))
    groups, geom = np.array([1, 1, 1, 0, 1, 1], np.uint8), np.empty(1, np.int32)
    for i, camera in enumerate(env.cameras):
        pose = env.true_pose(i)
        rays = [pose[:3, :3] @ np.linalg.solve(camera.intrinsics, [u, v, 1]) for v, u in np.ndindex(48, 48)]
        depth = np.array([mujoco.mj_ray(env.model, env.data, pose[:3, 3].copy(), x, groups, 1, -1, geom) for x in rays])
        assert_allclose(
            observation[keys.depth(camera.name)].ravel(), np.where(depth < 6.5, depth.clip(0), 0), atol=1e-5
        )


@pytest.mark.parametrize(
    ("name", "azimuths", "elevations", "distances"),
    [
        ("fixed", (20, 20), (45, 45), (0.9, 0.9)),
        ("front", (0, 60), (30, 60), (0.7, 1.2)),
        ("wide", (0, 90), (30, 60), (0.7, 1.2)),
        ("side", (75, 120), (30, 60), (0.7, 1.2)),
    ],
)
def test_camera_sets_fill_their_ranges_and_see_the_cube(name, azimuths, elevations, distances):
    env, offsets = tiny(name), []
    for seed in range(300):
        observation, _ = env.reset(seed=seed)
        offsets.append(env.true_pose(0)[:3, 3] - env.task.centre)
        x, y, z, _ = np.linalg.solve(observation[keys.extrinsics("scene")], np.append(env.data.body("cube").xpos, 1))
        assert max(abs(x), abs(y)) < z * np.tan(np.radians(45 / 2))
    x, y, z = np.transpose(offsets)
    found = (
        np.degrees(np.abs(np.arctan2(y, x))),
        np.degrees(np.arctan2(z, np.hypot(x, y))),
        np.linalg.norm(offsets, axis=1),
    )
    for values, (low, high) in zip(found, (azimuths, elevations, distances), strict=True):
        assert low - 1e-6 <= values.min() <= low + 0.05 * (high - low) + 1e-6
        assert high + 1e-6 >= values.max() >= high - 0.05 * (high - low) - 1e-6
    assert name == "fixed" or 0.4 < (y > 0).mean() < 0.6


def test_one_seed_is_one_scene_for_every_camera_set_and_splits_never_meet():
    states = []
    for env in (tiny("fixed"), tiny("side,wrist", miscalibration="episode:5,3")):
        env.reset(seed=7)
        states.append(np.concatenate([env.data.qpos, env.data.mocap_pos.ravel()]))
    assert_array_equal(*states)
    grid = [(s, e) for s in (0, 1, 2**32 - 1) for e in (0, 1, 10**7)]
    assert len({episode_seed(split, *x) for split in ("train", "test") for x in grid}) == 2 * len(grid)


def error_of(env, seed, camera=0):
    observation, _ = env.reset(seed=seed)
    reported, true = observation[keys.extrinsics(env.cameras[camera].name)], env.true_pose(camera)
    turn = Rotation.from_matrix(reported[:3, :3] @ true[:3, :3].T).as_rotvec(degrees=True)
    return np.stack([turn, 100 * (reported[:3, 3] - true[:3, 3])])


@pytest.mark.parametrize("scope", ["lab", "episode"])
def test_miscalibration_is_exact_and_leaves_the_picture_alone(scope):
    env = tiny("front,wrist", miscalibration=f"{scope}:10,5")
    for camera in (0, 1):
        assert_allclose(np.linalg.norm(error_of(env, 0, camera), axis=1), [10, 5], atol=1e-3)
    assert np.allclose(error_of(env, 1), error_of(env, 2), atol=1e-3) == (scope == "lab")
    assert_array_equal(env.reset(seed=3)[0][keys.depth("scene")], tiny("front").reset(seed=3)[0][keys.depth("scene")])


def test_a_labs_error_depends_on_the_lab_alone():
    errors = [
        error_of(tiny(x, miscalibration="lab:10,5", lab=n), n) for x, n in [("fixed", 1), ("side", 1), ("side", 2)]
    ]
    assert np.allclose(errors[0], errors[1], atol=1e-3) and not np.allclose(errors[1], errors[2], atol=0.1)


@pytest.mark.parametrize("text", ["10,5", "lab:10", "lab:-1,5", "lab:nan,5", "week:1,1", "lab:200,5"])
def test_an_unreadable_miscalibration_is_refused(text):
    with pytest.raises(AnyviewError, match="miscalibration"):
        tiny("fixed", miscalibration=text)


@given(seeds)
def test_depth_noise_has_the_stated_size_holes_and_flying_pixels(seed):
    depth = np.where(np.arange(200) < 100, 1.0, 2.0) * np.ones((400, 1), np.float32)
    noisy = add_depth_noise(depth, np.random.default_rng(seed))
    error = np.where(noisy > 0, noisy - depth, np.nan)
    assert (noisy == 0).mean() == pytest.approx(0.05, abs=0.002)
    assert (noisy[1:] == 0)[noisy[:-1] == 0].mean() > 0.5
    assert [np.nanstd(error[:, :98]), np.nanstd(error[:, 102:])] == pytest.approx([0.003, 0.012], rel=0.1)
    assert np.nanmean(error[3:, 102:] * error[:-3, 102:]) / 0.012**2 == pytest.approx(1 / np.e, abs=0.1)
    edge = noisy[:, 99:101][noisy[:, 99:101] > 0]
    assert ((edge > 1.015) & (edge < 1.95)).mean() == pytest.approx(0.3 * 0.935, abs=0.06)
    assert_allclose(noisy * 1000, np.rint(noisy * 1000), atol=1e-3)
