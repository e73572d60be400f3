"""Keeps freed arrays in the process. Faulting their pages in again can take as long as simulating the next map."""

import ctypes
import platform
from functools import cache

# glibc's names and numbers. The pad keeps the heaps of threads, in which Dask's workers run.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_BYTES = {_M_TRIM_THRESHOLD: 2**30, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**28}


@cache
def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for parameter, n_bytes in _BYTES.items():
            ctypes.CDLL(None).mallopt(parameter, n_bytes)
