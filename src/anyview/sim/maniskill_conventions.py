"""ManiSkill's conventions as anyview's. ManiSkill itself is not needed, so its files can be read without it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode.units import as_metres
from anyview.errors import AnyviewError
from anyview.files import read_json
from anyview.geometry.placement import rigid

PANDAS = ("panda", "panda_wristcam")
"""The robots whose kinematics and controllers are known here."""
HAND_CAMERA = "hand_camera"
# The options that say how a task is observed, driven and computed, and not what it is.
_INCIDENTAL = {
    *("obs_mode", "reward_mode", "control_mode", "render_mode", "shader_dir"),
    *("num_envs", "sim_backend", "render_backend", "parallel_in_single_scene"),
}


@dataclass(frozen=True, eq=False)
class TaskSpec:
    """What it takes to build one of ManiSkill's tasks."""

    task: str
    options: dict[str, Any] = field(default_factory=dict)
    step_limit: int | None = None
    """None for the task's own."""


def read_notes(trajectories: Path) -> tuple[TaskSpec, dict[str, dict[str, Any]]]:
    """From the JSON file beside an HDF5 file: the task, and what it says of each trajectory."""
    path = trajectories.with_suffix(".json")
    if not path.is_file():
        raise AnyviewError(f"There is no {path}, which names the task and the control mode. Copy it there too.")
    notes = read_json(path)
    try:
        task = notes["env_info"]
        options = {key: x for key, x in task["env_kwargs"].items() if key not in _INCIDENTAL}
        episodes = {f"traj_{x['episode_id']}": x | {"control_mode": str(x["control_mode"])} for x in notes["episodes"]}
        return TaskSpec(str(task["env_id"]), options, int(task.get("max_episode_steps") or 0) or None), episodes
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise AnyviewError(f"{path} is not as ManiSkill's RecordEpisode writes it: {error!r}.") from error


def instruction_of(task: str) -> str:
    """ManiSkill's tasks have no words but their names, so `PushCube-v1` is "Push cube."."""
    words = "".join(f" {x}" if x.isupper() else x for x in task.rsplit("-v", 1)[0])
    return f"{words.strip().capitalize()}."


def as_pose(xyz_wxyz: np.ndarray) -> np.ndarray:
    """(*b 4 4) from the seven numbers that begin a body's state."""
    return rigid(Rotation.from_quat(xyz_wxyz[..., 3:7], scalar_first=True).as_matrix(), xyz_wxyz[..., :3])


def read_depth(depth: np.ndarray) -> np.ndarray:
    """From (*b h w 1) millimetres. What is too far for 16 signed bits comes out negative or at the limit."""
    depth = depth[..., 0]
    return as_metres(np.where(depth < 2**15 - 1, depth, 0), "mm")
