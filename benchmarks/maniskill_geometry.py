"""Whether ManiSkill's files come in with the right geometry, and how often the scripted expert succeeds there.

ManiSkill's own code writes the files. Its segmentation says which pixel is what, and its states say where things are.
"""

import tempfile
from itertools import permutations
from pathlib import Path
from unittest import mock

import gymnasium
import h5py
import numpy as np
import torch
from mani_skill.trajectory import replay_trajectory
from mani_skill.utils.wrappers import RecordEpisode
from scipy import ndimage
from scipy.spatial.transform import Rotation
from timing import publish

import anyview
from anyview.importers.maniskill import ManiSkillReader
from anyview.importers.settings import ImportSettings
from anyview.sim.base import episode_seed
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import run_expert
from anyview.sim.maniskill_scene import Scene
from anyview.sim.rig import parse_cameras
from anyview.sim.settings import SimSettings

SEGMENTED = "rgb+depth+segmentation"
TABLE, TABLE_TOP = "table-workspace", ((-0.71, 0.44), (-1.18, 1.17))  # In the world, less 3 cm of rounded edge.
HALF_CUBE, BALL_RADIUS = 0.02, 0.035


def write(folder, task, episodes=1, steps=4, control_mode="pd_ee_delta_pose", act=None, **options):
    """The file that RecordEpisode writes as the hand wanders, and the segment that each actor has."""
    env = gymnasium.make(task, control_mode=control_mode, render_backend="cpu", **{"obs_mode": "none", **options})
    env = RecordEpisode(env, str(folder), trajectory_name="trajectory", save_video=False)
    for episode in range(episodes):
        env.reset(seed=episode)
        drift = np.random.default_rng(episode).uniform(-0.3, 0.3, env.action_space.shape).astype(np.float32)
        for step in range(steps):
            env.step(drift if act is None else act(env.unwrapped, step))
    segments = {body.name: number for number, body in env.unwrapped.segmentation_id_map.items()}
    env.close()
    return Path(folder) / "trajectory.h5", segments


def redrawn_by_maniskill(path):
    options = {"obs_mode": SEGMENTED, "use_env_states": True, "save_traj": True, "allow_failure": True}
    replay_trajectory.main(replay_trajectory.Args(str(path), **options))
    return next(path.parent.glob("trajectory.*.h5"))


def episodes_in(path, replay=None):
    """Each episode as imported, with each camera's segmentation and the simulator's states."""
    reader, drawn, draw = ManiSkillReader(path, ImportSettings(replay=replay, size=(120, 160))), [], Scene.draw

    def draw_and_segment(scene, camera, pose):
        images = draw(scene, camera, pose)
        drawn.append(scene._cameras[camera].get_obs()["segmentation"][0, ..., 0].cpu().numpy().copy())
        return images

    with h5py.File(path, locking=False) as file, mock.patch.object(Scene, "draw", draw_and_segment):
        for name in reader.episodes():
            drawn.clear()
            episode, group = reader.read(name), file[name]
            masks = {
                x: drawn[i :: len(episode.cameras)] if replay else group[f"obs/sensor_data/{x}/segmentation"][..., 0]
                for i, x in enumerate(episode.cameras)
            }
            states = {
                key: x[()] for kind in ("actors", "articulations") for key, x in group["env_states"][kind].items()
            }
            yield episode, masks, states


def measure(path, segments, replay=None, pixel_shift=0.0):
    """Errors in millimetres over every pixel of every frame. `pixel_shift` spoils the principal point."""
    errors, views = {"table": [], "objects": [], "two_cameras_table": [], "two_cameras_cubes": []}, 0
    for episode, masks, states in episodes_in(path, replay):
        for t in range(len(episode)):
            now = {name: x[t] for name, x in states.items()}
            looks = [_look(x, t, masks[name][t], segments, now, pixel_shift) for name, x in episode.cameras.items()]
            views += len(looks)
            for _, _, _, found in looks:
                for what, values in found.items():
                    errors[what].extend(values)
            for first, second in permutations(looks, 2):
                faces, gaps = _gaps(first, second)
                errors["two_cameras_table"].extend(gaps[faces == 1])
                errors["two_cameras_cubes"].extend(gaps[faces > 1])
    return {"views": views} | {what: _summary(1000 * np.array(x)) for what, x in errors.items() if x}


def _summary(millimetres):
    figures = np.percentile(millimetres, [50, 99, 100]).round(2).tolist()
    return {"pixels": len(millimetres), **dict(zip(["median_mm", "p99_mm", "worst_mm"], figures, strict=True))}


def _look(footage, t, mask, segments, states, pixel_shift):
    """The camera, its pointmap, a number for each flat face (1 for the table, 0 for none), and the errors."""
    intrinsics = footage.intrinsics[t] + np.outer([1, 1, 0], [0, 0, pixel_shift])
    camera = anyview.Camera(torch.tensor(intrinsics), torch.tensor(footage.base_from_camera[t]), mask.shape)
    points = anyview.pointmap(torch.tensor(footage.depth[t]).double(), camera)[0].permute(1, 2, 0).numpy()
    root = next(x for name, x in states.items() if name.startswith("panda"))
    world = _turn(root).apply(points.reshape(-1, 3)).reshape(points.shape) + root[:3]

    on_top = mask == segments[TABLE]
    eye = _turn(root).apply(footage.base_from_camera[t, :3, 3]) + root[:3]
    for axis, (low, high) in enumerate(TABLE_TOP):  # By where the pixel's ray meets the plane, whatever its depth.
        meets = eye[axis] + (world[..., axis] - eye[axis]) * eye[2] / (eye[2] - world[..., 2]).clip(min=1e-9)
        on_top &= (low < meets) & (meets < high)
    faces, errors = on_top.astype(int), {"table": np.abs(world[on_top, 2]), "objects": []}
    for name in (x for x in states if x.startswith(("cube", "ball"))):
        seen = mask == segments[name]
        local = (world[seen] - states[name][:3]) @ _turn(states[name]).as_matrix()
        if name == "ball":
            errors["objects"].extend(np.abs(np.linalg.norm(local, axis=1) - BALL_RADIUS))
        else:
            errors["objects"].extend(np.abs(np.abs(local).max(1) - HALF_CUBE))
            clear_of_edges = np.sort(np.abs(local))[:, 1] < HALF_CUBE - 0.002
            faces[seen] = clear_of_edges * (6 * segments[name] + np.c_[local, -local].argmax(1))
    return camera, points, faces, errors


def _gaps(first, second):
    """From the first's points to the second's pointmap where they appear in it, on faces that both cameras see."""
    (_, points, faces, _), (camera, others, other_faces, _) = first, second
    points, faces = points[faces > 0], faces[faces > 0]
    pixels, depths = (x.numpy() for x in camera.project(torch.tensor(points)))
    rows_columns, shared = pixels.T[::-1], depths > 0
    for step in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        shared &= ndimage.map_coordinates(other_faces, np.floor(rows_columns) + np.c_[list(step)], order=0) == faces
    there = np.stack([ndimage.map_coordinates(x, rows_columns, order=1) for x in others.transpose(2, 0, 1)], 1)
    return faces[shared], np.linalg.norm(there - points, axis=1)[shared]


def _turn(state):
    return Rotation.from_quat(state[3:7], scalar_first=True)


def expert_successes(episodes):
    env = make_env("maniskill:PushCube-v1", parse_cameras("fixed"), SimSettings())
    with mock.patch.object(env, "observe", dict):  # The expert does not look.
        steps = [_steps_to_success(env, episode_seed("train", 0, i)) for i in range(episodes)]
    steps = [x for x in steps if x is not None and x <= env.step_limit]
    return {"episodes": episodes, "successes": len(steps), "median_steps": np.median(steps), "most_steps": max(steps)}


def _steps_to_success(env, seed):
    """A demonstration goes on for a few steps after its end, so the moment is noted as it passes."""
    done, step = [], env.step

    def step_and_note(action):
        outcome = step(action)
        done.append(env.succeeded)
        return outcome

    with mock.patch.object(env, "step", step_and_note):
        run_expert(env, seed)
    return done.index(True) + 1 if any(done) else None


if __name__ == "__main__":
    make_env("maniskill:PushCube-v1", parse_cameras("fixed"), SimSettings()).reset(seed=0)  # Builds the shaders, once.
    with tempfile.TemporaryDirectory() as folder:
        stacking = write(f"{folder}/a", "StackCube-v1", 3, 5, obs_mode=SEGMENTED)
        rolling = write(f"{folder}/b", "RollBall-v1", 3, 2, obs_mode=SEGMENTED)
        states, segments = write(f"{folder}/c", "PushCube-v1", 10, 2, robot_uids="panda_wristcam")
        figures = {
            "StackCube-v1, RecordEpisode": measure(*stacking),
            "StackCube-v1, RecordEpisode, without the half pixel": measure(*stacking, pixel_shift=0.5),
            "RollBall-v1, RecordEpisode": measure(*rolling),
            "PushCube-v1, replay_trajectory": measure(redrawn_by_maniskill(states), segments),
            "PushCube-v1, --replay front,wide,side,wrist": measure(states, segments, "front,wide,side,wrist"),
            "expert": expert_successes(100),
        }
    publish("maniskill-geometry", figures)
