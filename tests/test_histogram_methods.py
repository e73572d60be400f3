import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from helpers import held, part, tiny

import radiocnn
from bayes.curve import trecs_like
from bayes.histogram import Histogram, multinomial_covariance
from bayes.prior import SMOOTH, CountPrior
from radiocnn import Catalogue, Refusal
from radiocnn.calibration.discrepancy import Discrepancy
from radiocnn.histogram.beams import Beams, clustering_in_beam, typical_values
from radiocnn.histogram.covariance import Twin, simulated_covariance
from radiocnn.histogram.positions import Positions, places_of
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.total import fit_total
from radiocnn.preparation.field import Field
from radiocnn.preparation.fields import Fields
from radiocnn.simulation.skies import Family, clustering_power
from radiocnn.simulation.spectra import stamp_transform, variance, wave_vectors

RECIPE = tiny(sky={"counts": "fixed"}, maps={"test_pixels": 768})
QUICK = {"live_points": 120}
POPULATION = trecs_like(940e6, 3, 300).times(0.1)
TRUTH = POPULATION.integrate(radiocnn.FluxBins().edges_ujy)


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(RECIPE, population=POPULATION)


@pytest.fixture(scope="module")
def stacked(mock):
    return radiocnn.stack(mock.restored, mock.catalogue, **QUICK)


def test_the_covariance_is_the_scatter_between_maps():
    simulator = replace(radiocnn.load_recipe(RECIPE).simulator, pixels=128, nuisances=radiocnn.Nuisances())
    edges = np.array([-200, -30, -10, 10, 30, 80])
    simulator = replace(simulator, survey=replace(simulator.survey, clean=None), sky=Family(trecs_like(940e6, 1, 60)))
    images = [simulator.simulate("test", k).images.restored for k in range(400)]
    fractions = np.array([np.histogram(image, np.r_[edges, np.inf])[0] for image in images]) / 128**2
    histogram = Histogram(edges, fractions.mean(axis=0) * 128**2)
    twin = Twin(simulator.survey, simulator.sky.centre, simulator.nuisances, simulator.bins).typical.restored
    covariance = simulated_covariance(histogram, np.median(images), simulator.survey, twin)
    width = np.array([1, 0, -1, -1, 0, 1.0])  # symmetric, because each small map has lost its mean
    assert width @ covariance @ width == pytest.approx((fractions @ width).var(), rel=0.3)
    assert width @ multinomial_covariance(histogram.fractions, 128**2) @ width < 0.4 * (fractions @ width).var()


def test_pofd_holds_the_truth_where_the_poisson_likelihood_is_too_sure(mock):
    options = {"noise_map": mock.noise_map, "nuisances": radiocnn.Nuisances(noise=0.05), **QUICK}
    counts = radiocnn.pofd(mock.restored, **options)
    assert held(counts, mock.expected + TRUTH).sum() >= 9 and counts.ln_sigma[-1] < 0.12
    assert counts.meta["misfit_p"] > 1e-3
    assert radiocnn.pofd(mock.restored, likelihood="poisson", **options).ln_sigma[-1] < 0.75 * counts.ln_sigma[-1]


def test_errors_shrink_with_area_down_to_the_discrepancy(mock, monkeypatch):
    def scatter(image):
        setup = Setup.of(
            Fields.of(Field(image)), None, settings := FitSettings(nuisances=radiocnn.Nuisances(noise=0.05))
        )
        return np.trace(fit_total(setup, Pixels.gather(setup), settings).problem.histograms[0].covariance)

    quarter = part(mock.restored, slice(384), slice(384))
    assert scatter(mock.restored) == pytest.approx(scatter(quarter) / 4, rel=0.25)
    monkeypatch.setattr("radiocnn.calibration.discrepancy.REAL_MAPS", Discrepancy(beams=500))  # the quarter has 9,000
    assert scatter(mock.restored) == pytest.approx(scatter(quarter), rel=0.25)


def test_pofd_with_uneven_noise_blanks_and_a_zero_level():
    field = radiocnn.mock_field(RECIPE | {"survey": RECIPE["survey"] | {"noise_contrast": 2}})
    pixels = field.restored.read() - 15
    pixels[:200] = np.nan
    counts = radiocnn.pofd(field.restored.with_pixels(pixels), rms_map=field.rms_map, **QUICK)
    assert counts.meta["noise_zones"] == 3
    assert held(counts, field.expected).sum() >= 9


def test_the_clustered_variance_of_a_beam_is_that_of_its_spectrum():
    survey, shape = radiocnn.load_recipe("emu-paper").simulator.survey, (2048, 2048)
    kx, ky = wave_vectors(shape)
    power = (
        clustering_power(kx**2 + ky**2, survey.pixel_arcsec, 1) * np.abs(stamp_transform(survey.psf.core, shape)) ** 2
    )
    expected = variance(power, shape) * survey.pixel_deg2**2
    beams = Beams(survey, radiocnn.Nuisances(), radiocnn.FluxBins())
    response = beams.response(typical_values(beams.nuisances))
    found, unweighted = (
        clustering_in_beam(survey, 1) * (one.area_deg2 @ one.dirty) ** 2 for one in (response.clustered(), response)
    )
    assert found == pytest.approx(expected, rel=0.03)
    assert unweighted < 0.85 * expected


def test_extended_sources_are_not_taken_for_clustering():
    def measured(truth, allowed):
        simulator = replace(radiocnn.load_recipe(RECIPE).simulator, pixels=1400)
        made = simulator.simulate("test", 0, fixed=truth)
        image = radiocnn.RadioMap.from_array(made.images.restored, 4, simulator.survey.beam, 940e6)
        field = Field(image, noise_map=image.with_pixels(simulator.noise_map("test", 0, made)))
        settings = FitSettings(nuisances=radiocnn.Nuisances(0.05, clustering=3e-3, **allowed))
        setup = Setup.of(Fields.of(field), None, settings)
        fit = fit_total(setup, Pixels.gather(setup), settings)
        found = dict(zip(fit.problem.names, fit.problem.parameters(fit.best.z[None])[0], strict=True))
        return found["clustering"] / fit.problem.max_clustering

    truth = {"extended_fraction": 0.15}
    assert measured(truth, {"extended_fraction": 0.3}) < 0.5 * measured(truth, {})


def test_the_default_sampler_agrees_with_nested_sampling(mock):
    tempered, nested = (radiocnn.pofd(mock.restored, sampler=name, **QUICK) for name in ("auto", "dynesty"))
    assert (tempered.meta["sampler"], nested.meta["sampler"]) == ("importance", "dynesty")
    assert (np.abs(np.log(tempered.n / nested.n)) < 0.25 * nested.ln_sigma).all()
    np.testing.assert_allclose(tempered.ln_sigma, nested.ln_sigma, rtol=0.15)
    error = np.hypot(tempered.meta["ln_evidence_error"], nested.meta["ln_evidence_error"])
    assert tempered.meta["ln_evidence"] == pytest.approx(nested.meta["ln_evidence"], abs=3.5 * error)


def test_a_map_without_sources_gives_upper_limits(mock):
    table = radiocnn.pofd(mock.noise_map, **QUICK).table
    assert table["upper_limit"].all()
    assert table["n_hi95"][-1] < 0.05 * mock.expected[-1]


def test_a_histogram_that_no_sky_explains_is_refused(mock):
    pixels = mock.restored.read()
    with pytest.raises(Refusal, match=r"does not describe.*suggests a clipped map"):
        radiocnn.pofd(mock.restored.with_pixels(np.where(pixels < -20, -20 + 0.5 * (pixels + 20), pixels)), **QUICK)


def test_models_are_compared_by_evidence(mock, tmp_path):
    """The sky is the prior's centre, so a prior close round it beats a power law that could be anything."""
    close = CountPrior.around(trecs_like(940e6, 1, 3000).times(1.1), (1, 100), SMOOTH.widened(0.3))
    for name, model in (("close", close), ("B", "B")):
        radiocnn.pofd(mock.restored, model=model, out=tmp_path / name, **QUICK)
    results = radiocnn.compare([tmp_path / "close", tmp_path / "B"], out=tmp_path / "both").meta["results"]
    assert results["close"]["ln_evidence"] > results["B"]["ln_evidence"] + 3
    assert radiocnn.Counts.read(tmp_path / "B").n[-1] == pytest.approx(1.1 * mock.expected[-1], rel=0.2)
    assert len(Table.read(tmp_path / "both" / "comparison.ecsv")) == 20


def test_a_stack_recovers_its_population(mock, stacked):
    assert held(stacked, TRUTH)[4:].sum() >= 5 and stacked.ln_sigma[-2] < 0.5
    meta = stacked.meta
    assert abs(meta["null_stack_ujy"]) < 3 * meta["null_stack_error_ujy"]
    assert not meta["offset_applied"]


def test_random_positions_hold_no_flux(mock):
    x, y = np.random.default_rng(0).uniform(-100, 868, (2, 5000))  # some lie outside the map
    counts = radiocnn.stack(mock.restored, Catalogue.from_pixels(x, y, mock.restored.wcs), **QUICK)
    assert counts.meta["mean_faint_flux_ujy"] < 1.5
    assert counts.table["upper_limit"].all()


def test_an_offset_and_scattered_positions_are_found_and_allowed_for():
    mock = radiocnn.mock_field(RECIPE, population=trecs_like(940e6, 30, 90).times(0.8))
    x, y = mock.catalogue.pixels(mock.restored.wcs) + np.random.default_rng(0).normal(
        0, 1.2, (2, len(mock.catalogue.ra_deg))
    )
    counts = radiocnn.stack(mock.restored, Catalogue.from_pixels(x + 1, y, mock.restored.wcs), **QUICK)
    error = max(counts.meta["offset_error_arcsec"])
    assert counts.meta["offset_applied"] and error < 1
    np.testing.assert_allclose(counts.meta["offset_east_north_arcsec"], [4, 0], atol=3 * error)
    assert counts.meta["position_scatter_arcsec"] == pytest.approx(4.8, abs=1)
    assert counts.meta["mean_faint_flux_ujy"] == pytest.approx(mock.catalogue_flux_ujy.mean(), rel=0.15)


def test_a_catalogue_with_a_hole_needs_its_footprint(mock):
    x, y = mock.catalogue.pixels(mock.restored.wcs)
    half = Catalogue.from_pixels(x[x < 383.5], y[x < 383.5], mock.restored.wcs)
    with pytest.raises(Refusal, match="--footprint"):
        radiocnn.stack(mock.restored, half)
    footprint = mock.restored.with_pixels(np.tile(np.arange(768) < 384, (768, 1)).astype("f4"))
    assert held(radiocnn.stack(mock.restored, half, footprint=footprint, **QUICK), TRUTH)[4:].sum() >= 5


def test_the_joint_fit_agrees_with_the_two_steps_and_those_with_the_default(mock, stacked):
    steps = radiocnn.stack(mock.restored, mock.catalogue, method="exact", **QUICK)
    apart = np.abs(np.log(steps.n / stacked.n)) / np.hypot(steps.ln_sigma, stacked.ln_sigma)
    assert (apart[4:] < 1).all() and (apart < 2.5).all()  # the faint bins follow the two methods' own priors
    joint = radiocnn.stack(mock.restored, mock.catalogue, joint=True, **QUICK)
    assert "total_noise_ujy" in joint.parameters
    assert (np.abs(np.log(joint.n / steps.n)) < steps.ln_sigma).all()


def test_ordinary_stacking_is_biased_when_the_estimator_says_so():
    recipe = RECIPE | {"survey": RECIPE["survey"] | {"true_zero_level": True}}
    field = radiocnn.mock_field(recipe, population=POPULATION)
    exact, ordinary = (
        radiocnn.stack(field.restored, field.catalogue, method=method, **QUICK).meta for method in ("exact", "ordinary")
    )
    truth = field.catalogue_flux_ujy[field.catalogue_flux_ujy < 100].sum() / len(field.catalogue_flux_ujy)
    assert exact["ordinary_stacking_biased"]
    assert exact["mean_faint_flux_ujy"] == pytest.approx(truth, abs=3 * exact["mean_faint_flux_error_ujy"])
    assert ordinary["mean_faint_flux_ujy"] > 1.5 * truth


def test_a_catalogue_of_another_sky_is_refused(mock):
    with pytest.raises(Refusal, match="No position in far falls on"):
        radiocnn.stack(mock.restored, Catalogue("far", np.full(50, 100.0), np.full(50, 20.0)))


def test_these_commands_never_import_tensorflow(mock, tmp_path):
    mock.write(str(tmp_path))
    script = """
import sys, radiocnn, radiocnn.cli
radiocnn.inspect("restored.fits")
radiocnn.pofd("restored.fits", out="a", live_points=100)
assert not {"pandas", "scipy.stats", "xarray", "arviz", "dynesty"} & set(sys.modules)
radiocnn.stack("restored.fits", "catalogue.fits", out="b", live_points=100)
radiocnn.compare(["a", "b"], out="c")
assert not {"tensorflow", "keras", "mlflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert "Ordinary stacking would" in (tmp_path / "b" / "report.html").read_text("utf-8")


def test_leaving_out_bright_pixels_digs_no_hole_in_the_stacked_image(mock):
    x, y = np.random.default_rng(0).uniform(0, 767, (2, 100_000))
    setup = Setup.of(Fields.of(Field(mock.restored)), None, FitSettings())
    positions = Positions(
        "", places_of(Catalogue.from_pixels(x, y, mock.restored.wcs), setup), setup, np.random.default_rng(1)
    )
    Pixels.gather(setup, positions.add)
    assert np.abs(positions.image_sums.sum(axis=0) / positions.image_counts.sum()).max() < 0.6  # 4 standard errors
