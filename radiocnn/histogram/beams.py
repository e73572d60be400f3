"""A survey's beam in the form that P(D) needs, and the ways in which it may be wrong."""

import math

import numpy as np
from scipy import fft

from bayes.response import Response
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.imaging import UNKNOWN_FAR_FRACTION, Imager
from radiocnn.simulation.nuisances import N_PSF_MODES, Nuisances
from radiocnn.simulation.skies import CLUSTERING_SLOPE
from radiocnn.simulation.spectra import cut_stamp, wave_vectors
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import FWHM_PER_SIGMA

_CELLS_PER_BEAM = 12
_INNER_BEAMS = 2.2
_SIDELOBE_GROUPS = 60
Values = dict[str, np.ndarray]


def typical_values(nuisances: Nuisances) -> Values:
    """Nominal values, with sources of the prior's rms size."""
    values = Nuisances().values(np.empty(0))
    return values | {"source_size_arcsec": np.array([nuisances.source_size_arcsec / math.sqrt(3)])}


def one_sigma_values(nuisances: Nuisances) -> list[Values]:
    """The typical values with each nuisance of the beam moved by one standard deviation in turn."""
    moves = [("psf_shape", nuisances.psf_shape * row) for row in np.eye(N_PSF_MODES)]
    moves += [("beam_width", np.array([nuisances.beam_width])), ("clean_depth", np.array([nuisances.clean_depth]))]
    moves += [("source_size_arcsec", np.array([0.8 * nuisances.source_size_arcsec]))]
    return [typical_values(nuisances) | {name: value} for name, value in moves if value.any()]


def far_fraction(survey: Survey, nuisances: Nuisances) -> float:
    return survey.psf.far_fraction if survey.psf else UNKNOWN_FAR_FRACTION * bool(nuisances.far_sidelobes)


def clustering_in_beam(survey: Survey, w_1deg: float) -> float:
    """The correlation function averaged over pairs of points in the beam."""
    pair_scale_deg = 2 * survey.beam.fwhm_arcsec / FWHM_PER_SIGMA / 3600
    return w_1deg * pair_scale_deg**-CLUSTERING_SLOPE * math.gamma(1 - CLUSTERING_SLOPE / 2)


class Beams:
    """The dirty and the restoring beam of one survey, between its pixels."""

    def __init__(self, survey: Survey, nuisances: Nuisances) -> None:
        self.survey, self.nuisances = survey, nuisances
        self._side = fft.next_fast_len(len(survey.dirty_beam) + 1, real=True) // 2 * 2 + 2
        self._imager = Imager(survey, (self._side, self._side))
        self._zoom = math.ceil(_CELLS_PER_BEAM * survey.pixel_arcsec / survey.beam.bmin_arcsec)

    def dirty_transform(self, values: Values) -> np.ndarray:
        return self._imager.response(self._imager.true_psf(values), values)

    def response(self, values: Values) -> Response:
        survey = self.survey
        dirty = self._zoomed(self.dirty_transform(values))
        clean = self._zoomed(self._imager.response(self._imager.beam_k, values))
        offsets = (np.arange(len(dirty)) - len(dirty) // 2) * survey.pixel_arcsec / self._zoom
        inner = survey.beam.response(offsets[None, :], offsets[:, None]) > 0.5 ** (4 * _INNER_BEAMS**2)
        # Sidelobes of like height act alike, so they are merged into groups that keep their power.
        groups = np.array_split(np.sort(dirty[~inner]), _SIDELOBE_GROUPS)
        heights = [np.sign(group.sum()) * np.sqrt((group**2).mean()) for group in groups]
        cell_deg2 = survey.pixel_deg2 / self._zoom**2
        limit_ujy = survey.clean.threshold_ujy * math.exp(values["clean_depth"][0]) if survey.clean else math.inf
        return Response(
            cell_deg2 * np.r_[np.ones(inner.sum()), [len(group) for group in groups]],
            np.r_[dirty[inner], heights],
            np.r_[clean[inner], np.zeros(len(groups))],
            LEFT_BY_CLEAN * limit_ujy,
            far_fraction(survey, self.nuisances) * cell_deg2 * float((dirty**2).sum()),
        )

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
