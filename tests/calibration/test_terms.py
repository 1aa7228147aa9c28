"""Joint zeros, latency and depth scale, fitted with the poses from depth."""

import pytest
from rig_terms import record_rig, solve


@pytest.mark.parametrize("method", ["model", "hand", "wrist"])
def test_a_cheap_rigs_faults_are_found_with_its_pose(method, tmp_path):
    errors = solve(*record_rig(tmp_path, 100, "cheap", method == "wrist", episodes=4), method, 100)
    assert errors["trusted"] > 0.7 and errors["fingertips_mm"] < 10
    assert errors["latency_frames"] < 0.3 and errors["scale_percent"] < 1 and errors["zeros_over_stated"] < 4


def test_an_ideal_rig_is_given_no_fault(tmp_path):
    errors = solve(*record_rig(tmp_path, 100, "ideal", False, episodes=4), "model", 100)
    assert errors["latency_frames"] == errors["scale_percent"] == errors["zeros_degrees"] == 0
