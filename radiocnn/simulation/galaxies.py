"""A catalogue of galaxies with redshifts, masses and radio fluxes: plausible in outline, and fitted to no survey."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayes.curve import SPECTRAL_INDEX
from radiocnn.simulation.skies import Sources, scatter
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import FWHM_PER_SIGMA
from radiocnn.sky.distances import SFR_PER_LUMINOSITY, cosmology_of, luminosity_per_ujy

_REDSHIFTS, _LOG_MASSES = np.linspace(0.1, 4, 400), np.linspace(9.5, 12, 400)
_GROUP_SIZE = 4  # on average
_N_TRIED = 40  # places for each member of a group
_BRIGHTEST_AGN = 300  # times its galaxy's star formation


@dataclass(frozen=True, eq=False)
class GalaxySample:
    """Galaxies with the same ``home`` form a group. On an even sky each lies ``offsets_px`` (2, n) from its centre."""

    redshift: np.ndarray
    log_mass: np.ndarray
    flux_ujy: np.ndarray
    home: np.ndarray
    offsets_px: np.ndarray
    group_sd_px: float

    def place(self, density: np.ndarray, rng: np.random.Generator) -> Sources:
        """On a periodic map, with the same w(theta) to the sources of this ``density`` as the ``clustering`` states.

        That must hold within a beam too, where a stack cannot tell a galaxy's neighbours from its own flux.
        """
        side, clustered = 2 * len(density), bool(np.ptp(density))
        if clustered:
            # Cells of level density blur a pair's offset by a variance of 1/6 of a cell. This undoes that to order k^2.
            density = (density - ndimage.laplace(density, mode="wrap") / 12).clip(0)
        homes = scatter(self.flux_ujy, density, rng)[self.home]
        at = np.array([homes.x, homes.y])
        if clustered:
            # A centre is an offset from a point that follows the density. Members drawn about it then follow it too.
            members = self.offsets_px.any(axis=0)
            centres = (at + self.offsets_px[:, self.home])[:, members]
            at[:, members] = _draw_near(centres, self.group_sd_px, density, rng)
        else:
            at += self.offsets_px
        x, y = (at + 0.5) % side - 0.5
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
        group_sd_px = self.group_arcsec / FWHM_PER_SIGMA / survey.pixel_arcsec
        offsets_px = grouped * rng.normal(0, group_sd_px, (2, n))
        redshift = _draw(_REDSHIFTS, _REDSHIFTS**2 * np.exp(-((_REDSHIFTS / 0.8) ** 1.5)), n, rng)[home]
        over_knee = 10 ** (_LOG_MASSES - 10.8)
        log_mass = _draw(_LOG_MASSES, over_knee**-0.3 * np.exp(-over_knee), n, rng)

        log_sfr = 0.1 + 0.8 * (log_mass - 10) + 2.8 * np.log10(1 + redshift) + rng.normal(0, self.scatter_dex, n)
        log_sfr -= (rng.random(n) < self.quiescent) * rng.normal(1.0, 0.4, n)
        boost = np.where(rng.random(n) < self.agn, 1 / rng.uniform(1 / _BRIGHTEST_AGN, 1 / 2, n), 1)
        per_ujy = luminosity_per_ujy(redshift, survey.frequency_hz, SPECTRAL_INDEX, cosmology_of("Planck18"))
        flux_ujy = 10**log_sfr * boost / SFR_PER_LUMINOSITY / per_ujy
        return GalaxySample(redshift, log_mass, flux_ujy.astype(np.float32), home, offsets_px, group_sd_px)


def _draw(grid: np.ndarray, density: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    below = np.r_[0, np.cumsum(density[1:] + density[:-1])]
    return np.interp(rng.random(n) * below[-1], below, grid)


def _draw_near(centres: np.ndarray, sd_px: float, density: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Places (2, n) from a Gaussian about each centre times the ``density``, by importance resampling."""
    chosen, total = centres.copy(), np.zeros(centres.shape[1])
    for _ in range(_N_TRIED):
        tried = rng.normal(centres, sd_px)
        column, row = ((tried + 0.5) // 2).astype(int) % len(density)
        total += (weights := density[row, column])
        chosen = np.where(rng.random(len(total)) * total < weights, tried, chosen)
    return chosen
