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
from bayes.least_squares import best_fit, finite_differences, randomised_draws, resampled, reweighted, truncated
from bayes.nested import SamplerMissing, require_multinest, sample
from bayes.prior import SMOOTH, CountPrior
from bayes.response import Response
from bayes.total import PofD, Zone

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
