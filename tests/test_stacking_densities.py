"""Each stacking formula against the pixels of a simulated map."""

import numpy as np
import pytest
from scipy import ndimage, stats

from bayes.confusion import Confusion, confusion_noise
from bayes.curve import trecs_like
from bayes.histogram import Histogram
from bayes.prior import CountPrior
from bayes.response import Response
from bayes.stacking import Stack, StackZone, Surroundings
from bayes.total import PofD, Zone

SIDE, SIGMA_PX, NOISE, PIXEL_DEG2 = 2000, 2.5, 2.0, 1.5 / 3600**2
EDGES = np.r_[-30, np.arange(-2, 40, 3.0)]
SKY = trecs_like(1.4e9, 0.5, 85)


def fixed(curve):
    return CountPrior(curve, np.zeros((len(curve.ln_s), 1)))


def observe(dilution):
    """Pixel values at a random 10% of the sources, which sit on pixel centres."""
    rng = np.random.default_rng(0)
    edges = np.geomspace(0.5, 85, 1000)
    flux = np.repeat(np.sqrt(edges[1:] * edges[:-1]), rng.poisson(SKY.integrate(edges) * SIDE**2 * PIXEL_DEG2))
    cells = rng.integers(SIDE**2, size=len(flux))
    sky = np.bincount(cells, flux, SIDE**2).reshape(SIDE, SIDE)
    image = ndimage.gaussian_filter(sky, SIGMA_PX * dilution, mode="wrap", truncate=6)
    image /= ndimage.gaussian_filter(np.pad([[1.0]], 20), SIGMA_PX * dilution, truncate=6).max()
    chosen = cells[rng.random(len(cells)) < 0.1]
    return np.histogram(image.ravel()[chosen] + rng.normal(0, NOISE, len(chosen)), np.r_[EDGES, np.inf])[0].astype(
        float
    )


def predict(formula):
    histogram = Histogram(EDGES, np.ones(len(EDGES)))
    response = Response.gaussian(2 * np.pi * SIGMA_PX**2 * PIXEL_DEG2)
    total = PofD(fixed(SKY), (Zone(histogram, response, NOISE, 1e-3, 0, 1, centre_ujy=0.0),))
    zone = StackZone(histogram, Surroundings(total, 0, EDGES, formula), Response.on_source(np.ones(1)))
    return Stack(fixed(SKY.times(0.1)), (zone,), 1.0, np.zeros(3)).probabilities(np.zeros((1, 1)))[0][0]


def p_value(observed, formula):
    expected = predict(formula).clip(1e-9)
    return stats.chisquare(observed, expected / expected.sum() * observed.sum()).pvalue


def test_only_the_exact_formula_describes_a_confused_map():
    observed = observe(1)
    assert p_value(observed, "exact") > 1e-3
    assert p_value(observed, "low-density") > 1e-3
    assert p_value(observed, "high-density") < 1e-6
    assert p_value(observed, "ordinary") < 1e-12


def test_ordinary_stacking_describes_isolated_sources():
    observed = observe(0.01)
    assert p_value(observed, "ordinary") > 1e-3
    assert p_value(observed, "exact") < 1e-12


def test_the_high_density_formula_undercounts_neighbours_by_one_source():
    """Its n - 1 others, with n Poisson but at least 1, number mean / (1 - exp(-mean)) - 1 on average."""
    centres = np.r_[-4, EDGES[1:-1] + 1.5]
    below = {
        name: predict(name)[:-1] @ centres / predict(name)[:-1].sum() for name in ("ordinary", "high-density", "exact")
    }
    mean = SKY.total() * np.pi * (3 * SIGMA_PX) ** 2 * PIXEL_DEG2
    share = (below["high-density"] - below["ordinary"]) / (below["exact"] - below["ordinary"])
    assert share == pytest.approx((mean / -np.expm1(-mean) - 1) / mean, abs=0.03)


def test_confusion_grows_as_the_root_of_the_catalogue():
    effective, gaussian = np.array([0.4, 0.6]), np.array([0.5, 0.5])
    found = Confusion.of(np.arange(2), effective, gaussian, np.array([0.25, 0.75]), 100)
    assert found.ratio == pytest.approx(2)
    assert found.largest_safe_catalogue == pytest.approx(25)
    assert Confusion.of(np.arange(2), gaussian, gaussian, gaussian, 100).ratio == 0
    assert confusion_noise(5, 3) == 4
