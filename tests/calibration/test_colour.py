"""Calibration from colour alone, against the simulator's truth and on real recordings."""

from dataclasses import replace
from pathlib import Path

import colour_stills
import numpy as np
import pytest
import so101_rigs
from colour_rigs import fingertip_error
from hypothesis import given
from numpy.testing import assert_allclose
from support import rewrite, seeds, shared_file
from webcam_rigs import _truth

import anyview
from anyview import AnyviewError, Dataset, DatasetWriter, Episode, SimSettings, SourceSettings
from anyview.calibration.calibrate import calibrate_source
from anyview.calibration.methods.colour.camera import CameraParameters, Term
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.importers.source import Source
from anyview.robots.joint_map import Hypothesis, JointMap
from anyview.robots.panda import PANDA
from anyview.sim.demonstrate import demonstrate
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras

SIZE, RGB = (240, 320), keys.rgb("scene")
RIG = SimSettings(cameras="front,wrist", episodes=4, seed=7, lab=7, labs=1, webcam=True, hardware="cheap")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """A cheap rig's dataset, with nothing to say which camera is on the wrist, and its truth."""
    root = tmp_path_factory.mktemp("rig") / "data"
    anyview.record("can", root, RIG, size=SIZE, workers=1)
    notes = root / "meta/anyview.json"
    notes.write_text(notes.read_text().replace(': "wrist"', ': "static"'))
    return root, _truth(root, "can", RIG, SIZE)


def random_camera(rng):
    return CameraParameters(
        np.eye(4), rng.normal([-0.3, 0, 0, 0, -0.1, 0, 0, 0], [0.2, 0.05, 0.01, 0.01, 0.05, 0.01, 0, 0])
    )


@given(seeds)
def test_the_fitted_camera_projects_as_its_opencv_lens_does_and_its_rays_come_back(seed):
    camera = random_camera(rng := np.random.default_rng(seed))
    points = rng.uniform((-0.3, -0.3, 0.8), (0.3, 0.3, 1.5), (20, 3))
    pixels = camera.project(points, SIZE)[:, :2] / points[:, 2:]
    assert_allclose(pixels, camera.lens(SIZE).project(points[:, :2] / points[:, 2:]), atol=1e-3)
    assert_allclose(camera.rays(pixels, SIZE) * points[:, 2:], points, atol=1e-4)


@given(seeds)
def test_the_cameras_derivatives_are_its_finite_differences(seed):
    camera, step = random_camera(rng := np.random.default_rng(seed)), 1e-6
    points, along = rng.uniform((-0.3, -0.3, 0.8), (0.3, 0.3, 1.5), (5, 3)), np.tile([0.6, 0.8], (5, 1))

    def moved(by_point, by_term):
        shifted = replace(camera, terms=camera.terms + step * by_term).project(points + step * by_point, SIZE)
        return (shifted[:, :2] / shifted[:, 2:] * along).sum(1) / step

    changes = [moved(x[:3], x[3:]) - moved(0, 0) for x in np.eye(3 + len(Term))]
    assert_allclose(np.hstack(camera.derivatives(points, along, SIZE)), np.transpose(changes), atol=0.01)


def test_pose_lens_latency_zeros_and_mount_come_from_the_pictures_alone(rig):
    source, truth = Source(rig[0]), rig[1]
    assert set(source.mounts.values()) == {"static"} and keys.intrinsics("scene") not in source.columns
    found = calibrate_source(source, workers=1)
    (group,) = found.cameras["scene"].groups
    assert found.mounts == {"scene": "static", "wrist": "wrist"} and group.estimate.trusted
    assert fingertip_error(source, found, truth, truth.fingertips) < min(20, 2000 * group.estimate.uncertainty[0])
    assert group.estimate.lens.intrinsics[0, 0] == pytest.approx(truth.K[0, 0], rel=0.02)
    assert found.cameras["scene"].latency.value == pytest.approx(truth.latency, abs=0.2)
    assert_allclose(found.joint_offsets.values[1:7], truth.joint_offsets[1:7], atol=np.radians(1.2))
    assert np.isnan(found.joint_offsets.std[0]) and ("link1's zero", "scene's azimuth") in found.inseparable


def test_the_pictures_choose_between_two_readings_of_the_joints(rig):
    source = Source(rig[0])
    source.columns[keys.STATE] = np.degrees(source.columns[keys.JOINT_POSITIONS])
    right = JointMap(tuple(range(9)), (np.pi / 180,) * 9, (0.0,) * 9, "degrees")
    wrong = replace(right.corrected(gains=[1.8, *[1] * 8]), unit="±100")
    source.hypotheses = [Hypothesis(source.robot, x) for x in (wrong, right)]
    assert calibrate_source(source, ["scene"], workers=1).joint_map.unit == "degrees"


def test_a_knock_in_mid_episode_is_cut_and_both_poses_are_found(tmp_path):
    """The simulator goes on reporting the first pose, which `check` must then refute."""
    env = ArmEnv("can", parse_cameras("fixed", SIZE), bump="8,5", no_depth=True)
    with DatasetWriter(tmp_path / "data", 20, robot=PANDA) as writer:
        writer.add(episode := demonstrate(env, 0, 0))
    frames = episode.cameras["scene"].rgb.astype(int)
    knock = int(np.abs(np.diff(frames, axis=0)).mean((1, 2, 3)).argmax()) + 1
    result = anyview.check(tmp_path / "data", workers=1)
    before, after = result["calibration"]["cameras"]
    assert (before["spans"], after["spans"]) == ([[0, 0, knock]], [[0, knock, len(frames)]])
    true, hand = env.rig_truth.cameras["scene"].base_from_camera, episode.base_from_ee[-1, :3, 3]
    assert after["trusted"] and np.less(pose_error(np.array(after["base_from_camera"]), true, hand), (0.01, 1)).all()
    assert "camera_moved" in [x["kind"] for x in result["findings"]]


@pytest.mark.parametrize("fault", ["another episode's video", "a frozen video", "an arm that stands still"])
def test_a_recording_that_does_not_show_these_joints_is_never_trusted(fault, rig, tmp_path):
    other = Dataset(rig[0]).episode(3).cameras["scene"].rgb

    def spoil(columns, number):
        count = len(columns[RGB])
        del columns[keys.rgb("wrist")]
        if fault == "another episode's video":
            columns[RGB] = other[::-1][np.arange(count) % len(other)]
        else:
            still = [RGB] if fault == "a frozen video" else [RGB, keys.JOINT_POSITIONS, keys.EE_POSE]
            columns |= {key: columns[key][[0] * count] for key in still}

    found = anyview.calibrate(rewrite(rig[0], tmp_path / "data", spoil), robot=PANDA, workers=1)
    assert found["untrusted"] == {"scene": [0, 1, 2, 3]} and all(x["reason"] for x in found["cameras"])


def test_without_a_robot_the_error_says_what_to_give(rig, tmp_path):
    columns = Dataset(rig[0]).episode(0).columns()
    with DatasetWriter(tmp_path / "data", 20) as writer:
        writer.add(Episode.from_columns({x: columns[x] for x in (RGB, keys.STATE, keys.ACTION)}, {"scene": "static"}))
    with pytest.raises(AnyviewError, match="--robot"):
        anyview.calibrate(tmp_path / "data")


@pytest.mark.parametrize("poses", [17, 5])
def test_real_stills_with_their_intrinsics(poses):
    row = colour_stills.trial(shared_file("robots/med7").parents[1], poses, colour_stills.INPUTS["colour and K"])
    assert row["trusted"] and row["mm"] < 20 and row["degrees"] < 1.5


def test_real_video_gives_droids_lens_and_its_wrist_camera(menagerie):
    source = Source(shared_file("droid_video/one_rig"), SourceSettings(robot=Path("droid")))
    found = calibrate_source(source, ["exterior_1", "wrist"], workers=1)
    assert found.mounts["wrist"] == "wrist" and len(found.cameras["exterior_1"].untrusted()) < 3
    for group in (x for x in found.cameras["exterior_1"].groups if x.estimate.trusted):
        assert_allclose(group.estimate.lens.intrinsics.diagonal()[:2], (132, 141), rtol=0.05)


def test_an_so101_as_lerobot_records_it_gets_its_unit_and_a_roll_that_is_half_a_turn_off(
    menagerie, tmp_path, monkeypatch
):
    monkeypatch.setattr("anyview.calibration.methods.colour.verdict._MOST_STD", 0.03)  # The recording is small.
    folder, truth = so101_rigs.record_rig(tmp_path, 101, episodes=2, size=(300, 400))
    source = Source(folder)
    source.columns[keys.STATE] = source.columns[keys.STATE] + [0, 0, 0, 0, 100, 0]
    found = calibrate_source(source, workers=1)
    assert (found.robot.name, found.joint_map.unit) == ("so101", "±100")
    errors = source.whole_motion.joint_positions + found.joint_offsets.values - truth.joint_positions
    assert np.degrees(np.abs(np.angle(np.exp(1j * errors[:, 1:5])))).mean(0).max() < 4
