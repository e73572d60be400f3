"""From pooled sums to the features that the head sees."""

import numpy as np
from scipy import linalg
from scipy.special import ndtri

from radiocnn.data.power import N_LARGE_SCALES
from radiocnn.network.filters import FILTER_NAMES

N_FILTERS = len(FILTER_NAMES)
N_SLOTS, LOWEST, SLOT_WIDTH = 128, -7.0, 0.17  # in units of each filter's expected rms
_RANKS = np.linspace(-2.0, 2.6, 8)  # where in each distribution the spacing is measured, as normal quantiles
_WIDTH = 0.45
LEARNED = "the learned filters"
N_SPACINGS = N_FILTERS * len(_RANKS)


def spacings(means: np.ndarray) -> np.ndarray:
    """The log of how far apart each filter's values lie around each of eight ranks, (..., 64).

    They say what the histograms say. But a brighter sky only shifts them all alike and leaves their scatter alone,
    whereas it changes a histogram's bins out of recognition, so they are far easier to learn.
    """
    histograms = means[..., : N_FILTERS * N_SLOTS].reshape(*means.shape[:-1], N_FILTERS, N_SLOTS)
    ranks = ndtri(np.cumsum(histograms, axis=-1, dtype=float)[..., :-1].clip(1e-7, 1 - 1e-7))
    widths = np.stack([np.exp(-0.5 * ((ranks - rank) / _WIDTH) ** 2).sum(axis=-1) for rank in _RANKS], axis=-1)
    return np.log(widths + 1e-3).reshape(*means.shape[:-1], -1)


def features_of(means: np.ndarray) -> np.ndarray:
    """The spacings, the learned filters' means, and the logs of the large-scale powers, from pooled sums per pixel."""
    learned, powers = means[..., N_FILTERS * N_SLOTS : -N_LARGE_SCALES], means[..., -N_LARGE_SCALES:]
    return np.concatenate([spacings(means), learned, np.log(powers + 0.2 * powers[..., -1:] + 1e-30)], axis=-1)


def feature_names(n_learned: int) -> list[str]:
    fixed = [name for name in FILTER_NAMES for _ in _RANKS]
    return fixed + [LEARNED] * n_learned + ["the power on large scales"] * N_LARGE_SCALES


def filter_gains(n_features: int) -> np.ndarray:
    """How the features move when one filter's output is scaled by e: a row for each fixed filter and other feature."""
    return linalg.block_diag(*[np.ones(len(_RANKS))] * N_FILTERS, np.eye(n_features - N_SPACINGS))


def jackknife(n_valid: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One map's features without the bias of its small size, and each tile's pull on them.

    ``n_valid`` is in whole tiles. The pulls' outer products add up to (n_tiles - 1) times the covariance of one tile.
    """
    total, area = sums.sum(axis=0, dtype=float), float(n_valid.sum())
    whole = features_of(total / area)
    rest = area - n_valid[:, None].astype(float)
    moves = (whole - features_of((total - sums) / np.maximum(rest, 1e-3))) * rest
    bias = moves.sum(axis=0) / area
    return whole + bias, (moves - bias * n_valid[:, None]) / np.sqrt(np.maximum(n_valid, 0.05))[:, None]
