"""Worker processes."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager

import loky
import psutil

from anyview.errors import require_range

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def worker_count(requested: int | None, jobs: int) -> int:
    """By default one worker a core, and never more than there are jobs."""
    count = loky.cpu_count() if requested is None else requested
    require_range("The number of workers", count, 1, 1024)
    return max(1, min(count, jobs))


@contextmanager
def process_pool(workers: int, threads: int = 1) -> Iterator[Executor]:
    """Fresh processes of `threads` threads each, which end when this one does, even if it is killed."""
    limits = dict.fromkeys(_THREAD_LIMITS, str(threads))
    pool = loky.ProcessPoolExecutor(workers, initializer=_end_with, initargs=(os.getpid(),), env=limits)
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def in_order[T, R](pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """`pool.map` that holds at most `ahead` results, so memory does not grow with the job."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) >= ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """For decoders, which release the interpreter's lock."""
    threads = worker_count(None, 8)
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(pool, function, items, threads + 1)


def _end_with(parent: int) -> None:
    def watch() -> None:
        while psutil.Process().ppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
