"""A six-axis arm of another shape than the simulator's, filmed among clutter and with something else that moves."""

import mujoco
import numpy as np

from anyview import Episode, Footage
from anyview.geometry.placement import centred_intrinsics, look_at, rigid
from anyview.sim.depth_noise import add_depth_noise
from anyview.sim.render import Renderer
from anyview.sim.rig import CAMERA_SETS

ARM = """
<body name="foot"><geom type="cylinder" size=".07 .04" pos="0 0 .04"/>
 <body name="shoulder" pos="0 0 .15"><joint axis="0 0 1"/><geom type="cylinder" size=".055 .07"/>
  <body name="upper" pos="0 .12 0"><joint axis="0 1 0"/><geom type="capsule" size=".05" fromto="0 0 0 .4 0 0"/>
   <body name="fore" pos=".4 -.1 0"><joint axis="0 1 0" ref="0.3"/>
    <geom type="capsule" size=".038" fromto="0 0 0 .37 0 0"/>
    <body name="wrist1" pos=".37 .02 0"><joint axis="0 1 0" pos="0 .02 0"/>
     <geom type="cylinder" size=".04" fromto="0 0 0 0 .13 0" rgba=".3 .4 .7 1"/>
     <body name="wrist2" pos="0 .09 0"><joint axis="0 0 -1"/>
      <geom type="cylinder" size=".036" fromto="0 0 .04 0 0 -.14"/>
      <body name="tool" pos="0 0 -.1" euler="-1.5708 0 0"><joint axis="0 0 1"/>
       <geom type="cylinder" size=".033 .05" pos="0 0 .05" rgba=".3 .4 .7 1"/>
       <geom type="box" size=".06 .02 .03" pos="0 0 .13" rgba=".2 .2 .2 1"/>
       <geom type="box" size=".008 .012 .03" pos=".045 0 .19" rgba=".2 .2 .2 1"/>
       <geom type="box" size=".008 .012 .03" pos="-.045 0 .19" rgba=".2 .2 .2 1"/>
</body></body></body></body></body></body></body>
"""
_FILE = """<mujoco><compiler angle="radian"/><default><geom contype="0" conaffinity="0" rgba=".8 .8 .85 1"/></default>
<worldbody>{}</worldbody></mujoco>"""
MJCF = _FILE.format(ARM)
_SCENE = """
<geom name="floor" type="box" size="6 6 .05" pos="0 0 -.8" rgba=".5 .5 .4 1"/>
<geom type="box" size=".6 .5 .02" pos=".4 0 -.02" rgba=".7 .55 .4 1"/>
<geom type="box" size=".05 .08 .04" pos=".7 .2 .04" euler="0 0 .5" rgba=".2 .6 .3 1"/>
<geom type="box" size=".07 .04 .03" pos=".45 -.25 .03" euler="0 0 -.3" rgba=".8 .7 .1 1"/>
<geom type="box" size=".04 .04 .05" pos=".3 .3 .05" euler="0 0 1" rgba=".6 .2 .6 1"/>
<geom type="sphere" size=".05" pos=".65 -.1 .03" rgba=".1 .3 .8 1"/>
<body name="other" mocap="true"><geom type="capsule" size=".045 .12" euler="1.2 .4 0" rgba=".9 .6 .5 1"/></body>
"""
_HAND_DOWN = np.array([-0.25, -1.35, 1.9, -1.82, -1.57, 0.0])
_CENTRE = np.array([0.5, 0.0, 0.15])
EE_FROM_WRIST_CAMERA = look_at((0.02, 0.08, 0.06), (0.0, 0.02, 0.35), up=(0.0, 1.0, 0.0))


def film(seed, frames=24, size=(96, 128), wrist=False, other=True, poses=None):
    """`poses` gives base_from_camera for each frame. By default the camera stands still, drawn from `wide`."""
    rng, model = np.random.default_rng(seed), mujoco.MjModel.from_xml_string(_FILE.format(ARM + _SCENE))
    data, intrinsics = mujoco.MjData(model), centred_intrinsics(np.radians(70 if wrist else 50), size)
    render, camera = Renderer(model, intrinsics, size), CAMERA_SETS["wide"].draw(_CENTRE, rng)
    time = np.linspace(0, 1, frames)[:, None]
    joints = _HAND_DOWN + [0.35, 0.15, 0.2, 0.3, 0.35, 0.8] * np.sin(rng.uniform(3, 7, 6) * time + rng.uniform(0, 7, 6))
    path = rng.uniform((0.4, -0.4, 0.05), (0.8, 0.4, 0.15), (2, 3)) if other else np.full((2, 3), -50.0)
    rows = []
    for i, data.qpos[:] in enumerate(joints):
        data.mocap_pos[0] = path[0] + time[i] * (path[1] - path[0])
        mujoco.mj_kinematics(model, data)
        hand = rigid(data.body("tool").xmat.reshape(3, 3), data.body("tool").xpos) @ rigid(None, (0, 0, 0.2))
        tool = hand @ rigid(None, (0, 0, -0.2))
        pose = tool @ EE_FROM_WRIST_CAMERA if wrist else camera if poses is None else poses[i]
        rgb, depth = render(data, pose)
        rows.append((rgb, add_depth_noise(depth, rng), intrinsics, pose, tool if wrist else hand))
    *footage, hands = map(np.stack, zip(*rows, strict=True))
    return Episode(
        {"camera": Footage(*footage, mount="wrist" if wrist else "static")}, base_from_ee=hands, joint_positions=joints
    )
