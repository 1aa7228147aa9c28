"""One of ManiSkill's tasks with its Panda, in the robot's base frame. This is the only file that imports ManiSkill."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import mani_skill.envs  # noqa: F401  # Registers the tasks.
import numpy as np
import sapien
import torch
from mani_skill.agents.controllers.utils.kinematics import Kinematics
from mani_skill.sensors.camera import Camera, CameraConfig
from mani_skill.utils import assets
from mani_skill.utils.registration import REGISTERED_ENVS
from mani_skill.utils.structs import Pose as BatchedPose
from scipy.spatial.transform import Rotation

from anyview.errors import AnyviewError
from anyview.geometry.placement import rigid
from anyview.robots.model import Mesh, Robot
from anyview.robots.panda import ARM_JOINTS, PANDA
from anyview.sim.maniskill_conventions import PANDAS, TaskSpec, as_pose, read_depth
from anyview.sim.rig import SimCamera

_OPTICAL_FROM_SAPIEN = rigid([[0, -1, 0], [0, 0, -1], [1, 0, 0]])  # SAPIEN's cameras look along x, with z up.
_LINKS = {f"panda_{link.name.replace('_', '')}": link.name for link in PANDA.links}
_KEPT: list[Camera] = []  # SAPIEN frees its shaders with its last camera, and a CPU takes seconds to build them again.


class Scene:
    """The physics runs on the CPU, and a camera is drawn only when it is asked for."""

    def __init__(self, recipe: TaskSpec) -> None:
        if (spec := REGISTERED_ENVS.get(recipe.task)) is None:
            near = get_close_matches(recipe.task, REGISTERED_ENVS) or ["PushCube-v1"]
            raise AnyviewError(f"ManiSkill has no task {recipe.task!r}. Try {' or '.join(near)}.")
        if not all(map(assets.is_data_source_downloaded, _assets_of(recipe.task))):
            raise AnyviewError(f"First fetch the assets: python -m mani_skill.utils.download_asset {recipe.task}")
        if (robot := recipe.options.get("robot_uids", PANDAS[0])) not in PANDAS:
            raise _other_robot(recipe.task, robot)
        try:
            self.env = spec.make(
                **recipe.options,
                obs_mode="none",
                reward_mode="none",
                control_mode="pd_joint_pos",
                render_backend="gpu" if torch.cuda.is_available() else "cpu",
            )
        except (RuntimeError, TypeError, AssertionError, FileNotFoundError) as error:
            raise AnyviewError(
                f"ManiSkill could not build {recipe.task}: {error}. It needs a Panda and a Vulkan driver. Without a "
                "GPU, install a recent lavapipe and name its lvp_icd JSON file in VK_ICD_FILENAMES."
            ) from error
        if self.env.robot_uids not in PANDAS:
            raise _other_robot(recipe.task, self.env.robot_uids)
        self.step_limit: int = recipe.step_limit or spec.max_episode_steps
        self._fit_out()

    def reset(self, seed: int, options: Mapping[str, Any] | None = None) -> None:
        _, info = self.env.reset(seed=seed, options=dict(options or {}))
        if info["reconfigure"]:  # Some tasks build a new scene for every episode.
            self._fit_out()

    def step(self, joints: np.ndarray, gripper: float) -> bool:
        """Drive the arm towards `joints`; a positive `gripper` closes. Tells whether the task is now done."""
        info = self.env.step(np.append(joints, -gripper).astype(np.float32))[-1]
        return bool(info.get("success", False))

    def solve(self, base_from_ee: np.ndarray) -> np.ndarray:
        """The arm's joints for this pose, as ManiSkill's own controllers find them: if they fail, it stays put."""
        target = BatchedPose.create(sapien.Pose(base_from_ee))
        found = self._kinematics.compute_ik(target, self.env.agent.robot.get_qpos())
        return self.joint_positions[:ARM_JOINTS] if found is None else found.numpy()[0].astype(float)

    @property
    def joint_positions(self) -> np.ndarray:
        return self.env.agent.robot.get_qpos().numpy()[0].astype(float)

    @property
    def world_from_base(self) -> np.ndarray:
        return as_pose(self.env.agent.robot.pose.raw_pose.numpy()[0])

    def pose_of(self, body: Any) -> np.ndarray:
        """base_from_body, for one of ManiSkill's actors or links."""
        return np.linalg.solve(self.world_from_base, as_pose(body.pose.raw_pose.numpy()[0]))

    def landmarks(self) -> np.ndarray:
        """(n 3): the loose objects and the goals that are drawn, or else the hand."""
        actors = (x for x in self.env.scene.actors.values() if not x.hidden)
        bodies = [x for x in actors if x.px_body_type == "dynamic" or "goal" in x.name] or [self.env.agent.tcp]
        return np.stack([self.pose_of(body)[:3, 3] for body in bodies])

    def starts(self, count: int) -> np.ndarray:
        """The landmarks of the first `count` seeds, without building the scene anew for each."""
        frequency, self.env.reconfiguration_freq = self.env.reconfiguration_freq, 0
        points = []
        for seed in range(count):
            self.reset(seed)
            points.append(self.landmarks())
        self.env.reconfiguration_freq = frequency
        return np.concatenate(points)

    @property
    def sensors(self) -> list[str]:
        return list(self.env.scene.sensors)

    def sensor(self, name: str) -> tuple[np.ndarray, float]:
        """base_from_camera and the vertical field of view in degrees, of one of the task's own cameras."""
        camera = self.env.scene.sensors[name].camera
        camera_from_world = np.vstack([camera.get_extrinsic_matrix().numpy()[0], [0, 0, 0, 1]])
        half = np.arctan(camera.get_height() / 2 / float(camera.get_intrinsic_matrix()[0, 1, 1]))
        return np.linalg.inv(camera_from_world @ self.world_from_base), float(np.degrees(2 * half))

    def draw(self, camera: SimCamera, base_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if camera not in self._cameras:
            (height, width), fov = camera.size, float(np.radians(camera.field_of_view or 0))
            config = CameraConfig(f"anyview-{camera.name}", sapien.Pose(), width, height, fov)
            self._cameras[camera] = Camera(config, self.env.scene)
            _KEPT[:] = _KEPT or [self._cameras[camera]]
        sensor = self._cameras[camera]
        sensor.camera.set_local_pose(sapien.Pose(self.world_from_base @ base_from_camera @ _OPTICAL_FROM_SAPIEN))
        self.env.scene.update_render()
        sensor.capture()
        images = sensor.get_obs(position=False, segmentation=False)
        return images["rgb"][0].cpu().numpy().copy(), read_depth(images["depth"][0].cpu().numpy())

    def robot(self) -> Robot:
        """The Panda's kinematics, with the meshes that are drawn. A camera's housing counts as part of the hand."""
        base_from_links = PANDA.base_from_links(self.joint_positions)
        meshes: dict[str, list[Mesh]] = {link.name: [] for link in PANDA.links}
        for link in self.env.agent.robot.links:
            name = _LINKS.get(link.name, "hand")
            ours_from_link = np.linalg.solve(base_from_links[name], self.pose_of(link))
            for shape in (shape for body in link.render_shapes for shape in body):
                pose = ours_from_link @ shape.local_pose.to_transformation_matrix()
                for part in shape.parts:
                    vertices = Rotation.from_matrix(pose[:3, :3]).apply(part.vertices * shape.scale) + pose[:3, 3]
                    meshes[name].append(Mesh("mesh", (), vertices=vertices, faces=np.array(part.triangles, int)))
        return replace(PANDA, links=tuple(replace(link, shapes=tuple(meshes[link.name])) for link in PANDA.links))

    def _fit_out(self) -> None:
        agent = self.env.agent
        self._kinematics = Kinematics(agent.urdf_path, agent.ee_link_name, agent.robot, torch.arange(ARM_JOINTS))
        self._cameras: dict[SimCamera, Camera] = {}
        for marker in self.env._hidden_objects:  # For people's eyes, and left out of ManiSkill's own observations.
            marker.hide_visual()


def _assets_of(task: str) -> list[str]:
    """ManiSkill would stop to ask about any that is missing."""
    return assets.expand_data_group_into_individual_data_source_ids(task)


def _other_robot(task: str, robot: object) -> AnyviewError:
    return AnyviewError(f"The robot of {task} is {robot}, but anyview drives only {' and '.join(PANDAS)} in ManiSkill.")
