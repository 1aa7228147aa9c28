"""Faults of a source's streams, which need no calibration to be seen: stalls, and videos that are not an episode's."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from anyview.calibration.check.diagnosis import Diagnosis
from anyview.calibration.check.stalls import Stall, find_stalls
from anyview.calibration.mends import MendedSource, Mends
from anyview.calibration.methods.episodes import each_episode
from anyview.calibration.methods.method import Shot
from anyview.episode import keys
from anyview.importers.source import Source
from anyview.store.catalogue import Catalogue
from anyview.store.dataset import Dataset

_RECORD_AGAIN = "Delete the episode, or record it again"


def stream_faults(source: Source, workers: int | None) -> dict[Shot, Diagnosis]:
    """Return the first fault of each shot whose pictures do not go with its joints."""
    faults: dict[Shot, Diagnosis] = {}
    if source.dataset is not None:
        for episodes, cause in source.dataset.disagreements():
            fault = Diagnosis(False, "files", cause.removesuffix("."))
            faults |= {(camera, x): fault for x in episodes for camera in source.mounts}
        for camera in source.mounts:
            for key in (keys.rgb(camera), keys.depth(camera)):
                for episode, other in misplaced_windows(source.dataset, key):
                    cause = f"In meta/episodes, its window in the video of {key} lies where episode {other}'s belongs"
                    advice = "as after a bad merge. Merge the datasets again, or delete the episode"
                    faults.setdefault((camera, episode), Diagnosis(False, "video_window", f"{cause}, {advice}"))
    if not (sound := sorted(set(range(len(source))) - {episode for _, episode in faults})):
        return faults
    job = partial(find_stalls, MendedSource(source, Mends(), sound))
    for episode, stalls in zip(sound, each_episode(job, range(len(sound)), workers, "Reading"), strict=True):
        for stall in stalls:
            for camera in source.mounts if stall.camera is None else [stall.camera]:
                faults.setdefault((camera, episode), _described(stall, source.length(episode)))
    return faults


def _described(stall: Stall, length: int) -> Diagnosis:
    frames = f"from frame {stall.frames[0]} to {stall.frames[-1]}"
    if stall.camera is None:
        cause = f"{stall.key} stopped updating {frames}, while the pictures went on"
    elif len(stall.frames) == length:
        cause = f"{stall.key} never changes while the arm moves: it stopped updating, or does not show the arm"
    else:
        cause = f"{stall.key} stopped updating {frames}, while the arm moved"
    return Diagnosis(False, "stream_stopped", f"{cause}. {_RECORD_AGAIN}")


def misplaced_windows(dataset: Dataset, key: str) -> Iterator[tuple[int, int]]:
    """Each episode whose window is not its own, with the episode whose place it has.

    Every writer lays episodes into a file in order, so two that overlap or are reversed cannot both be right. The one
    at fault is the one that fits in worse with the episodes before and after it.
    """
    if dataset.features.get(key, {}).get("dtype") != "video":
        return
    catalogue, by_file = Catalogue(dataset.root, unfinished=True), defaultdict(list)
    videos = [catalogue.video(key, episode) for episode in range(len(dataset))]
    starts = np.array([round(x.start * dataset.fps) for x in videos])
    ends, files = starts + np.diff(dataset.bounds), [tuple(x.place.values()) for x in videos]
    for episode, file in enumerate(files):
        by_file[file].append(episode)

    def fit(episode: int) -> int:
        """How many episodes it lies rightly against, in its file and beside it, and whether it is just where due."""
        own = by_file[files[episode]]
        shifts = (starts - dataset.bounds[:-1])[own]
        ordered = sum(files[a] < files[a + 1] for a in (episode - 1, episode) if 0 <= a < len(files) - 1)
        due = starts[episode] == sum(dataset.length(x) for x in own if x < episode)
        return int((shifts == shifts[own.index(episode)]).sum()) + 2 * ordered + int(due) * len(own) // 2

    for own in by_file.values():
        if (ends[own[:-1]] <= starts[own[1:]]).all():
            continue
        fits = {x: fit(x) for x in own}
        for first, second in ((a, b) for a, b in combinations(own, 2) if ends[a] > starts[b]):
            yield from ((a, b) for a, b in [(first, second), (second, first)] if fits[a] <= fits[b])
