"""What a map shows of its sources' shapes: how wide the dirty beam is, and how large the sources are.

Smoothing by a Gaussian of area k lowers a Gaussian source of area a by a / (a + k), with areas in restoring beams.
Bright sources show that one by one. Faint ones show it in the map's third moment, to which noise adds nothing. The
bright ones have the restoring beam and the faint ones the dirty beam, so the two tell that from the sources' sizes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from radiocnn.preparation.masks import cells, peaks
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.sizes import at_1400_mhz
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import FWHM_PER_SIGMA

FAINT_RMS = 5.0
_BRIGHT_RMS = (10.0, 30.0, math.inf)
_UNKNOWN = 100.0
_SMOOTHING, _HIGH_PASS = 0.5, 16.0  # areas of Gaussians; the second takes out clustering and the PSF's wings
_CELL_BEAMS = 16
_FAINT_ERROR = 0.07  # of ln(area): the rms error against the true main lobe, over six WSClean set-ups
_SELECTION = 0.14  # what leaving out peaks takes from ln(area), per unit of skewness; fitted to our own maps of points
_BRIGHT_ERROR = 0.015  # of ln(area): blends, and the interpolation of a peak between pixels
_LOBE_PRIOR = (0.8, 0.07), (0.2, 0.35)  # chance and sd of ln(area), where the restoring beam was fitted and forced
_DEPTHS_RMS = np.geomspace(1, 9, 9)  # the flux that CLEAN leaves of a source; equally likely, from deep to shallow
_LN_LOBES = np.linspace(-1.2, 0.8, 51)
_GRID = np.linspace(-3, 3, 13)


@dataclass(frozen=True, eq=False)
class Shapes:
    """For faint, bright and very bright sources: ``ln_areas`` with their ``errors``, and their typical peaks.

    ``second`` and ``third`` are the central moments of the pixels away from peaks above ``FAINT_RMS``.
    """

    ln_areas: np.ndarray
    errors: np.ndarray
    peaks_ujy: np.ndarray
    second: float
    third: float
    rms_ujy: float

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], rms_ujy: float, survey: Survey) -> "Shapes":
        """From windows about their medians, with NaN on blanks and masks."""
        sums = np.hstack([_faint_sums(values, rms_ujy, survey) for values in samples])
        n, second, third, plain, smoothed = sums.sum(axis=1)
        rows = np.array([(0.0, _UNKNOWN, n_rms * rms_ujy) for n_rms in (0.6 * FAINT_RMS, *_BRIGHT_RMS[:2])])
        if sums.shape[1] >= 9 and plain > 4 * math.sqrt(sums.shape[1]) * sums[3].std():
            ratio = smoothed / plain
            error = np.linalg.norm(sums[4] - ratio * sums[3]) / plain
            low, faint, high = np.interp([ratio - error, ratio, ratio + error], *_third_moment_ratios()).tolist()
            faint += _SELECTION * min(third * math.sqrt(n / second**3), 1)
            rows[0, :2] = faint, math.hypot((high - low) / 2, _FAINT_ERROR)
        ln_areas, heights = np.hstack([_bright_areas(values, rms_ujy, survey) for values in samples])
        for row, (lo, hi) in zip(rows[1:], pairwise(_BRIGHT_RMS), strict=True):
            if (chosen := (heights >= lo * rms_ujy) & (heights < hi * rms_ujy)).sum() >= 5:
                low, median, high = np.quantile(ln_areas[chosen], [0.16, 0.5, 0.84])
                error = math.hypot(1.25 * max((high - low) / 2, 0.05) / math.sqrt(chosen.sum()), _BRIGHT_ERROR)
                row[:] = median, error, np.median(heights[chosen])
        return cls(rows[:, 0], rows[:, 1], rows[:, 2], second / max(n, 1), third / max(n, 1), rms_ujy)

    def lobe_area(self, survey: Survey, nuisances: Nuisances) -> float:
        """The posterior mean of the dirty beam's main lobe, in restoring beams."""
        return math.exp(np.average(_LN_LOBES, weights=self._posterior(survey, nuisances).sum(axis=(1, 2, 3))))

    def clean_depth(self, survey: Survey, nuisances: Nuisances) -> tuple[float, float]:
        """The posterior of the flux that CLEAN left of each source: its geometric mean, and the sd of its log."""
        weights = self._posterior(survey, nuisances).sum(axis=(0, 2, 3))
        mean, sd = _mean_and_sd(np.log(_DEPTHS_RMS), weights)
        return self.rms_ujy * math.exp(mean), math.hypot(sd, math.log(_DEPTHS_RMS[1] / _DEPTHS_RMS[0]) / 2)

    def constrained(self, nuisances: Nuisances, survey: Survey) -> Nuisances:
        """With the priors on sizes replaced by their posterior, about the flux of the bright sources."""
        if not nuisances.size_scale:
            return nuisances
        sizes, pivot_ujy = nuisances.sizes, float(self.peaks_ujy[1]) * at_1400_mhz(survey.frequency_hz)
        weights = self._posterior(survey, nuisances).sum(axis=(0, 1))
        scales, slopes = np.meshgrid(nuisances.size_scale * _GRID, nuisances.size_slope * _GRID, indexing="ij")
        scales = scales + (sizes.slope + slopes) * math.log(pivot_ujy / sizes.pivot_ujy)
        (scale, scale_sd), (slope, slope_sd) = (_mean_and_sd(values, weights) for values in (scales, slopes))
        sizes = replace(
            sizes, median_arcsec=sizes.median_arcsec * math.exp(scale), pivot_ujy=pivot_ujy, slope=sizes.slope + slope
        )
        cell_sd = nuisances.size_scale * (_GRID[1] - _GRID[0]) / math.sqrt(12)
        return replace(nuisances, sizes=sizes, size_scale=math.hypot(scale_sd, cell_sd), size_slope=slope_sd)

    def _posterior(self, survey: Survey, nuisances: Nuisances) -> np.ndarray:
        if survey.knows_psf:
            return self.evidence(np.log([survey.lobe_area]), survey, nuisances)
        prior = np.sum([chance * np.exp(-0.5 * (_LN_LOBES / sd) ** 2) / sd for chance, sd in _LOBE_PRIOR], axis=0)
        return prior[:, None, None, None] * self.evidence(_LN_LOBES, survey, nuisances)

    def evidence(self, ln_lobes: np.ndarray, survey: Survey, nuisances: Nuisances) -> np.ndarray:
        """The likelihood times the sizes' prior, (n_lobes, depths, scales, slopes), averaged over the smearing."""
        smearings = (
            nuisances.source_size_arcsec * np.linspace(0.1, 0.9, 5)[:: 1 if nuisances.source_size_arcsec else 5]
        ) ** 2
        areas = np.empty((len(_GRID), len(_GRID), len(smearings), 3))
        for (i, scale), (j, slope) in product(enumerate(_GRID), repeat=2):
            moves = nuisances.size_scale * scale, nuisances.size_slope * slope
            sizes = nuisances.sizes.quantiles_arcsec(self.peaks_ujy, survey.frequency_hz, *moves)
            faint, *bright = 1 / (1 + (sizes * bool(nuisances.size_scale) / survey.beam.fwhm_arcsec) ** 2)
            # Those are peaks over fluxes, and the sources were chosen by their peaks.
            medians = [np.interp(one.sum() / 2, np.cumsum(one) - one / 2, one) for one in bright]
            areas[i, j] = faint.sum() / (faint**2).sum(), *np.reciprocal(medians)
        areas += smearings[:, None] / survey.beam.fwhm_arcsec**2
        # Only what CLEAN left has the dirty beam. The third moment comes mostly from the brighter of the faint sources.
        heights = np.linspace(1, FAINT_RMS, 9)
        left = np.minimum(_DEPTHS_RMS[:, None] * self.rms_ujy / self.peaks_ujy, 1)
        left[:, 0] = np.average(np.minimum(_DEPTHS_RMS[:, None] / heights, 1), 1, heights)
        offsets = np.log(areas + (np.expm1(ln_lobes)[:, None, None] * left)[:, :, None, None, None]) - self.ln_areas
        covariance = np.diag(self.errors**2) + (2 * nuisances.beam_width) ** 2
        misfit = ((offsets @ np.linalg.inv(covariance)) * offsets).sum(axis=-1)
        likelihood = np.exp(-0.5 * np.minimum(misfit, 1000)).mean(axis=-1)
        return likelihood * np.exp(-0.5 * np.add.outer(_GRID**2, _GRID**2))


def _mean_and_sd(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    return mean, math.sqrt(np.average((values - mean) ** 2, weights=weights))


def _smoothed(image: np.ndarray, area: float, survey: Survey) -> np.ndarray:
    return ndimage.gaussian_filter(
        image, survey.fwhm_px / FWHM_PER_SIGMA * math.sqrt(area), mode="constant", truncate=3.5
    )


def _faint_sums(values: np.ndarray, rms_ujy: float, survey: Survey) -> np.ndarray:
    """For each cell: its faint pixels, their second and third moments, and the third before and after smoothing."""
    faint = np.isfinite(values)
    for n_rms, beams in ((FAINT_RMS, 1.2), (6 * FAINT_RMS, 2.0)):  # of either sign, so that noise leaves no skew
        faint &= ~ndimage.maximum_filter(np.abs(values) > n_rms * rms_ujy, 2 * round(beams * survey.fwhm_px) + 1)
    weights = faint.astype(np.float32)
    used = faint & (_smoothed(weights, _SMOOTHING, survey) > 0.9)
    if not used.any():
        return np.empty((5, 0))
    x = np.where(faint, values - values[used].mean(), np.float32(0))
    detail = weights * (x - _smoothed(x, _HIGH_PASS, survey) / np.maximum(_smoothed(weights, _HIGH_PASS, survey), 0.1))
    plain, smoothed = (image - image[used].mean() for image in (detail, _smoothed(detail, _SMOOTHING, survey)))
    terms = (weights, x * x, x * x * x, plain * plain * plain, smoothed * smoothed * smoothed)
    sums = np.array([cells(term * used, round(_CELL_BEAMS * survey.fwhm_px), np.add).ravel() for term in terms], float)
    return sums[:, sums[0] > 0]


def _third_moment_ratios() -> tuple[np.ndarray, np.ndarray]:
    """What smoothing leaves of the third moment of high-passed Gaussian sources, and ln of their areas."""
    areas, radius2 = np.geomspace(0.2, 5, 60)[:, None], np.linspace(0, 60, 3000)

    def third_moment(smoothing: float) -> np.ndarray:
        narrow, wide = (
            np.exp(-radius2 / total) / total for total in (areas + smoothing, areas + smoothing + _HIGH_PASS)
        )
        return np.asarray(np.trapezoid((narrow - wide) ** 3))

    return third_moment(_SMOOTHING) / third_moment(0), np.log(areas[:, 0])


def _bright_areas(values: np.ndarray, rms_ujy: float, survey: Survey) -> np.ndarray:
    """ln of the area, and the height, of each bright peak that is clear of blanks."""
    rows, columns, _ = peaks(np.nan_to_num(values), _BRIGHT_RMS[0] * rms_ujy)
    inside = (np.minimum(rows, columns) > 0) & (rows < len(values) - 1) & (columns < values.shape[1] - 1)
    y, x = rows[inside], columns[inside]

    def height(image: np.ndarray) -> np.ndarray:
        """Of the Gaussian through a pixel and its four neighbours."""
        offsets = (0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)
        middle, *sides = (np.log(np.maximum(image[y + dy, x + dx], rms_ujy)) for dy, dx in offsets)
        rises = [(a - b) ** 2 / np.maximum(8 * (2 * middle - a - b), 1e-2) for a, b in (sides[:2], sides[2:])]
        return np.exp(middle + np.minimum(rises[0] + rises[1], 0.5))

    heights = height(values)
    left = height(_smoothed(values, 1.0, survey)) / heights
    # A round kernel on an elliptical beam leaves a little less than a half.
    major, minor = (survey.beam.bmaj_arcsec / survey.beam.bmin_arcsec) ** np.array([1.0, -1.0])
    left = (left * math.sqrt((1 + major) * (1 + minor)) / 2).clip(0.1, 0.9)
    return np.array([np.log(left / (1 - left)), heights])[:, np.isfinite(left)]
