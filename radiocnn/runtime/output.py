"""Outputs that appear whole or not at all, and never replace earlier results unasked."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
def whole(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path; the file or folder made there moves to ``path`` if the block succeeds."""
    require_free(path, overwrite)
    path = Path(path).resolve()
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=_nearest_existing(path)) as staging:
        draft = Path(staging) / "draft.partial"
        yield draft
        for file in [draft, *draft.rglob("*")]:
            if file.is_file():
                with file.open("rb") as handle:
                    os.fsync(handle.fileno())
        require_free(path, overwrite)  # another run may have finished first
        if path.is_dir() or (path.exists() and draft.is_dir()):
            _require_replaceable(path, draft)
            shutil.move(path, Path(staging) / "replaced")
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(draft, path)


def _taken(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _nearest_existing(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists())


def _require_replaceable(old: Path, new: Path) -> None:
    if old.is_dir() != new.is_dir():
        raise Refusal(f"{old} is a {'folder' if old.is_dir() else 'file'} already; choose another --out.")
    for entry in sorted(old.rglob("*")):
        if not (new / entry.relative_to(old)).exists():
            raise Refusal(f"{old} holds {entry.name}, which --overwrite would delete; choose another --out.")
