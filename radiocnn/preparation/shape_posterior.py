"""From the measured areas of sources to the dirty beam's width, the depth of CLEAN and the sources' sizes.

A source's area is the restoring beam's plus its own, plus the dirty beam's excess on the share that CLEAN left of it.
The posterior is worked out on a grid.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from radiocnn.preparation.shapes import FAINT_RMS, OUTER_QUANTILES, Shapes
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.sizes import Sizes, at_1400_mhz
from radiocnn.simulation.survey import Survey

_LN_LOBES = np.linspace(-1.2, 0.8, 41)
_LOBE_PRIOR = (0.8, 0.07), (0.2, 0.35)  # chance and sd of ln(area), where the restoring beam was fitted and forced
_DEPTHS_RMS = np.geomspace(1, 9, 7)  # the flux that CLEAN leaves of a source; equally likely, from deep to shallow
_SMEARING_BEAMS = 0.45  # the most FWHM that regridding, averaging and mosaicking are thought to add to every source
_SCATTER_SD = 0.4  # of ln of the sizes' scatter
_SCALES, _SLOPES, _SCATTERS = np.meshgrid(
    np.linspace(-3, 4.5, 21), *[np.linspace(-2.4, 2.4, 5)] * 2, indexing="ij"
)  # in sd


@dataclass(frozen=True, eq=False)
class ShapePosterior:
    """``nuisances`` hold the priors. The main lobe's area is that of the ``survey``'s PSF, if it knows one."""

    shapes: Shapes
    survey: Survey
    nuisances: Nuisances

    @property
    def lobe_area(self) -> float:
        """In restoring beams."""
        return math.exp(np.average(_LN_LOBES, weights=self._weights.sum(axis=(1, 2, 3, 4, 5))))

    @property
    def clean_depth(self) -> tuple[float, float]:
        """The geometric mean of the flux that CLEAN left of each source, and the sd of its log."""
        mean, sd = mean_and_sd(np.log(_DEPTHS_RMS), self._weights.sum(axis=(0, 2, 3, 4, 5)))
        return self.shapes.rms_ujy * math.exp(mean), math.hypot(sd, _cell_sd(np.log(_DEPTHS_RMS)))

    @property
    def constrained(self) -> Nuisances:
        """With the priors on sizes replaced by their posterior, about the flux of the bright sources.

        The mean squared size goes as exp(2 scale + 2 scatter^2), so the scatter's error counts as one of the scale.
        """
        given, weights = self.nuisances, self._weights.sum(axis=(0, 1, 2))
        if not given.size_scale:
            return given
        scales, slopes, scatters = self._grid
        pivot_ujy = float(self.shapes.peaks_ujy[1]) * at_1400_mhz(self.survey.frequency_hz)
        scales = scales + (given.sizes.slope + slopes) * math.log(pivot_ujy / given.sizes.pivot_ujy)
        (scale, _), (slope, slope_sd), (scatter, _) = (mean_and_sd(one, weights) for one in (scales, slopes, scatters))
        scale_sd = math.hypot(mean_and_sd(scales + scatters**2, weights)[1], _cell_sd(scales[:, 0, 0]))
        median_arcsec = given.sizes.median_arcsec * math.exp(scale)
        # A floor plus a uniform smearing have the mean and sd of its square: a third and 0.298 of the largest.
        squared, squared_sd = mean_and_sd(self._smearings_arcsec**2, self._weights.sum(axis=(0, 1, 3, 4, 5)))
        most = min(squared_sd / 0.298, 3 * squared)
        sizes = Sizes(
            median_arcsec, pivot_ujy, given.sizes.slope + slope, scatter, math.sqrt(max(squared - most / 3, 0))
        )
        return replace(given, sizes=sizes, size_scale=scale_sd, size_slope=slope_sd, source_size_arcsec=math.sqrt(most))

    def evidence(self, ln_lobes: np.ndarray) -> np.ndarray:
        """The relative likelihood times the sizes' prior, (lobes, depths, smearings, scales, slopes, scatters)."""
        shapes = self.shapes
        # The third moment comes mostly from the brighter of the faint sources.
        heights = np.linspace(1, FAINT_RMS, 9)
        left = np.minimum(_DEPTHS_RMS[:, None] * shapes.rms_ujy / shapes.peaks_ujy, 1)
        left[:, 0] = np.average(np.minimum(_DEPTHS_RMS[:, None] / heights, 1), 1, heights)
        smeared = (self._smearings_arcsec[:, None] / self.survey.beam.fwhm_arcsec) ** 2
        excess = (np.expm1(ln_lobes)[:, None, None] * left)[:, :, None] + smeared
        offsets = np.log(
            self._areas.astype(np.float32) + excess[:, :, :, None, None, None].astype(np.float32)
        ) - np.float32(shapes.ln_areas)
        precision = np.linalg.inv(shapes.covariance(self.nuisances.beam_width))
        misfit = np.einsum("...i,...i", offsets @ np.float32(precision), offsets) + (
            _SCALES**2 + _SLOPES**2 + _SCATTERS**2
        )
        return np.exp(-0.5 * (misfit - misfit.min()))

    @cached_property
    def _weights(self) -> np.ndarray:
        if self.shapes.calibrated:
            return self.evidence(np.zeros(1))
        if self.survey.knows_psf:
            return self.evidence(np.log([self.survey.lobe_area]))
        prior = np.sum([chance * np.exp(-0.5 * (_LN_LOBES / sd) ** 2) / sd for chance, sd in _LOBE_PRIOR], axis=0)
        return prior.reshape(-1, 1, 1, 1, 1, 1) * self.evidence(_LN_LOBES)

    @property
    def _smearings_arcsec(self) -> np.ndarray:
        given = self.nuisances
        usual = _SMEARING_BEAMS * self.survey.beam.fwhm_arcsec * bool(given.size_scale)
        return max(given.source_size_arcsec, usual) * (np.arange(7) + 0.5) / 7

    @property
    def _grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        given = self.nuisances
        return (
            given.size_scale * _SCALES,
            given.size_slope * _SLOPES,
            given.sizes.ln_scatter * np.exp(_SCATTER_SD * _SCATTERS),
        )

    @cached_property
    def _areas(self) -> np.ndarray:
        """What each of the measured areas would be for a dirty beam like the restoring one, (..., 5)."""
        given, survey = self.nuisances, self.survey
        grid = (axis[..., None, None] for axis in self._grid)
        sizes = given.sizes.quantiles_arcsec(self.shapes.peaks_ujy, survey.frequency_hz, *grid)
        areas = 1 + (sizes * bool(given.size_scale) / survey.beam.fwhm_arcsec) ** 2
        # A source is chosen by its peak, which is one over its area, and there are about 1 / S sources above S.
        weights = 1 / areas / (1 / areas).sum(axis=-1, keepdims=True)
        below = np.cumsum(weights, axis=-1) - np.array([0, 0.5, 0.5, *OUTER_QUANTILES])[:, None]
        nearness = np.clip(1 - np.abs(below - weights / 2) / 0.04, 1e-12, 1)
        quantiles = np.exp((nearness * np.log(areas)).sum(axis=-1) / nearness.sum(axis=-1))
        quantiles[..., 0] = 1 / (weights / areas)[..., 0, :].sum(axis=-1)
        return quantiles


def mean_and_sd(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    return mean, math.sqrt(np.average((values - mean) ** 2, weights=weights))


def _cell_sd(axis: np.ndarray) -> float:
    return float(axis[1] - axis[0]) / math.sqrt(12)
