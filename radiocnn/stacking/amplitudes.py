"""The prior of the linear fit: what share of each group's flux has each shape, and how large its halo may be."""

from dataclasses import dataclass

import numpy as np

from radiocnn.histogram.setup import Setup
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.nuisances import TABLE
from radiocnn.sky.beam import FWHM_PER_SIGMA
from radiocnn.stacking.filters import WIDTHS

_N = len(WIDTHS)
_PEAKS = 1 / (1 + WIDTHS**2)
_BLUR = 2  # the shape that stands for scattered positions
_LEAST_SIZE_SD = 0.5  # of the squared sizes, as a fraction: bright sources measure them, and faint ones may differ
_HALO_SPREAD = 0.5  # of the groups' halos about their common one


@dataclass(frozen=True, eq=False)
class AmplitudePrior:
    """``typical_ujy`` is each group's flux-weighted mean flux, up to ``cap_ujy``.

    ``taken_ujy`` is what the cap took from its median galaxy, ``scatter`` the positions' stated error in beams, and
    ``sky_ujy_deg2`` the brightness of all capped sources.
    """

    setup: Setup
    n_amplitudes: int
    typical_ujy: np.ndarray
    cap_ujy: np.ndarray
    taken_ujy: np.ndarray
    scatter: float
    sky_ujy_deg2: float

    def _shares(self, size: float, scatter: float) -> np.ndarray:
        """(group, amplitude): the mixture of shapes that has the mean peak of each group's sources.

        Their squared sizes are ``size`` times the prior's, and their positions' variance ``scatter`` times the stated.
        """
        survey, nuisances = self.setup.preparer.survey, self.setup.nuisances
        flux_ujy = self.typical_ujy + self.taken_ujy
        sizes = nuisances.sizes.quantiles_arcsec(flux_ujy, survey.frequency_hz) * bool(nuisances.size_scale)
        squared = (sizes**2 + nuisances.source_size_arcsec**2 / 3) / survey.beam.fwhm_arcsec**2
        peaks = 1 / (1 + size * squared + scatter * (FWHM_PER_SIGMA * self.scatter) ** 2)
        rows = np.eye(self.n_amplitudes, _N)
        return np.column_stack([np.interp(-peaks, -_PEAKS, row).mean(axis=1) for row in rows])

    @property
    def _widest_halo(self) -> float:
        return self.setup.nuisances.clustering * self.sky_ujy_deg2 * self.setup.preparer.survey.pixel_deg2

    @property
    def centre(self) -> np.ndarray:
        """(group, amplitude) with every parameter at zero. Clustering only adds flux, so the halo has a mean."""
        centre = np.zeros((len(self.typical_ujy), self.n_amplitudes))
        centre[:, -1] = TABLE["clustering"].typical * self._widest_halo
        return centre

    def basis(self, scale_ujy: np.ndarray, extended_ujy: np.ndarray, halo: float, blurred: bool) -> np.ndarray:
        """(group, amplitude, parameter). The means come first, and have flat priors; the others are standard normal.

        The errors of the beam and of the stated scatter are common to all groups. Sizes and halos each have a common
        part and one of their own. The halos' own are in proportion to ``halo``, and all that shapes a source to each
        group's ``scale_ujy``. ``extended_ujy`` is the sd of further flux in the wide shapes. Last comes the blur.
        """
        nuisances, survey, n = self.setup.nuisances, self.setup.preparer.survey, len(scale_ujy)
        each, unit, scale = np.eye(n)[:, None, :], np.eye(self.n_amplitudes), scale_ujy[:, None, None]
        shares, placed = self._shares(1, 1), self._shares(1, 0)
        sized = (self._shares(1.5, 1) - self._shares(0.5, 1)) * max(2 * nuisances.size_scale, _LEAST_SIZE_SD)
        # The cap leaves a resolved source about two shapes wider than it was, so a group near it gets wider shapes.
        at_least = np.cumsum(placed[:, _N - 1 :: -1], axis=1)[:, ::-1]
        flattened = np.hypot(at_least.T * (self.typical_ujy / self.cap_ujy) ** 2, extended_ujy / scale_ujy)
        left_ujy = LEFT_BY_CLEAN * survey.clean.threshold_ujy if survey.clean else np.inf
        restored = np.maximum(1 - left_ujy / self.typical_ujy, 0)  # the share of the flux with the restoring beam
        either = np.minimum(restored, 1 - restored)  # how far that share can move
        # An estimated dirty beam may be wrong by all that sets it apart from the restoring beam.
        doubt = 1 - restored if nuisances.uv_coverage else nuisances.clean_depth * either
        common = [sized, shares - placed, np.outer(doubt, unit[_N])]
        common += [np.tile(error, (n, 1)) for error in unit[_N + 1 : -1]]
        own = [sized / 2, np.outer(either / 2, unit[_N])]
        own += [np.outer(flattened[i - 2], unit[i] - unit[0]) for i in range(3, _N)]
        halos = np.tile(unit[-1], (n, 1))[..., None]
        columns = [
            (shares + np.outer(restored, unit[_N]))[..., None] * each,
            np.stack(common, axis=-1) * scale,
            *(one[..., None] * scale * each for one in own),
            self._widest_halo * halos,
            _HALO_SPREAD * halo * halos * each,
            blurred * scale * (unit[_BLUR] - unit[0])[:, None],
        ]
        return np.concatenate(columns, axis=-1)


def blur_fwhm(parameter: float) -> float:
    """In beams: the Gaussian that lowers a peak as much as the last parameter does."""
    return float(np.sqrt(1 / np.clip(1 - parameter * (1 - _PEAKS[_BLUR]), 0.1, 1) - 1))
