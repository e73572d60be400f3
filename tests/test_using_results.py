"""Rebinning, integrals, the stored likelihood, combining, figures and tables."""

import re

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from helpers import cli, held, tiny
from matplotlib.figure import Figure
from scipy import integrate
from test_golden import GOLDEN

import radiocnn
from bayes.curve import DEG2_PER_SR, CountCurve, knots
from bayes.hdi import hdi, narrowest
from bayes.histogram import Histogram
from bayes.least_squares import resampled
from bayes.likelihood import CurveLikelihood
from bayes.prior import CountPrior
from bayes.response import Response
from bayes.total import ClusteredPower, PofD, Zone
from radiocnn import Counts, Refusal
from radiocnn.sky.bins import EdgeBins
from radiocnn.sky.references import LABELS, reference_counts

SKY = tiny(sky={"counts": "fixed"}, maps={"test_pixels": 640})
QUICK = {"live_points": 100}


@pytest.fixture(scope="module")
def mocks():
    return [radiocnn.mock_field(SKY, k) for k in range(2)]


@pytest.fixture(scope="module")
def folders(mocks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    mocks[0].write(folder)
    for name, mock in zip("ab", mocks, strict=True):
        radiocnn.pofd(mock.restored, noise_map=mock.noise_map, out=folder / name, **QUICK)
    return folder / "a", folder / "b"


@pytest.fixture(scope="module")
def counts(folders):
    return Counts.read(folders[0])


def test_the_narrowest_interval_is_arvizs():
    draws = np.random.default_rng(0).lognormal(size=(999, 3))
    np.testing.assert_array_equal(narrowest(draws, 0.68), hdi(draws, 0.68))


def test_integrals_match_quadrature(counts):
    curve = counts.curves[7]

    def flux_per_ln_s(ln_s):
        return np.exp(curve.at(np.exp(ln_s)) + ln_s)

    total_ujy = integrate.quad(flux_per_ln_s, np.log(7), np.log(900), limit=500, epsrel=1e-5)[0]
    assert counts.sky_brightness("7uJy", 0.9 * u.mJy, "uJy/deg2")[7].value == pytest.approx(total_ujy, rel=1e-4)
    kelvin = total_ujy * 1e-32 * DEG2_PER_SR * (2.99792e8 / 9.4e8) ** 2 / (2 * 1.380649e-23)
    assert counts.sky_brightness("7uJy", "900uJy")[7].to_value("K") == pytest.approx(kelvin, rel=1e-3)
    np.testing.assert_allclose(counts.integrated().to_value("deg-2"), counts.draws.sum(axis=1), rtol=1e-5)
    with pytest.raises(Refusal, match="covers"):
        counts.integrated("1uJy", "1Jy")


@pytest.mark.parametrize("stored", ["curves", "format 1"])
def test_rebinning_keeps_each_draws_sources(counts, stored, tmp_path):
    counts = counts if stored == "curves" else Counts.read(GOLDEN / "result")
    edges = counts.bins.edges_ujy
    halves = counts.rebinned(edges[::5] * u.uJy)
    np.testing.assert_allclose(halves.draws[:, 1], counts.draws[:, 5:].sum(axis=1), rtol=1e-5)
    fine = counts.rebinned(np.geomspace(edges[0], edges[-1], 31) * u.uJy)
    np.testing.assert_allclose(fine.table["s25_dnds"][1::3][5:], counts.table["s25_dnds"][5:], rtol=0.05)
    counts.rebinned(edges[[6, 9]] * u.uJy).write(tmp_path)
    np.testing.assert_allclose(Counts.read(tmp_path).table["n"], np.median(counts.draws[:, 6:9].sum(axis=1)), rtol=1e-5)


@pytest.mark.parametrize("text", ["10,20,1000uJy", "10uJy 20uJy 1mJy", "1e1, 20 uJy, 1e-3 Jy"])
def test_bin_edges_as_people_type_them(text):
    np.testing.assert_allclose(EdgeBins.parse(text).edges_ujy, [10, 20, 1000])


@pytest.mark.parametrize("text", ["10,20", "20,10uJy", "10uJy", ""])
def test_bad_bin_edges_are_refused(text):
    with pytest.raises(Refusal, match="--bin-edges"):
        EdgeBins.parse(text)


def linear_map(rng, truth, offset):
    """A map that keeps three moments of the counts, each to 1%, and shares a 3% error ``offset``."""
    powers, exact = (1, 2, 3), np.array([truth.total(power) for power in (1, 2, 3)])
    data = 1 + 0.01 * rng.standard_normal(3) + 0.03 * offset

    def under(model):
        return lambda z: (
            100 * (np.stack([model.curves(z[:, :-1]).total(p) for p in powers], 1) / exact + 0.03 * z[:, -1:] - data)
        )

    prior = CountPrior(truth.times(1.2), np.zeros((len(truth.ln_s), 1)))
    return CurveLikelihood.linearised(under, prior, np.zeros(2), 1.0), data


def test_a_centred_likelihood_gives_the_posterior_of_a_skewed_nuisance():
    """One datum measures the counts plus a lognormal nuisance. Weighted draws of the prior give the exact answer."""
    rng, ln_s = np.random.default_rng(0), knots(1, 100)
    prior = CountPrior(CountCurve(ln_s, 10 - ln_s), np.full((len(ln_s), 1), 0.3))

    def under(model):
        return lambda z: (
            (model.curves(z[:, :-1]).total() / prior.centre.total() + 0.1 * np.exp(z[:, -1]) - 1.1) / 0.02
        )[:, None]

    z = rng.standard_normal((200_000, 2))
    exact = z[resampled(-0.5 * under(prior)(z)[:, 0] ** 2, 4000, rng)]

    def error(likelihood):
        weights = np.exp(likelihood.log_likelihood(prior.curves(z[:20_000, :1])))
        return abs(np.average(z[:20_000, 0], weights=weights) - exact[:, 0].mean()) / exact[:, 0].std()

    at_peak = CurveLikelihood.linearised(under, prior, np.zeros(2), 1.0)
    assert error(at_peak.centred(prior, exact)) < 0.1 < error(at_peak)


def test_the_clustered_power_does_not_average_away():
    edges = np.r_[-130, np.linspace(-40, 140, 19)]
    zone = Zone(Histogram(edges, np.full(20, 1e4)), Response.gaussian(2e-5), 16, 0.05, 0, 5, 20)
    prior = CountPrior(CountCurve(knots(1, 100), 10 - knots(1, 100)), np.ones((21, 1)))
    problem = PofD(prior, (zone,), 0.1, ClusteredPower(3.0, 1.0, 2e-5, 100.0))
    assert problem.shared.diagonal().tolist() == [0] * (problem.residuals(np.zeros((1, 4))).size - 1) + [1]


def test_the_likelihood_and_its_sharing_match_a_linear_problem():
    rng, ln_s = np.random.default_rng(0), knots(1, 1000)
    truth = CountCurve(ln_s, 10 - ln_s)
    parts, data = zip(*(linear_map(rng, truth, 1.0) for _ in range(10)), strict=True)

    def fitted(likelihood):
        """The best amplitude and its error."""
        low, middle, high = (-likelihood.log_likelihood(truth.times(a)) for a in (0.9, 1, 1.1))
        curvature = (low - 2 * middle + high) / 0.01
        return 1 - (high - low) / 0.2 / curvature, curvature**-0.5

    together = fitted(CurveLikelihood.product([part.sharing(0.1) for part in parts]).reduced())
    assert together == pytest.approx((np.mean(data), np.hypot(0.03, 0.01 / 30**0.5)), rel=5e-3)
    assert fitted(parts[0])[1] == pytest.approx(np.hypot(0.03, 0.01 / 3**0.5), rel=5e-3)
    amplitude, error = fitted(CurveLikelihood.product(parts))  # taken as independent, the shared error is missed
    assert amplitude - 1 > 2.5 * error
    moved = CurveLikelihood.product([parts[0], parts[0].scaled(1.13)])
    np.testing.assert_allclose(moved.residuals(truth.scaled(1.13))[3:], parts[0].residuals(truth), atol=0.3)


def test_the_stored_likelihood_gives_the_result_back(counts):
    again = radiocnn.combine([counts], **QUICK)
    assert (np.abs(np.log(again.n / counts.n)) < 0.4 * counts.ln_sigma).all()
    np.testing.assert_allclose(again.ln_sigma, counts.ln_sigma, rtol=0.25)


def test_combining_narrows_the_intervals_and_keeps_the_prior_once(counts, folders, mocks, tmp_path):
    assert cli("combine", *folders, "--live-points", 100, "--out", tmp_path / "both").returncode == 0
    both = Counts.read(tmp_path / "both")
    assert held(both, mocks[0].expected).sum() >= 9
    apart = radiocnn.combine(list(folders), independent=True, **QUICK)  # errors that the maps may share limit both
    shared, unshared = (np.mean(one.ln_sigma[-6:] / counts.ln_sigma[-6:]) for one in (both, apart))
    assert unshared < 0.95 and unshared < shared < 1.05
    assert both.ln_sigma[0] > 0.85 * counts.ln_sigma[0]  # a prior counted twice would give 0.71
    with pytest.raises(Refusal, match="count twice"):
        radiocnn.combine([both, folders[1]])
    with pytest.raises(Refusal, match="holds no likelihood"):
        radiocnn.combine([counts, GOLDEN / "result"])


def test_results_at_two_frequencies_combine_only_along_the_right_index(counts, folders, mocks):
    other = Counts.read(folders[1]).at_frequency("150MHz", -0.7).noting(observed_frequency_hz=1.5e8)
    both = radiocnn.combine([counts, other], **QUICK)
    assert held(both, mocks[0].expected).sum() >= 9 and not both.table["n_flux_scale_std"].any()
    with pytest.raises(Refusal, match="--spectral-index"):
        radiocnn.combine([counts, other], spectral_index=0.5)


def test_a_users_formula_is_fitted(counts, mocks, tmp_path):
    truth = radiocnn.load_recipe(SKY).simulator.sky.centre

    def dnds(flux_jy, factor=1.0):
        return factor * np.exp(truth.at(flux_jy * 1e6)) / flux_jy * DEG2_PER_SR

    assert counts.log_likelihood(dnds) > counts.log_likelihood(lambda flux_jy: dnds(flux_jy, 1.5)) + 10
    model = radiocnn.Formula(dnds, {"factor": (0.5, 2)}, (1, 3000))
    (row,) = radiocnn.combine([counts], model=model, out=tmp_path / "fit", **QUICK).parameter_table
    assert 0.8 < row["lo95"] < 1 < row["hi95"] < 1.2
    assert Table.read(tmp_path / "fit" / "parameters.ecsv")["median"][0] == row["median"]
    assert r"\texttt{factor} & $" in (tmp_path / "fit" / "parameters.tex").read_text()


def test_a_comparison_takes_tables_labels_and_references(folders, mocks, tmp_path):
    (tmp_path / "paper.csv").write_text("# frequency = 1.4 GHz\nflux_mJy,s25_dnds,s25_dnds_err\n0.1,4,0.5\n0.1,5,1\n")
    files = folders[0], folders[0].parent / "truth.ecsv", tmp_path / "paper.csv"
    options = "--label", "ours", "--label", "$truth", "--label", "theirs", "--reference", "hopkins"
    assert cli("compare", *files, *options, "--bin-edges", "10,30,100uJy", "--out", tmp_path / "all").returncode == 0
    table = Table.read(tmp_path / "all" / "comparison.ecsv")
    assert list(table["result"]) == ["ours"] * 2 + ["$truth"] * 10 + ["theirs"] * 2
    np.testing.assert_allclose(table["n"][2:12], mocks[0].realised)
    scale = (940 / 1400) ** -0.7
    assert tuple(table["s_lo", "s25_dnds_hi68"][-2]) == pytest.approx((100 * scale, 4.5 * scale**1.5))
    pdf = (tmp_path / "all" / "comparison.pdf").read_bytes()
    assert b"/CIDFontType2" in pdf and b"/Type3" not in pdf
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) < 240  # points, of a journal's column
    with pytest.raises(Refusal, match="--label"):
        radiocnn.compare(folders, label=["one"])


@pytest.mark.parametrize("name", LABELS)
def test_the_references_agree_near_100_ujy(name):
    points = reference_counts(name, 0.7e9, -1)
    assert 3 < np.median(points.s25_dnds[(points.flux_ujy > 150) & (points.flux_ujy < 400)]) / 2**1.5 < 6


def test_the_plot_and_the_latex_table_show_the_tables_numbers(counts):
    axes = counts.plot(Figure().subplots(), label="ours", references=["skads"])
    widths = axes.collections[0].get_segments()
    np.testing.assert_allclose([segment[0, 0] for segment in widths], counts.table["s_lo"])
    assert widths[-1][0, 1] == counts.table["s25_dnds"][-1]
    assert axes.get_legend_handles_labels()[1] == ["ours", LABELS["skads"]]
    row = next(line for line in counts.latex().splitlines() if line.startswith("63.1--100 & 79.4")).split(" & ")
    numbers = re.findall(r"[\d.]+", row[3])
    assert len({len(number.partition(".")[2]) for number in numbers}) == 1
    assert float(numbers[0]) == pytest.approx(counts.table["s25_dnds"][-1], rel=0.01)
    assert float(row[4]) == pytest.approx(100 * counts.table["n_cosmic_std"][-1] / counts.n[-1], abs=0.06)
    assert len(repr(counts)) < 80 and "&lt;b&gt;" in counts.noting(method="<b>")._repr_html_()


def test_objects_give_what_their_files_give(folders, tmp_path):
    image, noise = (folders[0].parent / f"{name}.fits" for name in ("restored", "noise_map"))
    prior = Table.read(folders[0].parent / "truth.ecsv")
    with fits.open(image) as hdus, fits.open(noise) as (noise_hdu,):
        assert radiocnn.inspect(hdus[0]) == radiocnn.inspect(hdus) == radiocnn.inspect(image)
        held_counts = radiocnn.pofd(hdus, noise_map=noise_hdu, prior_table=prior, **QUICK)
    listed = radiocnn.pofd(
        field_list=Table({"map": [str(image)], "noise_map": [str(noise)]}), prior_table=prior, **QUICK
    )
    np.testing.assert_array_equal(held_counts.draws, listed.draws)
    positions = SkyCoord([10, 20], [-5, 5], unit="deg", frame="galactic")
    hdu = fits.table_to_hdu(Table({"ra": positions.icrs.ra, "dec": positions.icrs.dec}))
    for source in (positions, hdu):
        np.testing.assert_allclose(radiocnn.read_catalogue(source).dec_deg, positions.icrs.dec.deg)
