"""Import files that robosuite's own code wrote, and hold the geometry against robosuite's own word for it.

It needs the extra `robosuite`. Errors are in millimetres, in each episode's first and last frame.
"""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from timing import publish

from anyview.geometry.placement import rigid
from anyview.importers.robomimic import RobomimicReader
from anyview.importers.settings import ImportSettings
from anyview.sim.catalogue import make_env
from anyview.sim.settings import SimSettings

CAMERAS = ("agentview", "frontview", "robot0_eye_in_hand")


def collect(folder: Path, robot: str = "Panda", episodes: int = 1) -> Path:
    """States alone, by robosuite's collector. The Panda lifts the cube, and a mobile base drives and turns."""
    from robosuite.scripts.collect_human_demonstrations import gather_demonstrations_as_hdf5
    from robosuite.wrappers import DataCollectionWrapper

    recipe = folder / "recipe.json"
    recipe.write_text(json.dumps({"env_name": "Lift", "env_kwargs": {"robots": [robot], "seed": 0}}))
    ours = make_env(f"robosuite:{recipe}", (), SimSettings())
    env = DataCollectionWrapper(ours.inner, str(folder / "raw"))
    for _ in range(episodes):
        env.reset()
        ours.watch()
        for _ in range(36 if ours.has_expert else 12):
            if ours.has_expert:
                env.step(ours.express(ours.expert()) / ours.actions.high)
            else:
                env.step(env.robots[0].create_action_vector({"base": [-0.6, 0.4, 0.3], "torso": [0.5], "base_mode": 1}))
            ours.scene.pose()
        env.successful = True  # The collector keeps only these.
    env.close()
    gather_demonstrations_as_hdf5(str(folder / "raw"), str(folder), json.dumps({"env_name": "Lift", "robots": [robot]}))
    return folder / "demo.hdf5"


def add_pictures(path: Path, size: int = 128, frames: int = 2) -> Path:
    """A copy with robosuite's raw observations: rows from the bottom up, and OpenGL's depth from 0 to 1."""
    import robosuite

    with h5py.File(path) as source, h5py.File(path.with_name("pictures.hdf5"), "w") as copy:
        copy.create_group("data").attrs.update(source["data"].attrs)
        options = {"camera_names": CAMERAS, "camera_heights": size, "camera_widths": size, "camera_depths": True}
        env = robosuite.make(**json.loads(source["data"].attrs["env_info"]), **options)
        for name, demo in source["data"].items():
            env.reset_from_xml_string(demo.attrs["model_file"])
            rows, seen = np.linspace(0, len(demo["states"]) - 1, frames).astype(int), []
            for state in demo["states"][rows]:
                env.sim.set_state_from_flattened(state)
                env.sim.forward()
                base = rigid(env.sim.data.get_body_xmat("robot0_link0"), env.sim.data.get_body_xpos("robot0_link0"))
                half = env.sim.model.geom_size[env.sim.model.geom_name2id("cube_g0")].copy()
                seen.append(env._get_observations(force_update=True) | {"world_from_base": base, "cube_size": half})
            own = copy.create_group(f"data/{name}")
            own.attrs.update(demo.attrs)
            own["states"], own["actions"] = demo["states"][rows], demo["actions"][rows]
            for key in seen[0]:
                own[f"obs/{key}"] = np.stack([frame[key] for frame in seen])
        env.close()
    return path.with_name("pictures.hdf5")


def restore(env, path: Path, name: str) -> None:
    """Put robosuite's environment at the start of a stored episode."""
    with h5py.File(path, locking=False) as file:
        env.reset_from_xml_string(file["data"][name].attrs["model_file"])
        env.sim.set_state_from_flattened(file["data"][name]["states"][0])


def points_of(footage, frame):
    v, u = np.indices(footage.depth.shape[1:])
    rays = np.stack([u, v, np.ones_like(u)], axis=-1) @ np.linalg.inv(footage.intrinsics[frame]).T
    return moved(footage.base_from_camera[frame], rays * footage.depth[frame, ..., None])[footage.depth[frame] > 0]


def moved(a_from_b, points):
    return points @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def gaps(points, footage, frame):
    """How far each point is from the other camera's surface, where that camera sees the same smooth surface."""
    own = moved(np.linalg.inv(footage.base_from_camera[frame]), points)
    own = own[own[:, 2] > 0.02]
    pixels, depth = (own @ footage.intrinsics[frame].T / own[:, 2:])[:, 1::-1].T, footage.depth[frame].astype(float)
    inverse = 1 / depth.clip(min=1e-3)
    bend = ndimage.maximum_filter(np.abs(ndimage.laplace(inverse)) / inverse, 3)
    smooth = ndimage.map_coordinates(bend, pixels, order=0, cval=1) < 0.01
    gap = np.abs(1 / ndimage.map_coordinates(inverse, pixels, order=1, cval=1e9) - own[:, 2])
    return gap[smooth & (gap < 0.02)]  # Further off, something else is in the way.


def errors(episode, truth):
    """Every pixel's error in metres. `truth` is robosuite's observations of the same frames."""
    found = {"table": [], "cube": [], "between cameras": [], "hand": []}
    for frame, world_from_base in enumerate(truth["world_from_base"]):
        hand = moved(world_from_base, episode.base_from_ee[frame, :3, 3])
        found["hand"].append([np.linalg.norm(hand - truth["robot0_eef_pos"][frame])])
        cube = rigid(Rotation.from_quat(truth["cube_quat"][frame]).as_matrix(), truth["cube_pos"][frame])
        for footage in episode.cameras.values():
            points = points_of(footage, frame)
            world = moved(world_from_base, points)
            away = np.linalg.norm(world - cube[:3, 3], axis=1)
            on_table = (np.abs(world[:, :2]).max(1) < 0.37) & (np.abs(world[:, 2] - 0.8) < 0.03) & (away > 0.1)
            found["table"].append(np.abs(world[on_table, 2] - 0.8))
            red, green, _ = np.moveaxis(footage.rgb[frame].astype(int), -1, 0)
            on_cube = ndimage.binary_erosion(red > 2 * green + 10)[footage.depth[frame] > 0]
            beyond = np.abs(moved(np.linalg.inv(cube), world[on_cube])) - truth["cube_size"][frame]
            found["cube"].append(np.abs(beyond.max(1)))
            found["between cameras"] += [gaps(points, x, frame) for x in episode.cameras.values() if x is not footage]
    return {name: np.concatenate(parts) for name, parts in found.items()}


def measure(path: Path, settings: ImportSettings) -> dict[str, dict[str, float]]:
    reader = RobomimicReader(path, settings)
    with h5py.File(path, locking=False) as file:
        parts = [errors(reader.read(name), file[f"data/{name}/obs"]) for name in reader.episodes()]
    every = {name: 1000 * np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {
        name: {
            "points": len(x),
            **dict(zip(("median", "99%", "worst"), np.quantile(x, [0.5, 0.99, 1]).round(3).tolist(), strict=True)),
        }
        for name, x in every.items()
    }


if __name__ == "__main__":
    figures = {}
    for robot in ("Panda", "PandaOmron"):
        with tempfile.TemporaryDirectory() as folder:
            file = add_pictures(collect(Path(folder), robot, episodes=4))
            figures[f"{robot}, stored pictures"] = measure(file, ImportSettings())
            figures[f"{robot}, replayed"] = measure(file, ImportSettings(replay="wide,side,wrist", size=(128, 128)))
    publish("robosuite-files", figures)
