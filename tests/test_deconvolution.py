"""The statistics behind a slice's distribution, each against an analytic or a slow answer."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from bayes.deconvolution import Deconvolution, Errors, Sample, flux_posteriors
from bayes.populations import STEP, DoublePowerLaw, FreeForm, Population, Saunders, median_of, rescaled, shares_between
from bayes.tempering import temper
from radiocnn.stacking.pairs import N_RINGS, RADII, REACH, Neighbours

EDGES = np.linspace(-12, 12, 769)
NORMAL = Errors(EDGES, np.diff(stats.norm.cdf(EDGES)))


def fitted(flux, shape, errors=NORMAL, ln_gains=0.0):
    rng, n = np.random.default_rng(1), len(flux)
    values = flux * np.exp(ln_gains) + rng.standard_normal(n)
    population = Population.around(shape, values * np.exp(-ln_gains), None, n**-0.5, 1.0)
    problem = Deconvolution.of(population, [Sample(values, errors, np.ones(n), ln_gains + np.zeros(n), np.zeros(n))])
    posterior = temper(problem, rng)
    return problem, posterior, population.shares(posterior.z[:, : len(population.names)])


@dataclass
class Gaussian:
    sd: float
    names = tuple("abcdefghijklmnopqrstuvwx")

    def log_likelihood(self, z):
        return stats.norm.logpdf(z[:, :3], 1.0, self.sd).sum(axis=1)


@pytest.mark.parametrize("sd", [0.02, 1.0])
def test_tempering_gives_a_gaussians_posterior_and_evidence(sd):
    posterior = temper(Gaussian(sd), np.random.default_rng(0))
    width = np.array([sd / np.hypot(1, sd)] * 3 + [1] * 21)
    np.testing.assert_allclose(posterior.z.std(axis=0), width, rtol=0.08)
    assert np.abs((posterior.z.mean(axis=0) - np.repeat([1 / (1 + sd**2), 0], [3, 21])) / width).max() < 0.12
    exact = 3 * stats.norm.logpdf(1.0, 0, np.hypot(1, sd))
    assert posterior.ln_evidence == pytest.approx(exact, abs=3 * posterior.ln_evidence_error)
    assert posterior.ln_evidence_error < 0.15


def test_a_population_has_its_mean_and_its_catalogues_density():
    ln_edges = np.arange(-8, 12, STEP)
    model = Population(FreeForm(), ln_edges, (2.0, 2.0), 50.0, density_per_deg2=5000)
    z = np.random.default_rng(0).standard_normal((50, len(model.names)))
    np.testing.assert_allclose(model.shares(z) @ np.exp(ln_edges[1:] - STEP / 2).clip(max=50), 2, rtol=0.03)
    np.testing.assert_allclose(model.curves(z).total(), 5000, rtol=1e-3)
    medians = [median_of(one, ln_edges) for one in (model.shares(z), rescaled(model.shares(z), np.full(50, 0.5)))]
    np.testing.assert_allclose(medians[1] / medians[0], np.exp(0.5), rtol=0.03)


def test_the_median_is_the_populations_and_not_the_median_values():
    flux = 0.8 * np.exp(np.random.default_rng(0).standard_normal(40_000))
    problem, posterior, shares = fitted(flux, FreeForm())
    medians = median_of(shares, problem.population.ln_edges)
    assert medians.mean() == pytest.approx(0.8, abs=2.5 * medians.std()) and medians.std() < 0.06
    assert np.median(flux + np.random.default_rng(1).standard_normal(len(flux))) > 0.8 + 4 * medians.std()
    assert problem.misfit_p(posterior.z) > 0.01
    too_wide, posterior, _ = fitted(flux, FreeForm(), Errors(1.3 * EDGES, NORMAL.chances))
    assert too_wide.misfit_p(posterior.z) < 1e-6


def test_only_bins_that_the_noise_does_not_hide_respond():
    problem, _, shares = fitted(np.exp(1.5 * np.random.default_rng(0).standard_normal(5000)), FreeForm())
    hidden, seen, empty = problem.response(shares.mean(axis=0), np.log([0.05, 8, 1e5]))
    assert hidden < 0.2 and seen > 0.8 and empty < 0.1


def test_a_sharp_edge_is_followed():
    flux = 2 * np.random.default_rng(0).random(8000) ** (-1 / 1.3)
    problem, _, shares = fitted(flux, FreeForm())
    cuts = np.array([0.4, 1.3, 3, 6])
    lo, hi = np.quantile(shares_between(shares, problem.population.ln_edges, np.log(cuts)), [0.005, 0.995], axis=0)
    truth = np.histogram(flux, cuts)[0] / len(flux)
    assert hi[0] < 0.05 and (lo < truth)[1:].all() and (truth < hi)[1:].all()


def test_evidence_picks_the_form_and_each_sources_distance_counts():
    rng, x = np.random.default_rng(0), np.linspace(np.log(0.1), 9, 4000)
    below = np.cumsum(1 / (np.exp(0.2 * x) + np.exp(1.2 * x)))
    luminosity, ln_gains = 8 * np.exp(np.interp(rng.random(20_000), below / below[-1], x)), rng.uniform(-1, 1, 20_000)
    (problem, right, _), (_, wrong, _) = (
        fitted(luminosity, s, ln_gains=ln_gains) for s in (DoublePowerLaw(), Saunders())
    )
    assert right.ln_evidence > wrong.ln_evidence + 3
    draws = problem.population.parameters(right.z)[:, :3]
    assert (np.abs(draws.mean(axis=0) - [8, 0.2, 1.2]) < 3 * draws.std(axis=0)).all()
    problem, blind, _ = fitted(luminosity * np.exp(ln_gains), DoublePowerLaw())
    assert np.abs(problem.population.parameters(blind.z)[:, 1].mean() - 0.2) > 3 * draws[:, 1].std()


def test_a_fluxs_posterior_is_the_analytic_one():
    """An exponential prior and normal errors give a normal that is cut at zero, about the value less 1 / mean."""
    ln_edges, values = np.arange(-8, 6, STEP), np.array([-2.0, 0.5, 3.0, 6.0])
    shares = np.diff(stats.expon.cdf(np.exp(ln_edges), scale=2))
    exact = stats.truncnorm(0.5 - values, np.inf, values - 0.5)
    expected = [exact.mean(), exact.std(), exact.ppf(0.16), exact.ppf(0.975)]
    np.testing.assert_allclose(flux_posteriors(values, NORMAL, shares, ln_edges, [0.16, 0.975]), expected, atol=0.07)
    assert abs(flux_posteriors(values, NORMAL, np.roll(shares, 10), ln_edges, [])[0, -1] - exact.mean()[-1]) > 0.3


def test_neighbours_are_those_that_a_full_search_finds():
    rng = np.random.default_rng(0)
    sources, groups = rng.uniform(-15, 15, (300, 2)), rng.integers(3, size=300)
    places = np.vstack([sources[:20], rng.uniform(-25, 25, (40, 2))])
    distances = np.linalg.norm(places[:, None] - sources, axis=2)
    neighbours = Neighbours(sources, groups, 3)
    counts = neighbours.counts(places, np.arange(60), 60)
    np.testing.assert_array_equal(counts.sum(axis=2), (distances < REACH).astype(int) @ np.eye(3)[groups])
    assert counts[..., 0].sum() == 20
    profiles = np.arange(1, 4)[:, None, None] * np.exp(-RADII).reshape(N_RINGS, 1)
    expected = (np.exp(-distances) * (distances < REACH)) @ (groups + 1)
    np.testing.assert_allclose(neighbours.sums(places, profiles)[:, 0], expected, rtol=0.03)
