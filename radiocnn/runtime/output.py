"""Outputs that appear whole or not at all, and never replace earlier results unasked."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from radiocnn.runtime.ownership import Kind, first_foreign, kind_of, own_files, record_files
from radiocnn.runtime.permissions import copy_permissions, pass_on_defaults
from radiocnn.runtime.refusal import Refusal


def require_free(
    path: str | Path | None, overwrite: bool = False, kind: Kind | None = None, inputs: Iterable[str | Path] = ()
) -> None:
    """Refuse an output path that ``whole`` would refuse. Call it before the long work starts.

    ``overwrite`` replaces a file with a file, or a folder with one of the same ``kind`` if radiocnn wrote all that
    it holds. It never replaces one of the run's ``inputs``.
    """
    if path is None:
        return
    path = Path(path).resolve()
    if _taken(path) and not overwrite:
        raise Refusal(f"{path} already exists; choose another --out, or pass --overwrite to replace it.")
    if path == Path.cwd() or os.path.ismount(path):
        place = "the current folder" if path == Path.cwd() else "a mount point"
        raise Refusal(f"{path} is {place}; give --out a folder of its own.")
    folders = [_nearest_existing(path), *[path] * path.is_dir()]
    if not all(folder.is_dir() and os.access(folder, os.W_OK) for folder in folders):
        raise Refusal(f"{path} cannot be written; choose another --out.")
    if path.exists():
        _require_replaceable(path, kind, inputs)


@contextmanager
def whole(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path; the file or folder made there moves to ``path`` if the block succeeds.

    A folder gets a record of its files. Whatever takes another's place keeps that one's permissions.
    """
    require_free(path, overwrite)
    path = Path(path).resolve()
    with _staging(path) as staging:
        if path.is_dir():
            pass_on_defaults(path, staging)
        draft = staging / "draft.partial"
        yield draft
        kind = record_files(draft) if draft.is_dir() else "file"
        require_free(path, overwrite, kind)  # another run may have finished first
        for entry in [*draft.rglob("*"), draft]:
            if entry.is_file():
                _flush(entry)
            if (old := path / entry.relative_to(draft)).exists():
                copy_permissions(old, entry)
        path.parent.mkdir(parents=True, exist_ok=True)
        _exchange(draft, path, staging / "replaced")


def _exchange(draft: Path, path: Path, aside: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside, and comes back if the new one fails."""
    try:
        if path.is_dir():
            os.replace(path, aside)
        os.replace(draft, path)
    finally:
        if aside.exists() and not path.exists():
            aside.rename(path)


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


def _require_replaceable(old: Path, kind: Kind | None, inputs: Iterable[str | Path]) -> None:
    if kind is not None and old.is_dir() == (kind == "file"):
        raise Refusal(f"{old} is a {'folder' if old.is_dir() else 'file'} already; choose another --out.")
    for file in inputs:
        if os.path.exists(file) and Path(file).resolve().is_relative_to(old):
            raise Refusal(f"{file} is an input of this run, which --overwrite would delete; choose another --out.")
    if old.is_dir() and _taken(old):
        own = own_files(old)
        if (foreign := first_foreign(old, own)) is not None:
            raise Refusal(
                f"{old} holds {foreign}, which is no part of an earlier result and which --overwrite would delete; "
                "move it, or choose another --out."
            )
        if kind not in (None, kind_of(own)):
            raise Refusal(
                f"{old} holds a {kind_of(own)}, which --overwrite does not replace with a {kind}; choose another --out."
            )
