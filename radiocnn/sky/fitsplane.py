"""The pixels of a FITS image, with bounds on what all the maps of a process keep in memory and hold open."""

import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from radiocnn.runtime.refusal import reading
from radiocnn.sky.packed import open_fits

_SMALL_PIXELS = 2**20
_STRIP_PIXELS = 2**22


@contextmanager
def reading_fits(path: Path) -> Iterator[None]:
    with reading(path, "FITS image"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # astropy reports every old keyword that it mends
        yield


class _Shelf:
    """One value for each living owner, within a total cost. The least recently used is dropped first."""

    def __init__(self, budget: int) -> None:
        self.budget, self._spent = budget, 0
        self._items: OrderedDict[weakref.ref, tuple[Any, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, owner: object) -> Any:
        with self._lock:
            if (key := weakref.ref(owner)) not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def put(self, owner: object, value: Any, cost: int) -> None:
        with self._lock:
            self._drop(weakref.ref(owner))
            self._items[weakref.ref(owner, self._drop)] = value, cost
            self._spent += cost
            while self._spent > self.budget:
                self._drop(next(iter(self._items)))

    def _drop(self, key: weakref.ref) -> None:
        with self._lock:
            cost = self._items.pop(key, (None, 0))[1]
            self._spent -= cost


_SMALL_PLANES = _Shelf(2**28)  # bytes
_OPEN_FILES = _Shelf(64)


class OpenFits:
    """A FITS file that is closed when nothing refers to it, and so never under a thread that is reading it."""

    def __init__(self, path: Path) -> None:
        self.hdus: fits.HDUList = open_fits(path)
        weakref.finalize(self, self.hdus.close)


@dataclass(frozen=True, eq=False)
class FitsPlane:
    """One plane of a FITS image. A small one is read once; a large one is sliced straight from the file.

    It holds only the plane's address, so it pickles small.
    """

    path: Path
    extension: int
    plane: tuple[int, ...]
    shape: tuple[int, ...]

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        if (whole := _SMALL_PLANES.get(self)) is not None:
            return whole[index]
        with reading_fits(self.path):
            return self.read(_OPEN_FILES.get(self) or OpenFits(self.path), index)

    def read(self, file: OpenFits, index: tuple[slice, slice]) -> np.ndarray:
        """Slice the plane from its open file, and keep what makes the next slice fast."""
        section = file.hdus[self.extension].section
        if self.shape[0] * self.shape[1] <= _SMALL_PIXELS:
            whole = section[(*self.plane, slice(0, self.shape[0]))]
            whole = whole.astype(whole.dtype.newbyteorder("="))
            whole.flags.writeable = False
            _SMALL_PLANES.put(self, whole, whole.nbytes)
            return whole[index]
        _OPEN_FILES.put(self, file, 1)
        rows, columns = index
        strip = max(1, _STRIP_PIXELS // self.shape[1] // rows.step) * rows.step
        # Whole rows are one contiguous read; astropy would seek once a row for anything narrower.
        parts = [
            section[(*self.plane, slice(start, min(start + strip, rows.stop)))][:: rows.step, columns].copy()
            for start in range(rows.start, rows.stop, strip)
        ]
        return np.concatenate(parts)
