"""A survey's beam in the form that P(D) needs, and the ways in which it may be wrong."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import fft, signal

from bayes.response import Extended, Response
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.imaging import Imager
from radiocnn.simulation.nuisances import N_PSF_MODES, Nuisances
from radiocnn.simulation.skies import CLUSTERING_SLOPE
from radiocnn.simulation.spectra import cut_stamp, wave_vectors
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import FWHM_PER_SIGMA, gaussian_transform
from radiocnn.sky.bins import FluxBins

_CELLS_PER_BEAM = 12
_NEAREST_CELLS = 0.3  # the distance at which the correlation function has its mean over the central cell
Values = dict[str, np.ndarray]


def typical_values(nuisances: Nuisances) -> Values:
    """Nominal values, with sources of the prior's rms size, and its mean share of extended ones."""
    return Nuisances().values(np.empty(0)) | {
        "source_size_arcsec": np.array([nuisances.source_size_arcsec / math.sqrt(3)]),
        "extended_fraction": np.array([nuisances.extended_fraction / 2]),
    }


def one_sigma_values(nuisances: Nuisances) -> list[Values]:
    """The typical values with each nuisance of the beam moved by one standard deviation in turn."""
    moves = [("psf_shape", nuisances.psf_shape * row) for row in np.eye(N_PSF_MODES)]
    moves += [("beam_width", np.array([nuisances.beam_width])), ("clean_depth", np.array([nuisances.clean_depth]))]
    moves += [("source_size_arcsec", np.array([0.8 * nuisances.source_size_arcsec]))]
    return [typical_values(nuisances) | {name: value} for name, value in moves if value.any()]


def far_power(survey: Survey, nuisances: Nuisances) -> np.ndarray:
    """A Gaussian beam has no far sidelobes, unless the nuisances allow for them."""
    return survey.far_power * (survey.psf is not None or bool(nuisances.far_sidelobes))


def far_fraction(survey: Survey, nuisances: Nuisances) -> float:
    """The far sidelobes' power over the core's."""
    return float(far_power(survey, nuisances).mean() / (survey.dirty_beam**2).sum())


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

    def dirty_transform(self, values: Values) -> np.ndarray:
        return self._imager.response(self._imager.true_psf(values), values)

    def response(self, values: Values) -> Response:
        points = self._response(values, 1.0)
        if not (fraction := float(values["extended_fraction"][0])):
            return points
        extended = self._response(values, gaussian_transform(self._imager.q2))
        return replace(points, extended=Extended(extended, fraction, self._bins.s_hi_ujy))

    def _response(self, values: Values, source_k: np.ndarray | float) -> Response:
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
        far_deg2 = far_fraction(survey, self.nuisances) * cell_deg2 * float((dirty**2).sum())
        return Response(cell_deg2 * n_cells, dirty_means, clean_means, LEFT_BY_CLEAN * limit_ujy, far_deg2, following)

    @cached_property
    def _following(self) -> np.ndarray:
        """The correlation of each cell's density with the dirty beam's, in the unit of ``clustering_in_beam``."""
        dirty = self._zoomed(self.dirty_transform(typical_values(self.nuisances)))
        offsets, cell_deg = np.arange(1 - len(dirty), len(dirty)), self.survey.pixel_arcsec / self._zoom / 3600
        w = (np.maximum(np.hypot(offsets[:, None], offsets), _NEAREST_CELLS) * cell_deg) ** -CLUSTERING_SLOPE
        seen = signal.fftconvolve(dirty, w, "same") / clustering_in_beam(self.survey, 1)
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
