"""The distribution of one group's fluxes or luminosities."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes.deconvolution import Deconvolution, Sample
from bayes.nested import Posterior
from bayes.populations import Population, Shape, rescaled, shares_between
from bayes.tempering import temper
from radiocnn.stacking.measured import Measured

_N_DISTANCES = 3  # samples by distance, in each noise zone
_N_EPOCHS = 8
_EVOLUTION_SD = 3.0  # of the prior on k, where luminosities go as (1 + z)^k within a slice


class Distances(NamedTuple):
    """For each galaxy of a group: its weight; and ln of its flux per luminosity, and of 1 + z, over a reference's."""

    weights: np.ndarray
    ln_gains: np.ndarray
    epochs: np.ndarray


@dataclass(frozen=True, eq=False)
class Distribution:
    """Draws of a group's share in each cell, of the expected sum of its weights, and of its evolution k."""

    problem: Deconvolution
    posterior: Posterior
    shares: np.ndarray
    prior_shares: np.ndarray
    totals: np.ndarray
    evolutions: np.ndarray

    @property
    def ln_edges(self) -> np.ndarray:
        return self.problem.population.ln_edges

    @property
    def misfit_p(self) -> float:
        return self.problem.misfit_p(self.posterior.z)

    def numbers(self, edges_ujy: np.ndarray, prior: bool = False) -> np.ndarray:
        """Draws of the expected sum of the weights in each bin."""
        shares = shares_between(self.prior_shares if prior else self.shares, self.ln_edges, np.log(edges_ujy))
        return self.totals[:, None] * shares

    def flux_below(self, top_ujy: float) -> np.ndarray:
        """Draws of what the galaxies under a flux add to the group's mean."""
        flux_ujy = np.exp((self.ln_edges[:-1] + self.ln_edges[1:]) / 2)
        return shares_between(self.shares * flux_ujy, self.ln_edges, np.array([-np.inf, math.log(top_ujy)]))[:, 0]

    def response(self, edges_ujy: np.ndarray) -> np.ndarray:
        return self.problem.response(self.shares.mean(axis=0), np.log(edges_ujy[1:] * edges_ujy[:-1]) / 2)


def fit_distribution(
    measured: Measured, group: int, shape: Shape, rng: np.random.Generator, distances: Distances | None = None
) -> Distribution:
    """Of a group's fluxes; with ``distances``, of the fluxes that they would have at the reference's."""
    members, noise_ujy = measured.groups == group, measured.noise_ujy[group]
    flux_ujy, zones, n = measured.drawn_ujy[members], measured.zones[members], measured.sizes[group]
    given, ln_gains, epochs = distances or Distances(np.ones(n), np.zeros(n), np.zeros(n))
    n_effective = given.sum() ** 2 / (given @ given)
    weights = given / given.sum() * n_effective / measured.dependence[group]
    evolution, evolution_sd = _evolution(flux_ujy, noise_ujy, weights, ln_gains, epochs) if distances else (0, 0)
    cuts = np.quantile(ln_gains[weights > 0], np.arange(1, _N_DISTANCES) / _N_DISTANCES)
    parts = np.where(weights > 0, zones * _N_DISTANCES + np.searchsorted(cuts, ln_gains), -1)
    ln_gains, samples = ln_gains + evolution * epochs, []
    for part in np.unique(parts[parts >= 0]).tolist():
        own, errors = parts == part, measured.errors(group, part // _N_DISTANCES)
        samples.append(Sample(flux_ujy[own], errors, weights[own], ln_gains[own], evolution_sd * epochs[own]))
    error_ujy = measured.means.flux_sd_ujy[group]
    population = Population.around(shape, flux_ujy * np.exp(-ln_gains), weights, error_ujy, noise_ujy)
    problem = Deconvolution.of(population, samples)
    posterior = temper(problem, rng)

    # The galaxies of each epoch have the population's distribution, moved by their evolution and the gain's error.
    z, evolutions = posterior.z[:, : len(population.names)], evolution + evolution_sd * posterior.z[:, -1]
    ln_scales, levels = rng.normal(0, measured.means.ln_gain_sd[group], len(z)), np.arange(0.5, _N_EPOCHS) / _N_EPOCHS
    typical = np.quantile(epochs, levels, weights=weights, method="inverted_cdf") if distances else [0]
    at_reference = population.shares(z)
    shares = np.mean([rescaled(at_reference, ln_scales + evolutions * epoch) for epoch in typical], axis=0)
    n_independent = n_effective / measured.clumping[group]
    totals = given.sum() * rng.gamma(n_independent, 1 / n_independent, len(z))
    return Distribution(problem, posterior, shares, population.shares(rng.standard_normal(z.shape)), totals, evolutions)


def _evolution(
    flux_ujy: np.ndarray, noise_ujy: float, weights: np.ndarray, ln_gains: np.ndarray, epochs: np.ndarray
) -> tuple[float, float]:
    """The centre and width of the prior on k: a robust regression's, made wide enough for the likelihood to rule."""
    level_ujy = np.average(flux_ujy.clip(max=np.quantile(flux_ujy, 0.95)), weights=weights)
    level_ujy = max(level_ujy, noise_ujy / math.sqrt(weights.sum()))
    design, fit, prior = np.array([np.ones(len(epochs)), epochs]), np.zeros(2), np.array([2.0, _EVOLUTION_SD]) ** -2
    for _ in range(15):
        expected = level_ujy * np.exp(ln_gains + fit @ design)
        scatter = np.hypot(noise_ujy, expected)
        slopes, residuals = design * expected / scatter, ((flux_ujy - expected) / scatter).clip(max=3)
        covariance = np.linalg.inv(weights * slopes @ slopes.T + np.diag(prior))
        fit += (covariance @ (weights * slopes @ residuals - prior * fit)).clip(-1, 1)
    return float(fit[1]), min(2 * math.sqrt(covariance[1, 1]), _EVOLUTION_SD)
