"""Keeps who may read an output when a new one takes its place."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_ACCESS_LIST, _DEFAULT_LIST = "system.posix_acl_access", "system.posix_acl_default"


def pass_on_defaults(old: Path, staging: Path) -> None:
    """Give what is made in the private folder ``staging`` the group and access list that it would get in ``old``."""
    if old.stat().st_mode & stat.S_ISGID and _changed_owner(staging, -1, old.stat().st_gid):
        with suppress(OSError):
            staging.chmod(stat.S_IRWXU | stat.S_ISGID)
    _copy_list(old, staging, _DEFAULT_LIST)


def copy_permissions(old: Path, new: Path) -> None:
    """Owner, group, mode and access lists. A group that cannot be kept does not hand its rights to another."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if not _changed_owner(new, status.st_uid, status.st_gid):
        _changed_owner(new, -1, status.st_gid)
    if new.stat().st_gid != status.st_gid:
        mode = mode & ~(stat.S_IRWXG | stat.S_ISGID) | (mode & stat.S_IRWXO) << 3
    for name in (_ACCESS_LIST, _DEFAULT_LIST):
        _copy_list(old, new, name)
    with suppress(OSError):  # some file systems have no modes
        new.chmod(mode)


def _changed_owner(path: Path, user: int, group: int) -> bool:
    try:
        os.chown(path, user, group)
    except OSError:
        return False
    return True


def _copy_list(old: Path, new: Path, name: str) -> None:
    if hasattr(os, "getxattr"):
        with suppress(OSError):  # one that came from the parent folder
            os.removexattr(new, name)
        with suppress(OSError):
            os.setxattr(new, name, os.getxattr(old, name))
