"""Worker processes, on this machine or on a cluster."""

import ctypes
import logging
import os
import platform
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import loky
import psutil

from anyview.errors import AnyviewError, require_range

MOST_WORKERS = 1024
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_NEVER_REPLACED = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}  # Or loky replaces a worker that has grown by 300 MB.
_CLUSTER_CORES: ContextVar[int | None] = ContextVar("cluster_cores", default=None)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Within this block, workers run on the Ray cluster at `address`. With None, they stay local processes.

    Every node needs the same anyview, and the working folder and the data at the same paths.
    """
    if address is None:
        yield
        return
    from anyview.ray_pool import connected

    with connected(address) as cores:
        before = _CLUSTER_CORES.set(cores)
        try:
            yield
        finally:
            _CLUSTER_CORES.reset(before)


def on_cluster() -> bool:
    return _CLUSTER_CORES.get() is not None


def worker_count(requested: int | None, jobs: int) -> int:
    """Decide how many workers to start. By default one worker a core, and never more than there are jobs."""
    count = min(_CLUSTER_CORES.get() or loky.cpu_count(), MOST_WORKERS) if requested is None else requested
    require_range("The number of workers", count, 1, MOST_WORKERS)
    return max(1, min(count, jobs))


@contextmanager
def process_pool(workers: int, threads: int = 1, keeps_state: bool = False, gpu: bool = False) -> Iterator[Executor]:
    """Processes of `threads` threads each, which end when this one does, even if it is killed.

    A pool of one that `keeps_state` runs every job in the same process. With `gpu`, a cluster gives each job one.
    """
    limits = dict.fromkeys(_THREAD_LIMITS, str(threads))
    if on_cluster():
        from anyview.ray_pool import RayPool

        pool: Any = RayPool(workers, threads, limits, keeps_state, gpu)
        at_once = {"cancel_futures": True}
    else:
        env = limits | (_NEVER_REPLACED if keeps_state else {})
        pool = loky.ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(),), env=env)
        at_once = {"kill_workers": True}
    try:
        yield pool
    except BaseException as error:
        pool.shutdown(**at_once)
        if isinstance(error, BrokenExecutor):
            raise AnyviewError(
                "A worker process died, perhaps for want of memory. Use fewer --workers; --resume keeps what is done."
            ) from error
        raise
    pool.shutdown()


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back anyview's log, while a worker opens again what the first process has reported on."""
    logger = logging.getLogger("anyview")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def in_order[T, R](pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """Do what `pool.map` does, but hold at most `ahead` results, so memory does not grow with the job."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) >= ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map a function in threads. It suits decoders, which release the interpreter's lock."""
    threads = min(loky.cpu_count(), 8)
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(pool, function, items, threads + 1)


def _start_worker(parent: int) -> None:
    """Set up a process of our own, and have it end when its parent does."""
    keep_freed_memory()

    def watch() -> None:
        while psutil.Process().ppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def keep_freed_memory() -> None:
    """Have glibc reuse a step's buffers. By default it returns them, and page faults take a fifth of a CPU step.

    It cannot be undone, so only the command line and the workers call it, whose processes are anyview's own.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # The parameters' numbers in malloc.h.
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
