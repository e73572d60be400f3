"""Which galaxy, if any, emits each bright source."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.spatial import KDTree

from radiocnn.simulation.skies import CLUSTERING_SLOPE
from radiocnn.sky.beam import FWHM_PER_SIGMA
from radiocnn.stacking.photometry import Photometry

_N_CANDIDATES, _N_ROUNDS, _N_ITERATIONS = 6, 8, 25
_MOST_FITTED = 3000  # bright sources, for the law of their offsets
_OFFSETS = np.array([0.7, 0.7, 0.15])  # prior centres of the offsets' three scales, about what simulated hosts have
# Blurred by a Gaussian of variance v, w(theta) peaks at the power law's value for theta^2 = _CORE v.
_CORE = 2 * math.gamma(1 - CLUSTERING_SLOPE / 2) ** (-2 / CLUSTERING_SLOPE)
_LEAST_SD = 0.005  # beams


@dataclass(frozen=True, eq=False)
class Hosts:
    """For each bright source, the nearest ``galaxies`` (n_bright, k) and the ``chances`` that each is its host."""

    flux_ujy: np.ndarray
    galaxies: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(
        cls,
        photometry: Photometry,
        groups: np.ndarray,
        area: float,
        rms_ujy: float,
        scatter: float,
        clustering: np.ndarray,
    ) -> "Hosts":
        """Lengths are in beams. The law of the offsets and each group's share of the bright sources are fitted.

        ``clustering`` is each group's w(theta) at one beam. A galaxy is 1 + w times likelier than on an even sky to lie
        by chance beside a source that it does not host.
        """
        bright, places, cap_ujy = photometry.bright, photometry.galaxies.places, photometry.cap_ujy
        k = min(_N_CANDIDATES, len(places))
        distances, galaxies = KDTree(places, balanced_tree=False).query(bright.places, np.arange(1, k + 1))
        peak_ujy = np.maximum(bright.peak_ujy, cap_ujy * bright.levels / 2)
        over_cap = bright.flux_ujy / (cap_ujy * bright.levels) + 1
        widening = np.clip(over_cap * cap_ujy * bright.levels / peak_ujy - 1, 0, 1)
        of_noise = rms_ujy * bright.levels / peak_ujy / FWHM_PER_SIGMA
        variances = np.column_stack([of_noise, np.full(len(of_noise), np.hypot(scatter, _LEAST_SD)), widening]) ** 2
        sizes, theirs = np.bincount(groups), groups[galaxies]
        squared = np.maximum(distances**2, _CORE * (variances @ _OFFSETS**2)[:, None])
        by_chance = sizes[theirs] / area * (1 + clustering[theirs].clip(0) * squared ** (-CLUSTERING_SLOPE / 2))

        def odds(z: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
            """For shares of one: the odds of each candidate against no host, and the prior odds of any host.

            ``z`` is standard normal. It scales the offsets from noise, from the positions and from a source's extent;
            sets the tails of their t distribution, which stand for blends; and tilts and bends ln odds with ln flux.
            """
            variance = (variances[rows] @ (_OFFSETS * np.exp(z[:3] * [0.3, 1, 0.7])) ** 2)[:, None]
            freedom, ln_flux = 3 * np.exp(0.5 * z[3]), np.log(over_cap[rows, None])
            tilt = np.exp((0.7 * z[4] + 0.2 * z[5] * ln_flux) * ln_flux)
            density = (1 + distances[rows] ** 2 / (freedom * variance)) ** (-freedom / 2 - 1) / (2 * np.pi * variance)
            return tilt * density / by_chance[rows], tilt[:, 0]

        def cost(z: np.ndarray, shares: np.ndarray) -> float:
            rows = slice(None, None, len(theirs) // _MOST_FITTED + 1)
            each, together = odds(z, rows)
            density = (1 + (each * shares[theirs[rows]]).sum(axis=1)) / (1 + together * shares.sum())
            return z @ z / 2 - np.log(density).sum()

        z, shares = np.zeros(6), np.full(len(sizes), 1 / len(sizes))  # over the share with no host
        for i in range(_N_ROUNDS):
            z = optimize.minimize(cost, z, (shares,), "L-BFGS-B", bounds=[(-4, 4)] * len(z), tol=1e-4).x if i else z
            each, together = odds(z, slice(None))
            for _ in range(_N_ITERATIONS):
                chances = each * shares[theirs]
                chances /= 1 + chances.sum(axis=1, keepdims=True)
                hosted = np.bincount(theirs.ravel(), chances.ravel(), len(sizes))
                shares = hosted / ((together / (1 + together * shares.sum())).sum() + 1e-3)
        return cls(bright.flux_ujy, galaxies, chances)

    def total(self, weights: np.ndarray) -> tuple[float, float]:
        """The sum over the galaxies of their ``weights`` times their bright flux, and its variance."""
        first, second = ((self.chances * weights[self.galaxies] ** power).sum(axis=1) for power in (1, 2))
        return float(self.flux_ujy @ first), float(self.flux_ujy**2 @ np.maximum(second - first**2, 0))

    def likeliest(self, n_galaxies: int) -> tuple[np.ndarray, np.ndarray]:
        """For each galaxy, the flux of the sources that it more likely hosts than not, and its highest chance."""
        highest = np.zeros(n_galaxies)
        np.maximum.at(highest, self.galaxies, self.chances)
        flux_ujy = (self.flux_ujy[:, None] * (self.chances > 0.5)).ravel()
        return np.bincount(self.galaxies.ravel(), flux_ujy, n_galaxies), highest

    def drawn(self, n_galaxies: int, rng: np.random.Generator) -> np.ndarray:
        """Each galaxy's bright flux, with hosts drawn by their chances, so that doubtful ones count in proportion."""
        picked = np.diff(self.chances.cumsum(axis=1) > rng.random((len(self.chances), 1)), prepend=False)
        return np.bincount(self.galaxies.ravel(), (self.flux_ujy[:, None] * picked).ravel(), n_galaxies)
