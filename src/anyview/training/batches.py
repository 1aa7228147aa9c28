"""Training batches. A batch depends on the seed and the step alone, so a resumed run sees what an unbroken one does."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from anyview.episode import keys
from anyview.policies.host import DRAWS_A_VIEW
from anyview.store.dataset import Dataset
from anyview.store.frames import Frames
from anyview.training.nudges import Nudges
from anyview.workers import in_order

Batch = dict[str, np.ndarray]
_HELD_OUT_FRAMES = 512
_READ_AHEAD = 4


def split_rows(
    dataset: Dataset, held_out: float, seed: int, drop_last: int = 0, left_out: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Training rows and held-out rows, from different episodes, less each one's `drop_last` last frames."""
    episodes = np.setdiff1d(np.arange(len(dataset)), np.array(left_out, int))
    count = min(int(np.ceil(held_out * len(episodes))), len(episodes) - 1)
    kept = zip(dataset.bounds[episodes], dataset.bounds[episodes + 1] - drop_last, strict=True)
    rows = np.concatenate([np.arange(start, max(stop, start + 1)) for start, stop in kept])
    held = np.isin(dataset.episode_of(rows), np.random.default_rng(seed).permutation(episodes)[:count])
    return rows[~held], rows[held]


@dataclass(frozen=True)
class Share:
    """One process's part of a run."""

    process: int
    processes: int

    def of(self, count: int) -> slice:
        return slice(self.process * count // self.processes, -(-(self.process + 1) * count // self.processes))

    def episodes(self, dataset: Dataset, rows: np.ndarray) -> range:
        """Return the episodes that its part of every batch comes from."""
        first, last = dataset.episode_of(rows[self.of(len(rows))][[0, -1]]).tolist()
        return range(first, last + 1)


ALONE = Share(0, 1)


@dataclass(frozen=True, eq=False)
class Batches:
    frames: Frames
    action_offsets: list[int]
    observation_offsets: list[int] | None
    """With None, observations have no history axis."""
    labels: Batch
    size: int
    seed: int
    nudges: Nudges | None = None

    def training(self, rows: np.ndarray, steps: range, share: Share, read_ahead: bool) -> Iterator[Batch]:
        """One shuffled pass over `rows` after another.

        Each place in a batch draws from its own stretch of `rows`. So a process needs only a shard of the frames, and
        the whole batch is the same however many processes share it.
        """
        places, length = share.of(self.size), -(-len(rows) // self.size)
        cameras = len(keys.cameras_in(self.frames.keys))

        @lru_cache(maxsize=2)
        def order(epoch: int) -> np.ndarray:
            slots = np.arange(self.size * length).reshape(self.size, length)
            return rows[
                np.random.default_rng([self.seed, epoch]).permuted(slots, axis=1)[places] * len(rows) // slots.size
            ]

        def batch(step: int) -> Batch:
            draws = np.random.default_rng([self.seed, step, 1]).random((self.size, cameras, DRAWS_A_VIEW), np.float32)
            own = self.read(chosen := order(step // length)[:, step % length]) | {keys.DRAWS: draws[places]}
            if self.nudges is None:
                return own
            return self.nudges.apply(
                own, chosen, self.nudges.draw(self.size, np.random.default_rng([self.seed, step, 2]))[places]
            )

        if not read_ahead:
            yield from map(batch, steps)
            return
        with ThreadPoolExecutor(_READ_AHEAD) as pool:
            yield from in_order(pool, batch, steps, _READ_AHEAD)

    def held_out(self, rows: np.ndarray) -> Iterator[Batch]:
        sample = np.random.default_rng(self.seed).permutation(rows)[:_HELD_OUT_FRAMES]
        return (self.read(sample[start : start + self.size]) for start in range(0, len(sample), self.size))

    def read(self, rows: np.ndarray) -> Batch:
        """Offsets that reach past an episode's end repeat its first or last frame, as in LeRobot."""
        dataset = self.frames.dataset
        episodes = dataset.episode_of(rows)[:, None]
        ends = dataset.bounds[episodes], dataset.bounds[episodes + 1] - 1
        seen = rows if self.observation_offsets is None else (rows[:, None] + self.observation_offsets).clip(*ends)
        batch = {key: x.reshape(*seen.shape, *x.shape[1:]) for key, x in self.frames.read(seen.ravel()).items()}
        wanted = rows[:, None] + self.action_offsets
        batch[keys.ACTION] = dataset.columns[keys.ACTION][wanted.clip(*ends)].astype(np.float32)
        batch[keys.ACTION_IS_PAD] = wanted.clip(*ends) != wanted
        batch[keys.TASK_INDEX] = dataset.columns[keys.TASK_INDEX][rows, 0]
        return batch | {key: values[rows] for key, values in self.labels.items()}
