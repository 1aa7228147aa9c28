"""Joint zeros, latency and depth scale, fitted with the poses from depth."""

from dataclasses import replace

import numpy as np
import other_arm
import pytest
from rig_terms import record_rig, solve

from anyview import DatasetWriter
from anyview.calibration.calibrate import calibrate_source
from anyview.geometry.placement import look_at
from anyview.importers.source import Source
from anyview.robots.registry import read_robot
from anyview.sim.rough_model import bare


def test_a_cheap_rigs_faults_are_found_with_its_pose(tmp_path):
    errors = solve(*record_rig(tmp_path, 100, "cheap", False, episodes=4), "model", 100)
    assert errors["trusted"] > 0.7 and errors["fingertips_mm"] < 10
    assert errors["latency_frames"] < 0.3 and errors["scale_percent"] < 1 and errors["zeros_over_stated"] < 4


def test_an_ideal_rig_is_given_no_fault(tmp_path):
    errors = solve(*record_rig(tmp_path, 100, "ideal", False, episodes=4), "model", 100)
    assert errors["latency_frames"] == errors["scale_percent"] == errors["zeros_degrees"] == 0


@pytest.mark.parametrize("wrist", [False, True])
def test_with_no_shapes_the_latency_is_found_and_each_zero_is_within_its_stated_error(wrist, tmp_path):
    (tmp_path / "arm.xml").write_text(other_arm.MJCF)
    robot, offsets = bare(read_robot(tmp_path / "arm.xml")), np.radians([0, 2, -2, 1, 0, 0])
    late, poses = (np.arange(48) - 1).clip(min=0), [look_at((1.2, 0.4, 0.7), (0.5, 0, 0.15))] * 48
    with DatasetWriter(tmp_path / "data", 10) as writer:
        for episode in (other_arm.film(seed, 48, wrist=wrist, poses=poses) for seed in (0, 3, 6)):
            seen, true = episode.cameras["camera"], episode.joint_positions
            hands = robot.base_from_ee(true - offsets) @ np.linalg.inv(robot.base_from_ee(true)) @ episode.base_from_ee
            seen = replace(seen, rgb=seen.rgb[late], depth=seen.depth[late], base_from_camera=None)
            writer.add(replace(episode, cameras={"camera": seen}, joint_positions=true - offsets, base_from_ee=hands))
    found = calibrate_source(Source(tmp_path / "data", robot=robot), workers=1)
    assert found.cameras["camera"].latency.value == pytest.approx(1, abs=0.15)
    assert any(group.estimate.trusted for _, group in found.groups())
    assert np.nanmax(np.abs(found.joint_offsets.values - offsets) / found.joint_offsets.std) < 3
