import mujoco
import mujoco_menagerie
import numpy as np
import pytest
import yourdfpy
from numpy.testing import assert_allclose
from so101_board import HALVES, calibrate, held_out_millimetres
from support import shared_file

from anyview import AnyviewError
from anyview.depth.grasps import links_on_hand
from anyview.robots import catalogue
from anyview.robots.catalogue import CATALOGUE, Motor, load_robot, names_for
from anyview.robots.hypotheses import hypotheses_for
from anyview.robots.mesh import robot_mesh
from anyview.robots.mjcf import from_mujoco
from anyview.robots.model import joint_link

MOTORS = [f"{x.name}.pos" for x in CATALOGUE["so101"].motors]
STATE = np.array([[10.0, -60, 45, 30, -20, 0], [-25, 20, -10, 70, 35, 100]])


@pytest.mark.parametrize("name", [name for name, entry in CATALOGUE.items() if not entry.copies])
def test_each_robot_moves_as_mujoco_moves_its_model(name, menagerie):
    entry, robot = CATALOGUE[name], load_robot(name)
    model = mujoco_menagerie.get(entry.model[0]).model(entry.model[1])
    data, joints, rng = mujoco.MjData(model), np.zeros(len(robot.joints)), np.random.default_rng(0)
    motors = [x for x in entry.motors if isinstance(x, Motor)]
    for motor, angle in zip(motors, rng.uniform(-1, 1, len(motors)), strict=True):
        joints[[x.name for x in robot.joints].index(joint_link(motor.joint))] = angle
        data.joint(motor.joint).qpos = motor.zero + motor.sign * angle
    mujoco.mj_kinematics(model, data)
    body = data.body(model.joint(motors[-1].joint).bodyid[0])
    assert_allclose(robot.base_from_links(joints)[body.name], from_mujoco(body.xpos, body.xquat), atol=1e-6)


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_end_effector_is_between_the_fingertips_with_z_along_them(name, menagerie):
    robot = load_robot(name)
    shut = {joint: closed for x in CATALOGUE[name].motors for joint, closed, _ in getattr(x, "joints", ())}
    joints = np.array([shut.get(x.joint_name, 0.0) for x in robot.joints])
    hand = robot.base_from_ee(joints)
    mesh = robot_mesh(robot)
    local = (mesh.posed(joints)[links_on_hand(robot)[mesh.link_of_vertex]] - hand[:3, 3]) @ hand[:3, :3]
    near = local[np.linalg.norm(local, axis=1) < 0.045]
    assert -0.005 < near[:, 2].max() < 0.035 and near[:, 2].min() < -0.03


def test_the_so101_is_its_makers_urdf(menagerie):
    theirs = yourdfpy.URDF.load(shared_file("robots/so101/so101_new_calib.urdf"), load_meshes=False)
    robot = load_robot("so101")
    for state in STATE:
        angles = np.radians(state[:5])
        theirs.update_cfg({name.removesuffix(".pos"): x for name, x in zip(MOTORS[:5], angles, strict=True)})
        ours = robot.base_from_ee(np.append(angles, 0))[:3, 3]
        assert np.linalg.norm(ours - theirs.get_transform("gripper_frame_link")[:3, 3]) < 0.015


def test_a_state_is_read_by_its_names_in_each_unit_that_it_may_have(menagerie):
    robot = load_robot("so101")
    found = {x.joint_map.unit: x for x in hypotheses_for("so101", robot, MOTORS[::-1], STATE[:, ::-1])}
    assert_allclose(found["degrees"].joint_map(STATE[:, ::-1])[:, :5], np.radians(STATE[:, :5]))
    ends = found["±100"].joint_map(np.array([[0.0, *[-100] * 5], [100, *[100] * 5]]))
    assert_allclose(np.delete(ends.T, 4, 0), np.delete([x.limits for x in robot.joints], 4, 0), atol=1e-3)
    assert "±100" not in [x.joint_map.unit for x in hypotheses_for("so101", robot, MOTORS, STATE * [1, 1, 1, 1, 5, 1])]


@pytest.mark.parametrize(("state", "why"), [(20 * STATE, "pass their limits"), (STATE[:, :4], "has the motors")])
def test_a_state_that_is_not_this_robots_is_refused(state, why, menagerie):
    with pytest.raises(AnyviewError, match=why):
        hypotheses_for("so101", load_robot("so101"), [], state)


def test_a_robot_type_names_each_robot_that_it_may_mean():
    assert names_for("so101_follower") == ["so101"] and names_for("so_follower") == ["so101", "so100"]
    assert names_for("Franka") == ["panda", "droid"] and names_for(None) == []


def test_offline_the_error_says_how_to_give_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))
    with pytest.raises(AnyviewError, match="--robot FILE"):
        catalogue._links("trs_so_arm100", None)


def test_a_real_so101s_elbow_is_named_and_its_board_is_placed(menagerie):
    folder, half = shared_file("so101_board"), HALVES["even"]
    result = calibrate(folder, "so101", [0], half)
    assert result["cameras"][0]["trusted"]
    assert np.degrees(result["joint_offsets"]["elbow_flex"]["value"]) == pytest.approx(-7, abs=1)
    assert held_out_millimetres(folder, "so101", result, result["cameras"][0], 0, half) < 4.5
