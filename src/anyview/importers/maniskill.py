"""ManiSkill's trajectories: an HDF5 file with a group `traj_N` for each, and the JSON file beside it."""

import logging
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode, Footage
from anyview.errors import AnyviewError, require_choice
from anyview.importers.maniskill_actions import control_mode
from anyview.importers.npz import as_matrices
from anyview.importers.reader import Reader, SettingsError
from anyview.importers.settings import ImportSettings
from anyview.robots.panda import ARM_JOINTS, PANDA
from anyview.sim.arm import ACTIONS, STATE_NAMES, hand_state
from anyview.sim.base import episode_seed
from anyview.sim.maniskill import ManiSkillEnv, require_maniskill
from anyview.sim.maniskill_conventions import HAND_CAMERA, PANDAS, as_pose, instruction_of, read_depth, read_notes
from anyview.sim.rig import parse_cameras
from anyview.sim.rough_model import bare
from anyview.sim.settings import SimSettings

log = logging.getLogger(__name__)

_RATE = 20  # Of every Panda task, unless it is told otherwise.
_ROOT = 13  # An articulation's state is its root's pose and velocities, then joint positions, then joint velocities.
_SAMPLE = 8  # Trajectories that are looked at to learn what a file holds, in case the first is damaged.
_STILL = 1e-3  # The most by which an entry of a pose changes if it is not moving.
_ARTICULATIONS, _IMAGES = "env_states/articulations", "obs/sensor_data"


class ManiSkillReader(Reader):
    """A trajectory has one observation more than it has actions. That last one is dropped."""

    def __init__(self, path: Path, settings: ImportSettings) -> None:
        super().__init__(path, settings)
        self._recipe, self._notes = read_notes(path)
        with h5py.File(path, "r", locking=False) as file:
            self._names = sorted({*self._notes, *(x for x in file if x[5:].isdecimal())}, key=lambda x: (len(x), x))
            whole = islice((x for x in self._notes if f"{x}/{_ARTICULATIONS}" in file), _SAMPLE)
            first = max(whole, key=lambda x: f"{x}/{_IMAGES}" in file, default=None)
            if first is None:
                raise AnyviewError(
                    f"No trajectory that {path.with_suffix('.json').name} lists has `env_states` in {path}, so the "
                    "robot's base is unknown. Use the file's own JSON, and record with record_env_state=True."
                )
            self._uid = self._robot_among(list(file[first][_ARTICULATIONS]))
            self._cameras = [name for name, images in file[first].get(_IMAGES, {}).items() if "rgb" in images]
        self._require_images()

        is_panda, mode = self._uid in PANDAS, self._notes[first]["control_mode"]
        rate = (self._recipe.options.get("sim_config") or {}).get("control_freq")
        self.fps = rate or settings.fps or (_RATE if is_panda else None)
        if is_panda:
            self.robot = bare(PANDA)
            self.names = {keys.STATE: STATE_NAMES, keys.JOINT_POSITIONS: [joint.name for joint in PANDA.joints]}
        if is_panda and (known := control_mode(mode)):
            actions = ACTIONS[settings.actions or known.space]
            known.require_reaches(actions.spec.space)
            self.action_spec = replace(actions.spec, rate=self.fps or _RATE)
            self.names = {**self.names, keys.ACTION: actions.names}
        elif settings.actions:
            raise AnyviewError(f"--actions converts a Panda's position commands, but this is {self._uid} in {mode}.")

    def episodes(self) -> list[str]:
        if self.action_spec is None:
            log.warning("%s: only a Panda's position commands are converted, so the actions are as stored.", self.path)
        if failures := sum(notes.get("success") is False for notes in self._notes.values()):
            log.warning("%s: %d of its %d trajectories end in failure.", self.path, failures, len(self._notes))
        return self._names

    def read(self, name: str) -> Episode:
        with h5py.File(self.path, "r", locking=False) as file:
            if name not in file or name not in self._notes:
                raise AnyviewError("Only one of the HDF5 file and the JSON file has it. Was the recording cut short?")
            group = file[name]
            actions, states = group["actions"][()], group[_ARTICULATIONS][self._uid][()].astype(float)
            if len(states) != len(actions) + 1:
                raise AnyviewError(f"It has {len(states)} states for {len(actions)} actions, and should have one more.")
            base_from_world = np.linalg.inv(as_pose(states[:-1]))
            joints = np.split(states[:-1, _ROOT:], 2, axis=1)[0]
            hand: np.ndarray | None
            if self.robot is not None:
                hand = PANDA.base_from_ee(joints)
                state = hand_state(hand, joints[:, ARM_JOINTS:].sum(1))
            else:
                tcp, state = group.get("obs/extra/tcp_pose"), joints
                hand = None if tcp is None else base_from_world @ as_pose(tcp[:-1])
            if self.settings.replay:
                cameras = self._replayed(name, group["env_states"], len(actions))
            else:
                stored = (x for x in self._cameras if self.keeps(x))
                cameras = {x: _footage(group["obs"], x, base_from_world, hand) for x in stored}
        if self.action_spec is not None:
            if (mode := control_mode(self._notes[name]["control_mode"])) is None:
                raise AnyviewError(f"Its control mode, {self._notes[name]['control_mode']}, is unlike the others'.")
            actions = mode.convert(actions, joints, self.action_spec.space)
        return Episode(cameras, actions, state, hand, joints, instruction_of(self._recipe.task))

    def _robot_among(self, articulations: list[str]) -> str:
        named = [x for x in articulations if x in (self._recipe.options.get("robot_uids"), *PANDAS)] or articulations
        if len(named) != 1:
            raise AnyviewError(
                f"Cannot tell which of {', '.join(articulations)} in {self.path} is the robot. If there is just one, "
                'name it in the JSON file\'s env_kwargs, as "robot_uids".'
            )
        return named[0]

    def _require_images(self) -> None:
        if self._uid not in PANDAS and (self.settings.replay or not self._cameras):
            raise AnyviewError(
                f"anyview draws only a Panda's states again, and the robot in {self.path} is {self._uid}. Import the "
                "file that `python -m mani_skill.trajectory.replay_trajectory -o rgbd --save-traj` makes of it."
            )
        if self.settings.replay:
            parse_cameras(self.settings.replay)
            require_maniskill()
        elif not self._cameras:
            raise AnyviewError(f"{self.path} holds no images. Draw its states with, say, --replay front,wrist.")
        else:
            for camera in self.settings.cameras:
                require_choice("camera", camera, self._cameras)

    @cached_property
    def _env(self) -> ManiSkillEnv:
        cameras = parse_cameras(str(self.settings.replay), self.settings.size or (96, 96))
        try:
            return ManiSkillEnv(self._recipe, cameras, SimSettings())
        except AnyviewError as error:
            raise SettingsError(str(error)) from error

    def _replayed(self, name: str, stored: h5py.Group, count: int) -> dict[str, Footage]:
        notes, states = self._notes[name], _load(stored)
        options = (notes.get("reset_kwargs") or {}).get("options") or {}
        options = {key: x for key, x in options.items() if key not in ("env_idx", "reset_to_env_states")}
        seed = episode_seed("train", self.settings.seed, notes["episode_id"])
        frames = list(self._env.replay(seed, notes["episode_seed"], options, (_row(states, t) for t in range(count))))
        columns = {key: np.stack([frame[key] for frame in frames]) for key in frames[0]}
        return dict(Episode.from_columns(columns, {x.name: x.mount for x in self._env.cameras}).cameras)


def _footage(obs: h5py.Group, camera: str, base_from_world: np.ndarray, hand: np.ndarray | None) -> Footage:
    images, calibration = obs["sensor_data"][camera], obs["sensor_param"][camera]
    intrinsics = calibration["intrinsic_cv"][:-1]
    intrinsics[:, :2, 2] -= 0.5  # SAPIEN counts from the image's corner, and OpenCV from the first pixel's centre.
    pose = base_from_world @ np.linalg.inv(as_matrices("extrinsic_cv", calibration["extrinsic_cv"][:-1], 4))
    rides = hand is not None and not _is_still(pose) and _is_still(np.linalg.solve(hand, pose))
    depth = read_depth(images["depth"][:-1]) if "depth" in images else None
    return Footage(images["rgb"][:-1], depth, intrinsics, pose, "wrist" if rides or camera == HAND_CAMERA else "static")


def _is_still(poses: np.ndarray) -> bool:
    return bool(np.ptp(poses, axis=0).max() < _STILL)


def _load(node: h5py.Group | h5py.Dataset) -> Any:
    return {key: _load(x) for key, x in node.items()} if isinstance(node, h5py.Group) else node[()]


def _row(tree: Any, t: int) -> Any:
    """With a batch axis of one, as ManiSkill takes it."""
    return {key: _row(x, t) for key, x in tree.items()} if isinstance(tree, dict) else tree[t : t + 1]
