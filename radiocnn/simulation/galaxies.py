"""A catalogue of galaxies with redshifts, masses and radio fluxes: plausible in outline, and fitted to no survey."""

from dataclasses import dataclass

import numpy as np

from bayes.curve import SPECTRAL_INDEX
from radiocnn.simulation.skies import Sources, scatter
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import FWHM_PER_SIGMA
from radiocnn.sky.distances import SFR_PER_LUMINOSITY, cosmology_of, luminosity_per_ujy

_REDSHIFTS, _LOG_MASSES = np.linspace(0.1, 4, 400), np.linspace(9.5, 12, 400)
_GROUP_SIZE = 4  # on average
_BRIGHTEST_AGN = 300  # times its galaxy's star formation


@dataclass(frozen=True, eq=False)
class GalaxySample:
    """Galaxies with the same ``home`` form a group; each lies ``offsets_px`` (2, n) from it."""

    redshift: np.ndarray
    log_mass: np.ndarray
    flux_ujy: np.ndarray
    home: np.ndarray
    offsets_px: np.ndarray

    def place(self, density: np.ndarray, rng: np.random.Generator) -> Sources:
        """On a periodic map, with homes that follow its ``density``."""
        homes = scatter(self.flux_ujy, density, rng)[self.home]
        x, y = (np.array([homes.x, homes.y]) + self.offsets_px + 0.5) % (2 * len(density)) - 0.5
        return Sources(x, y, self.flux_ujy)


@dataclass(frozen=True)
class Galaxies:
    """Shares of the galaxies are ``grouped``, ``quiescent`` and ``agn``. ``group_arcsec`` is a group's FWHM."""

    per_deg2: float = 60_000
    grouped: float = 1 / 3
    group_arcsec: float = 8.0
    scatter_dex: float = 0.3
    quiescent: float = 0.15
    agn: float = 0.02

    def draw(self, survey: Survey, area_deg2: float, rng: np.random.Generator) -> GalaxySample:
        n = max(rng.poisson(self.per_deg2 * area_deg2), 1)
        grouped = rng.random(n) < self.grouped
        home = np.arange(n)
        home[grouped] = rng.choice(home[grouped][::_GROUP_SIZE], grouped.sum())
        offsets_px = grouped * rng.normal(0, self.group_arcsec / FWHM_PER_SIGMA / survey.pixel_arcsec, (2, n))
        redshift = _draw(_REDSHIFTS, _REDSHIFTS**2 * np.exp(-((_REDSHIFTS / 0.8) ** 1.5)), n, rng)[home]
        over_knee = 10 ** (_LOG_MASSES - 10.8)
        log_mass = _draw(_LOG_MASSES, over_knee**-0.3 * np.exp(-over_knee), n, rng)

        log_sfr = 0.1 + 0.8 * (log_mass - 10) + 2.8 * np.log10(1 + redshift) + rng.normal(0, self.scatter_dex, n)
        log_sfr -= (rng.random(n) < self.quiescent) * rng.normal(1.0, 0.4, n)
        boost = np.where(rng.random(n) < self.agn, 1 / rng.uniform(1 / _BRIGHTEST_AGN, 1 / 2, n), 1)
        per_ujy = luminosity_per_ujy(redshift, survey.frequency_hz, SPECTRAL_INDEX, cosmology_of("Planck18"))
        flux_ujy = 10**log_sfr * boost / SFR_PER_LUMINOSITY / per_ujy
        return GalaxySample(redshift, log_mass, flux_ujy.astype(np.float32), home, offsets_px)


def _draw(grid: np.ndarray, density: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    below = np.r_[0, np.cumsum(density[1:] + density[:-1])]
    return np.interp(rng.random(n) * below[-1], below, grid)
