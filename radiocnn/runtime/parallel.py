"""The parallel map: one code path for this process, local workers and an existing Dask cluster."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from radiocnn.runtime.refusal import Refusal

T = TypeVar("T")
R = TypeVar("R")

CONNECT_SECONDS = 20
_ONE_THREAD = dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"], "1")
# Dask would have workers hand freed arrays back to the system at once, and then fault them in again for each map.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": 2**30, "MALLOC_MMAP_THRESHOLD_": 2**28, "PYTHONHASHSEED": 1}
_connect: ContextVar[Callable[[], Any] | None] = ContextVar("cluster", default=None)


@contextmanager
def cluster(workers: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Inside this block, simulation, calibration and many-map inference run on Dask.

    ``scheduler`` is the address of a running dask.distributed scheduler. Without one, ``workers`` local processes
    start when work first needs them; one worker means this process. With neither, an enclosing block's choice stands.
    Results do not depend on the choice.
    """
    if workers is not None and workers < 1:
        raise Refusal(f"--workers must be at least 1, not {workers}.")
    with ExitStack() as stack:
        connect = _connect.get() if workers is None else None
        if scheduler or (workers or 1) > 1:
            connect = cache(partial(_client, workers or 1, scheduler, stack))
        token = _connect.set(connect)
        try:
            yield
        finally:
            _connect.reset(token)


def _client(workers: int, scheduler: str | None, stack: ExitStack) -> Any:
    import dask
    from distributed import Client, LocalCluster

    if scheduler is None:
        stack.enter_context(dask.config.set({"distributed.nanny.pre-spawn-environ": _KEEP_MEMORY}))
        local = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            env=_ONE_THREAD,
        )
        return stack.enter_context(Client(stack.enter_context(local), set_as_default=False))
    try:
        return stack.enter_context(Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise Refusal(f"No Dask scheduler answers at {scheduler}; check --scheduler.") from error


def _run(function: Callable[[T], R], item: T) -> R:
    with threadpool_limits(1):  # sums come out the same however many cores a worker has
        return function(item)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
    """Yield ``function(item)`` in order, holding only a few unread results at a time."""
    connect = _connect.get()
    if connect is None or len(items) < 2:
        yield from (_run(function, item) for item in items)
        return
    client = connect()
    waiting: deque[Any] = deque()
    for item in items:
        waiting.append(client.submit(partial(_run, function, item), pure=False))
        if len(waiting) > 2 * max(sum(client.nthreads().values()), 2):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
