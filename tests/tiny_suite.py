"""A small scene under robosuite's names, and files of it in each writer's layout, for machines without robosuite.

Its pictures are ray-cast with MuJoCo's own camera frames, so they owe nothing to the code under test.
"""

import json
from types import SimpleNamespace

import h5py
import mujoco
import numpy as np

from anyview.sim.robosuite import filmed, launch

TABLE = 0.8
SIZE = (40, 48)
XML = """
<mujoco>
  <visual><map znear="0.001"/></visual>
  <option gravity="0 0 0"/>
  <default><geom group="1" contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="3 3 0.1"/>
    <geom name="table" type="box" size="0.4 0.4 0.02" pos="0 0 0.78" rgba="1 1 1 1"/>
    <camera name="agentview" pos="0.5 0 1.35" quat="0.653 0.271 0.271 0.653"/>
    <body name="mobilebase0_support" pos="-0.56 0 0.9">
      <joint name="mobilebase0_forward" type="slide" axis="1 0 0"/>
      <joint name="mobilebase0_yaw"/>
      <geom type="box" size="0.1 0.1 0.02" pos="0 0 -0.02"/>
      <camera name="robot0_agentview_left" pos="0 0.4 0.6" xyaxes="-0.6 -0.8 0 0.55 -0.41 0.73" fovy="60"/>
      <body name="robot0_link0">
        <body name="robot0_link1" pos="0 0 0.2">
          <joint name="robot0_joint1"/>
          <geom type="capsule" size="0.02" fromto="0 0 0 0.4 0 0"/>
          <body name="robot0_right_hand" pos="0.4 0 0" quat="0 1 0 0">
            <joint name="robot0_joint2" axis="0 1 0"/>
            <geom type="box" size="0.02 0.04 0.02"/>
            <camera name="robot0_eye_in_hand" pos="0.05 0 0" quat="0 0.707108 0.707108 0" fovy="75"/>
            <site name="gripper0_right_grip_site" pos="0 0 0.1"/>
            <body name="gripper0_right_finger" pos="0 0 0.06">
              <joint name="gripper0_right_finger_joint1" type="slide" axis="0 1 0"/>
              <geom type="box" size="0.005 0.005 0.04"/>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="cube_main" pos="0.05 0.1 0.85">
      <freejoint/>
      <geom type="box" size="0.05 0.05 0.05" rgba="1 0 0 1"/>
    </body>
  </worldbody>
</mujoco>
"""
CAMERAS = ("agentview", "robot0_agentview_left", "robot0_eye_in_hand")


def posed(frame):
    """The base drives and turns while the arm moves."""
    model = mujoco.MjModel.from_xml_string(XML)
    data = mujoco.MjData(model)
    data.qpos[:5] = np.array([0.02, 0.05, 0.06, 0.04, 0.004]) * frame
    mujoco.mj_forward(model, data)
    return model, data


def cast(model, data, position, axes, fovy, size, offset=(0, 0)):
    """Colour and z-depth, top row first, of a camera with OpenGL's axes."""
    v, u = np.indices(size) + 0.5 + np.reshape(offset[::-1], (2, 1, 1))
    focal = size[0] / 2 / np.tan(np.radians(fovy) / 2)
    rays = np.stack([u - size[1] / 2, size[0] / 2 - v, np.full(size, -focal)], -1).reshape(-1, 3) @ axes.T / focal
    geom, depth = np.empty(len(rays), np.int32), np.empty(len(rays))
    mujoco.mj_multiRay(model, data, position.copy(), rays.ravel(), None, True, -1, geom, depth, None, len(rays), 1e3)
    depth[geom < 0] = model.vis.map.zfar * model.stat.extent
    return (255 * model.geom_rgba[geom, :3]).astype(np.uint8).reshape(*size, 3), depth.reshape(size)


class RayPainter:
    """In place of the OpenGL renderer."""

    def __init__(self, scene, *_):
        self.scene = scene

    def __call__(self, camera, base_from_camera):
        pose = self.scene.world_from_base @ base_from_camera
        axes = pose[:3, :3] * (1, -1, -1)
        rgb, depth = cast(self.scene.model, self.scene.data, pose[:3, 3], axes, camera.field_of_view, camera.size)
        return rgb, np.where(depth < 6, depth, 0).astype(np.float32)


class StandIn:
    """What the adapter uses of a robosuite environment. Whatever it is told, it moves as in the files."""

    horizon, action_spec = 3, (-np.ones(7), np.ones(7))
    robots = (SimpleNamespace(name="Tiny", controller_config={"type": "OSC_POSE"}),)

    def __init__(self, recipe):
        self.told = []

    def reset(self):
        model, data = posed(0)
        self.sim, self.told = SimpleNamespace(model=SimpleNamespace(_model=model), data=SimpleNamespace(_data=data)), []

    def step(self, action):
        self.told.append(action)
        self.sim.data._data.qpos[:] = posed(len(self.told))[1].qpos

    def _check_success(self):
        return False


def stand_in(patch):
    patch.setattr(launch, "launch", StandIn)
    patch.setattr(filmed, "Painter", RayPainter)


def write(path, *, layout="robomimic", pictures=True, depth=True, offset=(0, 0), options=None, demos=2, frames=4):
    """`robomimic` is upright and in metres, `raw` is as robosuite observes, and `libero` is raw and a frame late."""
    with h5py.File(path, "w") as file:
        root = file.create_group("data")
        root.attrs["env_args"] = json.dumps({"env_name": "Lift", "type": 1, "env_kwargs": options or {}})
        if layout == "libero":
            root.attrs["problem_info"] = json.dumps({"language_instruction": "open the drawer"})
        for number in range(demos):
            demo = root.create_group(f"demo_{number * 9 + 1}")
            demo.attrs["model_file"] = XML
            demo["states"] = [np.concatenate([[0], (x := posed(t)[1]).qpos, x.qvel]) for t in range(frames)]
            demo["actions"] = np.outer(np.arange(frames) / frames, np.ones(7))
            seen = [_observe(t + (layout == "libero"), layout, depth, offset) for t in range(frames * pictures)]
            for key in seen[0] if seen else ():
                demo[f"obs/{key}"] = np.stack([frame[key] for frame in seen])
    return path


def _observe(frame, layout, with_depth, offset):
    (model, data), libero = posed(frame), layout == "libero"
    names = ("joint_states", "gripper_states") if libero else ("robot0_joint_pos", "robot0_gripper_qpos")
    seen = dict(zip(names, (data.qpos[2:4].copy(), data.qpos[4:5].copy()), strict=True))
    near, far = np.array([model.vis.map.znear, model.vis.map.zfar]) * model.stat.extent
    for name in CAMERAS:
        camera, fovy = data.camera(name), model.camera(name).fovy[0]
        rgb, depth = cast(model, data, camera.xpos, camera.xmat.reshape(3, 3), fovy, SIZE, offset)
        if layout != "robomimic":
            rgb, depth = rgb[::-1], ((1 / near - 1 / depth) / (1 / near - 1 / far))[::-1]
        name = name.replace("robot0_eye", "eye") if libero else name
        seen[name + ("_rgb" if libero else "_image")] = rgb
        if with_depth:
            seen[name + "_depth"] = depth[..., None].astype(np.float32)
    return seen
