"""The sizes of sources. They belong to the sky: in arcsec, against flux, whatever the survey and the bins.

The simulator and P(D) both take a source as one of a few kinds, with shares that keep the mean of its peak exact.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayes.curve import SPECTRAL_INDEX
from radiocnn.simulation.survey import Survey

PEAKS = np.array([1.0, 0.75, 0.5, 0.25, 0.1])  # over the flux, for the Gaussian kinds; the last kind is a double
SQUARED_SIZES = 1 / PEAKS - 1  # of their FWHM, in beams
DOUBLE_BEAMS = 2.0  # between the two halves of a double
N_KINDS = len(PEAKS) + 1
_BEAM_SIZED = 2  # the kind that is one beam across
_QUANTILES = ndtri((np.arange(48) + 0.5) / 48)


@dataclass(frozen=True)
class Sizes:
    """The FWHM is lognormal about ``median_arcsec`` (S / ``pivot_ujy``)^``slope``, with S at 1.4 GHz.

    The defaults are the relation of Windhorst, Mathis and Neuschaefer (1990).
    """

    median_arcsec: float = 2.0
    pivot_ujy: float = 1000.0
    slope: float = 0.3
    ln_scatter: float = 0.7
    smearing_arcsec: float = 0.0  # which the imaging adds to each, in quadrature

    def quantiles_arcsec(
        self,
        flux_ujy: np.ndarray,
        frequency_hz: float,
        ln_scale: np.ndarray | float = 0.0,
        extra_slope: np.ndarray | float = 0.0,
        ln_scatter: np.ndarray | None = None,
    ) -> np.ndarray:
        """Equally likely sizes at each flux, (..., n_flux, 48). The last three arguments broadcast against that."""
        ln_flux = np.log(flux_ujy * at_1400_mhz(frequency_hz) / self.pivot_ujy)[:, None]
        ln_median = math.log(self.median_arcsec) + ln_scale + (self.slope + extra_slope) * ln_flux
        own = np.exp(ln_median + (self.ln_scatter if ln_scatter is None else ln_scatter) * _QUANTILES)
        return np.hypot(own, self.smearing_arcsec)

    def resolved_by(self, survey: Survey) -> bool:
        """Whether the median source at 30 times the noise loses a tenth of its peak."""
        size_arcsec = np.median(self.quantiles_arcsec(np.array([30 * survey.noise_ujy]), survey.frequency_hz))
        return bool(size_arcsec > survey.beam.fwhm_arcsec / 3)


def at_1400_mhz(frequency_hz: float) -> float:
    """The factor that takes a flux at this frequency there."""
    return (1.4e9 / frequency_hz) ** SPECTRAL_INDEX


def kind_shares(sizes_beams: np.ndarray, doubles: float, beam_sized: np.ndarray) -> np.ndarray:
    """(n_flux, N_KINDS), from equally likely sizes (n_flux, n).

    A share ``doubles`` of the sources wider than the beam are doubles. A share ``beam_sized`` at each flux are one
    beam across, whatever their size.
    """
    peaks = 1 / (1 + sizes_beams**2)
    shares = np.column_stack([np.interp(-peaks, -PEAKS, row).mean(axis=1) for row in np.eye(len(PEAKS))])
    split = doubles * shares * (SQUARED_SIZES > 1)
    shares = np.column_stack([shares - split, split.sum(axis=1)]) * (1 - beam_sized[:, None])
    shares[:, _BEAM_SIZED] += beam_sized
    return shares
