"""Most of these draw the plain world's arm in place of Menagerie's, so that MuJoCo's ray casting can judge them."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from anyview.episode import keys
from anyview.importers.source import Source
from anyview.robots import catalogue
from anyview.robots.panda import PANDA
from anyview.sim.cluttered import world
from anyview.sim.cluttered.layout import draw_layout
from anyview.sim.demonstrate import run_expert
from anyview.sim.env import ArmEnv
from anyview.sim.lens import camera_rays, unfolded
from anyview.sim.record import record
from anyview.sim.rig import parse_cameras
from anyview.sim.rough_model import misshapen
from anyview.sim.settings import SimSettings

RGB, DEPTH = keys.rgb("scene"), keys.depth("scene")


@pytest.fixture
def primitive_arm(monkeypatch):
    monkeypatch.setattr(catalogue, "load_robot", lambda name: PANDA)


@pytest.fixture
def exact_shapes(monkeypatch, primitive_arm):
    monkeypatch.setattr(world, "misshapen", lambda vertices, rng: np.eye(4))


def cast(env, start, directions):
    """Each ray's multiple and geom, by MuJoCo."""
    groups, geom, hits = np.array([1, 1, 1, 0, 1, 1], np.uint8), np.empty(1, np.int32), []
    for point, direction in zip(*np.broadcast_arrays(start, directions), strict=True):
        hits.append((mujoco.mj_ray(env.model, env.data, point.copy(), direction.copy(), groups, 1, -1, geom), geom[0]))
    return map(np.array, zip(*hits, strict=True))


def seen(env, camera):
    """Each pixel's depth and geom, by MuJoCo."""
    pose = env.true_pose(0)
    hits = cast(env, pose[:3, 3], camera_rays(camera).reshape(-1, 3) @ pose[:3, :3].T)
    return (x.reshape(camera.size) for x in hits)


@pytest.mark.parametrize(("cameras", "k1"), [("fixed", 0), ("side", -0.3), ("wrist", -0.1)])
def test_the_arm_and_the_cube_are_drawn_where_ray_casting_finds_them(exact_shapes, cameras, k1):
    env = ArmEnv(cameras=parse_cameras(cameras, (48, 64)), world="cluttered")
    env.reset(seed=1)
    for _ in range(15):
        env.advance(env.expert())
    camera = replace(env.cameras[0], distortion=unfolded(env.cameras[0], k1))
    (depth, geom), (_, drawn) = seen(env, camera), env.cluttered.draw(env.data, camera, env.true_pose(0))
    errors = np.abs(drawn - depth)[geom > env.model.geom("floor").id]
    assert len(errors) > 100 and np.median(errors) < 3e-4 and np.quantile(errors, 0.95) < 2e-3


def test_colour_lies_on_the_same_pixels_as_the_rays(exact_shapes):
    env = ArmEnv(cameras=parse_cameras("fixed", (96, 128)), world="cluttered", hardware="cheap", webcam=True, lab=104)
    env.reset(seed=0)
    rgb, (_, geom) = env.render().astype(int), seen(env, env.cameras[0])
    red, cube = rgb[..., 0] > 3 * rgb[..., 1:].max(-1), geom == env.model.geom("cube").id
    assert_allclose(np.argwhere(red).mean(0), np.argwhere(cube).mean(0), atol=0.4)


def test_the_arms_shadow_falls_where_it_hides_the_lamp(exact_shapes):
    env = ArmEnv(cameras=parse_cameras("fixed", (60, 80)), world="cluttered")
    before, pose = env.reset(seed=2)[0], env.true_pose(0)
    points = pose[:3, 3] + before[DEPTH][..., None] * camera_rays(env.cameras[0]) @ pose[:3, :3].T

    def shaded():
        lengths, _ = cast(env, points.reshape(-1, 3) + np.array([0, 0, 1e-3]), env.cluttered.layout.light.towards)
        return lengths.reshape(60, 80) > 0

    shaded_before = shaded()
    env.data.qpos[0] += 2.5  # Swing the arm out of the way.
    mujoco.mj_kinematics(env.model, env.data)
    after = env.observe()
    lit_table = (np.abs(points[..., 2]) < 1e-4) & (after[DEPTH] == before[DEPTH]) & ~shaded()
    gain = after[RGB].sum(-1) / before[RGB].sum(-1).clip(min=1)
    freed, untouched = gain[lit_table & shaded_before], gain[lit_table & ~shaded_before]
    assert len(freed) > 50 and (freed > 1.15).mean() > 0.85 and (untouched == 1).mean() > 0.95


def test_each_episode_has_its_own_table_objects_and_light():
    env, counts, sizes, layouts = ArmEnv("can", ()), set(), [], []
    for seed in range(25):
        env.reset(seed=seed)
        rng, lab = np.random.default_rng(seed), np.random.default_rng(0)
        layout = draw_layout(env.task, env.landmarks(), env.arm.base_from_ee[:3, 3], np.eye(3)[:2], rng, lab, False)
        counts.add(len(layout.objects))
        for solid, pose in layout.objects:
            sizes.append(np.ptp(solid.vertices, axis=0).max())
            assert pose[2, 3] + solid.vertices[:, 2].min() == pytest.approx(0, abs=1e-6)
            assert np.linalg.norm(env.landmarks()[:, :2] - pose[:2, 3], axis=1).min() > 0.05
        assert layout.textures[0][:, :512].mean(-1).std() > 15
        layouts.append(layout)
    assert counts == {3, 4, 5} and 0.02 <= min(sizes) < 0.03 and 0.14 < max(sizes) <= 0.15
    for part in (lambda x: x.textures[0], lambda x: x.light.towards, lambda x: x.light.direct):
        assert len({part(x).tobytes() for x in layouts}) == len(layouts)
    assert len({x.room[-1][1].tobytes() for x in layouts}) == 1  # A lab keeps its furniture.


def test_clutter_changes_the_pictures_alone(primitive_arm):
    plain, cluttered = (ArmEnv("push", parse_cameras("wide", (12, 16)), world=x) for x in ("plain", "cluttered"))
    expected, found, again = run_expert(plain, 3), run_expert(cluttered, 3), run_expert(cluttered, 3)
    for key, values in expected.items():
        assert np.array_equal(found[key], values) == (key not in (RGB, DEPTH)), key
        assert_array_equal(found[key], again[key])


def test_the_drawn_arm_is_up_to_three_millimetres_from_the_model_that_calibration_gets(primitive_arm):
    vertices = np.random.default_rng(0).normal(size=(200, 3)) * (0.01, 0.05, 0.2) + 0.1
    matrix = misshapen(vertices, np.random.default_rng(1))
    assert np.linalg.norm(vertices @ matrix[:3, :3].T + matrix[:3, 3] - vertices, axis=1).max() == pytest.approx(0.003)

    env = ArmEnv(cameras=parse_cameras("fixed", (48, 64)), world="cluttered")
    drawn, (depth, geom) = env.reset(seed=0)[0][DEPTH], seen(env, env.cameras[0])
    arm = (geom > env.model.geom("floor").id) & (geom != env.model.geom("cube").id)
    assert env.rough_robot is PANDA and 5e-4 < np.median(np.abs(drawn - depth)[arm]) < 3e-3


def test_a_cluttered_webcam_dataset_names_the_catalogues_panda_and_agrees_with_it(tmp_path, menagerie):
    settings = SimSettings(episodes=1, webcam=True, world="cluttered", hardware="cheap")
    record("lift", tmp_path, settings, size=(24, 32), workers=1)
    source = Source(tmp_path)
    assert not any(link.shapes for link in source.dataset.notes.robot.links)
    assert source.robot.links == catalogue.load_robot("panda").links
    hands = source.robot.base_from_ee(source.columns[keys.JOINT_POSITIONS])
    assert_allclose(hands, source.columns[keys.EE_POSE], atol=1e-5)
