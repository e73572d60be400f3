import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table

from radiocnn import Counts, Coverage, FluxBins
from radiocnn.calibration.paper_errors import MapErrors, Residuals
from radiocnn.calibration.stripes import stripe_excess
from radiocnn.calibration.widening import Widening, stretched
from radiocnn.data.power import tile_spectra
from radiocnn.report.results import write_result


def posteriors(width=1.0, bias=0.0, n_maps=400):
    """Errors of 5% in three bins, claimed as ``width`` times that."""
    rng = np.random.default_rng(0)
    estimates = 1000 * np.exp(0.05 * (rng.normal(size=(n_maps, 1, 3)) + bias))
    return Coverage(estimates * np.exp(0.05 * width * rng.normal(size=(n_maps, 400, 3))), np.full((n_maps, 3), 1000.0))


@pytest.mark.parametrize(
    ("width", "bias", "expected", "joint"),
    [(1, 0, 0.68, 0.68), (0.5, 0, 0.38, 0.17), (2, 0, 0.95, 1.0), (1, 1, 0.48, 0.33)],
)
def test_coverage_tells_right_narrow_wide_and_biased_apart(width, bias, expected, joint):
    coverage = posteriors(width, bias)
    assert coverage.in_hdi(0.68).mean() == pytest.approx(expected, abs=0.04)
    assert coverage.in_sigma(1).mean() == pytest.approx(expected, abs=0.04)
    assert (coverage.joint_ranks < 0.68).mean() == pytest.approx(joint, abs=0.07)
    assert coverage.pulls.mean() == pytest.approx(bias, abs=0.15)
    assert (abs(coverage.ranks.mean() - 0.5) < 0.03) == (bias == 0)


def test_widening_mends_narrow_posteriors_and_leaves_wide_ones():
    narrow = posteriors(0.5)
    widening = Widening.learn((1, 100), [narrow.pulls, posteriors(2).pulls], [np.ones(5)] * 2)
    np.testing.assert_allclose(widening.factors, [[2] * 3, [1] * 3], rtol=0.12)
    mended = Coverage(np.array([widening.apply(draws, 1, 50, 50) for draws in narrow.draws]), narrow.truth)
    assert mended.in_hdi(0.68).mean() == pytest.approx(0.68, abs=0.05)


def test_stretching_leaves_empty_bins_and_empty_draws_empty():
    draws = np.array([[0.0, 0], [10, 0], [40, 5]])
    np.testing.assert_allclose(stretched(draws, 1.5), [[0, 0], [10, 0], [80, 5]])


def test_the_papers_equations():
    residuals = Residuals(np.array([[[12.0], [15.0]]]), np.array([[[10.0], [20.0]]]))
    np.testing.assert_allclose(residuals.delta_r.ravel(), [2, -5])
    np.testing.assert_allclose(residuals.z.ravel(), [0.2, -0.25])
    assert (residuals.mean_z.item(), residuals.mean_delta_r.item()) == pytest.approx((-0.025, -1.5))
    assert residuals.sigma_l.item() == pytest.approx(50**0.5 / 2)


def test_map_errors_take_off_known_residuals_and_never_go_negative():
    errors = MapErrors((1, 25), (np.array([[30.0], [-3.0]]), np.array([[2.0], [1.0]])), *np.zeros((3, 1)))
    np.testing.assert_array_equal(errors.draws(np.array([10.0]), 24), [[0], [13]])
    np.testing.assert_array_equal(errors.draws(np.array([10.0]), 400), [[8], [9]])


@pytest.mark.parametrize("n_tiles", [1, 64])
def test_stripes_stand_out_of_noise(n_tiles):
    tiles = np.random.default_rng(0).normal(size=(n_tiles, 128, 128))
    for amplitude in (0, 0.3):
        striped = tiles + amplitude * np.sin(2 * np.pi * np.arange(128) / 8)
        spectrum = tile_spectra(striped, np.ones(tiles.shape, bool)).sum(axis=0)
        excess, period = stripe_excess(spectrum, np.ones((128, 65)), np.ones((128, 65), bool), n_tiles)
        assert (excess > 1) == bool(amplitude)
    assert period == pytest.approx(8, rel=0.1)


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    draws = 1000 * np.exp(rng.normal(size=(4000, 10)) * np.r_[1, [0.1] * 9])
    meta = {
        "method": "pofd",
        "frequency_hz": 1.4e9,
        "area_deg2": 1.0,
        "inputs": {"image": r"<script>$\input{x}_%.fits"},
    }
    return Counts.from_draws(
        draws, np.exp(7 + rng.normal(size=(4000, 10))), FluxBins(), meta, {"noise_ujy": draws[:, 0]}
    )


def test_the_columns_of_a_result(counts):
    row = counts.table[-1]
    assert (row["n_lo68"], row["n"], row["n_hi95"]) == pytest.approx((895, 1000, 1203), rel=0.02)
    assert row["s25_dnds"] == pytest.approx(1000 * 3282.8 / 0.46052 * 79.43e-6**1.5, rel=0.01)
    assert row["constraint"] == pytest.approx(0.99, abs=0.002)
    assert list(counts.table["mostly_prior"]) == list(counts.table["upper_limit"]) == [True] + [False] * 9
    jy_per_sr = 1000 * counts.bins.centres_ujy.sum() * 1e-6 * 3282.8
    assert counts.table.meta["sky_temperature_mk"] == pytest.approx(
        jy_per_sr * 1e-26 * 0.21414**2 / (2 * 1.3806e-23) * 1e3, rel=0.02
    )


def test_another_frequency_moves_the_bins(counts):
    moved = counts.at_frequency(0.7e9, -1).table
    np.testing.assert_allclose(moved["s_lo"], 2 * counts.table["s_lo"])
    np.testing.assert_allclose(moved["n"], counts.table["n"])
    np.testing.assert_allclose(moved["s25_dnds"], 2**1.5 * counts.table["s25_dnds"])


def test_a_result_survives_its_files_and_text_stays_text(counts, tmp_path):
    write_result(counts, tmp_path)
    again = Counts.read(tmp_path)
    np.testing.assert_equal(dict(again.table.columns), dict(counts.table.columns))
    assert again.meta == counts.meta
    assert Table.read(tmp_path / "counts.ecsv")["n"].unit == u.deg**-2
    assert "<script>" not in (tmp_path / "report.html").read_text("utf-8")
    assert r"\$\textbackslash{}input\{x\}\_\%" in counts.latex()
    import arviz

    assert arviz.from_netcdf(tmp_path / "posterior.nc").posterior["n"].shape == (1, 4000, 10)
