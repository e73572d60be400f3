"""The automatic mask: very bright sources, extended emission and artefacts."""

import math

import numpy as np
from scipy import ndimage

from radiocnn.sky.radiomap import robust_rms

_CELL_BEAMS = 3
_EXTENDED_SIGMA = 6.0
_ARTEFACT_SIGMA = 6.5


def automatic_mask(
    restored: np.ndarray, peeled: np.ndarray, valid: np.ndarray, fwhm_px: float, bright_ujy: float
) -> np.ndarray:
    """True where pixels are to be left out. Both maps have a median of zero, and zero for blanks.

    A sky of points almost never trips the last two rules, so they take nothing from its faint statistics.
    """
    mask = np.zeros(restored.shape, bool)
    rows, columns = np.nonzero(restored > bright_ujy)
    flux = restored[rows, columns]
    ny, nx = restored.shape
    for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        peak = flux >= restored[(rows + dy) % ny, (columns + dx) % nx]
        rows, columns, flux = rows[peak], columns[peak], flux[peak]
    for y, x, radius in zip(rows, columns, fwhm_px * 2.5 * (flux / bright_ujy) ** 0.25, strict=True):
        offsets = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
        dy, dx = np.nonzero(np.hypot(offsets[:, None], offsets) <= radius)
        mask[(y + offsets[dy]) % ny, (x + offsets[dx]) % nx] = True

    side = round(_CELL_BEAMS * fwhm_px)
    filled = _cells(valid.astype(np.float32), side, np.add) > 0.8 * side**2
    sample = peeled[::3, ::3][valid[::3, ::3]]
    if filled.sum() < 9 or not len(sample):
        return mask
    means = _cells(peeled, side, np.add)
    bad = np.abs(means - np.median(means[filled])) > _EXTENDED_SIGMA * _upper_sigma(means[filled])
    bad |= _cells(peeled, side, np.minimum) < -_ARTEFACT_SIGMA * robust_rms(sample)  # the sky is never so negative
    if bad.any():
        mask |= ndimage.maximum_filter(bad, 3, mode="wrap").repeat(side, axis=0).repeat(side, axis=1)[:ny, :nx]
    return mask


def _cells(image: np.ndarray, side: int, reduce: np.ufunc) -> np.ndarray:
    padded = np.pad(image, [(0, -n % side) for n in image.shape])
    strips = reduce.reduce(padded.reshape(-1, side, padded.shape[1]), axis=1)
    return reduce.reduceat(strips, np.arange(0, padded.shape[1], side), axis=1)


def _upper_sigma(values: np.ndarray) -> float:
    """The width of the upper side, which sources skew."""
    median, upper = np.quantile(values, [0.5, 0.9])
    return float(upper - median) / 1.2816
