"""Matched filters for a point and two wider sources, and what each makes of a source, a halo and the noise."""

import numpy as np
from scipy import fft, linalg, ndimage

from radiocnn.histogram.setup import Setup
from radiocnn.simulation.nuisances import N_PSF_MODES, band_modes
from radiocnn.simulation.skies import clustering_power
from radiocnn.simulation.spectra import cut_stamp, refine, stamp_transform, variance, wave_vectors
from radiocnn.sky.beam import FWHM_PER_SIGMA, gaussian_transform
from radiocnn.stacking.pairs import RADII

WIDTHS = np.array([0.0, 0.45, 0.8, 1.3, 2.2, 3.5])  # the FWHM of each shape of source, in beams
_MATCHED = np.array([0.0, 1.0, 2.0])  # and of those that the filters match
N_FILTERS = len(_MATCHED)
_BACKGROUND_BEAMS = 3.0  # smoother emission is taken out, and with it the zero level
_FLOOR = 0.03  # white noise that the filters assume, over the peak power, so that they end where the beam does
_N_ANGLES = 32


class Filters:
    """Each filter is its source's transform over the map's power, and gives 1 at the centre of a unit point.

    ``responses`` (filter, shape, ring) is what a source of unit flux adds. The shapes are those of ``WIDTHS``, the
    restoring beam less the dirty one, and one sigma of each error of the beam. ``correlations`` (filter, filter, ring)
    is that of the filtered maps. ``halo`` is what sources of 1 uJy a pixel add, if their w(1 deg) with a position is 1.
    """

    def __init__(self, setup: Setup) -> None:
        survey, nuisances = setup.preparer.survey, setup.nuisances
        half = len(survey.dirty_beam) // 2
        shape = (fft.next_fast_len(3 * half, real=True),) * 2
        kx, ky = wave_vectors(shape)
        q2, k2 = survey.beam.frequency_squared(kx, ky, survey.pixel_arcsec), kx**2 + ky**2
        self.px_per_beam = linalg.sqrtm(survey.beam.covariance_arcsec2).real * FWHM_PER_SIGMA / survey.pixel_arcsec

        beam_k = stamp_transform(survey.dirty_beam, shape)
        sky = np.abs(beam_k) ** 2 + refine(nuisances.far_power(survey), shape)
        confusion = max(setup.match.rms_ujy**2 - survey.noise_ujy**2, 0)
        power = survey.noise_ujy**2 * refine(survey.noise_spectrum, shape) + confusion * sky / variance(sky, shape)
        sources, matched = (beam_k * gaussian_transform(q2 * one[:, None, None] ** 2) for one in (WIDTHS, _MATCHED))
        filters = matched.conj() * (1 - gaussian_transform(q2 * _BACKGROUND_BEAMS**2)) / (power + _FLOOR * power.max())
        filters /= np.array([variance((one * beam_k).real, shape) for one in filters])[:, None, None]
        self._stamps = [cut_stamp(image, half) for image in fft.irfft2(filters, shape)]

        angles = np.exp(2j * np.pi * (np.arange(_N_ANGLES) + 0.5) / _N_ANGLES) * RADII[:, None]
        rings = np.tensordot(self.px_per_beam, [angles.real, angles.imag], 1)[::-1]

        def profiles(transforms: np.ndarray) -> np.ndarray:
            images = fft.irfft2(filters[:, None] * transforms, shape).reshape(-1, *shape)
            found = [ndimage.map_coordinates(image, rings, mode="grid-wrap").mean(axis=1) for image in images]
            return np.reshape(found, (len(filters), len(transforms), -1))

        changes = [*nuisances.psf_shape * band_modes(np.sqrt(q2), N_PSF_MODES)]
        changes.append(gaussian_transform(2 * nuisances.beam_width * np.minimum(q2, 2.5)) - 1)
        errors = [beam_k * (one - variance((beam_k * one).real, shape)) for one in changes]  # each keeps the peak
        restoring = survey.beam.transform(kx, ky, survey.pixel_arcsec) - beam_k
        self.responses = profiles(np.concatenate([sources, [restoring], errors]))
        covariances = profiles(filters.conj() * power)
        sd = np.sqrt(covariances[..., 0].diagonal())
        self.correlations = covariances / np.outer(sd, sd)[..., None]
        halo_k = beam_k * clustering_power(k2, survey.pixel_arcsec, 1)
        self.halo = np.array([variance((one * halo_k).real, shape) for one in filters])

    def splines(self, image: np.ndarray, n_filters: int = N_FILTERS) -> list[np.ndarray]:
        """The coefficients of a cubic spline through each filtered image."""
        shape = tuple(fft.next_fast_len(n, real=True) for n in image.shape)
        kx, ky = wave_vectors(shape)
        image_k = fft.rfft2(image, shape) * (3 / (2 + np.cos(2 * np.pi * kx)) * 3 / (2 + np.cos(2 * np.pi * ky)))
        return [fft.irfft2(image_k * stamp_transform(stamp, shape), shape) for stamp in self._stamps[:n_filters]]

    def in_beams(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Places (n, 2) in which the beam is round, with a FWHM of one."""
        return np.column_stack([x, y]) @ np.linalg.inv(self.px_per_beam)


def spline_at(coefficients: np.ndarray, at: np.ndarray) -> np.ndarray:
    """``at`` is y and x (2, n)."""
    return ndimage.map_coordinates(coefficients, at, prefilter=False, mode="nearest")
