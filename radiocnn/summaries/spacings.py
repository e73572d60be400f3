"""The fixed filters' histograms, as the spacing of their values at several ranks."""

import math
from dataclasses import dataclass

import numba
import numpy as np
from scipy import linalg, ndimage
from scipy.special import ndtri

from radiocnn.data.tiles import TILE
from radiocnn.summaries.block import Block
from radiocnn.summaries.channels import Piece
from radiocnn.summaries.filters import FILTER_NAMES


@dataclass(frozen=True)
class Spacings(Block):
    """Each of the ``filters`` is pooled as a histogram of ``n_slots`` slots, in units of its expected rms.

    The features are the log of how far apart its values lie around each of the ``ranks`` (normal quantiles). They say
    what the histograms say. But a brighter sky only shifts them all alike, whereas it changes a histogram's bins out of
    recognition, so they are far easier to emulate.
    """

    filters: tuple[str, ...] = FILTER_NAMES
    n_slots: int = 128
    lowest: float = -7.0
    slot_width: float = 0.17
    ranks: tuple[float, ...] = tuple(np.linspace(-2.0, 2.6, 8).tolist())
    rank_width: float = 0.45

    @property
    def names(self) -> list[str]:
        return [name for name in self.filters for _ in self.ranks]

    @property
    def n_sums(self) -> int:
        return len(self.filters) * self.n_slots

    def sums(self, piece: Piece) -> np.ndarray:
        counts = _histograms(piece.filtered(), piece.valid, self.lowest, self.slot_width, self.n_slots)
        return counts.reshape(-1, self.n_sums)

    def histograms(self, means: np.ndarray) -> np.ndarray:
        """(..., n_filters, n_slots)."""
        return means.reshape(*means.shape[:-1], len(self.filters), self.n_slots)

    def features(self, means: np.ndarray) -> np.ndarray:
        ranks = ndtri(np.cumsum(self.histograms(means), axis=-1, dtype=float)[..., :-1].clip(1e-7, 1 - 1e-7))
        widths = [np.exp(-0.5 * ((ranks - rank) / self.rank_width) ** 2).sum(axis=-1) for rank in self.ranks]
        return np.log(np.stack(widths, axis=-1) + 1e-3).reshape(*means.shape[:-1], -1)

    def gains(self) -> np.ndarray:
        return linalg.block_diag(*[np.ones(len(self.ranks))] * len(self.filters))

    def free(self, filters: tuple[str, ...], outermost: bool) -> np.ndarray:
        """A unit row for each spacing of these filters and, with ``outermost``, for every filter's first and last."""
        chosen = np.isin(self.names, filters).reshape(len(self.filters), -1)
        chosen[:, [0, -1]] |= outermost
        return np.eye(chosen.size)[chosen.ravel()]

    def cumulant_slopes(self, means: np.ndarray, order: int) -> np.ndarray:
        """How the features move for a unit standardised cumulant of one filter's noise: (n_filters, n_features).

        A cumulant k_n of added noise changes a histogram by k_n / n! times (-d/dx)^n of it.
        """
        rows, smoothed = [], ndimage.gaussian_filter1d(self.histograms(means), 1.5, mode="constant")
        derivatives = np.diff(np.pad(smoothed, [(0, 0), (order // 2,) * 2]), order // 2 * 2)
        if order % 2:
            derivatives = -np.gradient(derivatives, axis=1)
        for i, (histogram, derivative) in enumerate(zip(self.histograms(means), derivatives, strict=True)):
            sigma = np.ptp(np.interp([0.16, 0.5], np.cumsum(histogram), np.arange(self.n_slots)))
            change = np.zeros_like(means)
            self.histograms(change)[i] = 1e-3 * sigma**order / math.factorial(order) * derivative
            rows.append((self.features(means + change) - self.features(means - change)) / 2e-3)
        return np.array(rows)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _histograms(filtered: np.ndarray, valid: np.ndarray, lowest: float, width: float, n_slots: int) -> np.ndarray:
    """(tile row, tile column, filter, slot). The first and last slots are open-ended."""
    counts = np.zeros((valid.shape[0] // TILE, valid.shape[1] // TILE, len(filtered), n_slots), np.int32)
    scale, start, slots = np.float32(1 / width), np.float32(lowest / width), np.empty(TILE, np.uint32)
    for i, image in enumerate(filtered):
        for y in range(valid.shape[0]):
            for column in range(counts.shape[1]):
                own, values, used = counts[y // TILE, column, i], image[y, column * TILE :], valid[y, column * TILE :]
                for x in range(TILE):
                    slots[x] = min(max(values[x] * scale - start, np.float32(0)), np.float32(n_slots - 1))
                for x in range(TILE):
                    own[slots[x]] += used[x]
    return counts
