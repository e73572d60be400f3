"""From pooled sums to the features that the head sees."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage
from scipy.special import ndtri

from radiocnn.network.filters import FILTER_NAMES

LEARNED, LARGE_SCALES = "the learned filters", "the power on large scales"
_BLOCKS = ("spacings", "learned", "large scales")


@dataclass(frozen=True)
class Features:
    """The definition of the pooled features, which a model stores.

    Each of the ``filters`` is pooled as a histogram of ``n_slots`` slots, in units of its expected rms. The features
    are its spacings around ``ranks`` (normal quantiles), the learned filters' means, and the power between tiles and
    in bands with ``band_edges`` in cycles per tile. ``blocks`` is the order of those three.
    """

    filters: tuple[str, ...] = FILTER_NAMES
    n_slots: int = 128
    lowest: float = -7.0
    slot_width: float = 0.17
    ranks: tuple[float, ...] = tuple(np.linspace(-2.0, 2.6, 8).tolist())
    rank_width: float = 0.45
    band_edges: tuple[float, ...] = (0.5, 1.5, 2.5, 3.7, 5.2, 7.3)
    blocks: tuple[str, ...] = _BLOCKS

    def __post_init__(self) -> None:
        if self.blocks != _BLOCKS:
            raise ValueError(f"its features are {', '.join(self.blocks)}, which this radiocnn does not compute")

    @property
    def n_counts(self) -> int:
        """How many of the pooled sums are the histograms' slots."""
        return len(self.filters) * self.n_slots

    @property
    def n_spacings(self) -> int:
        return len(self.filters) * len(self.ranks)

    @property
    def n_large_scales(self) -> int:
        return len(self.band_edges)

    @property
    def outermost(self) -> np.ndarray:
        """The places of each filter's first and last spacing."""
        return np.arange(self.n_spacings).reshape(len(self.filters), -1)[:, [0, -1]].ravel()

    def places(self, filters: tuple[str, ...]) -> np.ndarray:
        """Of these filters' spacings."""
        return np.flatnonzero(np.repeat([name in filters for name in self.filters], len(self.ranks)))

    def names(self, n_learned: int) -> list[str]:
        fixed = [name for name in self.filters for _ in self.ranks]
        return fixed + [LEARNED] * n_learned + [LARGE_SCALES] * self.n_large_scales

    def histograms(self, means: np.ndarray) -> np.ndarray:
        """(..., n_filters, n_slots)."""
        return means[..., : self.n_counts].reshape(*means.shape[:-1], len(self.filters), self.n_slots)

    def spacings(self, means: np.ndarray) -> np.ndarray:
        """The log of how far apart each filter's values lie around each rank, (..., n_spacings).

        They say what the histograms say. But a brighter sky only shifts them all alike and leaves their scatter alone,
        whereas it changes a histogram's bins out of recognition, so they are far easier to learn.
        """
        ranks = ndtri(np.cumsum(self.histograms(means), axis=-1, dtype=float)[..., :-1].clip(1e-7, 1 - 1e-7))
        widths = [np.exp(-0.5 * ((ranks - rank) / self.rank_width) ** 2).sum(axis=-1) for rank in self.ranks]
        return np.log(np.stack(widths, axis=-1) + 1e-3).reshape(*means.shape[:-1], -1)

    def of(self, means: np.ndarray) -> np.ndarray:
        """The features, from pooled sums per pixel."""
        learned, powers = means[..., self.n_counts : -self.n_large_scales], means[..., -self.n_large_scales :]
        ln_powers = np.log(powers + 0.2 * powers[..., -1:] + 1e-30)
        return np.concatenate([self.spacings(means), learned, ln_powers], axis=-1)

    def ln_powers(self, features: np.ndarray) -> np.ndarray:
        """The logs of the variance and of two large-scale powers, (3, n_maps)."""
        first = -self.n_large_scales
        return np.array([2 * features[:, : self.n_spacings].mean(axis=1), features[:, first], features[:, first + 2]])

    def gains(self, n_features: int) -> np.ndarray:
        """How the features move when one filter's output is scaled by e: a row for each filter and other feature."""
        return linalg.block_diag(*[np.ones(len(self.ranks))] * len(self.filters), np.eye(n_features - self.n_spacings))

    def tail_slopes(self, means: np.ndarray) -> np.ndarray:
        """How the features move for a unit fourth, and sixth, standardised cumulant of one filter's noise.

        There is a row for each, (2 n_filters, n_features). A cumulant k_n of added noise changes a histogram by
        k_n / n! times its n-th derivative.
        """
        rows, smoothed = [], ndimage.gaussian_filter1d(self.histograms(means), 1.5, mode="constant")
        for order in (4, 6):
            derivatives = np.diff(np.pad(smoothed, [(0, 0), (order // 2,) * 2]), order)
            for i, (histogram, derivative) in enumerate(zip(self.histograms(means), derivatives, strict=True)):
                sigma = np.ptp(np.interp([0.16, 0.5], np.cumsum(histogram), np.arange(self.n_slots)))
                change = np.zeros_like(means)
                change[i * self.n_slots : (i + 1) * self.n_slots] = (
                    1e-3 * sigma**order / math.factorial(order) * derivative
                )
                rows.append((self.of(means + change) - self.of(means - change)) / 2e-3)
        return np.array(rows)

    def jackknife(self, n_valid: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One map's features without the bias of its small size, and each tile's pull on them.

        ``n_valid`` is in whole tiles. The pulls' outer products add up to (n_tiles - 1) times one tile's covariance.
        """
        total, area = sums.sum(axis=0, dtype=float), float(n_valid.sum())
        whole = self.of(total / area)
        rest = area - n_valid[:, None].astype(float)
        moves = (whole - self.of((total - sums) / np.maximum(rest, 1e-3))) * rest
        bias = moves.sum(axis=0) / area
        return whole + bias, (moves - bias * n_valid[:, None]) / np.sqrt(np.maximum(n_valid, 0.05))[:, None]
