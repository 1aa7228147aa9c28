"""Work on a recording's episodes: in parallel, a spread of them, or each one whole."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from anyview.calibration.terms.kinematics import Kinematics
from anyview.cameras.calibration import Estimate, Segment
from anyview.episode.sampling import evenly
from anyview.importers.source import Source
from anyview.workers import in_order, process_pool, worker_count

_EPISODES_A_WORKER = 12  # Fewer do not repay the time that a process takes to start.


def each_episode[R](job: Callable[[int], R], episodes: Sequence[int], workers: int | None, doing: str) -> Iterator[R]:
    """Run `job` on each episode, in order, with a progress bar that says what it is `doing`."""
    count = worker_count(workers, len(episodes) if workers else len(episodes) // _EPISODES_A_WORKER)
    bar = partial(tqdm, desc=doing, total=len(episodes), disable=None, leave=False)
    if count == 1:
        yield from bar(map(job, episodes))
        return
    with process_pool(count) as processes:
        yield from bar(in_order(processes, job, episodes, 4 * count))


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of them, evenly from first to last."""
    return [items[i] for i in evenly(len(items), count)]


def kinematics_of(recording: Source) -> Kinematics:
    bounds = np.cumsum([0, *map(recording.length, range(len(recording)))])
    return Kinematics(recording.whole_motion, recording.robot, bounds, recording.fps is not None)


def whole(recording: Source, episodes: Sequence[int]) -> list[Segment]:
    """Each of these episodes as one segment."""
    return [Segment(episode, range(recording.length(episode)), Estimate(None)) for episode in episodes]
