"""Quick refusals of jobs that cannot fit this machine."""

import resource
import shutil
from pathlib import Path

from radiocnn.runtime.refusal import Interrupted, Refusal

PROCESS_BYTES = 1.5e9  # of any process that runs a network


def memory_bytes() -> float:
    """The machine's memory, or less under a container's, a batch system's or ``ulimit``'s cap."""
    from distributed.system import memory_limit

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(memory_limit(), cap if cap > 0 else float("inf"))


def require_memory(n_bytes: float, job: str, mend: str) -> None:
    if n_bytes > PROCESS_BYTES and n_bytes > (limit := memory_bytes()):
        raise Refusal(f"{job} needs {n_bytes / 1e9:.3g} GB of memory and {limit / 1e9:.3g} GB is the limit; {mend}.")


def require_disk(n_bytes: float, path: Path, job: str, mend: str) -> None:
    folder = next(place for place in [path.resolve(), *path.resolve().parents] if place.exists())
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise Interrupted(
            f"{job} needs {n_bytes / 1e9:.3g} GB of disk and {folder} has {free / 1e9:.3g} GB free; {mend}."
        )
