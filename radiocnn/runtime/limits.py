"""Quick refusals of jobs that cannot fit this machine."""

import resource
import shutil
from pathlib import Path

import psutil

from radiocnn.runtime.refusal import Refusal


def require_memory(n_bytes: float, job: str, mend: str) -> None:
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    limit = min(psutil.virtual_memory().total, cap if cap > 0 else float("inf"))
    if n_bytes > limit:
        raise Refusal(f"{job} needs {n_bytes / 1e9:.3g} GB of memory and {limit / 1e9:.3g} GB is the limit; {mend}.")


def require_disk(n_bytes: float, path: Path, job: str, mend: str) -> None:
    folder = next(place for place in [path.resolve(), *path.resolve().parents] if place.exists())
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise Refusal(f"{job} needs {n_bytes / 1e9:.3g} GB of disk and {folder} has {free / 1e9:.3g} GB free; {mend}.")
