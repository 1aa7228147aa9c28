"""The simulator behind LeRobot's interfaces for an arm and its leader, to try a robot's program without the robot."""

import json
import tempfile
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.robots import Robot, RobotConfig
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.episode.units import as_millimetres
from anyview.geometry.placement import rigid
from anyview.robots.model import Shape
from anyview.robots.panda import ARM_JOINTS, FINGER_TRAVEL, PANDA
from anyview.sim.arm import ACTION_LIMITS, CLOSE, OPEN
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras

_MOTORS = [*(f"joint{number}.pos" for number in range(1, ARM_JOINTS + 1)), "gripper.pos"]


@RobotConfig.register_subclass("anyview_sim")
@dataclass(kw_only=True)
class SimArmConfig(RobotConfig):
    camera_set: str = "fixed"
    size: tuple[int, int] = (96, 96)
    bump: str | None = None
    arm: str = "panda"
    task: str = "lift"
    webcam: bool = False
    world: str = "plain"
    hardware: str = "ideal"
    """These are the options of `anyview record`."""


class SimArm(Robot):
    """Either arm, reporting as an SO-101: degrees, a gripper from 0 to 100, millimetres of depth, no calibration."""

    config_class, name = SimArmConfig, "anyview_sim"

    def __init__(self, config: SimArmConfig | None = None) -> None:
        config = config or SimArmConfig()
        config.calibration_dir = config.calibration_dir or Path(tempfile.gettempdir())  # Nothing is kept there.
        super().__init__(config)
        cameras = parse_cameras(config.camera_set, config.size)
        chosen = {name: getattr(config, name) for name in ("bump", "arm", "webcam", "world", "hardware")}
        self.env = ArmEnv(config.task, cameras, actions="joint_absolute", **chosen)
        self._motors = _MOTORS if self.env.robot_type is None else self.env.actions.names
        self._connected, self._episodes = False, 0
        self.bus = threading.Lock()
        """Held while the simulator is in use, since teleoperation goes on beside `new_scene`."""

    @property
    def observation_features(self) -> dict[str, Any]:
        sizes = {camera.name: camera.size for camera in self.env.cameras}
        depths = {name + keys.DEPTH_SUFFIX: (*size, 1) for name, size in sizes.items() if self.env.settings.gives_depth}
        return self.action_features | {name: (*size, 3) for name, size in sizes.items()} | depths

    @property
    def action_features(self) -> dict[str, Any]:
        return dict.fromkeys(self._motors, float)

    @property
    def is_connected(self) -> bool:
        return self._connected

    @property
    def is_calibrated(self) -> bool:
        return True

    def connect(self, calibrate: bool = True) -> None:
        self._connected = True
        self.new_scene()

    def disconnect(self) -> None:
        self._connected = False

    def calibrate(self) -> None:
        """Its motors need none."""

    def configure(self) -> None:
        """Its motors need none."""

    def new_scene(self) -> None:
        with self.bus:
            self.env.reset(seed=self._episodes)
        self._episodes += 1

    def get_observation(self) -> dict[str, Any]:
        with self.bus:
            seen = self.env.observe()
        if self.env.robot_type is None:
            observation = _motors(seen[keys.JOINT_POSITIONS], 50 * self.env.arm.opening / FINGER_TRAVEL)
        else:
            observation = dict(zip(self.env.state_names, seen[keys.STATE].tolist(), strict=True))
        for name in keys.cameras_in(seen):
            observation[name] = seen[keys.rgb(name)]
            if keys.depth(name) in seen:
                observation[name + keys.DEPTH_SUFFIX] = as_millimetres(seen[keys.depth(name)])[..., None]
        return observation

    def send_action(self, action: dict[str, Any]) -> dict[str, Any]:
        targets = np.array([action[name] for name in self._motors])
        if self.env.robot_type is None:
            targets = np.append(np.radians(targets[:-1]), OPEN if targets[-1] > 50 else CLOSE)
        with self.bus:
            self.env.advance(targets)
        return action

    def write_files(self, urdf: str | Path, lens: str | Path) -> None:
        """Write the Panda's model and the first camera's lens, as their makers would supply them."""
        Path(urdf).write_text(f'<robot name="panda">{"".join(_urdf_parts())}</robot>', encoding="utf-8")
        camera = self.env.cameras[0]
        fields = {"K": camera.intrinsics.tolist(), "height": camera.size[0], "width": camera.size[1]}
        Path(lens).write_text(json.dumps(fields), encoding="utf-8")


@dataclass(frozen=True)
class SimLeader:
    """The scripted expert, in the place of a person with a leader arm."""

    follower: SimArm

    def get_action(self) -> dict[str, Any]:
        env = self.follower.env
        with self.follower.bus:
            action = env.express(env.expert().clip(-ACTION_LIMITS, ACTION_LIMITS))
        if env.robot_type is not None:
            return dict(zip(env.actions.names, action.tolist(), strict=True))
        return _motors(action, 100.0 * (action[-1] <= 0))


def _motors(joints: np.ndarray, gripper: float) -> dict[str, Any]:
    return dict(zip(_MOTORS, map(float, [*np.degrees(joints[:ARM_JOINTS]), gripper]), strict=True))


def _urdf_parts() -> Iterator[str]:
    for link in PANDA.links:
        yield f'<link name="{link.name}">{"".join(x for shape in link.shapes for x in _visuals(shape))}</link>\n'
        if link.parent is not None:
            name = link.name.replace("link", "joint")
            yield (
                f'<joint name="{name}" type="{link.joint}">{_origin(link.pose.as_matrix())}'
                f'<parent link="{link.parent}"/><child link="{link.name}"/><axis xyz="{_words(link.axis)}"/>'
                f'<limit lower="{link.limits[0]}" upper="{link.limits[1]}" effort="87" velocity="2"/></joint>\n'
            )


def _visuals(shape: Shape) -> Iterator[str]:
    """URDF has no capsule, so one is a cylinder with a ball at each end."""
    radius, half = shape.size[:2]
    box, cylinder = f'box size="{_words(2 * np.array(shape.size))}"', f'cylinder radius="{radius}" length="{2 * half}"'
    balls = [(f'sphere radius="{radius}"', z) for z in (-half, half)] * (shape.kind == "capsule")
    for geometry, z in [(box if shape.kind == "box" else cylinder, 0.0), *balls]:
        origin = _origin(shape.pose.as_matrix() @ rigid(None, (0, 0, z)))
        yield f"<visual>{origin}<geometry><{geometry}/></geometry></visual>"


def _origin(pose: np.ndarray) -> str:
    with warnings.catch_warnings(action="ignore"):  # At a gimbal lock, any of the angles that fit will do.
        angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
    return f'<origin xyz="{_words(pose[:3, 3])}" rpy="{_words(angles)}"/>'


def _words(numbers: Any) -> str:
    return " ".join(f"{x:.9g}" for x in numbers)
