"""The automatic mask: very bright sources, extended emission and artefacts."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from radiocnn.simulation.clean import LEFT_BY_CLEAN, peel
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.radiomap import robust_rms

PEEL_SIGMA = 13.0  # the CNN paper's CLEAN limit over its noise
BRIGHT_PEELS = 25.0
_PATCH_CELLS = 5
_PATCH_SCATTER = 0.14  # of a patch's lower variance in even noise; a small map has too few patches to measure it


@dataclass(frozen=True)
class Thresholds:
    """How a map is peeled and masked. A model stores its own.

    Peaks are taken down to ``peel_ujy``, and those above ``bright_ujy`` are masked. Cells of ``cell_beams`` are masked
    if their sum is ``extended_sigma`` off once peaks are down to ``point_rms`` times the rms (to ``peel_ujy`` if that
    is None), if a pixel is ``artefact_sigma`` below zero, or if their patch is ``noisy_sigma`` too noisy.
    """

    peel_ujy: float
    bright_ujy: float
    point_rms: float | None = 4.0
    cell_beams: float = 3.0
    extended_sigma: float = 6.0
    artefact_sigma: float = 6.5
    noisy_sigma: float = 5.0

    @property
    def left_ujy(self) -> float:
        """The flux that a brighter source keeps."""
        return LEFT_BY_CLEAN * self.peel_ujy

    @classmethod
    def of(cls, survey: Survey, bins: FluxBins) -> "Thresholds":
        peel_ujy = max(PEEL_SIGMA * survey.noise_ujy, 3 * bins.s_hi_ujy)
        return cls(peel_ujy, BRIGHT_PEELS * peel_ujy)


def automatic_mask(
    restored: np.ndarray, peeled: np.ndarray, valid: np.ndarray, survey: Survey, limits: Thresholds
) -> np.ndarray:
    """True where pixels are to be left out. Both maps have a median of zero, and zero for blanks.

    A point adds about one sigma to a cell once it is taken down to a few times the rms, however bright it was. So a sky
    of points almost never trips the rules after the first, and they take nothing from its counts.
    """
    mask = np.zeros(restored.shape, bool)
    ny, nx = restored.shape
    rows, columns, flux = peaks(restored, limits.bright_ujy)
    for y, x, radius in zip(rows, columns, survey.fwhm_px * 2.5 * (flux / limits.bright_ujy) ** 0.25, strict=True):
        offsets = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
        dy, dx = np.nonzero(np.hypot(offsets[:, None], offsets) <= radius)
        mask[(y + offsets[dy]) % ny, (x + offsets[dx]) % nx] = True

    side = round(limits.cell_beams * survey.fwhm_px)
    filled = cells(valid.astype(np.float32), side, np.add) > 0.8 * side**2
    sample = peeled[::3, ::3][valid[::3, ::3]]
    if filled.sum() < 9 or not len(sample) or not (rms := robust_rms(sample)):
        return mask
    pointless = peeled if limits.point_rms is None else peel(peeled, survey.main_lobe, limits.point_rms * rms)
    means = cells(pointless, side, np.add)
    bad = np.abs(means - np.median(means[filled])) > limits.extended_sigma * _upper_sigma(means[filled])
    bad |= cells(restored, side, np.minimum) < -limits.artefact_sigma * rms  # the sky is never so negative
    # Noise and artefacts widen the lower side of the distribution, and sources do not.
    coverage = ndimage.uniform_filter(filled.astype(float), _PATCH_CELLS, mode="wrap")
    patches = ndimage.uniform_filter(
        cells(np.minimum(restored, 0) ** 2, side, np.add) * filled, _PATCH_CELLS, mode="wrap"
    )
    patches = patches / np.maximum(coverage, 0.5)
    if (whole := coverage > 0.5).sum() > 4 * _PATCH_CELLS**2:
        usual = np.median(patches[whole])
        bad |= patches > usual + limits.noisy_sigma * max(_upper_sigma(patches[whole]), _PATCH_SCATTER * usual)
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


def cells(image: np.ndarray, side: int, reduce: np.ufunc) -> np.ndarray:
    padded = np.pad(image, [(0, -n % side) for n in image.shape])
    strips = reduce.reduce(padded.reshape(-1, side, padded.shape[1]), axis=1)
    return reduce.reduceat(strips, np.arange(0, padded.shape[1], side), axis=1)


def _upper_sigma(values: np.ndarray) -> float:
    """The width of the upper side, which sources skew."""
    median, upper = np.quantile(values, [0.5, 0.9])
    return float(upper - median) / 1.2816
