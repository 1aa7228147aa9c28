"""robomimic-style HDF5, as robosuite, robomimic, RoboCasa and LIBERO write it: data/demo_N/{states, actions, obs}.

Every pose comes from the episode's own scene and states, in the frame of the arm's base wherever that has driven.
"""

import json
import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from anyview.episode import keys
from anyview.episode.episode import Episode, Footage
from anyview.errors import AnyviewError
from anyview.geometry.placement import centred_intrinsics
from anyview.importers.reader import Reader, SettingsError
from anyview.importers.robomimic_depth import DepthReading, find_reading
from anyview.importers.settings import ImportSettings
from anyview.sim.base import episode_seed
from anyview.sim.rig import SimCamera
from anyview.sim.robosuite.controls import Controls
from anyview.sim.robosuite.replay import cameras_in, replay
from anyview.sim.robosuite.scene import Scene
from anyview.sim.robosuite.spec import EnvSpec
from anyview.sim.robosuite.stored import MissingAssets, bare_scene, whole_scene
from anyview.sim.rough_model import bare

log = logging.getLogger(__name__)

_PICTURE = re.compile(r"(.+)_(image|rgb)")
_LIBERO_CAMERAS = {"eye_in_hand": "robot0_eye_in_hand"}
_JOINTS, _FINGERS = ("robot0_joint_pos", "joint_states"), ("robot0_gripper_qpos", "gripper_states")


class RobomimicReader(Reader):
    def __init__(self, path: Path, settings: ImportSettings) -> None:
        super().__init__(path, settings)
        with h5py.File(path, "r", locking=False) as file:
            data = file["data"]
            self._episodes = sorted((x for x in data if re.fullmatch(r"demo_\d+", x)), key=_number)
            self._recipe = (
                EnvSpec.from_attributes(data.attrs, path) if {"env_args", "env_info"} & {*data.attrs} else None
            )
            self._convention = data.attrs.get("macros_image_convention")
            first, scene = self._first_sound(data)
            self._has_scenes, pictures = scene is not None, _pictures(first)
            self._controls = Controls.of(self._recipe or EnvSpec("", {"robots": []}), first["actions"].shape[1])
        if self._recipe is not None:
            self.fps = self._recipe.rate
        if scene is None or self._recipe is None:
            self._controls = Controls(self._controls.names)
        if scene is None and settings.replay is not None:
            raise AnyviewError(f"{path} stores no robosuite scene (`model_file`), so --replay has nothing to draw.")
        if not pictures and settings.replay is None:
            raise AnyviewError(f"{path} holds no pictures. Draw its states with --replay, such as --replay own,wrist.")
        self.action_spec, self.names = self._controls.spec, {keys.ACTION: self._controls.names}
        if scene is None:
            log.warning("%s stores no robosuite scene, so it gives no camera poses, hand poses or depth.", path)
            return
        self.robot, joints = bare(scene.robot), [joint.name for joint in scene.robot.joints]
        self.names = {**self.names, keys.STATE: scene.state_names, keys.JOINT_POSITIONS: joints}
        if settings.replay is not None:
            self._replayed(scene)

    def episodes(self) -> list[str]:
        return self._episodes

    def read(self, name: str) -> Episode:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                demo = file["data"][name]
                episode = self._in_scene(demo, name) if self._has_scenes else self._without_scene(demo)
                told = json.loads(demo.attrs.get("ep_meta", "{}"))
        except MissingAssets as error:
            raise SettingsError(str(error)) from error
        return replace(episode, task=(self._recipe or EnvSpec("")).instruction_for(told))

    def _first_sound(self, data: h5py.Group) -> tuple[h5py.Group, Scene | None]:
        """A damaged episode at the start must not stop the rest."""
        for name in self._episodes:
            with suppress(KeyError, OSError, ValueError, SyntaxError, IndexError):
                demo = data[name]
                if demo["actions"].shape[1]:
                    has_scene = "model_file" in demo.attrs and "states" in demo
                    return demo, bare_scene(demo.attrs["model_file"]) if has_scene else None
        raise AnyviewError(
            f"No episode of {self.path} has `actions` and a `model_file` that robosuite could have made."
        )

    def _replayed(self, scene: Scene) -> tuple[SimCamera, ...]:
        return cameras_in(scene, str(self.settings.replay), self.settings.size or SimCamera.size)

    def _in_scene(self, demo: h5py.Group, name: str) -> Episode:
        replays, xml = self.settings.replay is not None, demo.attrs["model_file"]
        scene = whole_scene(xml) if replays else bare_scene(xml)
        states, actions = demo["states"][()], demo["actions"][()]
        if states.shape != (len(actions), 1 + scene.model.nq + scene.model.nv) or not np.isfinite(states).all():
            raise AnyviewError(f"Its states, of shape {states.shape}, do not fit its scene and {len(actions)} actions.")
        qpos = states[:, 1 : 1 + scene.model.nq]
        if not replays:
            qpos, actions = _as_pictured(demo, scene, qpos, actions)
        pictures = {} if replays else {x: key for x, key in _pictures(demo).items() if self.keeps(x)}
        frames = []
        for row, action in zip(qpos, actions, strict=True):
            scene.pose(row)
            poses = {keys.extrinsics(x): scene.base_from_camera(x) for x in pictures if x in scene.cameras}
            frames.append(scene.senses() | poses | {keys.ACTION: self._controls.to_ours(action, scene.world_from_base)})
        columns = {key: np.array([frame[key] for frame in frames], np.float32) for key in frames[0]}
        if replays:
            cameras = self._replayed(scene)
            columns |= replay(scene, qpos, cameras, episode_seed("train", self.settings.seed, _number(name)))
            return Episode.from_columns(columns, {camera.name: camera.mount for camera in cameras})

        known = [x for x in pictures if x in scene.cameras]
        depths = {x: demo["obs"][key][: len(qpos)] for x in known if (key := _depth_key(pictures[x])) in demo["obs"]}
        depths = {x: depth.reshape(depth.shape[:3]) for x, depth in depths.items()}
        reading, scene = _read_depth(xml, scene, qpos[0], depths) if depths else (None, scene)
        for camera, key in pictures.items():
            rgb = columns[keys.rgb(camera)] = self._upright(demo["obs"][key][: len(qpos)], key, reading)
            if camera in known:
                intrinsics = centred_intrinsics(np.radians(scene.field_of_view(camera)), rgb.shape[1:3])
                columns[keys.intrinsics(camera)] = np.tile(intrinsics.astype(np.float32), (len(qpos), 1, 1))
            if reading is not None and camera in depths:
                columns[keys.depth(camera)] = reading(scene.model, depths[camera])
        return Episode.from_columns(columns, {x: scene.mount(x) if x in known else "static" for x in pictures})

    def _without_scene(self, demo: h5py.Group) -> Episode:
        cameras = {
            name: Footage(self._upright(demo["obs"][key][()], key), mount="wrist" if "in_hand" in name else "static")
            for name, key in _pictures(demo).items()
            if self.keeps(name)
        }
        joints, fingers = _observed(demo, _JOINTS), _observed(demo, _FINGERS)
        state = None if joints is None or fingers is None else np.hstack([joints, fingers])
        return Episode(cameras, demo["actions"][()], state, joint_positions=joints)

    def _upright(self, rgb: np.ndarray, key: str, reading: DepthReading | None = None) -> np.ndarray:
        """robomimic turns pictures upright. LIBERO, whose keys end in _rgb, keeps OpenGL's order unless it says not."""
        if self.settings.rows is not None:
            flip = self.settings.rows == "bottom-first"
        elif reading is not None:
            flip = reading.upside_down
        else:
            flip = (self._convention or ("opengl" if key.endswith("_rgb") else "opencv")) == "opengl"
        return np.ascontiguousarray(rgb[:, ::-1]) if flip else rgb


def _number(name: str) -> int:
    return int(name.removeprefix("demo_"))


def _pictures(demo: h5py.Group) -> dict[str, str]:
    """For each camera, under its name in the scene, the key of its colour."""
    found = [match for key in demo.get("obs", ()) if (match := _PICTURE.fullmatch(key))]
    return {_LIBERO_CAMERAS.get(match[1], match[1]): match[0] for match in found}


def _depth_key(colour: str) -> str:
    return colour.rpartition("_")[0] + "_depth"


def _observed(demo: h5py.Group, names: tuple[str, ...]) -> np.ndarray | None:
    return next((demo["obs"][name][()] for name in names if name in demo["obs"]), None)


def _as_pictured(demo: h5py.Group, scene: Scene, qpos: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
    """LIBERO takes picture t after action t, on a second run that may stray from the stored states."""
    joints, fingers = _observed(demo, _JOINTS), _observed(demo, _FINGERS)
    if joints is None or fingers is None or len(qpos) < 2:
        return qpos, actions
    seen, places = np.hstack([joints, fingers]), scene.model.jnt_qposadr[scene.joints]
    if seen.shape != (len(qpos), len(places)):
        return qpos, actions
    same, following = (np.abs(seen[:-1] - rows[:, places]).mean() for rows in (qpos[:-1], qpos[1:]))
    late = int(following < same)
    qpos = qpos[late:].copy()
    qpos[:, places] = seen[: len(qpos)]
    return qpos, actions[late:]


def _read_depth(xml: str, scene: Scene, qpos: np.ndarray, depths: dict[str, np.ndarray]) -> tuple[DepthReading, Scene]:
    """Also the scene whose size gives normalised depth its scale. Only one with few plain shapes needs its meshes."""
    for needs_meshes in (False, True):
        scene = whole_scene(xml) if needs_meshes else scene
        scene.pose(qpos)
        if (reading := find_reading(scene, {name: depth[0] for name, depth in depths.items()})) is not None:
            return reading, scene
    raise AnyviewError(
        "Its depth does not match its scene, either in metres or as OpenGL's. Draw it anew with --replay."
    )
