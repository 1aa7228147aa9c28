import mujoco
import numpy as np
import other_arm
import pytest
import trimesh
import yourdfpy
from numpy.testing import assert_allclose

from anyview import AnyviewError
from anyview.calibration.icp.bodies import model_body
from anyview.episode.motion import Motion
from anyview.robots.panda import PANDA
from anyview.robots.registry import read_robot
from anyview.sim.rough_model import roughened

URDF = """<robot name="r">
<link name="tip"><visual><origin xyz="0 0 .1" rpy="0 1 0"/>
  <geometry><mesh filename="package://arm/meshes/tip.stl" scale=".001 .001 .001"/></geometry></visual></link>
<link name="base"><visual><geometry><mesh filename="package://arm/meshes/lost.dae"/></geometry></visual>
  <collision><geometry><cylinder radius=".05" length=".2"/></geometry></collision></link>
<link name="middle"/><link name="finger"><visual><geometry><box size=".02 .04 .06"/></geometry></visual></link>
<joint name="a" type="continuous"><parent link="base"/><child link="middle"/>
  <origin xyz=".1 0 .2" rpy=".3 .2 .1"/></joint>
<joint name="b" type="revolute"><parent link="middle"/><child link="tip"/><origin xyz="0 .3 0"/><axis xyz="0 -1 0"/>
  <limit lower="-3" upper="3" effort="1" velocity="1"/></joint>
<joint name="c" type="prismatic"><parent link="tip"/><child link="finger"/><axis xyz="0 0 1"/>
  <limit lower="0" upper="1" effort="1" velocity="1"/></joint>
</robot>"""


@pytest.fixture
def urdf(tmp_path):
    (tmp_path / "arm/meshes").mkdir(parents=True)
    trimesh.creation.box((100, 60, 40)).export(tmp_path / "arm/meshes/tip.stl")
    (tmp_path / "arm/urdf").mkdir()
    (tmp_path / "arm/urdf/arm.urdf").write_text(URDF)
    return tmp_path / "arm/urdf/arm.urdf"


def test_a_urdf_moves_as_its_own_library_says_and_its_mesh_is_in_place(urdf, caplog):
    robot, reference, joints = (
        read_robot(urdf),
        yourdfpy.URDF.load(urdf, load_meshes=False),
        np.array([0.4, -1.1, 0.03]),
    )
    assert "lost.dae" in caplog.text
    reference.update_cfg(joints)
    for name, pose in robot.base_from_links(joints).items():
        assert name == "fingertips" or np.allclose(pose, reference.get_transform(name), atol=1e-9, rtol=0)
    assert [[shape.kind for shape in link.shapes] for link in robot.links] == [["cylinder"], [], ["mesh"], ["box"], []]
    assert_allclose(np.abs(model_body(robot).parts[1].points).max(0), [0.05, 0.03, 0.02], atol=1e-6)
    assert [link.name for link in robot.first_joints(2).links] == ["base", "middle", "tip", "fingertips"]


def test_an_mjcf_has_its_shapes_where_mujoco_draws_them(tmp_path):
    loose = '<body><freejoint/><geom size=".1"/></body></worldbody>'
    (tmp_path / "arm.xml").write_text(other_arm.MJCF.replace("</worldbody>", loose))
    model, joints = mujoco.MjModel.from_xml_string(other_arm.MJCF), np.random.default_rng(0).normal(size=6)
    data = mujoco.MjData(model)
    data.qpos[:] = joints
    mujoco.mj_kinematics(model, data)
    placed = model_body(read_robot(tmp_path / "arm.xml")).place(Motion(joint_positions=joints[None]))[0]
    assert_allclose(placed[:, :3, 3], data.geom_xpos, atol=1e-9)
    assert_allclose(placed[:, :3, :3].reshape(-1, 9), data.geom_xmat, atol=1e-9)


@pytest.mark.parametrize(
    "text", ["<robot><xacro:include xmlns:xacro='x'/></robot>", "<robot>", "<sdf/>", "<robot name='r'/>"]
)
def test_a_file_that_is_no_robot_is_refused(text, tmp_path):
    (tmp_path / "arm.urdf").write_text(text)
    with pytest.raises(AnyviewError, match="Cannot read the robot"):
        read_robot(tmp_path / "arm.urdf")


def test_the_rough_model_is_off_by_three_millimetres_in_every_shape():
    for link, rough in zip(PANDA.links, roughened(PANDA).links, strict=True):
        for a, b in zip(link.shapes, rough.shapes, strict=True):
            shift = np.linalg.norm(np.subtract(a.pose.position, b.pose.position))
            assert np.abs(np.subtract(a.size, b.size)).max() + shift == pytest.approx(0.003)
