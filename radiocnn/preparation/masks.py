"""The automatic mask: very bright sources, extended emission and artefacts."""

import math
from itertools import product

import numpy as np
from scipy import ndimage

from radiocnn.sky.radiomap import robust_rms

_CELL_BEAMS = 3
_EXTENDED_SIGMA = 6.0
_ARTEFACT_SIGMA = 6.5
_PATCH_CELLS, _NOISY_SIGMA = 5, 5.0
_PATCH_SCATTER = 0.14  # of a patch's lower variance in even noise; a small map has too few patches to measure it


def automatic_mask(
    restored: np.ndarray, peeled: np.ndarray, valid: np.ndarray, fwhm_px: float, bright_ujy: float
) -> np.ndarray:
    """True where pixels are to be left out. Both maps have a median of zero, and zero for blanks.

    A sky of points almost never trips the rules after the first, so they take nothing from its faint statistics.
    """
    mask = np.zeros(restored.shape, bool)
    ny, nx = restored.shape
    rows, columns, flux = peaks(restored, bright_ujy)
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
    bad |= _cells(restored, side, np.minimum) < -_ARTEFACT_SIGMA * robust_rms(sample)  # the sky is never so negative
    # Noise and artefacts widen the lower side of the distribution, and sources do not.
    coverage = ndimage.uniform_filter(filled.astype(float), _PATCH_CELLS, mode="wrap")
    patches = ndimage.uniform_filter(
        _cells(np.minimum(peeled, 0) ** 2, side, np.add) * filled, _PATCH_CELLS, mode="wrap"
    )
    patches = patches / np.maximum(coverage, 0.5)
    if (whole := coverage > 0.5).sum() > 4 * _PATCH_CELLS**2:
        usual = np.median(patches[whole])
        bad |= patches > usual + _NOISY_SIGMA * max(_upper_sigma(patches[whole]), _PATCH_SCATTER * usual)
    if bad.any():
        mask |= ndimage.maximum_filter(bad, 3, mode="wrap").repeat(side, axis=0).repeat(side, axis=1)[:ny, :nx]
    return mask


def peaks(image: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the local maxima above ``threshold``."""
    rows, columns = np.divmod(np.flatnonzero(image > threshold), image.shape[1])
    values = image[rows, columns]
    for dy, dx in product((-1, 0, 1), repeat=2):
        highest = values >= image[(rows + dy) % image.shape[0], (columns + dx) % image.shape[1]]
        rows, columns, values = rows[highest], columns[highest], values[highest]
    return rows, columns, values


def _cells(image: np.ndarray, side: int, reduce: np.ufunc) -> np.ndarray:
    padded = np.pad(image, [(0, -n % side) for n in image.shape])
    strips = reduce.reduce(padded.reshape(-1, side, padded.shape[1]), axis=1)
    return reduce.reduceat(strips, np.arange(0, padded.shape[1], side), axis=1)


def _upper_sigma(values: np.ndarray) -> float:
    """The width of the upper side, which sources skew."""
    median, upper = np.quantile(values, [0.5, 0.9])
    return float(upper - median) / 1.2816
