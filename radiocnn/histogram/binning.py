"""Pixel values into histograms, one for each noise zone."""

import numba
import numpy as np

from bayes.histogram import Histogram
from radiocnn.preparation.prepare import Prepared

_STEPS_PER_RMS = 100
_LOWEST_RMS = -30
_N_EVEN, _N_GROWING, _GROWTH = 12_000, 1000, 0.01  # past 90 rms, each fine bin starts 1% farther from the first
_N_FINE = _N_EVEN + _N_GROWING
_WIDTH = 0.13  # of a bin, in asinh(value / rms)


class FineHistograms:
    """Sums over windows on a fine grid, from which the bins of the fit are then chosen."""

    def __init__(self, zone_edges: np.ndarray, zero_ujy: float, rms_ujy: float) -> None:
        self.zone_edges = zone_edges
        steps = np.r_[:_N_EVEN, _N_EVEN * np.exp(_GROWTH * np.arange(_N_GROWING))]
        self.edges_ujy = zero_ujy + rms_ujy * (_LOWEST_RMS + steps / _STEPS_PER_RMS)
        self.counts = np.zeros((len(zone_edges) + 1, _N_FINE), np.int64)
        self._level_sums = np.zeros((len(self.counts), 2))

    def add(self, prepared: Prepared) -> None:
        arrays = (prepared.inner(array) for array in (prepared.restored, prepared.valid, prepared.level))
        start, step = self.edges_ujy[0], self.edges_ujy[1] - self.edges_ujy[0]
        _accumulate(self.counts, self._level_sums, *arrays, self.zone_edges, start, step)

    @property
    def levels(self) -> np.ndarray:
        """Each zone's mean noise level."""
        return self._level_sums[:, 0] / np.maximum(self.counts.sum(axis=1), 1)

    @property
    def spreads(self) -> np.ndarray:
        """The standard deviation of the level within each zone."""
        squares = self._level_sums[:, 1] / np.maximum(self.counts.sum(axis=1), 1)
        return np.sqrt(np.maximum(squares - self.levels**2, 0))


@numba.njit(cache=True, nogil=True)
def _accumulate(
    counts: np.ndarray,
    level_sums: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray,
    level: np.ndarray,
    zone_edges: np.ndarray,
    start: float,
    step: float,
) -> None:
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            if valid[y, x]:
                zone = 0
                while zone < len(zone_edges) and level[y, x] > zone_edges[zone]:
                    zone += 1
                place = max((values[y, x] - start) / step, 0.0)
                if place > _N_EVEN:
                    place = min(_N_EVEN + np.log(place / _N_EVEN) / _GROWTH, _N_FINE - 1)
                counts[zone, int(place)] += 1
                level_sums[zone, 0] += level[y, x]
                level_sums[zone, 1] += np.float64(level[y, x]) ** 2


def centre_and_width(edges_ujy: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The median and half the central 68% of a fine histogram."""
    lo, median, hi = edges_ujy[np.searchsorted(np.cumsum(counts), np.array([0.16, 0.5, 0.84]) * counts.sum())]
    return float(median), float(max((hi - lo) / 2, 5 * (edges_ujy[1] - edges_ujy[0])))


def coarse_histogram(
    edges_ujy: np.ndarray, counts: np.ndarray, top_ujy: float, fewest: float, floor_ujy: float
) -> Histogram:
    """Bins that widen in the tails and each hold ``fewest`` or more, from below ``floor_ujy`` up to about ``top_ujy``.

    The last bin takes everything brighter.
    """
    median, width = centre_and_width(edges_ujy, counts)
    below = np.r_[0, np.cumsum(counts)]
    wanted = median + width * np.sinh(np.arange(-3, np.arcsinh((top_ujy - median) / width) + _WIDTH, _WIDTH))
    cuts = [0]
    for cut in np.searchsorted(edges_ujy, wanted).clip(max=len(edges_ujy) - 1):
        if min(below[cut] - below[cuts[-1]], below[-1] - below[cut]) >= fewest:
            cuts.append(cut)
    if len(cuts) == 1:
        cuts.append(int(np.searchsorted(edges_ujy, median)))
    edges = edges_ujy[cuts]
    edges[0] = min(floor_ujy, edges[1] - width)
    return Histogram(edges, np.diff(below[[*cuts, -1]]).astype(float))
