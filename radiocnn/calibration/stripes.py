"""Stripes: power at one wave vector that the survey does not explain."""

import numpy as np
from scipy import ndimage, stats

_CHANCE = 1e-7  # in each of a few thousand cells


def stripe_excess(observed: np.ndarray, expected: np.ndarray, band: np.ndarray, n_tiles: float) -> tuple[float, float]:
    """The highest power over that of its ring and over what chance allows, and its period in pixels.

    The spectra are on the ``rfft2`` grid of a square tile, and only cells in ``band`` count. Each ring is scaled to
    ``expected``, so the counts and the noise level do not matter.
    """
    side = len(observed)
    radius = np.hypot(np.fft.rfftfreq(side)[None, :], np.fft.fftfreq(side)[:, None]) * side
    rings = np.rint(radius / 2).astype(int)
    ratio = observed / expected
    ratio /= np.maximum(ndimage.median(ratio, rings, np.arange(rings.max() + 1)), 1e-30)[rings]
    ratio *= band & (radius > 2.5)
    n_modes = max(n_tiles, 0.3)
    chance = stats.gamma.isf(_CHANCE, n_modes) / stats.gamma.median(n_modes)
    peak = np.unravel_index(ratio.argmax(), ratio.shape)
    return float(ratio[peak] / chance), float(side / max(radius[peak], 1))
