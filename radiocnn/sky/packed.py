"""Files that may be compressed."""

import bz2
import lzma
import math
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from astropy.io import fits
from isal import igzip

# astropy's own opener copies a bzip2 file to $TMPDIR and leaves it there.
_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": igzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CARD, _BLOCK = 80, 2880
_MAX_HEADER_BLOCKS = 10_000  # 360,000 cards: several times the longest AIPS history
_SIZE_CARD = re.compile(rb"(BITPIX|NAXIS\d*|PCOUNT|GCOUNT) *= *([-+]?\d+)")
_COPY_BYTES = 2**20


def _opener(path: str | Path) -> Callable[..., Any]:
    with open(path, "rb") as file:
        start = file.read(6)
    return next((opener for signature, opener in _OPENERS.items() if start.startswith(signature)), open)


def open_unpacked(path: str | Path) -> IO[bytes]:
    """The bytes of a plain, gzip, bzip2 or xz file."""
    return _opener(path)(path, "rb")


def read_text(path: str | Path) -> str:
    with _opener(path)(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def first_bytes(path: str | Path) -> bytes:
    """Enough of the unpacked file to tell its format."""
    with open_unpacked(path) as file:
        return file.read(_BLOCK)


def open_fits(path: str | Path) -> fits.HDUList:
    """Open without a memory map, so that pixels that have been used do not count against the process.

    A compressed stream cannot be read in windows, so it is unpacked into a file that has no name: the system frees
    that however the process ends.
    """
    if (opener := _opener(path)) is open:
        return fits.open(path, memmap=False)
    with opener(path, "rb") as stream, tempfile.TemporaryFile() as unpacked:
        _copy_declared(stream, unpacked)
        unpacked.seek(0)
        return fits.open(os.fdopen(os.dup(unpacked.fileno()), "rb"), memmap=False)


def _copy_declared(stream: IO[bytes], target: IO[bytes]) -> None:
    """Copy each header and the data that it declares, and nothing that follows the last."""
    while (block := stream.read(_BLOCK)).startswith((b"SIMPLE", b"XTENSION")):
        left = _copy_header(block, stream, target)
        while left > 0 and (data := stream.read(min(left, _COPY_BYTES))):
            left -= target.write(data)
    if not target.tell():
        raise ValueError("it does not start with a FITS header")


def _copy_header(block: bytes, stream: IO[bytes], target: IO[bytes]) -> int:
    """Copy the header that starts with ``block``, and give the size of its data in bytes."""
    sizes: dict[bytes, int] = {}
    for _ in range(_MAX_HEADER_BLOCKS):
        target.write(block)
        for start in range(0, len(block), _CARD):
            if found := _SIZE_CARD.match(block, start):
                sizes.setdefault(found[1], int(found[2]))
            elif block[start : start + 8].rstrip(b" \0") == b"END":
                axes = [sizes[b"NAXIS%d" % axis] for axis in range(1, sizes[b"NAXIS"] + 1)]
                n_values = sizes.get(b"GCOUNT", 1) * (sizes.get(b"PCOUNT", 0) + math.prod(axes or [0]))
                return math.ceil(n_values * abs(sizes[b"BITPIX"]) / 8 / _BLOCK) * _BLOCK
        if not (block := stream.read(_BLOCK)).strip(b"\0"):
            break
    raise ValueError("its header has no END card")
