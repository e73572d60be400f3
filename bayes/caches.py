"""Room for compiled functions when the installation and the home folder are read-only, as in containers."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def provide_cache_folder() -> None:
    """Point ``$XDG_CACHE_HOME`` at a private temporary folder if the user's own cache cannot be written.

    numba turns there when it cannot write beside the source, and fails if it can write to neither. ArviZ writes there
    on import.
    """
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if sys.platform == "linux" and not _writable(Path(usual).absolute()):
        with suppress(OSError):  # with no temporary folder either, the installation may still be writable
            os.environ["XDG_CACHE_HOME"] = _private_folder()


def _writable(folder: Path) -> bool:
    nearest = next(place for place in (folder, *folder.parents) if os.path.exists(place))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _private_folder() -> str:
    """The same one in every run, unless another user could have written to it: numba runs what it finds there."""
    lasting = Path(tempfile.gettempdir()) / f"radiocnn-cache-{os.getuid()}"
    with suppress(FileExistsError):
        lasting.mkdir(stat.S_IRWXU)
    status = lasting.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
        return str(lasting)
    passing = tempfile.mkdtemp(prefix="radiocnn-cache-")
    atexit.register(shutil.rmtree, passing, ignore_errors=True)
    return passing
