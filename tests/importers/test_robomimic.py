import json

import h5py
import numpy as np
import pytest
import tiny_suite
from numpy.testing import assert_allclose, assert_array_equal
from robosuite_files import moved, points_of
from scipy.ndimage import binary_erosion
from tiny_suite import CAMERAS, TABLE, write

from anyview import AnyviewError, Dataset
from anyview.calibration.importing import import_dataset
from anyview.episode import keys
from anyview.geometry.placement import rigid
from anyview.importers.robomimic import RobomimicReader
from anyview.importers.settings import ImportSettings
from anyview.sim.robosuite import filmed


def read(path, name="demo_1", **settings):
    return RobomimicReader(path, ImportSettings(**settings)).read(name)


def world_from_base(frame):
    base = tiny_suite.posed(frame)[1].body("robot0_link0")
    return rigid(base.xmat.reshape(3, 3), base.xpos)


def assert_true_geometry(episode, first=0):
    """The white table is flat and the red cube is in its place, from every camera as the base drives."""
    for frame in range(len(episode)):
        for footage in episode.cameras.values():
            world = moved(world_from_base(first + frame), points_of(footage, frame))
            green, valid = footage.rgb[frame, ..., 1], footage.depth[frame] > 0
            table, cube = (world[binary_erosion(green == x, np.ones((3, 3)))[valid]] for x in (255, 0))
            assert len(table) > 50 and np.quantile(np.abs(table[:, 2] - TABLE), 0.95) < 2e-4
            assert np.abs(cube - (0.05, 0.1, 0.85)).max(initial=0) < 0.06
        hand = tiny_suite.posed(first + frame)[1].site("gripper0_right_grip_site").xpos
        assert_allclose(moved(world_from_base(first + frame), episode.base_from_ee[frame, :3, 3]), hand, atol=1e-6)


@pytest.mark.parametrize("offset", [(0, 0), (-0.125, 0.375), (-0.125, -0.375)])
@pytest.mark.parametrize("layout", ["robomimic", "raw", "libero"])
def test_every_writers_pictures_give_the_true_scene(tmp_path, layout, offset):
    episode = read(write(tmp_path / "a.hdf5", layout=layout, offset=offset))
    assert episode.mounts == dict(zip(CAMERAS, ["static", "static", "wrist"], strict=True))
    assert_true_geometry(episode, first=layout == "libero")
    assert np.ptp(episode.cameras["robot0_agentview_left"].base_from_camera, axis=0).max() < 1e-6
    assert np.ptp(episode.cameras["agentview"].base_from_camera, axis=0).max() > 0.05


def test_liberos_pictures_are_turned_upright_and_paired_with_the_next_action(tmp_path):
    usual, libero = (read(write(tmp_path / x, layout=x, depth=False)) for x in ("robomimic", "libero"))
    assert_array_equal(libero.cameras["agentview"].rgb, usual.cameras["agentview"].rgb[1:])
    assert_array_equal(libero.action, usual.action[1:])
    assert (libero.task, usual.task) == ("open the drawer", "Lift the red cube.")
    raw = read(write(tmp_path / "raw", layout="raw", depth=False), rows="bottom-first")
    assert_array_equal(raw.cameras["agentview"].rgb, usual.cameras["agentview"].rgb)


def test_pose_steps_become_metres_in_the_bases_axes_and_other_actions_stay(tmp_path):
    def with_controller(**arm):
        path = write(tmp_path / "a.hdf5", options={"controller_configs": {"body_parts": {"right": arm}}})
        return RobomimicReader(path, ImportSettings()).action_spec, read(path).action[2]

    spec, action = with_controller(type="OSC_POSE", output_max=[0.1] * 3 + [0.2] * 3)
    assert (spec.space, spec.rate, spec.gripper) == ("ee_delta", 20, (6,))
    assert_allclose(action, [0.05] * 3 + [0.1] * 3 + [0.5])
    _, action = with_controller(type="OSC_POSE", input_ref_frame="world")
    assert_allclose(world_from_base(2)[:3, :3] @ action[:3], 0.025, rtol=1e-5)
    for arm in ({"type": "JOINT_VELOCITY"}, {"type": "OSC_POSE", "input_type": "absolute"}):
        spec, action = with_controller(**arm)
        assert spec is None and (action == 0.5).all()


def test_states_are_drawn_from_new_cameras_and_from_the_scenes_own(tmp_path, monkeypatch):
    monkeypatch.setattr(filmed, "Painter", tiny_suite.RayPainter)
    path, size = write(tmp_path / "a.hdf5", pictures=False), tiny_suite.SIZE
    episode, again, other = (
        read(path, x, replay="front,wrist,agentview", size=size) for x in ["demo_1"] * 2 + ["demo_10"]
    )
    assert_true_geometry(episode)
    assert_array_equal(episode.cameras["scene"].base_from_camera, again.cameras["scene"].base_from_camera)
    assert not np.allclose(episode.cameras["scene"].base_from_camera, other.cameras["scene"].base_from_camera)
    stored = read(write(tmp_path / "b.hdf5")).cameras
    for ours, theirs in [("wrist", "robot0_eye_in_hand"), ("agentview", "agentview")]:
        assert_allclose(episode.cameras[ours].base_from_camera, stored[theirs].base_from_camera, atol=1e-6)


def test_stored_pictures_need_none_of_the_scenes_files_but_a_replay_does(tmp_path):
    path = write(tmp_path / "a.hdf5")
    asset = '<asset><mesh name="m" file="/x/robocasa/models/assets/pan.obj"/></asset>'
    asset += '<worldbody><geom type="mesh" mesh="m"/>'
    with h5py.File(path, "r+") as file:
        file["data/demo_1"].attrs["model_file"] = tiny_suite.XML.replace("<worldbody>", asset)
        file["data/demo_1"].attrs["ep_meta"] = json.dumps({"lang": "pick the pan"})
    assert read(path).task == "pick the pan"
    with pytest.raises(AnyviewError, match=r"needs pan\.obj"):
        read(path, replay="front")


def test_a_file_without_scenes_gives_pictures_and_joints_alone(tmp_path):
    with h5py.File(path := write(tmp_path / "a.hdf5"), "r+") as file:
        for demo in file["data"].values():
            del demo.attrs["model_file"]
    episode = read(path)
    assert episode.state.shape == (4, 3) and all(
        x.base_from_camera is x.depth is None for x in episode.cameras.values()
    )
    with pytest.raises(AnyviewError, match="nothing to draw"):
        read(path, replay="front")


@pytest.mark.parametrize(("replay", "message"), [(None, "--replay own,wrist"), ("frnot", "Choose from: agentview")])
def test_states_alone_need_cameras_that_exist(tmp_path, replay, message):
    with pytest.raises(AnyviewError, match=message):
        RobomimicReader(write(tmp_path / "a.hdf5", pictures=False), ImportSettings(replay=replay))


def test_damaged_episodes_are_named_and_the_rest_import(tmp_path):
    with h5py.File(path := write(tmp_path / "a.hdf5", demos=4), "r+") as file:
        file["data/demo_1"].attrs["model_file"] = tiny_suite.XML[:500]
        for camera in CAMERAS:
            file[f"data/demo_19/obs/{camera}_depth"][...] *= 1000
    result = import_dataset(path, tmp_path / "out", ImportSettings(), workers=1, check=False)
    assert [x["episode"] for x in result["skipped"]] == ["demo_1", "demo_19"]
    assert "does not match its scene" in result["skipped"][1]["reason"]
    dataset = Dataset(tmp_path / "out")
    hands = dataset.notes.robot.base_from_ee(dataset.columns[keys.JOINT_POSITIONS])
    assert len(dataset) == 2 and dataset.fps == 20
    assert_allclose(hands, dataset.columns[keys.EE_POSE], atol=1e-5)
