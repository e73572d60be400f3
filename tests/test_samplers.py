import itertools
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bayes.curve import trecs_like
from bayes.histogram import Histogram, multinomial_covariance
from bayes.importance import importance_sample
from bayes.least_squares import best_fit, finite_differences, randomised_draws, resampled, reweighted, truncated
from bayes.nested import SamplerMissing, require_multinest, sample
from bayes.prior import SMOOTH, CountPrior
from bayes.response import Response
from bayes.total import PofD, Zone
from radiocnn.histogram.fitting import run_sampler
from radiocnn.histogram.settings import FitSettings

EDGES = np.geomspace(1, 100, 11)


@pytest.fixture(params=["dynesty", "multinest"])
def sampler(request):
    if request.param == "multinest":
        try:
            require_multinest()
        except SamplerMissing:
            pytest.skip("libmultinest is not installed")
    return request.param


@dataclass
class Linear:
    """Data = design @ z + unit noise, whose evidence and posterior are Gaussian."""

    design: np.ndarray
    data: np.ndarray
    names = ("a", "b", "c", "d")

    def residuals(self, z):
        return z @ self.design.T - self.data

    def log_likelihood(self, z):
        return stats.norm.logpdf(self.residuals(z)).sum(axis=1)

    @property
    def covariance(self):
        return np.linalg.inv(self.design.T @ self.design + np.eye(4))

    @property
    def mean(self):
        return self.covariance @ self.design.T @ self.data

    def assert_drawn(self, z):
        white = np.linalg.solve(np.linalg.cholesky(self.covariance), (z - self.mean).T)
        np.testing.assert_allclose(white.mean(axis=1), 0, atol=0.15)
        np.testing.assert_allclose(np.cov(white), np.eye(4), atol=0.2)


@pytest.fixture
def linear():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(6, 4)) * [30, 10, 1, 0.1]
    return Linear(design, design @ rng.normal(size=4) + rng.normal(size=6))


@pytest.fixture(scope="module")
def pofd():
    prior = CountPrior.around(trecs_like(1.4e9, 1, 300), (1, 100), SMOOTH)
    edges = np.r_[-130, np.linspace(-40, 140, 19)]
    zone = Zone(Histogram(edges, np.ones(20)), Response.gaussian(2e-5), 16, 0.05, 0, 5, 20)
    rng = np.random.default_rng(1)
    p = PofD(prior, (zone,)).probabilities(rng.normal(size=(1, len(prior.names) + 2)))[0][0]
    counts = rng.multinomial(100_000, p / p.sum()).astype(float)
    return PofD(prior, (zone,)).with_histograms([Histogram(edges, counts, multinomial_covariance(p, 1e5))])


def test_analytic_evidence_and_posterior(linear, sampler):
    posterior = sample(linear, np.random.default_rng(1), sampler, n_live=400)
    exact = stats.multivariate_normal(cov=linear.design @ linear.design.T + np.eye(6)).logpdf(linear.data)
    assert posterior.ln_evidence_error < 0.3
    assert posterior.ln_evidence == pytest.approx(exact, abs=3.5 * posterior.ln_evidence_error)
    linear.assert_drawn(posterior.z)


def test_randomised_fits_are_exact_for_a_linear_model(linear):
    jacobian = finite_differences(linear.residuals)
    best = best_fit(linear.residuals, jacobian, np.zeros((1, 4)))
    np.testing.assert_allclose(best.z, linear.mean, atol=1e-4)
    linear.assert_drawn(randomised_draws(linear.residuals, jacobian, best, 3000, np.random.default_rng(0)))
    with pytest.raises(AssertionError):
        linear.assert_drawn(np.random.default_rng(0).normal(size=(3000, 4)))


def test_samplers_agree_on_a_pofd_posterior(pofd, sampler):
    """Each nested sampler is held to the same third method, and so to the other."""
    rng, jacobian = np.random.default_rng(2), finite_differences(pofd.residuals)
    best = best_fit(pofd.residuals, jacobian, np.zeros((1, len(pofd.names))))
    assert best.p_value > 1e-3
    draws = randomised_draws(pofd.residuals, jacobian, best, 2000, rng), sample(pofd, rng, sampler, n_live=300).z
    refitted, nested = (np.log(pofd.curves(z).integrate(EDGES)) for z in draws)
    assert (np.abs(nested.mean(axis=0) - refitted.mean(axis=0)) < 0.3 * refitted.std(axis=0)).all()
    np.testing.assert_allclose(nested.std(axis=0), refitted.std(axis=0), rtol=0.2)
    assert refitted.std(axis=0)[-1] < 0.2  # far below the prior's 0.43, so they agree on more than the prior


def test_importance_sampling_gives_the_analytic_evidence_and_posterior(linear):
    posterior = importance_sample(linear, np.random.default_rng(1))
    exact = stats.multivariate_normal(cov=linear.design @ linear.design.T + np.eye(6)).logpdf(linear.data)
    assert posterior.ln_evidence_error < 0.03
    assert posterior.ln_evidence == pytest.approx(exact, abs=3.5 * posterior.ln_evidence_error)
    linear.assert_drawn(posterior.z)


def test_importance_sampling_agrees_with_nested_sampling_on_a_pofd_posterior(pofd):
    rng = np.random.default_rng(3)
    posterior, nested = importance_sample(pofd, rng), sample(pofd, rng, n_live=600)
    assert posterior.ln_evidence == pytest.approx(nested.ln_evidence, abs=3.5 * nested.ln_evidence_error)
    ln_n = np.log(pofd.curves(nested.z).integrate(EDGES))

    def agree(draws):
        scaled = (np.log(pofd.curves(draws).integrate(EDGES)) - ln_n.mean(axis=0)) / ln_n.std(axis=0)
        return np.abs(scaled.mean(axis=0)).max() < 0.15 and np.abs(scaled.std(axis=0) - 1).max() < 0.1

    assert agree(posterior.z)
    halved = SimpleNamespace(names=pofd.names, log_likelihood=lambda z: pofd.log_likelihood(z) / 2)
    assert not agree(importance_sample(halved, rng).z)


def test_importance_sampling_weighs_a_rare_mode_or_gives_up():
    """A narrow peak at 2.7 sigma, like the nearly empty sky's, holds half of the posterior."""
    width, place = 0.05, -2.7
    height = 1 / (math.sqrt(2 * math.pi) * width * stats.norm.pdf(place, scale=math.hypot(1, width)))

    def log_likelihood(z):
        return np.log1p(height * np.exp(-0.5 * ((z[:, 0] - place) / width) ** 2))

    problem = SimpleNamespace(names=tuple("abcdef"), log_likelihood=log_likelihood)
    answers = list(filter(None, (importance_sample(problem, np.random.default_rng(seed)) for seed in range(10))))
    assert answers
    for posterior in answers:
        assert np.mean(np.abs(posterior.z[:, 0] - place) < 4 * width) == pytest.approx(0.5, abs=0.05)
        assert posterior.ln_evidence == pytest.approx(math.log(2), abs=0.08)


def test_a_posterior_that_is_no_t_goes_to_nested_sampling():
    def log_likelihood(z):
        return -0.5 * ((np.hypot(*z.T) - 1) / 0.002) ** 2

    model = CountPrior(trecs_like(1.4e9, 1, 300), np.zeros((1, 2)))
    ring = SimpleNamespace(names=("a", "b"), log_likelihood=log_likelihood, model=model)
    posterior = run_sampler(ring, FitSettings(live_points=100), np.random.default_rng(0), "Sampling")
    assert posterior.sampler == "dynesty"
    exact = math.log(0.002 * math.sqrt(2 * math.pi)) - 0.5
    assert posterior.ln_evidence == pytest.approx(exact, abs=3.5 * posterior.ln_evidence_error)


def test_the_two_likelihoods_agree_for_independent_pixels(pofd):
    histogram = pofd.histograms[0]
    poisson = pofd.with_histograms([Histogram(histogram.edges_ujy, histogram.counts)])
    z = sample(pofd, np.random.default_rng(0), n_live=100, n_draws=200).z
    assert np.std(pofd.log_likelihood(z) - poisson.log_likelihood(z)) < 0.2 * np.std(pofd.log_likelihood(z))
    expected = pofd.probabilities(z[:1])[0][0] * histogram.total
    assert math.isclose(
        poisson.log_likelihood(z[:1])[0], stats.poisson.logpmf(histogram.counts, expected).sum(), rel_tol=1e-6
    )


def test_samplers_need_no_short_temporary_folder(sampler, tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    script = f"""
import types, numpy, bayes.nested
problem = types.SimpleNamespace(names=("a", "b"), log_likelihood=lambda z: -0.5 * (z**2).sum(axis=1))
print(bayes.nested.sample(problem, numpy.random.default_rng(0), {sampler!r}, 200).ln_evidence, file=open("ln_z", "w"))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(folder)}, check=True)
    assert float((tmp_path / "ln_z").read_text()) == pytest.approx(np.log(0.5), abs=0.15)
    assert {path.name for path in tmp_path.rglob("*")} == {folder.name, "ln_z"}


@pytest.mark.parametrize("last_call", [5, 400])
def test_an_exit_from_the_likelihood_reaches_the_caller(linear, sampler, last_call):
    calls = itertools.count()

    def log_likelihood(z):
        if next(calls) == last_call:
            raise SystemExit(143)
        return linear.log_likelihood(z)

    with pytest.raises(SystemExit, match="143"):
        sample(SimpleNamespace(names=linear.names, log_likelihood=log_likelihood), np.random.default_rng(0), sampler)


def test_weights_take_randomised_fits_toward_the_posterior():
    """They are of Gauss-Newton order, and this valley is far more curved than an emulator's."""

    def residuals(z):
        return ((np.exp(z[:, 0]) + np.exp(z[:, 1]) - 6) / 0.3)[:, None]

    jacobian, rng = finite_differences(residuals), np.random.default_rng(0)
    draws = randomised_draws(residuals, jacobian, best_fit(residuals, jacobian, np.ones((1, 2))), 20_000, rng)
    weighted = draws[resampled(truncated(reweighted(residuals, jacobian, draws)), 20_000, rng)]
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 3, 800)] * 2), axis=-1).reshape(-1, 2)
    density = np.exp(-0.5 * (residuals(grid)[:, 0] ** 2 + (grid**2).sum(axis=1)))
    exact = np.average(grid.min(axis=1), weights=density)
    assert abs(weighted.min(axis=1).mean() - exact) < 0.6 * abs(draws.min(axis=1).mean() - exact)
