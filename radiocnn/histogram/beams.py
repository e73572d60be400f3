"""A survey's beam in the form that P(D) needs, and the ways in which it may be wrong."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import fft

from bayes.response import Kind, Response
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.imaging import Imager
from radiocnn.simulation.nuisances import KIND_NUISANCES, TABLE, Nuisances, Values
from radiocnn.simulation.sizes import N_KINDS
from radiocnn.simulation.skies import CLUSTERING_SLOPE
from radiocnn.simulation.spectra import convolved, cut_stamp, wave_vectors
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import FWHM_PER_SIGMA
from radiocnn.sky.bins import FluxBins

_CELLS_PER_BEAM = 12
_NEAREST_CELLS = 0.3  # the distance at which the correlation function has its mean over the central cell
_SHAPING = [name for name, row in TABLE.items() if row.shapes_sources]
_OPTICS = [name for name in _SHAPING if name not in KIND_NUISANCES]


def typical_values(nuisances: Nuisances) -> Values:
    """Each nuisance that shapes a source at the mean of its effect, and the others at zero."""
    typical = {name: np.full(TABLE[name].n_modes, getattr(nuisances, name) * TABLE[name].typical) for name in _SHAPING}
    return Nuisances().values(np.empty(0)) | typical


def one_sigma_values(nuisances: Nuisances) -> list[Values]:
    """The typical values, with each of those that shape a source moved by one standard deviation of its effect."""
    typical = typical_values(nuisances)
    return [
        typical | {name: np.where(mode, width * TABLE[name].raised, typical[name])}
        for name in _SHAPING
        if (width := getattr(nuisances, name))
        for mode in np.eye(TABLE[name].n_modes, dtype=bool)
    ]


def far_fraction(survey: Survey, nuisances: Nuisances) -> float:
    """The far sidelobes' power over the core's."""
    return float(nuisances.far_power(survey).mean() / (survey.dirty_beam**2).sum())


def clustering_in_beam(survey: Survey, w_1deg: float) -> float:
    """The correlation function averaged over pairs of points in the beam."""
    pair_scale_deg = 2 * survey.beam.fwhm_arcsec / FWHM_PER_SIGMA / 3600
    return w_1deg * pair_scale_deg**-CLUSTERING_SLOPE * math.gamma(1 - CLUSTERING_SLOPE / 2)


class Beams:
    """The dirty and the restoring beam of one survey, between its pixels."""

    def __init__(self, survey: Survey, nuisances: Nuisances, bins: FluxBins) -> None:
        self.survey, self.nuisances, self._bins = survey, nuisances, bins
        self._side = fft.next_fast_len(len(survey.dirty_beam) + 1, real=True) // 2 * 2 + 2
        self._imager = Imager(survey, (self._side, self._side))
        self._zoom = math.ceil(_CELLS_PER_BEAM * survey.pixel_arcsec / survey.beam.bmin_arcsec)
        self._flux_ujy = bins.s_hi_ujy * 10 ** np.arange(-7.025, 4, 0.05)
        self._responses: dict[tuple[tuple[float, ...], int], Response] = {}

    def dirty_transform(self, values: Values) -> np.ndarray:
        return self._imager.response(self._imager.true_psf(values), values)

    def response(self, values: Values) -> Response:
        shares = self.nuisances.kinds(values, self.survey, self._bins.s_hi_ujy, self._flux_ujy)
        kinds = [kind for kind in range(N_KINDS) if not kind or shares[:, kind].any()]
        optics = tuple(value for name in _OPTICS for value in values[name].tolist())
        for kind in kinds:
            if (optics, kind) not in self._responses:
                self._responses[optics, kind] = self._response(values, self._imager.kind_transform(kind))
        others = tuple(Kind(self._responses[optics, kind], self._flux_ujy, shares[:, kind]) for kind in kinds[1:])
        return replace(self._responses[optics, 0], others=others, apparent=self.survey.apparent)

    def _response(self, values: Values, source_k: np.ndarray) -> Response:
        survey = self.survey
        dirty = self._zoomed(self.dirty_transform(values) * source_k)
        clean = self._zoomed(self._imager.response(self._imager.beam_k, values) * source_k)
        # Cells of like height in both beams act alike, so they are merged.
        keys = np.rint(np.arcsinh(dirty / 0.02) / 0.04) + 1e3 * np.rint(np.arcsinh(clean / 0.002) / 0.15)
        _, group, n_cells = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
        dirty_means, clean_means, following = (
            np.bincount(group, cells.ravel()) / n_cells for cells in (dirty, clean, self._following)
        )
        cell_deg2 = survey.pixel_deg2 / self._zoom**2
        limit_ujy = survey.clean.threshold_ujy * math.exp(values["clean_depth"][0]) if survey.clean else math.inf
        limit_ujy /= dirty.max()  # CLEAN stops at a peak, which holds more flux in a wider source
        far_deg2 = far_fraction(survey, self.nuisances) * cell_deg2 * float((dirty**2).sum())
        return Response(cell_deg2 * n_cells, dirty_means, clean_means, LEFT_BY_CLEAN * limit_ujy, far_deg2, following)

    @cached_property
    def _following(self) -> np.ndarray:
        """The correlation of each cell's density with the dirty beam's, in the unit of ``clustering_in_beam``."""
        dirty = self._zoomed(self.dirty_transform(typical_values(self.nuisances)))
        offsets, cell_deg = np.arange(1 - len(dirty), len(dirty)), self.survey.pixel_arcsec / self._zoom / 3600
        w = (np.maximum(np.hypot(offsets[:, None], offsets), _NEAREST_CELLS) * cell_deg) ** -CLUSTERING_SLOPE
        seen = convolved(dirty, w) / clustering_in_beam(self.survey, 1)
        return seen / math.sqrt((seen * dirty).sum())

    def at(self, values: Values, x_px: np.ndarray, y_px: np.ndarray) -> np.ndarray:
        """The dirty beam at any offsets from a source."""
        kx, ky = (k.ravel().astype(float) for k in wave_vectors(self._imager.shape))
        transform = self.dirty_transform(values) * np.where((kx == 0) | (kx == 0.5), 1, 2)
        along_y = np.exp(2j * np.pi * np.outer(y_px, ky)) @ transform
        return (along_y * np.exp(2j * np.pi * np.outer(x_px, kx))).real.sum(axis=1) / self._side**2

    def _zoomed(self, transform: np.ndarray) -> np.ndarray:
        side, half = self._side * self._zoom, self._side // 2
        padded = np.zeros((side, side // 2 + 1), complex)
        padded[:half, :half], padded[1 - half :, :half] = transform[:half, :half], transform[1 - half :, :half]
        return cut_stamp(fft.irfft2(padded, (side, side)) * self._zoom**2, side // 2 - 1)
