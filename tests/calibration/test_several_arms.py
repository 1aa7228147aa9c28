"""Stock datasets of two arms, and of an arm on a base that drives."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import two_arm_rigs
from numpy.testing import assert_allclose

import anyview
from anyview import AnyviewError, Dataset, DatasetWriter, SimSettings, TrainSettings
from anyview.calibration.methods.colour.bundle import ArmParameters, JointTerm
from anyview.calibration.methods.colour.clips import Trajectory
from anyview.calibration.methods.colour.contours import Contours
from anyview.calibration.methods.colour.priors import Freedom
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.robots.catalogue import CATALOGUE, load_robot
from anyview.robots.mesh import robot_mesh
from anyview.robots.model import Pose
from anyview.robots.pairs import copies_of, floating, pose_of
from anyview.robots.panda import PANDA
from anyview.runtime.deployment import Deployment
from anyview.runtime.policy import load_policy
from anyview.runtime.settings import LiveSettings
from anyview.serving.server import Server
from anyview.serving.settings import ServerSettings


@pytest.mark.parametrize(("name", "depth", "most_mm"), [("bi_so101", False, 10), ("aloha", True, 5)])
def test_a_stock_dataset_of_two_arms_is_calibrated_trained_on_and_served(menagerie, tmp_path, name, depth, most_mm):
    folder, truth = two_arm_rigs.record_rig(
        tmp_path, name, 1, depth, episodes=2, size=(300, 400) if depth else (480, 640), every=3
    )
    found = two_arm_rigs.trial(folder, truth, depth, out=tmp_path / "calibrated")
    assert all(("wrist" in camera) == (mount == "wrist") for camera, mount in found["mounts"].items())
    assert found["trusted"] and max(*found["fingertips_mm"], found["second_base_mm"]) < most_mm

    result = anyview.train(tmp_path / "calibrated", tmp_path / "run", TrainSettings(steps=2, batch_size=2), check=False)
    assert (result["geometry"], result["aux_loss"]) == ("canonical", True)
    deployment = Deployment(load_policy(tmp_path / "run"), LiveSettings(background=False, max_delay=600))
    assert [x.arm for x in deployment.policy.config.geometry.virtual_cameras] == [0, 0, 1, 1]
    stock = {key: x[0] for key, x in Dataset(folder).episode(1, [0]).columns().items()}  # On the last table.
    server = Server(deployment, ServerSettings(port=0))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.run)
        try:
            assert server.listening.wait(60)
            with anyview.RemotePolicy(server.url) as policy:
                assert policy(stock).shape == stock[keys.STATE].shape
                assert policy.status["mode"] == "running", policy.status
        finally:
            server.stop()


def test_a_floating_base_stands_where_the_fixed_one_does(menagerie):
    robot = load_robot("bi_so101").with_bases({"right": Pose((0.02, -0.4, 0.05), (0.1, -0.2, 0.7))})
    loose, positions, first = floating(robot, robot.arms[1])
    joints = np.random.default_rng(0).uniform(-1, 1, len(robot.joints))
    assert_allclose(
        loose.base_from_hands(np.insert(joints, first, positions)), robot.base_from_hands(joints), atol=1e-9
    )
    assert_allclose(pose_of(positions).as_matrix(), robot.bases["right"].as_matrix(), atol=1e-9)


def test_a_wrist_camera_rides_on_the_arm_that_its_name_says(menagerie):
    robot = load_robot("aloha")
    assert [robot.arm_carrying(x) for x in ("cam_left_wrist", "right_wrist")] == [0, 1]
    with pytest.raises(AnyviewError, match="which arm carries"):
        robot.arm_carrying("bright_wrist")


def test_a_camera_on_a_base_that_drives_is_one_fixed_camera(tmp_path):
    """Each episode has a stop, a drive past a changing scene, and a stop somewhere else."""
    anyview.record("lift", tmp_path / "stops", SimSettings(episodes=4), workers=1)
    stops, rng = Dataset(tmp_path / "stops"), np.random.default_rng(0)
    names = {keys.STATE: [*stops.names(keys.STATE), "x.vel"]}
    with DatasetWriter(tmp_path / "data", stops.fps, robot=stops.notes.robot, names=names, robot_type="cart") as writer:
        for first in (0, 2):
            before, after = (stops.episode(first + x).columns() for x in (0, 1))
            driving = {key: x[-1:].repeat(12, 0) for key, x in before.items()}
            driving[keys.depth("scene")] = rng.uniform(0.5, 2, driving[keys.depth("scene")].shape).astype(np.float32)
            columns = {key: np.concatenate([x[key] for x in (before, driving, after)]) for key in before}
            speed = np.repeat([0, 0.3, 0], [len(x[keys.STATE]) for x in (before, driving, after)])
            columns[keys.STATE] = np.c_[columns[keys.STATE], speed]
            del columns[keys.extrinsics("scene")]
            writer.add(anyview.Episode.from_columns(columns, stops.mounts))
    result = anyview.calibrate(tmp_path / "data", workers=1)
    (camera,), length = result["cameras"], Dataset(tmp_path / "data").length
    assert camera["trusted"] and camera["spans"] == [[x, 0, length(x)] for x in (0, 1)]
    true = stops.columns[keys.extrinsics("scene")][0]
    assert pose_error(np.array(camera["base_from_camera"]), true, np.array([0.5, 0, 0.1]))[0] < 0.005


def test_the_second_arms_wrist_camera_is_found_on_its_own_hand(tmp_path):
    """One arm's recording, as the second arm of two. The first stands still, somewhere else."""
    robot = copies_of("pair", PANDA, {"left": Pose((0, 2, 0)), "right": Pose()})
    anyview.record("can", tmp_path / "one", SimSettings(cameras="wrist", episodes=6), workers=1)
    one = Dataset(tmp_path / "one")
    with DatasetWriter(tmp_path / "two", one.fps, robot=robot) as writer:
        for episode in map(one.episode, range(len(one))):
            joints = np.c_[episode.joint_positions[[0] * len(episode)], episode.joint_positions]
            footage = replace(episode.cameras["wrist"], base_from_camera=None)
            writer.add(anyview.Episode({"right_wrist": footage}, joint_positions=joints))
    (alone,) = anyview.calibrate(tmp_path / "one", workers=1)["cameras"]
    (camera,) = anyview.calibrate(tmp_path / "two", workers=1)["cameras"]
    assert camera["trusted"] == alone["trusted"]
    assert_allclose(camera["ee_from_camera"], alone["ee_from_camera"], atol=0.01)


def test_an_import_gives_every_hands_pose(menagerie, tmp_path):
    robot, names = load_robot("aloha"), [motor.name for motor in CATALOGUE["aloha"].motors]
    state = np.random.default_rng(0).uniform(-0.5, 0.5, (3, len(names)))
    with DatasetWriter(tmp_path / "stock", 50, names={keys.STATE: names}) as writer:
        writer.add(anyview.Episode({"cam_high": anyview.Footage(np.zeros((3, 8, 8, 3), np.uint8))}, state, state))
    settings = anyview.ImportSettings(robot="aloha", joint_unit="radians")
    anyview.import_dataset(tmp_path / "stock", tmp_path / "out", settings, check=False)
    joints = np.zeros((3, len(robot.joints)))
    joints[:, np.ravel(robot.arm_joints())] = np.delete(state, [6, 13], axis=1)
    assert_allclose(Dataset(tmp_path / "out").columns[keys.EE_POSES], robot.base_from_hands(joints), atol=1e-5)


@pytest.mark.parametrize(("lines_of_second", "agreement"), [(100, 0), (5, 1)])
def test_an_arm_that_is_drawn_in_empty_space_refutes_the_fit_unless_it_hardly_shows(lines_of_second, agreement):
    arms = np.repeat([0, 1], [100, lines_of_second])
    blank, strengths = np.zeros((len(arms), 3)), (arms == 0)[:, None] * np.ones(3)
    lines = Contours(arms, arms, blank, blank[:, :2], (48, 64), blank, strengths, blank, arms >= 0, 1, arms)
    assert lines.agreement == pytest.approx(agreement, abs=0.01)


def test_a_rough_fit_cannot_swing_the_camera_about_one_arm(menagerie):
    robot = load_robot("aloha")
    moved = {link.name: arm for link, arm in zip(robot.links, robot_mesh(robot).arm_of_link, strict=True)}
    assert [moved[arm.fingertips] for arm in robot.arms] == [0, 1] and moved[robot.links[0].name] == -1
    arm = ArmParameters.as_recorded(Trajectory(robot, np.zeros((2, len(robot.joints))), np.array([0, 2]), 30))
    rough, fine = (Freedom().prior(arm, x).std[JointTerm.ZERO, np.array(robot.arm_joints())[:, 0]] for x in (0, 1))
    assert not rough.any() and fine.all()
