"""Sums over each point's neighbours, in rings. Places are (n, 2), in units of the beam's FWHM along each direction."""

import math

import numba
import numpy as np

REACH, _RING = 4.5, 0.05
N_RINGS = round(REACH / _RING) + 1  # ring 0 is the point itself
RADII = np.maximum(np.arange(N_RINGS) - 0.5, 0) * _RING
RING_AREAS = 2 * np.pi * RADII * _RING


class Neighbours:
    """Sources in ``n_groups`` groups. No pair is stored, so memory does not grow with their density."""

    def __init__(self, places: np.ndarray, groups: np.ndarray, n_groups: int) -> None:
        strips = (places[:, 1] // REACH).astype(int)
        order = np.lexsort((places[:, 0], strips))
        x, y = np.ascontiguousarray(places[order].T)
        self._sorted, self._n_groups = (x, y, strips[order], groups[order].astype(np.int32)), n_groups

    def counts(self, places: np.ndarray, labels: np.ndarray, n_labels: int) -> np.ndarray:
        """(n_labels, n_groups, N_RINGS): the sources round all the places of each label."""
        out = np.zeros((n_labels, self._n_groups, N_RINGS))
        _visit(places, self._sorted, labels.astype(np.int32), out, np.empty((0, 0)))
        return out

    def sums(self, places: np.ndarray, profiles: np.ndarray) -> np.ndarray:
        """(n_places, k): what the sources add at each place, given their ``profiles`` (n_groups, N_RINGS, k)."""
        out = np.zeros((len(places), profiles.shape[-1]))
        _visit(places, self._sorted, np.empty(0, np.int32), np.ascontiguousarray(profiles), out)
        return out


@numba.njit(cache=True, fastmath=True, nogil=True)
def _visit(
    places: np.ndarray, sources: tuple[np.ndarray, ...], labels: np.ndarray, table: np.ndarray, sums: np.ndarray
) -> None:
    """With ``labels``, count the pairs into ``table``; without, add up ``table`` into ``sums``."""
    xs, ys, strips, groups = sources
    if not len(strips):
        return
    starts = np.searchsorted(strips, np.arange(strips[0], strips[-1] + 2))
    for i in range(len(places)):
        x, y = places[i]
        own = math.floor(y / REACH) - strips[0]
        for strip in range(max(own - 1, 0), min(own + 2, len(starts) - 1)):
            start, end = starts[strip], starts[strip + 1]
            for j in range(start + np.searchsorted(xs[start:end], x - REACH), end):
                if xs[j] > x + REACH:
                    break
                squared = (xs[j] - x) ** 2 + (ys[j] - y) ** 2
                if squared < REACH**2:
                    ring = min(math.ceil(math.sqrt(squared) / _RING), N_RINGS - 1)
                    if len(labels):
                        table[labels[i], groups[j], ring] += 1
                    else:
                        for k in range(sums.shape[1]):
                            sums[i, k] += table[groups[j], ring, k]
