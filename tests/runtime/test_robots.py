import sys
from types import SimpleNamespace as Stub
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from anyview import AnyviewError, CalibratedRobot
from anyview.cameras.camera import CameraCalibration
from anyview.cameras.files import settled_files
from anyview.cameras.settings import SourceSettings
from anyview.cli import main
from anyview.episode import keys
from anyview.geometry.placement import centred_intrinsics, rigid
from anyview.sim.lerobot_robot import SimArm, SimArmConfig
from anyview.sim.render import Renderer

SIZE = 120, 160
COLOUR_FROM_DEPTH = rigid(Rotation.from_euler("y", 3, degrees=True).as_matrix(), (0.03, 0, 0))


@pytest.fixture
def realsense(monkeypatch):
    """The simulated arm, whose depth comes from a wider lens beside the colour's, in tenths of a millimetre."""
    arm = SimArm(SimArmConfig(size=SIZE))
    arm.connect()
    env, wide, plain = arm.env, centred_intrinsics(np.radians(58), SIZE), arm.get_observation()
    depth = Renderer(env.model, wide, SIZE)(env.data, env.true_pose(0) @ COLOUR_FROM_DEPTH)[1]
    raw = {"scene": plain["scene"][..., ::-1], "scene_depth": np.rint(depth * 1e4).astype(np.uint16)[..., None]}
    monkeypatch.setattr(arm, "get_observation", lambda: plain | raw)

    def stream(matrix):
        (fx, _, ppx), (_, fy, ppy), _ = matrix
        own = Stub(fx=fx, fy=fy, ppx=ppx, ppy=ppy, height=120, width=160, coeffs=[0.0] * 5, model=Stub(name="none"))
        between = Stub(rotation=list(COLOUR_FROM_DEPTH[:3, :3].T.flat), translation=list(COLOUR_FROM_DEPTH[:3, 3]))
        video = Stub(get_intrinsics=lambda: own)
        return Stub(as_video_stream_profile=lambda: video, get_extrinsics_to=lambda other: between)

    device = Stub(first_depth_sensor=lambda: Stub(get_depth_scale=lambda: 1e-4))
    streams = {"color": stream(env.cameras[0].intrinsics), "depth": stream(wide)}
    profile = Stub(get_stream=streams.get, get_device=lambda: device)
    arm.cameras = {"scene": Stub(rs_profile=profile, rotation=None, use_depth=True, color_mode="bgr")}
    monkeypatch.setitem(sys.modules, "pyrealsense2", Stub(stream=Stub(color="color", depth="depth")))
    return arm


@pytest.mark.parametrize("size", [SIZE, (60, 80)])
def test_a_realsense_gives_its_lens_and_depth_on_the_colour_grid(realsense, size):
    seen, env = CalibratedRobot(realsense, size=size).observe(), realsense.env
    lens = centred_intrinsics(np.radians(45), size)
    rgb, depth = Renderer(env.model, lens, size)(env.data, env.true_pose(0))
    assert_allclose(seen[keys.intrinsics("scene")], lens, atol=1e-4)
    assert np.median(np.abs(seen[keys.rgb("scene")] - rgb.astype(int))) == 0
    assert (np.abs(seen[keys.depth("scene")] / depth - 1) < 0.03).mean() > 0.85


def test_the_file_that_realsense_writes_reads_back_as_the_device(realsense, monkeypatch, tmp_path):
    driver = realsense.cameras["scene"]
    driver.connect = driver.disconnect = lambda **_: None
    monkeypatch.setattr("lerobot.utils.import_utils.require_package", lambda *_, **__: None)
    kind = mock.Mock(return_value=driver, find_cameras=lambda: [{"id": "123"}])
    monkeypatch.setattr("lerobot.cameras.realsense.RealSenseCamera", kind)
    file = tmp_path / "realsense.json"
    assert main(["realsense", "--out", str(file), "--size", "120", "160"]) == 0
    read = settled_files(SourceSettings(calibration=(str(file),)), ["scene"])["scene"]
    assert_allclose(read.lens.intrinsics, realsense.env.cameras[0].intrinsics)
    assert_allclose(read.colour_from_depth, COLOUR_FROM_DEPTH, atol=1e-9)
    assert read.depth_unit == 1e-4 and read.depth_lens.intrinsics[0, 0] < read.lens.intrinsics[0, 0]
    assert main(["realsense", "--out", str(file)]) == main(["realsense", "--out", f"{file}2", "--serial", "9"]) == 1


def test_a_wrist_pose_is_read_in_the_link_that_its_file_names(tmp_path):
    arm = SimArm(SimArmConfig(camera_set="wrist"))
    arm.connect()
    arm.write_files(tmp_path / "arm.urdf", tmp_path / "lens.json")
    truth, flange = arm.env.true_pose(0), arm.env.robot.base_from_links(arm.env.arm.joint_positions)["link7"]
    given = CameraCalibration(poses={"": np.linalg.inv(flange) @ truth}, mount="wrist", parent="link7")
    with mock.patch("anyview.runtime.lerobot_robot.settled_files", return_value={"wrist": given}):
        wrapped = CalibratedRobot(arm, robot=tmp_path / "arm.urdf", joint_unit="degrees")
    assert_allclose(wrapped.observe()[keys.extrinsics("wrist")], truth, atol=1e-5)


def test_what_the_wrapper_cannot_know_is_refused(realsense, tmp_path):
    realsense.write_files(tmp_path / "arm.urdf", tmp_path / "lens.json")
    with pytest.raises(AnyviewError, match="what unit"):
        CalibratedRobot(realsense, robot=tmp_path / "arm.urdf")
    with pytest.raises(AnyviewError, match="finite"):
        CalibratedRobot(realsense).act(np.full(8, np.nan))
    realsense.cameras["scene"].rotation = 0
    with pytest.raises(AnyviewError, match="rotation"):
        CalibratedRobot(realsense)
    with pytest.raises(AnyviewError, match="Connect"):
        CalibratedRobot(SimArm())
