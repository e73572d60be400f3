"""Work folders, where finished pieces wait so that an interrupted command can resume."""

import dataclasses
import hashlib
import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock

from radiocnn.runtime.output import replace_bytes
from radiocnn.runtime.parallel import parallel_map
from radiocnn.runtime.progress import tracked

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


def home() -> Path:
    """Where the embedded registry and the work folders live: ``$RADIOCNN_HOME`` or ``~/.radiocnn``."""
    return Path(os.environ.get("RADIOCNN_HOME") or "~/.radiocnn").expanduser().resolve()


def digest(*values: Any) -> str:
    """A hash of nested dataclasses, mappings, sequences, arrays and plain values."""
    state = hashlib.sha256()

    def feed(value: Any) -> None:
        if dataclasses.is_dataclass(value):
            feed([type(value).__name__, *(getattr(value, field.name) for field in dataclasses.fields(value))])
        elif isinstance(value, Mapping):
            feed(sorted(value.items()))
        elif isinstance(value, list | tuple):
            state.update(f"[{len(value)}".encode())
            for item in value:
                feed(item)
        elif isinstance(value, np.ndarray):
            state.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        else:
            state.update(f"{value};".encode())

    feed(values)
    return state.hexdigest()[:24]


@cache
def _code() -> str:
    """A digest of our source and presets. Pieces that other code made may mean something else."""
    root = Path(__file__).parents[2]
    files = (path for package in ("radiocnn", "bayes") for path in (root / package).rglob("*"))
    kept = sorted(path for path in files if path.suffix in (".py", ".toml", ".csv", ".json"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in kept)).hexdigest()


@contextmanager
def work_folder(*key: Any) -> Iterator[Path]:
    """The folder of the job that ``key`` defines. It survives a failure or a kill, and goes on success.

    A second run of the same job waits for the first, since they would write the same pieces.
    """
    folder = home() / "work" / digest(_code(), *key)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        except BaseException:
            if not any(folder.iterdir()):
                folder.rmdir()
            raise
        shutil.rmtree(folder)


def resumable_map(
    function: Callable[[T], bytes], items: Sequence[T], folder: Path, step: str, keys: Sequence[Any] | None = None
) -> Iterator[Path]:
    """Yield a file holding ``function(item)`` for each item; those that an earlier run finished are kept.

    Workers return bytes and this process writes them, so a cluster needs no shared disk. A piece is known by its item,
    or by its entry in ``keys``.
    """
    paths = [folder / f"{digest(step, item)}.piece" for item in (keys or items)]
    missing = [not path.exists() for path in paths]
    results = tracked(parallel_map(function, list(compress(items, missing))), step, sum(missing))
    for path, is_missing in zip(paths, missing, strict=True):
        if is_missing:
            replace_bytes(path, next(results))
        yield path


def pack(arrays: Mapping[str, Any]) -> bytes:
    """Arrays as the bytes of an ``.npz`` file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def unpack_joined(paths: Iterable[Path]) -> Arrays:
    """The arrays of several pieces, joined along their first axis."""
    pieces = [unpack(path) for path in paths]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
