"""A survey from an antenna layout: uv tracks, Briggs weighting and a taper."""

from dataclasses import dataclass

import numpy as np
from astropy.constants import c
from scipy import fft, ndimage

from radiocnn.simulation.spectra import coarsen, wave_vectors
from radiocnn.simulation.survey import Clean, Survey, split_psf
from radiocnn.sky.beam import FWHM_PER_SIGMA, Beam, gaussian_transform

_GRID = 768  # pixels across the image whose uv cells are weighted
_N_TIMES, _N_CHANNELS = 360, 32


@dataclass(frozen=True, eq=False)
class Observation:
    """One track of an array. ``taper_arcsec`` is the taper's FWHM in the image, so the beam is wider."""

    east_north_up_m: np.ndarray  # (n_antennas, 3)
    latitude_deg: float
    declination_deg: float
    hour_angles_h: tuple[float, float]
    frequency_hz: float
    bandwidth_hz: float
    robust: float = 0.0
    taper_arcsec: float = 0.0

    def uv_m(self) -> np.ndarray:
        """(2, n_times, n_baselines)."""
        first, second = np.triu_indices(len(self.east_north_up_m), 1)
        east, north, up = (self.east_north_up_m[second] - self.east_north_up_m[first]).T
        latitude, declination = np.radians([self.latitude_deg, self.declination_deg])
        meridian = up * np.cos(latitude) - north * np.sin(latitude)
        pole = up * np.sin(latitude) + north * np.cos(latitude)
        hour = np.radians(15 * np.linspace(*self.hour_angles_h, _N_TIMES))[:, None]
        u = meridian * np.sin(hour) + east * np.cos(hour)
        v = (east * np.sin(hour) - meridian * np.cos(hour)) * np.sin(declination) + pole * np.cos(declination)
        return np.stack([u, v])

    def density(self, pixel_arcsec: float) -> np.ndarray:
        """The number of visibilities in each uv cell, in FFT order."""
        cells_per_m_hz = _GRID * np.radians(pixel_arcsec / 3600) / c.value
        uv_m = self.uv_m().reshape(2, -1)
        density = np.zeros(_GRID * _GRID)
        for frequency in self.frequency_hz + self.bandwidth_hz * ((np.arange(_N_CHANNELS) + 0.5) / _N_CHANNELS - 0.5):
            u, v = np.rint(uv_m * frequency * cells_per_m_hz).astype(int)
            inside = np.maximum(np.abs(u), np.abs(v)) < _GRID // 2
            for sign in (1, -1):
                cell = (sign * v[inside] % _GRID) * _GRID + (-sign * u[inside]) % _GRID  # x runs west
                density += np.bincount(cell, minlength=density.size)
        return density.reshape(_GRID, _GRID)

    def survey(self, pixel_arcsec: float, noise_ujy: float, clean: Clean | None) -> Survey:
        density = self.density(pixel_arcsec)
        f2 = 25 * 10 ** (-2 * self.robust) / ((density**2).sum() / density.sum())
        kx, ky = wave_vectors(density.shape, half=False)
        weight = gaussian_transform((kx**2 + ky**2) * (self.taper_arcsec / pixel_arcsec) ** 2) / (1 + f2 * density)
        psf = fft.fftshift(fft.ifft2(density * weight).real)
        beam = fit_beam(psf, pixel_arcsec)
        spectrum = coarsen(density * weight**2)
        dirty_beam = split_psf(psf, beam, pixel_arcsec)
        return Survey(self.frequency_hz, pixel_arcsec, beam, noise_ujy, spectrum / spectrum.mean(), dirty_beam, clean)


def fit_beam(psf: np.ndarray, pixel_arcsec: float) -> Beam:
    """The Gaussian that best fits a PSF's main lobe down to 35% of the peak."""
    from scipy import optimize

    peak = np.unravel_index(np.nanargmax(psf), psf.shape)
    lobes, _ = ndimage.label(psf > 0.35 * psf[peak])
    y, x = np.nonzero(lobes == lobes[peak])
    values = psf[y, x] / psf[peak]
    x_arcsec, y_arcsec = (x - peak[1]) * pixel_arcsec, (y - peak[0]) * pixel_arcsec

    def beam_of(parameters: np.ndarray) -> Beam:
        factor = np.array([[parameters[0], 0], [parameters[1], parameters[2]]])
        return Beam.from_covariance(factor @ factor.T + 1e-6 * pixel_arcsec**2 * np.eye(2))

    sigma = np.sqrt(len(values)) * pixel_arcsec / FWHM_PER_SIGMA
    fit = optimize.least_squares(lambda p: beam_of(p).response(x_arcsec, y_arcsec) - values, [sigma, 0, sigma])
    return beam_of(fit.x)
