"""The parallel map: one code path for this process, local workers and an existing Dask cluster."""

import logging
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from radiocnn.runtime.limits import PROCESS_BYTES, memory_bytes
from radiocnn.runtime.refusal import Interrupted, Refusal

T = TypeVar("T")
R = TypeVar("R")

ALL_CORES = -1
CONNECT_SECONDS = 20
_ONE_THREAD = dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"], "1")
_LOCAL_SETTINGS = {
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,  # a thread's own heap cannot keep arrays of over 64 MB
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],  # Dask's web pages ask for no certificate
    "distributed.worker.http.routes": [],
}
_connect: ContextVar[Callable[[], Any]] = ContextVar("cluster", default=lambda: None)


@contextmanager
def cluster(workers: int | None = None, scheduler: str | None = None, task_bytes: float = 0.0) -> Iterator[None]:
    """Run simulation, calibration and many-map inference on Dask inside this block.

    With neither ``workers`` nor ``scheduler``, an enclosing block's choice stands. Results do not depend on the choice.

    Parameters
    ----------
    workers : int
        Local processes, which start when work first needs them. 1 means this process, and -1 one for each core.
    scheduler : str
        The address of a running dask.distributed scheduler.
    task_bytes : float
        The memory that one task needs, which limits ``workers=-1``.

    Examples
    --------
    >>> with radiocnn.cluster(workers=8):
    ...     model = radiocnn.train("survey.toml")
    """
    if workers is not None and workers < 1 and workers != ALL_CORES:
        raise Refusal(f"--workers must be at least 1, not {workers}.")
    with ExitStack() as stack:
        if scheduler:
            connect = cache(partial(_remote_client, scheduler, stack))
        elif workers:
            connect = cache(partial(_local_client, workers, task_bytes, stack))
        token = _connect.set(connect if scheduler or workers else _connect.get())
        try:
            yield
        finally:
            _connect.reset(token)


def most_workers(task_bytes: float) -> int:
    """As many as this job's share of the machine has cores for, and memory beside this process."""
    from dask.system import cpu_count

    return max(1, min(cpu_count(), int((memory_bytes() - PROCESS_BYTES) / (PROCESS_BYTES + task_bytes))))


def _local_client(workers: int, task_bytes: float, stack: ExitStack) -> Any:
    if (workers := most_workers(task_bytes) if workers == ALL_CORES else workers) == 1:
        return None
    import dask
    from distributed import Client, LocalCluster

    # Workers import from their scratch folder and run what they are sent, so both are closed to other users.
    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="radiocnn-", ignore_cleanup_errors=True))
    stack.enter_context(dask.config.set(_LOCAL_SETTINGS | {"temporary-directory": scratch}))
    local = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tls://",
        security=True,  # a new certificate, which both ends of every connection must hold
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        env=_ONE_THREAD,
    )
    return stack.enter_context(Client(stack.enter_context(local), set_as_default=False, direct_to_workers=True))


def _remote_client(scheduler: str, stack: ExitStack) -> Any:
    from distributed import Client

    try:
        return stack.enter_context(Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise Interrupted(f"No Dask scheduler answers at {scheduler}; check --scheduler.") from error


@dataclass(frozen=True)
class _Job:
    """Each task brings a worker a new copy of the function. Using the first again keeps what was cached for it."""

    function: Callable[[Any], Any] = field(compare=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def run(self, item: Any) -> Any:
        return _run(_first_copy(self).function, item)


@lru_cache(maxsize=2)
def _first_copy(job: _Job) -> _Job:
    return job


def _run(function: Callable[[T], R], item: T) -> R:
    with threadpool_limits(1):  # sums come out the same however many cores a worker has
        return function(item)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
    """Yield ``function(item)`` in order, holding only a few unread results at a time."""
    if len(items) < 2 or (client := _connect.get()()) is None:
        yield from (_run(function, item) for item in items)
        return
    job = _Job(function)
    waiting: deque[Any] = deque()
    with _losses_refused(client):
        for item in items:
            waiting.append(client.submit(partial(job.run, item), pure=False))
            if len(waiting) > 2 * max(sum(client.nthreads().values()), 2):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@contextmanager
def _losses_refused(client: Any) -> Iterator[None]:
    """Dask hands a dead worker's task to another, but gives up on one that keeps killing them."""
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    address, again = client.scheduler.address, "and run the same command again"
    try:
        yield
    except KilledWorker as error:
        raise Interrupted(
            f"Workers keep dying on one task; give each more memory, or lower --workers, {again}."
        ) from error
    except (CancelledError, ClosedClientError, OSError) as error:
        if isinstance(error, OSError) and not isinstance(error, CommClosedError) and client.status == "running":
            raise  # a task's own, and not a call to the scheduler that timed out
        raise Interrupted(f"The Dask scheduler at {address} has stopped; start it, {again}.") from error
