"""URDF and MJCF files, and the recordings that are read through them."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import trimesh
import yourdfpy
from numpy.testing import assert_allclose
from support import shared_file

from anyview import AnyviewError, Episode, Footage
from anyview.episode import keys
from anyview.importers.joints import read_joints
from anyview.importers.settings import ImportSettings
from anyview.robots.files import MOST_JOINTS, read_robot_file
from anyview.robots.fingertips import recorded_part
from anyview.robots.model import Robot

ALOHA = ["waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate"]
BOX = '<visual><origin xyz="{} 0 0.05"/><geometry><box size=".01 .01 .1"/></geometry></visual>'


def joint(name, parent, child, kind="revolute", z=0.1, axis="0 0 1", more=""):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/><origin xyz="0 0 {z}"/>'
        f'<axis xyz="{axis}"/><limit lower="-1" upper="1" effort="1" velocity="1"/>{more}</joint>'
    )


def arm(path, hand="", joints=3, visual=""):
    """A straight arm whose joints are 10 cm apart."""
    links = "".join(f'<link name="l{i}">{visual if i == 0 else ""}</link>' for i in range(joints + 1))
    chain = "".join(joint(f"j{i}", f"l{i - 1}", f"l{i}") for i in range(1, joints + 1))
    path.write_text(f'<!-- From <xacro:include file="arm"/> --><robot name="r">{links}{chain}{hand}</robot>')
    return path


def finger(name, x, kind, more=""):
    return f'<link name="{name}_link">{BOX.format(x)}</link>' + joint(
        name, "l3", f"{name}_link", kind, 0.05, "1 0 0", more
    )


MIMIC = '<mimic joint="a" multiplier="-2" offset="0.1"/>'
TOOL = '<link name="tcp"/>' + joint("tool", "l3", "tcp", "fixed", 0.14)
FIXED_JAW = f'<link name="fixed">{BOX.format(-0.02)}</link>' + joint("bolt", "l3", "fixed", "fixed", 0.05)


@pytest.mark.parametrize(
    "hand",
    [
        finger("a", 0.02, "prismatic") + finger("b", -0.02, "prismatic"),
        finger("a", 0.02, "revolute") + finger("b", -0.02, "revolute"),
        finger("gripper", 0.02, "revolute") + FIXED_JAW,
        finger("j4", 0.02, "revolute") + FIXED_JAW,
        TOOL,
    ],
    ids=["sliding fingers", "turning fingers", "one jaw", "an unnamed jaw", "a tool's frame"],
)
def test_the_default_end_effector_is_at_the_fingertips(hand, tmp_path):
    robot = recorded_part(read_robot_file(arm(tmp_path / "arm.urdf", hand)), 3)
    assert_allclose(robot.base_from_ee(np.zeros(3))[:3, 2:].T, [[0, 0, 1], [0, 0, 0.44]], atol=1e-9)


@pytest.mark.parametrize(
    ("file", "joints", "tips"),
    [
        ("so101/so101_new_calib.urdf", 5, ("gripper_link", (-0.0079, 0, -0.0981))),
        ("so101/so101_new_calib.xml", 5, ("gripper", (-0.0079, 0, -0.0981))),
        ("menagerie/franka_emika_panda/panda.xml", 7, ("hand", (0, 0, 0.1034))),
    ],
)
def test_real_models_end_within_a_centimetre_of_their_makers_fingertip_frame(file, joints, tips):
    robot = recorded_part(read_robot_file(shared_file(f"robots/{file}")), joints)
    poses = robot.base_from_links(np.full(joints, 0.3))
    assert np.linalg.norm(poses[robot.end_effector][:, 3] - poses[tips[0]] @ (*tips[1], 1)) < 0.01


def test_a_mimic_joint_follows_its_leader_unless_it_is_recorded_too(tmp_path):
    path = arm(tmp_path / "arm.urdf", finger("b", -0.02, "revolute", MIMIC) + finger("a", 0.02, "revolute"))
    robot, theirs, angles = read_robot_file(path), yourdfpy.URDF.load(path), np.array([0.1, 0.2, 0.3, 0.4])
    theirs.update_cfg(angles)
    stored = Robot.from_dict(json.loads(json.dumps(asdict(robot))))
    assert stored == robot and len(robot.joints) == 4
    assert_allclose(stored.base_from_links(angles)["b_link"], theirs.get_transform("b_link"), atol=1e-12)
    both = np.array([0.1, 0.2, 0.3, -0.7, 0.4])
    assert_allclose(
        robot.moved_by(both[None]).base_from_links(both)["b_link"], theirs.get_transform("b_link"), atol=1e-12
    )
    assert "b_link" not in robot.first_joints(3).base_from_links(angles[:3])


def test_a_collada_mesh_is_in_its_own_unit_and_an_empty_mesh_is_left_out(tmp_path):
    text = trimesh.creation.box((100, 60, 40)).export(file_type="dae").decode()
    (tmp_path / "part.dae").write_text(text.replace("</asset>", '<unit meter="0.001" name="mm"/></asset>', 1))
    (tmp_path / "empty.stl").write_bytes(bytes(84))
    visuals = "".join(
        f'<visual><geometry><mesh filename="{x}"/></geometry></visual>' for x in ("part.dae", "empty.stl")
    )
    (mesh,) = read_robot_file(arm(tmp_path / "arm.urdf", visual=visuals)).links[0].shapes
    assert_allclose(np.ptp(mesh.vertices, axis=0), [0.1, 0.06, 0.04], atol=1e-7)


def test_a_chain_past_the_limit_is_refused(tmp_path):
    assert len(read_robot_file(arm(tmp_path / "arm.urdf", joints=MOST_JOINTS)).joints) == MOST_JOINTS
    with pytest.raises(AnyviewError, match=f"1500 joints, and anyview reads up to {MOST_JOINTS}"):
        read_robot_file(arm(tmp_path / "arm.urdf", joints=1500))


def joints_of(path, values, labels, **settings):
    episode = Episode({"top": Footage(np.zeros((1, 8, 8, 3), np.uint8))}, joint_positions=np.array([values]))
    settings = ImportSettings(
        robot=path, keys=(f"{keys.JOINT_POSITIONS}=state",), **{"joint_unit": "radians"} | settings
    )
    robot = read_robot_file(path)
    read = read_joints(episode, {keys.JOINT_POSITIONS: labels}, robot, settings)(episode)[0]
    return dict(zip((x.joint_name for x in robot.joints), read, strict=False))


@pytest.mark.parametrize("style", ["{}_{}", "{}_arm_{}", None])
def test_two_arms_are_matched_by_name_or_refused(style, tmp_path):
    def side(name):
        fingers = (f'<joint name="vx_{name}/{x}_finger" type="slide" range=".02 .05"/>' for x in ("left", "right"))
        hand = "".join(f'<body>{x}<geom size=".01"/></body>' for x in fingers)
        return (
            "".join(f'<body pos="0 0 .1"><joint name="vx_{name}/{x}"/><geom size=".01"/>' for x in ALOHA)
            + hand
            + "</body>" * 6
        )

    (path := tmp_path / "two.xml").write_text(f"<mujoco><worldbody>{side('left')}{side('right')}</worldbody></mujoco>")
    values, motors = np.arange(14) / 20, [(x, y) for x in ("left", "right") for y in [*ALOHA, "gripper"]]
    if style is None:
        with pytest.raises(AnyviewError, match="several arms with 16 joints"):
            joints_of(path, values, [])
        return
    expected = {f"vx_{x}/{y}": value for (x, y), value in zip(motors, values, strict=True) if y != "gripper"}
    expected |= {f"vx_{x}/{y}_finger": 0.02 for x in ("left", "right") for y in ("left", "right")}
    assert joints_of(path, values, [style.format(*x) for x in motors]) == pytest.approx(expected)


def test_names_that_contradict_the_order_are_refused(tmp_path):
    with pytest.raises(AnyviewError, match="j3 would move l1"):
        joints_of(arm(tmp_path / "arm.urdf"), [0.1, 0.2, 0.3], ["j3", "second", "first"])


def test_lerobots_older_motor_file_is_named(tmp_path):
    (tmp_path / "motors.json").write_text(json.dumps({"homing_offset": [0] * 3, "motor_names": ["j1", "j2", "j3"]}))
    with pytest.raises(AnyviewError, match=r"older layout.*--joint-unit degrees"):
        settings = {"joint_unit": "normalised", "motors": tmp_path / "motors.json"}
        joints_of(arm(tmp_path / "arm.urdf"), [10, 20, 30], ["j1", "j2", "j3"], **settings)
