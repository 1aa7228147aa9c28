import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from anyview import AnyviewError, Dataset
from anyview.episode import keys
from anyview.evaluation.simulators import World, simulators
from anyview.robots.panda import PANDA
from anyview.sim.catalogue import make_env, shared_env
from anyview.sim.demonstrate import demonstrate, run_expert
from anyview.sim.env import ArmEnv
from anyview.sim.hardware import cheap_camera, joint_offsets
from anyview.sim.lens import camera_rays, project_distorted
from anyview.sim.record import record
from anyview.sim.rig import SimCamera, parse_cameras
from anyview.sim.settings import SimSettings
from anyview.sim.video import VideoStream

RGB, DEPTH = keys.rgb("scene"), keys.depth("scene")
WEBCAM = SimCamera("scene", "wide", (48, 64), 45.0)


def test_rigs_fill_the_stated_ranges():
    cameras = [cheap_camera(WEBCAM, lab, rectified=False) for lab in range(300)]
    for values, (low, high) in [
        (np.degrees([joint_offsets(lab) for lab in range(300)]), (-5, 5)),
        ([np.degrees(2 * np.arctan(24 / x.intrinsics[1, 1])) for x in cameras], (45, 75)),
        ([x.distortion[0] for x in cameras], (-0.3, 0)),
    ]:
        assert low <= np.min(values) < low + 0.02 * (high - low) and high - 0.02 * (high - low) < np.max(values) <= high
    assert {x.latency for x in cameras} == {1, 2, 3}


@pytest.mark.parametrize("lab", range(12))
def test_each_pixels_ray_comes_back_to_it_through_opencvs_lens_model(lab):
    camera = cheap_camera(WEBCAM, lab, rectified=False)
    rays, grid = camera_rays(camera).reshape(-1, 3).astype(float), np.indices(camera.size)[::-1].reshape(2, -1).T
    theirs = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), camera.intrinsics, np.pad(camera.distortion, (0, 3)))[0]
    assert_allclose(theirs[:, 0], grid, atol=1e-3)
    assert_allclose(project_distorted(camera, 2 * rays)[:, :2] / 2, grid, atol=1e-3)


def test_readings_miss_the_true_joints_by_the_zeros_and_the_backlash():
    env, gaps = ArmEnv("can", (), hardware="cheap", lab=4), []
    observation, _ = env.reset(seed=0)
    while not env.finished:
        truth, reported = env.rig_truth, observation[keys.JOINT_POSITIONS]
        gaps.append(np.degrees(truth.joint_positions - reported - truth.joint_offsets))
        assert_allclose(observation[keys.EE_POSE], PANDA.base_from_ee(reported), atol=1e-5)
        assert_allclose(truth.base_from_ee, PANDA.base_from_ee(truth.joint_positions), atol=1e-9)
        observation, *_ = env.step(env.expert())
    assert np.linalg.norm(truth.base_from_ee[:3, 3] - PANDA.base_from_ee(reported)[:3, 3]) > 0.01
    assert [np.min(gaps), np.max(gaps)] == pytest.approx([-0.25, 0.25], abs=1e-3)


def test_a_motor_that_reverses_takes_up_the_backlash_before_its_link_moves():
    env = ArmEnv(cameras=(), hardware="cheap", actions="joint_delta")
    env.reset(seed=0)

    def turn(degrees):
        before = env.rig_truth.joint_positions[0]
        for step in [degrees] + [0] * 12:
            env.advance(np.radians([step, 0, 0, 0, 0, 0, 0, -1]))
        return np.degrees(env.rig_truth.joint_positions[0] - before)

    turn(2)
    assert [turn(1), turn(-0.4), turn(-1)] == pytest.approx([1, 0, -0.9], abs=0.01)


@pytest.mark.parametrize(
    ("task", "actions"), [("lift", "joint_absolute"), ("can", "ee_delta"), ("push", "ee_absolute")]
)
def test_the_expert_copes_with_a_cheap_arm(task, actions):
    env, successes = ArmEnv(task, (), hardware="cheap", actions=actions), 0
    for lab in range(5):
        run_expert(env, lab, lab)
        successes += env.succeeded
    assert successes >= 4


@pytest.mark.parametrize("latency", [1, 2, 3])
def test_pictures_show_the_scene_as_it_was_so_many_frames_before(latency):
    cameras = parse_cameras("fixed,wrist", (16, 16))
    lab = next(
        x
        for x in range(99)
        if {cheap_camera(replace(c, field_of_view=45), x, True).latency for c in cameras} == {latency}
    )
    env = ArmEnv(cameras=cameras, hardware="cheap", lab=lab)
    observation, given, present = env.reset(seed=0)[0], [], []
    for _ in range(8):
        given.append([observation[keys.depth(x.name)] for x in cameras])
        present.append([env._draw(i, env.true_pose(i))[1] for i in range(2)])
        observation, *_ = env.step(env.expert())
    assert not np.allclose(given, present, atol=0.01)
    assert_allclose(given, present[:1] * latency + present[:-latency], atol=1e-6)
    assert env.rig_truth.cameras["scene"].latency == latency


@pytest.mark.parametrize("webcam", [False, True])
def test_the_cube_is_where_the_true_lens_puts_it(webcam):
    lab = next(x for x in range(99) if cheap_camera(WEBCAM, x, False).distortion[0] < -0.27)
    env = ArmEnv(cameras=parse_cameras("fixed", (120, 160)), hardware="cheap", lab=lab, webcam=webcam)
    for seed in range(4):
        observation, truth = env.reset(seed=seed)[0], env.rig_truth.cameras["scene"]
        to_camera, rgb = np.linalg.inv(truth.base_from_camera), observation[RGB].astype(int)
        turn, cube = Rotation.from_matrix(to_camera[:3, :3]).as_rotvec(), env.data.body("cube").xpos[None]
        pixel = cv2.projectPoints(cube, turn, to_camera[:3, 3], truth.intrinsics, truth.distortion)[0].ravel()
        assert_allclose(np.argwhere(rgb[..., 0] > rgb[..., 1] + 80).mean(0)[::-1], pixel, atol=0.7)
    assert truth.distortion.any() == webcam
    assert webcam or np.allclose(observation[keys.intrinsics("scene")], truth.intrinsics)


def test_colour_is_noisy_and_compressed_but_stays_itself():
    stream, picture = VideoStream((64, 64), 20, np.random.default_rng(0)), np.full((64, 64, 3), 60, np.uint8)
    picture[:, 32:] = 200, 120, 40
    frames = np.array([stream(picture) for _ in range(12)], float)
    assert 0.2 < frames.std(0).mean() < 4 and np.abs(frames.mean(0) - picture).mean() < 3
    assert len(stream.close()) < frames.size / 10


def test_a_process_ends_cleanly_in_the_middle_of_a_video():
    lines = """if True:
        import numpy as np
        from anyview.sim.video import VideoStream
        cycle = [VideoStream((16, 16), 20, np.random.default_rng(0))]
        cycle.append(cycle)
        cycle[0](np.zeros((16, 16, 3), np.uint8))"""
    subprocess.run([sys.executable, "-c", lines], check=True)


SETTINGS = SimSettings(cameras="wide", episodes=2, labs=1, lab=7, webcam=True, hardware="cheap")


@pytest.fixture(scope="module")
def webcam_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("webcam")
    record("lift", root, replace(SETTINGS, episodes=1), size=(24, 32), workers=1)
    record("lift", root, SETTINGS, size=(24, 32), workers=1, resume=True)
    return root


def test_a_webcam_dataset_has_the_video_that_the_camera_gave_and_no_calibration(webcam_dataset):
    from lerobot.datasets import LeRobotDataset

    given = demonstrate(make_env("lift", parse_cameras("wide", (24, 32)), SETTINGS), 0, 1, 7).columns()
    stock, ours = LeRobotDataset("tests/webcam", webcam_dataset, video_backend="pyav"), Dataset(webcam_dataset)
    assert_array_equal(ours.episode(1).columns()[RGB], given[RGB])
    assert_allclose(255 * stock[len(stock) - 1][RGB].permute(1, 2, 0), given[RGB][-1], atol=0.01)
    observed = {key for key in stock.features if key.startswith("observation")}
    assert observed == {RGB, keys.STATE, keys.JOINT_POSITIONS, keys.EE_POSE}
    assert (stock.meta.robot_type, stock.meta.video_keys) == ("panda", [RGB])
    assert ours.notes.robot == PANDA and ours.notes.source.keys() <= {"task", "size", *vars(SETTINGS)}


def test_recording_and_evaluation_share_a_labs_rig():
    def rig(env):
        truth = env.rig_truth
        return np.concatenate([truth.joint_offsets, *map(np.ravel, vars(truth.cameras["scene"]).values())])

    cameras, recorded = parse_cameras("wide", (12, 16)), []
    for lab in (7, 8):
        demonstrate(env := make_env("lift", cameras, replace(SETTINGS, lab=lab)), 0, 0, lab)
        recorded.append(rig(env))
    settings = replace(SETTINGS, labs=2, seed=5)
    with simulators(World("lift", cameras, settings), 1) as sims:
        sims.reset({0: 0, 1: 1})
        assert_array_equal([rig(shared_env("lift", cameras, settings, slot)) for slot in (0, 1)], recorded)
    assert (recorded[0][:7] != recorded[1][:7]).all()


def test_what_cannot_be_honoured_is_refused_before_anything_is_written(tmp_path):
    for task, options, size, words in [
        ("robosuite:Lift", {"world": "cluttered"}, (16, 16), "built-in tasks"),
        ("maniskill:PickCube-v1", {"hardware": "cheap"}, (16, 16), "built-in tasks"),
        ("lift", {"hardware": "cheap"}, (15, 16), "even height"),
        ("lift", {"world": "messy"}, (16, 16), "cluttered"),
    ]:
        with pytest.raises(AnyviewError, match=words):
            record(task, tmp_path / "data", SimSettings(**options), size=size)
    assert not (tmp_path / "data").exists()
