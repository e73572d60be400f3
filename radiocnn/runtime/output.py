"""Outputs that appear whole or not at all, and never replace earlier results unasked."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from radiocnn.runtime.refusal import Refusal


def require_free(path: str | Path | None, overwrite: bool = False) -> None:
    """Refuse an output path that is taken or cannot be written. Call it before the long work starts."""
    if path is None:
        return
    path = Path(path).resolve()
    if _taken(path) and not overwrite:
        raise Refusal(f"{path} already exists; choose another --out, or pass --overwrite to replace it.")
    if path == Path.cwd():
        raise Refusal(f"{path} is the current folder; give --out a folder of its own.")
    if not (_nearest_existing(path).is_dir() and os.access(_nearest_existing(path), os.W_OK)):
        raise Refusal(f"{path} cannot be written; choose another --out.")


@contextmanager
def whole(path: str | Path, overwrite: bool = False, ours: Collection[str] = ()) -> Iterator[Path]:
    """Yield a temporary path; the file or folder made there moves to ``path`` if the block succeeds.

    An old folder is replaced only if it holds nothing but namesakes of the new files and those named in ``ours``.
    """
    require_free(path, overwrite)
    path = Path(path).resolve()
    with _staging(path) as staging:
        draft = staging / "draft.partial"
        yield draft
        for file in [draft, *draft.rglob("*")]:
            if file.is_file():
                _flush(file)
        require_free(path, overwrite)  # another run may have finished first
        if path.is_dir() or (path.exists() and draft.is_dir()):
            _require_replaceable(path, draft, ours)
            shutil.move(path, staging / "replaced")
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(draft, path)


def replace_bytes(path: Path, content: bytes) -> None:
    """Write a file of our own, in a folder that no other process is writing to."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    draft.write_bytes(content)
    _flush(draft)
    draft.replace(path)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def _staging(path: Path) -> Iterator[Path]:
    """A folder on the same disk as ``path``. Those that killed runs left for it are unlocked, and are cleared away."""
    parent, prefix = _nearest_existing(path), f".partial-{zlib.crc32(os.fsencode(path)):08x}-"
    for lock in parent.glob(f"{prefix}*/lock"):
        with suppress(Timeout), FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder, FileLock(Path(folder) / "lock"):
        yield Path(folder)


def _taken(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _nearest_existing(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists())


def _require_replaceable(old: Path, new: Path, ours: Collection[str]) -> None:
    if old.is_dir() != new.is_dir():
        raise Refusal(f"{old} is a {'folder' if old.is_dir() else 'file'} already; choose another --out.")
    for entry in sorted(old.rglob("*")):
        if entry.name not in ours and not (new / entry.relative_to(old)).exists():
            raise Refusal(f"{old} holds {entry.name}, which --overwrite would delete; choose another --out.")
