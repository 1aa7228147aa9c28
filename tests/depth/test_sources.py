"""Estimated depth, against the simulator's own."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

from anyview import AnyviewError
from anyview.calibration.recovery.rig import posed_image
from anyview.depth.grasps import find_grasps
from anyview.depth.monocular import MonocularDepth
from anyview.depth.plane import PlaneDepth
from anyview.depth.registry import estimate_millimetres, make_source
from anyview.depth.stereo import StereoDepth
from anyview.depth.survey import Evidence, survey
from anyview.depth.workspace import Grip, KnownObject, Workspace
from anyview.episode import keys
from anyview.geometry.placement import rigid
from anyview.robots.model import Link, Pose
from anyview.robots.panda import PANDA
from anyview.sim.demonstrate import run_expert
from anyview.sim.env import ArmEnv
from anyview.sim.rig import SimCamera
from anyview.sim.tasks.task import put

TABLE = Workspace(0.0, (0.53, 0.0), 0.8)
PLANE = PlaneDepth(PANDA, TABLE)


def image_in(observation, camera="scene"):
    return posed_image(observation, camera, observation[keys.JOINT_POSITIONS])


def points(image, depth):
    return np.moveaxis(image.position[:, None, None] + image.rays * depth, 0, -1)


def is_red(image):
    return image.rgb[..., 0] > 2.0 * image.rgb[..., 1]


def misplacement(observation, depth, camera="scene"):
    """Metres between the middles of the red object's true and estimated points."""
    image = image_in(observation, camera)
    errors = points(image, depth) - points(image, observation[keys.depth(camera)])
    return np.linalg.norm(errors[is_red(image)].mean(0))


def estimate(source, observation):
    return source({"scene": image_in(observation)})["scene"]


@pytest.fixture(scope="module")
def scenes():
    env = ArmEnv("can", "wide")
    return [env.reset(seed=seed)[0] for seed in range(12)]


def test_the_arm_and_the_table_have_their_true_depth(scenes):
    for scene in scenes:
        image, true, depth = image_in(scene), scene[keys.depth("scene")], estimate(PLANE, scene)
        grey = np.ptp(image.rgb, axis=2) < 10  # Neither a can nor the floor.
        seen = grey & (depth > 0) & (points(image, true)[..., 2] > -1e-4)
        assert seen.mean() > 0.2 and np.quantile(np.abs(depth - true)[seen], 0.98) < 0.003


def test_a_tall_object_stands_where_it_is_from_any_side(scenes):
    upright = [misplacement(x, estimate(PLANE, x)) for x in scenes]
    flat = [misplacement(x, PLANE.split(image_in(x)).plane) for x in scenes]
    assert np.median(upright) < 0.01 < 0.04 < np.median(flat)


def test_a_pattern_and_a_shadow_stay_on_the_table(scenes):
    for scene in scenes[:6]:
        image = image_in(scene)
        x, y, z = np.moveaxis(points(image, scene[keys.depth("scene")]), -1, 0)
        table, squares = np.abs(z) < 1e-4, (x // 0.06 + y // 0.06).astype(int) % 2
        light = np.where(np.hypot(x - 0.5, y) < 0.08, 0.55, 1.0)[..., None]
        painted = np.where(table[..., None], np.array([[200, 190, 60], [40, 60, 160]])[squares] * light, image.rgb)
        depth = PLANE({"scene": replace(image, rgb=painted.astype(np.uint8))})["scene"]
        assert np.abs(points(image, depth)[table & (depth > 0), 2]).max() < 0.001
        assert misplacement(scene, depth) < 0.02


def test_a_known_object_stands_right_with_its_foot_out_of_the_picture():
    scene = ArmEnv("can", [SimCamera("scene", "fixed", (160, 160))]).reset(seed=3)[0]
    rows = np.flatnonzero(is_red(image_in(scene)).any(1))
    cut = scene | {key("scene"): scene[key("scene")][: rows[len(rows) // 2]] for key in (keys.rgb, keys.depth)}
    knowing = PlaneDepth(PANDA, replace(TABLE, objects=(KnownObject((0.75, 0.13), 0.05, 0.08),)))
    assert misplacement(cut, estimate(knowing, cut)) < 0.015 < 0.04 < misplacement(cut, estimate(PLANE, cut))


@pytest.fixture(scope="module")
def demonstrations():
    env = ArmEnv("can", [SimCamera("scene", "fixed", (96, 96))])
    episodes = [run_expert(env, seed) for seed in range(7)]
    bounds = np.cumsum([0, *(len(x[keys.ACTION]) for x in episodes)])
    columns = {key: np.concatenate([x[key] for x in episodes]) for key in episodes[0]}
    return columns, list(map(slice, bounds, bounds[1:]))


def test_the_fingers_joints_tell_when_the_hand_is_closed(demonstrations):
    columns, _ = demonstrations
    grasps = find_grasps(PANDA, columns[keys.JOINT_POSITIONS])
    assert (grasps.closed == (columns[keys.ACTION][:, -1] > 0)).mean() > 0.9
    assert find_grasps(PANDA, columns[keys.JOINT_POSITIONS][~grasps.closed][:5]) is None


def test_what_the_hand_holds_goes_with_it(demonstrations):
    columns, episodes = demonstrations
    holding = PlaneDepth(PANDA, replace(TABLE, grips=(Grip(7, 0.02, 0.03),)))
    closed = find_grasps(PANDA, columns[keys.JOINT_POSITIONS]).closed
    rows = [x.start + (columns[keys.EE_POSE][x, 2, 3] * closed[x]).argmax() for x in episodes]
    carried = [{key: x[row] for key, x in columns.items()} for row in rows]
    assert np.median([misplacement(x, estimate(holding, x)) for x in carried]) < 0.02
    assert np.median([misplacement(x, estimate(PLANE, x)) for x in carried]) > 0.05


@pytest.mark.parametrize(("height", "evidence"), [(0.0, Evidence.BASE_AND_GRASPS), (-0.03, Evidence.GRASPS)])
def test_the_survey_finds_the_table_and_the_cans(demonstrations, height, evidence):
    """The base's frame is moved, so the table is no longer in its plane, though the hand still comes close to that."""
    columns, episodes = demonstrations
    base = replace(PANDA.links[0], parent="mount", pose=Pose((0, 0, height)))
    robot = replace(PANDA, links=(Link("mount", None), base, *PANDA.links[1:]))

    def images(row):
        image = image_in({key: x[row] for key, x in columns.items()})
        return [replace(image, base_from_camera=rigid(None, (0, 0, height)) @ image.base_from_camera)]

    found = survey(robot, columns[keys.JOINT_POSITIONS], episodes, images)
    assert found.evidence is evidence and found.workspace.height == pytest.approx(height, abs=0.006)
    sizes = [(x.width, x.height) for x in found.workspace.objects]
    np.testing.assert_allclose(sizes, [(0.05, 0.08)] * 2, atol=0.01)


def test_a_second_camera_finds_an_object_that_is_off_the_table():
    env = ArmEnv("lift", [SimCamera("scene", "fixed", (128, 128)), SimCamera("other", "side", (128, 128))])
    alone, together = [], []
    for seed in range(5):
        env.reset(seed=seed)
        put(env.data, "cube", env.landmarks()[0] + np.array([0, 0, 0.06]))
        mujoco.mj_kinematics(env.model, env.data)
        scene = env.observe()
        depth = StereoDepth(PLANE)({name: image_in(scene, name) for name in ("scene", "other")})
        together.append(misplacement(scene, depth["scene"]))
        alone.append(misplacement(scene, estimate(PLANE, scene)))
    assert np.median(together) < 0.01 < 0.06 < np.median(alone)


@pytest.mark.parametrize("disguise", [lambda z: 7 / z - 2, lambda z: 0.3 * z + 1], ids=["inverse", "depth"])
def test_a_monocular_prediction_is_brought_to_metres(scenes, disguise):
    """The stand-in for a model is the true depth, under an unknown scale and shift."""
    true = scenes[0][keys.depth("scene")]
    depth = estimate(MonocularDepth(PLANE, lambda rgb: disguise(true)), scenes[0])
    assert np.quantile(np.abs(depth - true)[true < 2], 0.98) < 0.005


def test_a_prediction_that_fits_at_no_scale_leaves_the_arm_alone(scenes):
    image, noise = image_in(scenes[0]), np.random.default_rng(0).random((96, 96))
    depth, fitted = MonocularDepth(PLANE, lambda rgb: noise).fit(image)
    assert not fitted and np.array_equal(depth, PLANE.split(image).arm)


def test_a_transformers_folder_loads_and_runs(scenes, tmp_path):
    """Its weights are random, so only the plumbing is tested."""
    from transformers import DPTConfig, DPTForDepthEstimation, DPTImageProcessor

    widths = {"hidden_size": 8, "intermediate_size": 8, "fusion_hidden_size": 8, "neck_hidden_sizes": [4] * 4}
    config = DPTConfig(
        image_size=32, num_hidden_layers=4, num_attention_heads=1, backbone_out_indices=[0, 1, 2, 3], **widths
    )
    DPTForDepthEstimation(config).save_pretrained(tmp_path)
    DPTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    depth, arm = estimate(make_source(str(tmp_path), PLANE), scenes[0]), PLANE.split(image_in(scenes[0])).arm
    assert np.array_equal(depth[arm > 0], arm[arm > 0])
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(AnyviewError, match="does not load as a depth-estimation model"):
        make_source(str(tmp_path), PLANE)


def test_a_large_picture_gets_depth_of_its_own_size():
    scene = ArmEnv("can", [SimCamera("scene", "fixed", (301, 400))]).reset(seed=1)[0]
    depth = estimate_millimetres(PLANE, {"scene": image_in(scene)})["scene"] / 1000
    assert np.median(np.abs(depth - scene[keys.depth("scene")])[depth > 0]) < 0.003


def test_a_camera_under_the_table_or_straight_above_it_gives_finite_depth(scenes):
    for position in [(0.5, 0, -0.3), (0.5, 0, 0.9)]:
        image = replace(image_in(scenes[0]), base_from_camera=rigid(np.diag([1.0, -1, -1]), position))
        with np.errstate(all="raise"):
            depth = StereoDepth(PLANE)({"a": image, "b": image})["a"]
        assert np.isfinite(depth).all() and depth.min() >= 0 and depth.any() == (position[2] > 0)
