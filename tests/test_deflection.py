import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from bayes.curve import CountCurve, trecs_like
from bayes.deflection import Deflection, Inversion
from bayes.hdi import hdi
from bayes.models import PowerLaw, nodes, polynomial
from bayes.prior import SMOOTH, CountPrior, draw_curves
from bayes.quadrature import FluxGrid
from bayes.response import Kind, Response

BEAM_DEG2 = math.pi / (4 * math.log(2)) * (6 / 3600) ** 2
GRID = FluxGrid.covering(0.001, 1e4)
ZERO = np.zeros(1)


def broken_law(s_max=85.0):
    """1e12 per Jy per sr at 20 uJy, with slopes -1.5 and -2.3."""
    return PowerLaw.table_2(1).curves_of(np.array([[12 - 1.5 * np.log10(1e6 / 20), 0.02, s_max, -1.5, -2.3, 20]]))


def probabilities(curve, edges, noise, response=None, clustering=0.0, centre=math.inf):
    deflection = Deflection(response or Response.gaussian(BEAM_DEG2), GRID, Inversion.onto(edges, noise), centre)
    return deflection.probabilities(GRID.moments(curve), np.array([noise]), ZERO, np.array([clustering]))[0]


def monte_carlo(curve, response, noise, rng, clustering=0.0, n=200_000):
    """Pixel values made one source at a time."""
    edges = np.geomspace(1, np.exp(curve.ln_s[-1]), 400)
    numbers, flux = curve.integrate(edges), np.sqrt(edges[1:] * edges[:-1])
    excess = rng.wald(1, 1 / clustering, (n, 1)) - 1 if clustering else np.zeros((n, 1))
    in_cells = rng.poisson(numbers.sum() * response.area_deg2 * (1 + response.following * excess))
    pixel, cell = np.divmod(np.repeat(np.arange(in_cells.size), in_cells.ravel()), len(response.dirty))
    s = rng.choice(flux, len(pixel), p=numbers / numbers.sum())
    faint = np.minimum(s, response.clean_limit_ujy)
    values = faint * response.dirty[cell] + (s - faint) * response.clean[cell]
    (wide,) = response.others
    chosen = rng.random(len(s)) < wide.share(s)
    values[chosen] = (s * wide.response.dirty[cell])[chosen]
    return np.bincount(pixel, values, n) + rng.normal(0, noise, n)


@pytest.mark.parametrize(("name", "noise"), [("16p2", 16.2), ("1", 1.0)])
def test_matches_pofd_affine(samples, name, noise):
    d, expected = np.loadtxt(samples / "pofd" / f"pofd_affine_sigma{name}.csv", delimiter=",", skiprows=1).T
    edges = np.r_[-7 * noise - 3, np.c_[d - 1e-3, d + 1e-3].ravel()]
    density = probabilities(broken_law(), edges, noise)[1:-1:2] / 2e-3
    assert np.abs(density - expected).max() < 1e-5 * expected.max()
    assert np.abs(probabilities(broken_law(80), edges, noise)[1:-1:2] / 2e-3 - expected).max() > 1e-5 * expected.max()


def test_an_empty_sky_leaves_the_noise():
    edges = np.linspace(-100, 100, 21)
    found = probabilities(broken_law().times(1e-12), edges, 16.0)
    np.testing.assert_allclose(found[:-1], np.diff(stats.norm.cdf(edges, scale=16)), atol=1e-6)


@pytest.mark.parametrize("patchy", [1.0, 0.3])
def test_heavy_tailed_noise_matches_monte_carlo(patchy):
    rng, edges = np.random.default_rng(0), np.r_[-400, np.linspace(-60, 60, 13)]
    variances = 1 - patchy + patchy * rng.wald(1, patchy**2 / 0.12, 1_000_000)
    observed = np.histogram(rng.normal(0, 16 * np.sqrt(variances)), np.r_[edges, np.inf])[0]
    deflection = Deflection(Response.gaussian(BEAM_DEG2), GRID, Inversion.onto(edges, 10.0))

    def p_value(tails):
        found = deflection.probabilities(GRID.moments(broken_law().times(1e-12)), np.array([16.0]), ZERO, ZERO, tails)[
            0
        ]
        return stats.chisquare(observed, found / found.sum() * observed.sum()).pvalue

    assert p_value(np.array([[0.12], [patchy]])) > 1e-3
    assert max(p_value(np.array([[0.12], [1.3 - patchy]])), p_value(np.zeros((2, 1)))) < 1e-6


def test_cumulants_are_moments_of_the_counts():
    edges = np.linspace(-60, 400, 921)
    p, centres = probabilities(broken_law(), edges, 5.0)[:-1], (edges[1:] + edges[:-1]) / 2
    curve = broken_law()[0]
    assert p @ centres == pytest.approx(0, abs=1e-3)
    assert p @ centres**2 - 0.5**2 / 12 == pytest.approx(25 + BEAM_DEG2 / 2 * curve.total(2), rel=1e-4)
    assert p @ centres**3 == pytest.approx(BEAM_DEG2 / 3 * curve.total(3), rel=3e-3)


@pytest.mark.parametrize("clustering", [0.0, 2.0])
def test_negative_lobes_bright_and_extended_sources_and_clustering_match_monte_carlo(clustering):
    cells = np.array([1.0, 0.6, 0.2, -0.15, -0.05])
    points = Response(np.array([1, 2, 3, 6, 8]) * 2e-6, cells, cells.clip(0), 200, 0, np.array([1, 0.9, 0.6, 0.2, 0]))
    flatter = np.array([0.5, 0.4, 0.3, 0.1, 0.0])
    response = replace(
        points, others=(Kind(replace(points, dirty=flatter, clean=flatter), np.array([30, 300]), np.array([0, 0.4])),)
    )
    curve = trecs_like(1.4e9, 1, 1e4)  # most of the flux is far above the last edge
    values = monte_carlo(curve, response, 10, np.random.default_rng(0), clustering)
    edges = np.r_[-150, np.linspace(-30, 120, 16)]
    observed = np.histogram(values, np.r_[edges, np.inf])[0]

    def p_value(model, amount):
        expected = probabilities(CountCurve(curve.ln_s, curve.ln_n[None]), edges, 10.0, model, amount, centre=0.0)
        return stats.chisquare(observed, expected / expected.sum() * observed.sum()).pvalue

    assert p_value(response, clustering) > 1e-3
    assert p_value(replace(response, dirty=response.clean), clustering) < 1e-9
    assert p_value(points, clustering) < 1e-9
    assert not clustering or p_value(replace(response, following=1.0), clustering) < 1e-9
    assert p_value(response, 2 - clustering) < 1e-9


@given(st.integers(0, 3), st.integers(0, 2**31))
def test_quadrature_agrees_with_adaptive_integration(n_breaks, seed):
    curves = draw_curves(PowerLaw.table_2(n_breaks), 1, np.random.default_rng(seed))
    curve = curves[0]
    assert (np.diff(curve.ln_s) >= 0).all()

    def kernel(flux):
        return np.sin(np.log(flux)) + 2

    slow = integrate.quad(
        lambda t: math.exp(curve.at(math.exp(t))) * kernel(math.exp(t)), *curve.ln_s[[0, -1]], points=curve.ln_s
    )[0]
    assert (GRID.moments(curves) @ GRID.project(kernel(GRID.flux_ujy)))[0] == pytest.approx(slow, rel=1e-4)


def test_trecs_like_counts_have_the_published_total():
    assert trecs_like(940e6, 1, 1e4).total() * 25 == pytest.approx(3.86e6, rel=3e-3)


def test_the_smooth_prior_has_its_stated_widths():
    prior = CountPrior.around(trecs_like(940e6, 1, 1e4), (1, 100), SMOOTH)
    offsets = draw_curves(prior, 20_000, np.random.default_rng(0)).ln_n - prior.centre.ln_n
    np.testing.assert_allclose(offsets.std(axis=0)[[0, 10, 25, 35]], [1, 0.7, 0.25, 0.25], rtol=0.03)
    assert np.corrcoef(offsets[:, 0], offsets[:, 9])[0, 1] == pytest.approx(math.exp(-0.5), abs=0.02)


def test_nodes_and_polynomials_have_their_shapes():
    centre, z = trecs_like(1.4e9, 1, 100), np.array([[1.0, -1.0, 0.5]])
    offsets = nodes(centre, np.array([1, 10, 100]), 1.0).curves(z).ln_n[0] - centre.ln_n
    np.testing.assert_allclose(offsets[[0, 5, 10, 20]], [1, 0, -1, 0.5], atol=1e-9)
    np.testing.assert_allclose(np.diff(polynomial(centre, 2).curves(z).ln_n[0], 3), 0, atol=1e-9)


def test_the_hdi_of_an_exponential_starts_at_zero():
    draws = np.random.default_rng(0).exponential([1, 2], (40_000, 2))
    np.testing.assert_allclose(hdi(draws, 0.68), [[0, 0], -np.log(0.32) * np.array([1, 2])], atol=0.04)


def test_an_absurd_trial_curve_raises_nothing():
    curves = CountCurve(np.log([1.0, 1.2, 100]), np.array([[0, -1e6, 0], [0, 0, 0]]))
    assert FluxGrid.covering(1, 100).moments(curves)[1, ::4].sum() == pytest.approx(np.log(100))
