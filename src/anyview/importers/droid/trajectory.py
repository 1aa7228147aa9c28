"""The robot's half of an episode: `trajectory.h5`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from anyview.episode import keys
from anyview.episode.actions import ActionSpec
from anyview.errors import AnyviewError
from anyview.geometry.poses import steady_rotvec
from anyview.importers.mapping import as_poses
from anyview.robots.model import Link, Pose, Robot
from anyview.robots.panda import ARM_JOINTS, PANDA

RATE = 15
ACTIONS = ActionSpec("ee_absolute", "base", RATE, gripper=(6,))
_ARM = tuple(replace(link, shapes=()) for link in PANDA.links[: ARM_JOINTS + 1])
FRANKA = Robot("franka", (*_ARM, Link("flange", _ARM[-1].name, Pose((0.0, 0.0, 0.107)))), "flange")
"""Kinematics alone. DROID's end effector is the flange, and its gripper is not Franka's."""
_JOINTS = [link.name for link in FRANKA.joints]
NAMES = {
    keys.ACTION: ["x", "y", "z", "rx", "ry", "rz", "gripper"],
    keys.STATE: [*_JOINTS, "gripper"],
    keys.JOINT_POSITIONS: _JOINTS,
}


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Arrays with a row a step."""

    columns: dict[str, np.ndarray]
    stored_poses: dict[str, np.ndarray]
    """By serial: the left lens in the base's frame, or in the end effector's for the camera on the wrist."""
    acted: np.ndarray
    """Whether the operator was driving the robot."""


def read_trajectory(path: Path, serials: Collection[str], wrist: str | None) -> Trajectory:
    """The file also has poses of cameras that the rig once had. Only `serials` are read."""
    with h5py.File(path, "r", locking=False) as file:
        seen, clocks, acted = file["observation"], file["observation/timestamp"], file["action"]
        hand, joints = (seen[f"robot_state/{key}"][:] for key in ("cartesian_position", "joint_positions"))
        read_at = np.mean([clocks[f"robot_state/read_{end}"][:] for end in ("start", "end")], axis=0)
        shot_at = np.mean([clocks[f"cameras/{serial}_estimated_capture"][:] for serial in serials], axis=0)
        if len(read_at) < 2 or (np.diff(read_at) <= 0).any():
            raise AnyviewError(f"{path} has under two steps, or its clock does not run forwards.")
        # A picture is some 50 ms older than the state beside it. The geometry needs the arm as the picture has it.
        shot_at, poses = shot_at.clip(read_at[0], read_at[-1]), as_poses(hand, "rpy")
        poses[:, :3, :3] = Slerp(read_at, Rotation.from_matrix(poses[:, :3, :3]))(shot_at).as_matrix()
        poses[:, :3, 3] = make_interp_spline(read_at, hand[:, :3], k=1)(shot_at)
        target = acted["cartesian_position"][:]
        turns = steady_rotvec(Rotation.from_euler("xyz", target[:, 3:]))
        columns = {
            keys.EE_POSE: poses,
            keys.JOINT_POSITIONS: make_interp_spline(read_at, joints, k=1)(shot_at),
            keys.STATE: np.c_[joints, seen["robot_state/gripper_position"][:]],
            keys.ACTION: np.c_[target[:, :3], turns, acted["gripper_position"][:]],
        }
        stored = {x: seen[f"camera_extrinsics/{x}_left{'_gripper_offset' * (x == wrist)}"][:] for x in serials}
        return Trajectory(columns, {x: as_poses(own, "rpy") for x, own in stored.items()}, ~clocks["skip_action"][:])
