"""A Ray cluster behind the interface of a process pool."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from anyview.errors import AnyviewError

# Under `uv run`, Ray would upload the working folder, datasets and all, and install the project again on each node.
_UPLOADS = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"  # Ray reads it as it is imported.
_is_set = _UPLOADS in os.environ
os.environ.setdefault(_UPLOADS, "0")
try:
    import ray
except ModuleNotFoundError as error:
    raise AnyviewError('--ray needs the extra: pip install ".[ray]".') from error
finally:
    if not _is_set:
        del os.environ[_UPLOADS]


@contextmanager
def connected(address: str) -> Iterator[int]:
    """Yields the cluster's number of cores."""
    try:
        context = ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise AnyviewError(f"No Ray cluster answers at {address!r}. Start one with `ray start --head`.") from error
    with context:
        yield int(ray.cluster_resources().get("CPU", 1))


def _call(folder: Path, job: bytes) -> Any:
    if not folder.is_dir():
        raise AnyviewError(f"A node of the cluster does not have the folder {folder}. All must share one file system.")
    os.chdir(folder)  # So that relative paths mean what they meant to the user, also while the job is unpacked.
    function, arguments = ray.cloudpickle.loads(job)
    return function(*arguments)


class _Resident:
    call = staticmethod(_call)


class RayPool(Executor):
    """Ray runs a job again if its worker dies. It cannot if the pool `keeps_state`, and then the pool is broken."""

    def __init__(self, workers: int, threads: int, environment: dict[str, str], keeps_state: bool, gpu: bool) -> None:
        # Ray shares workers among jobs of one environment. A pool's must be fresh, since they keep what they have read.
        environment = environment | {"ANYVIEW_POOL": uuid4().hex}
        gpus = int(gpu and "GPU" in ray.cluster_resources())
        needs: dict[str, Any] = {"num_cpus": threads, "num_gpus": gpus, "runtime_env": {"env_vars": environment}}
        if keeps_state:  # It waits on its caller, which waits on all the others, so it must never queue for a core.
            needs |= {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
        remote: Any = ray.remote(**needs)
        self._resident = remote(_Resident).remote() if keeps_state else None
        self._remote = remote(_call) if self._resident is None else self._resident.call
        self._waiters, self._running = ThreadPoolExecutor(workers), set[ray.ObjectRef]()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **_: Any) -> Future:
        return self._waiters.submit(self._result, fn, args)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._waiters.shutdown(wait and not cancel_futures, cancel_futures=cancel_futures)
        if self._resident is not None:
            ray.kill(self._resident)
            return
        for job in list(self._running):
            ray.cancel(job, force=True)

    def _result(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self._running.add(job := self._remote.remote(Path.cwd(), ray.cloudpickle.dumps((function, arguments))))
        try:
            return ray.get(job)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise BrokenExecutor(str(error)) from error
        finally:
            self._running.discard(job)
