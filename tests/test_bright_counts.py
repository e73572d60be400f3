"""The counts above the detection threshold."""

import numpy as np
import pytest
from helpers import held, tiny
from scipy import stats

import radiocnn
from bayes.peaks import draw_corrections
from radiocnn.preparation.peaks import DETECTION_SIGMA, FLUX_EDGES_UJY, HEIGHT_EDGES_UJY, count_peaks
from radiocnn.preparation.prepare import Prepared

SKY = tiny(sky={"counts": "fixed", "limits_ujy": [1, 6000]}, maps={"test_pixels": 1536})


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(SKY)


@pytest.mark.parametrize("observed", [0, 3, 400])
def test_a_poisson_count_has_its_exact_posterior(observed):
    expected, z = max(observed / 1.5, 4), np.linspace(-6, 6, 4001)
    density = np.cumsum(stats.poisson.pmf(observed, expected * np.exp(z)) * stats.norm.pdf(z))
    one = np.ones((1, 1))
    draws = draw_corrections(np.array([observed]), one, np.full((4000, 1), expected), one, np.random.default_rng(0))
    assert stats.kstest(draws[:, 0], lambda x: np.interp(x, z, density / density[-1])).statistic < 0.03


def test_the_response_predicts_the_peaks_of_known_sources(mock):
    pixels = mock.restored.read()
    sources = radiocnn.load_recipe(SKY).simulator_of("test").simulate("test", 0).sources
    numbers, valid = np.histogram(sources.flux_ujy, FLUX_EDGES_UJY)[0], np.ones(pixels.shape, bool)
    found = count_peaks(
        Prepared(pixels, pixels, pixels, 0 * pixels, valid, ~valid, np.ones((1, 1)), 0), mock.restored.beam, 4, 1.0
    )
    assert found["numbers"].sum() == pytest.approx((found["response"] @ numbers).sum(), rel=0.04)
    above = HEIGHT_EDGES_UJY[:-1] > 12 * 23
    assert found["numbers"][above].sum() == pytest.approx((found["response"] @ numbers)[above].sum(), rel=0.03)
    threshold_ujy = DETECTION_SIGMA * mock.restored.summary()["rms_ujy"]
    completeness = np.interp(
        threshold_ujy * np.array([0.6, 1, 2]), FLUX_EDGES_UJY[1:] / 10**0.025, found["response"].sum(axis=0)
    )
    assert completeness[0] < 0.1 and 0.3 < completeness[1] < 0.7 and completeness[2] > 0.95


def test_bright_counts_hold_and_follow_a_bump_that_the_ten_bins_cannot_see(mock, tmp_path):
    counts = radiocnn.pofd(mock.restored, live_points=100, out=tmp_path / "result")
    truth = radiocnn.load_recipe(SKY).simulator.sky.centre
    edges = counts.bright.bins.edges_ujy
    assert edges[0] == pytest.approx(100) and edges[-1] > 2000
    assert held(counts.bright, truth.integrate(edges)).sum() >= len(edges) - 2
    np.testing.assert_allclose(radiocnn.Counts.read(tmp_path / "result").bright.n, counts.bright.n, rtol=1e-4)
    np.testing.assert_allclose(counts.rebinned(counts.bins).draws, counts.draws, rtol=1e-6)

    bump = truth.between(630, 1600)
    more = radiocnn.pofd(radiocnn.mock_field(SKY, population=bump).restored, live_points=100).bright
    assert held(more, (truth.integrate(edges) + bump.integrate(edges))).sum() >= len(edges) - 3
    assert not held(more, truth.integrate(edges))[4:6].any()


def test_the_network_gives_them_for_one_field_and_for_many(tiny_model):
    recipe = tiny(sky={"counts": "fixed"}, maps={"test_pixels": 512})
    maps = [radiocnn.mock_field(recipe, k).restored for k in range(3)]
    one, many = (radiocnn.infer(given, tiny_model) for given in (maps[0], maps))
    truth = radiocnn.load_recipe(recipe).simulator.sky.centre.integrate(many.bright.bins.edges_ujy)
    assert held(many.bright, truth)[:5].sum() >= 4
    assert many.bright.ln_sigma[3] < 0.8 * one.bright.ln_sigma[3]
    again = radiocnn.combine([many], live_points=100)
    assert (np.abs(np.log(again.n / many.n)) < many.ln_sigma).all()
