"""What a map shows of its sources' shapes: how wide the dirty beam is, and how large the sources are.

Smoothing by a Gaussian of area k lowers a Gaussian source of area a by a / (a + k), with areas in restoring beams.
Bright sources show that one by one. Faint ones show it in the map's third moment, to which noise adds nothing. The
bright ones have the restoring beam and the faint ones the dirty beam, so the two tell that from the sources' sizes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import ndimage

from radiocnn.preparation.masks import cells, peaks
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import FWHM_PER_SIGMA

FAINT_RMS, OUTER_QUANTILES = 5.0, (0.16, 0.84)
_BRIGHT_RMS = (10.0, 30.0, math.inf)
_UNKNOWN, _LEAST_AREA = 100.0, 0.2
_SMOOTHING, _HIGH_PASS = 0.5, 16.0  # areas of Gaussians; the second takes out clustering and the PSF's wings
_CELL_BEAMS = 16
_SELECTION = 0.14  # what leaving out peaks takes from ln(area), per unit of skewness; fitted to our own maps of points
# Systematic errors of each ln(area). The faint sources' is against the true main lobe, over six WSClean set-ups. The
# others come from blends, most of all in the upper quantile, and from the interpolation of a peak between pixels.
_SYSTEMATIC = np.array([0.07, 0.015, 0.015, 0.015, 0.0335])
_SKY_TO_SKY = np.array([0.01, 0.01, 0.005, 0.005, 0.015])  # the part that two skies of points do not share
_OTHER_PEAKS = 0.15  # the fraction by which what the imaging adds differs between two skies' typical peaks
_NOISE_SCATTER = 1.2  # of a source's ln(area), times its peak over the rms


@dataclass(frozen=True, eq=False)
class Shapes:
    """``ln_areas`` with their ``errors`` by chance, and typical peaks: of faint sources, the medians of bright and of
    very bright ones, and the outer quantiles of the last.

    ``second`` and ``third`` are the central moments of the pixels away from peaks above ``FAINT_RMS``. ``calibrated``
    areas are those of the sources alone, in a restoring beam: what the imaging adds has been taken off.
    """

    ln_areas: np.ndarray
    errors: np.ndarray
    peaks_ujy: np.ndarray
    second: float
    third: float
    rms_ujy: float
    calibrated: bool = False

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], rms_ujy: float, survey: Survey) -> "Shapes":
        """From windows about their medians, with NaN on blanks and masks."""
        sums = np.hstack([_faint_sums(values, rms_ujy, survey) for values in samples])
        n, second, third, plain, smoothed = sums.sum(axis=1)
        rows = np.array(
            [(0.0, _UNKNOWN, n_rms * rms_ujy) for n_rms in (0.6 * FAINT_RMS, _BRIGHT_RMS[0], *[_BRIGHT_RMS[1]] * 3)]
        )
        if sums.shape[1] >= 9 and plain > 4 * math.sqrt(sums.shape[1]) * sums[3].std():
            ratio = smoothed / plain
            error = np.linalg.norm(sums[4] - ratio * sums[3]) / plain
            low, faint, high = np.interp([ratio - error, ratio, ratio + error], *_third_moment_ratios()).tolist()
            faint += _SELECTION * min(third * math.sqrt(n / second**3), 1)
            rows[0, :2] = faint, (high - low) / 2
        ln_areas, heights = np.hstack([_bright_areas(values, rms_ujy, survey) for values in samples])
        for row, (lo, hi) in zip(rows[1:3], pairwise(_BRIGHT_RMS), strict=True):
            if (chosen := (heights >= lo * rms_ujy) & (heights < hi * rms_ujy)).sum() >= 5:
                low, median, high = np.quantile(ln_areas[chosen], [0.16, 0.5, 0.84])
                error = 1.25 * max((high - low) / 2, 0.05) / math.sqrt(chosen.sum())
                row[:] = median, error, np.median(heights[chosen])
        if (chosen := heights >= _BRIGHT_RMS[1] * rms_ujy).sum() >= 20:
            median, _, peak_ujy = rows[2]
            for row, quantile in zip(rows[3:], OUTER_QUANTILES, strict=True):
                spread = np.quantile(ln_areas[chosen], quantile) - median
                own = math.copysign(math.sqrt(max(spread**2 - (_NOISE_SCATTER * rms_ujy / peak_ujy) ** 2, 0)), spread)
                row[:] = median + own, 2.5 * abs(spread) / math.sqrt(chosen.sum()), peak_ujy
        return cls(rows[:, 0], rows[:, 1], rows[:, 2], second / max(n, 1), third / max(n, 1), rms_ujy)

    def against(self, control: "Shapes") -> "Shapes":
        """A control's sources are points, so any area that they have beyond one beam is the imaging's."""
        ln_areas = np.log(np.maximum(np.exp(self.ln_areas) - np.expm1(control.ln_areas), _LEAST_AREA))
        errors = np.linalg.norm([self.errors, control.errors, _OTHER_PEAKS * control.ln_areas], axis=0)
        return replace(self, ln_areas=ln_areas, errors=errors, calibrated=True)

    def covariance(self, beam_width_sd: float) -> np.ndarray:
        """Of ``ln_areas``."""
        if self.calibrated:
            return np.diag(self.errors**2 + _SKY_TO_SKY**2)
        return np.diag(self.errors**2 + _SYSTEMATIC**2) + (2 * beam_width_sd) ** 2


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
