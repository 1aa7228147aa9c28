import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from anyview.cameras.calibration import Calibration, CameraResult, Estimate, Group, JointOffsets, Measured, Segment
from anyview.cameras.failures import Failure
from anyview.cameras.lens import Lens
from anyview.episode import keys
from anyview.importers.source import Source
from anyview.report.drawing import GREEN, robot_depth
from anyview.report.overlay import as_ranges, overlay, write_overlay_page
from anyview.robots.model import Link, Pose, Robot, Shape


def true_calibration(source):
    """What the simulator stored, as a calibration's result."""
    cameras = {}
    for name, mount in source.mounts.items():
        groups = []
        for episode in range(len(source)):
            pose, intrinsics = (source.column(key(name), episode)[0] for key in (keys.extrinsics, keys.intrinsics))
            if mount == "wrist":
                pose = np.linalg.inv(source.column(keys.EE_POSE, episode)[0]) @ pose
            estimate = Estimate(pose, uncertainty=(0.002, 0.1), lens=Lens(intrinsics, source.size(name)))
            groups.append(Group(estimate, [Segment(episode, range(source.length(episode)), estimate)], "model"))
        cameras[name] = CameraResult(mount, groups)
    return Calibration(cameras, robot=source.robot)


@pytest.mark.parametrize("distortion", [(0, 0), (-0.25, 0.05), (-0.3, 0), (0.1, 0)])
@pytest.mark.parametrize("centre", [(0.02, -0.03, 1.0), (0.55, 0.4, 1.0), (-0.72, 0.1, 1.0)])
def test_a_ball_is_drawn_where_opencv_projects_it(centre, distortion):
    ball = Robot("ball", (Link("ball", None, shapes=(Shape("sphere", (0.02,), Pose(centre)),)),), "ball")
    intrinsics = np.array([[400.0, 0, 322], [0, 420, 236], [0, 0, 1]])
    lens = Lens(intrinsics, (480, 640), np.array([*distortion, 0, 0, 0], float), "plumb_bob")
    expected = cv2.projectPoints(np.array([centre]), np.zeros(3), np.zeros(3), intrinsics, lens.distortion)[0].ravel()
    drawn = np.argwhere(robot_depth(ball, np.zeros(0), np.eye(4), lens))[:, ::-1].mean(0)
    assert np.abs(drawn - expected).max() < 0.5


@pytest.mark.parametrize("camera", ["scene", "wrist"])
def test_the_outline_lies_on_the_simulators_arm(recorded, camera):
    source, frame = Source(recorded), 12
    seen = source.pictures(1, camera, [frame])
    picture = overlay(source, true_calibration(source), camera, 1, frame, width=seen.rgb.shape[2])
    covered = (picture != seen.rgb[0]).any(2)
    joints = source.column(keys.JOINT_POSITIONS, 1)[frame]
    model = robot_depth(source.robot, joints, seen.base_from_camera[0], Lens(seen.intrinsics[0], source.size(camera)))
    assert covered.sum() > 20 and (picture == GREEN).all(2).any()
    assert (np.abs(model - seen.depth[0])[covered] < 0.01).mean() > 0.8


def test_zeros_and_latency_put_the_model_back(recorded):
    right, off = Source(recorded), Source(recorded)
    calibration = true_calibration(right)
    zeros = np.zeros(len(right.robot.joints))
    zeros[[1, 3]] = 0.1, -0.12
    off.columns[keys.JOINT_POSITIONS] = np.roll(right.columns[keys.JOINT_POSITIONS], -2, axis=0) - zeros
    fitted = replace(calibration, joint_offsets=JointOffsets(zeros, np.full(len(zeros), 0.01)))
    fitted.cameras = {"scene": replace(calibration.cameras["scene"], latency=Measured(2.0, 0.1))}
    expected = overlay(right, calibration, "scene", 0, 8)
    assert (overlay(off, fitted, "scene", 0, 8) != expected).any(2).mean() < 1e-3
    assert (overlay(off, calibration, "scene", 0, 8) != expected).any(2).mean() > 1e-2


def test_the_page_says_what_was_found_and_stays_small(recorded, tmp_path):
    source = Source(recorded)
    calibration = true_calibration(source)
    scene, joints = calibration.cameras["scene"], len(source.robot.joints)
    lost = Estimate(None, Failure.DIAGNOSED, cause="The arm is <hidden>.")
    scene.groups[3] = Group(lost, scene.groups[3].segments, "model")
    scene.groups += [replace(scene.groups[0]) for _ in range(500)]
    scene.latency, calibration.cameras["wrist"].groups = Measured(1.5, 0.25), []
    calibration.joint_offsets = JointOffsets(np.radians(np.arange(joints)), np.r_[np.nan, np.full(joints - 1, 0.01)])
    calibration.skipped = {"<script>": "It has no intrinsics."}
    write_overlay_page(tmp_path / "page.html", source, calibration)

    page = (tmp_path / "page.html").read_text()
    assert re.findall(r'src="([^;"]*)', page) == ["data:image/webp"] * 32 and len(page) < 1e6
    for text in ["5 of 6", "&lt;hidden&gt;", "1.50 ± 0.25 frames", "+3.0° ± 0.6°", "on the hand", "490 more"]:
        assert text in page
    assert "<script>" not in page and "+0.0°" not in page


def test_episodes_are_written_as_ranges():
    assert as_ranges([7, 0, 1, 2, 2, 9, 10]) == "0–2, 7, 9–10"
    assert len(as_ranges(range(0, 10_000, 2))) <= 120
