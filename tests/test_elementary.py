import numpy as np
import pytest

from bayes.elementary import MOST_EXPONENT, cos_and_sin, exp
from radiocnn.sky.radiomap import median


def test_exp_is_numpys_within_its_range():
    x = np.linspace(-MOST_EXPONENT, MOST_EXPONENT, 2001)
    np.testing.assert_allclose([exp(one) for one in x], np.exp(x), rtol=1e-12)
    assert exp(1e300) == exp(MOST_EXPONENT)


def test_cos_and_sin_are_numpys():
    x = np.r_[np.linspace(-7, 7, 1001), np.random.default_rng(0).uniform(-1e3, 1e3, 1000)]
    np.testing.assert_allclose([cos_and_sin(one) for one in x], np.transpose([np.cos(x), np.sin(x)]), atol=1e-12)


@pytest.mark.parametrize("shape", [1, 2, 3, 1000, 1001, (30, 20)])
@pytest.mark.parametrize("kind", [np.float32, float])
def test_the_median_is_numpys(shape, kind):
    values = np.random.default_rng(0).normal(size=shape).astype(kind)
    assert median(values) == np.median(values) and median(values).dtype == kind
    values.flat[0] = np.nan
    assert np.isnan(median(values))
