"""Record scripted demonstrations into a dataset."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.sim.catalogue import shared_env
from anyview.sim.demonstrate import demonstrate
from anyview.sim.rig import SimCamera, parse_cameras
from anyview.sim.settings import SimSettings
from anyview.store.encoding import EncodedEpisode, EncodedVideo, encode_parts
from anyview.store.writer import DatasetWriter
from anyview.workers import in_order, on_cluster, process_pool, worker_count


def record(
    task: str,
    out: str | Path,
    settings: SimSettings,
    *,
    size: tuple[int, int] = (96, 96),
    resume: bool = False,
    workers: int | None = None,
) -> dict[str, Any]:
    """Record scripted demonstrations. The dataset comes out the same however often it is resumed.

    Args:
        task: Such as `lift` or `robosuite:Lift`.
        out: The dataset's folder.
        settings: The cameras, the number of episodes and the faults.
        size: The pictures' (height, width).
        resume: Fill up the dataset that is at `out` already.
        workers: How many processes to use. By default, one a core.
    """
    start, cameras = time.perf_counter(), parse_cameras(settings.cameras, size)
    env = shared_env(task, cameras, settings)
    if not env.has_expert:
        raise AnyviewError(f"Task {task} has no scripted expert. Bring its demonstrations in with `anyview import`.")
    env.reset(seed=0)  # Refuses bad settings before anything is written.
    spec, robot = env.actions.spec, env.robot.without_meshes()
    joints = [joint.name for joint in robot.joints]
    labels = {keys.ACTION: env.actions.names, keys.STATE: list(env.state_names), keys.JOINT_POSITIONS: joints}
    count = worker_count(workers, settings.episodes)
    source = {"task": task if ":" in task else task.lower(), "size": size, **settings.identity()}
    del source["episodes"]
    writer = DatasetWriter(
        out, spec.rate, spec, None if env.is_stock else robot, labels, source, resume, env.robot_type
    )
    with writer, ExitStack() as stack:
        job, numbers = partial(_episode, task, cameras, settings), range(len(writer), settings.episodes)
        episodes: Iterator[EncodedEpisode] = map(job, numbers)  # One worker would only load everything again.
        if count > 1 or on_cluster():
            episodes = in_order(stack.enter_context(process_pool(count)), job, numbers, 2 * count)
        for episode in tqdm(episodes, "Recording", settings.episodes, initial=len(writer), disable=None):
            writer.add(episode)
    names = [camera.name for camera in cameras]
    return {"dataset": str(out), "episodes": len(writer), "cameras": names, "seconds": time.perf_counter() - start}


def _episode(task: str, cameras: tuple[SimCamera, ...], settings: SimSettings, number: int) -> EncodedEpisode:
    """Colour that came through a video is stored as that very video."""
    env = shared_env(task, cameras, settings)
    episode = demonstrate(env, settings.seed, number, settings.lab_of(number))
    return encode_parts([episode], {keys.rgb(name): EncodedVideo(data) for name, data in env.close_videos().items()})
