"""What real maps have and ideal ones lack: rounding, heavy tails, snapshots' beams, projections, and wide ranges."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.wcs import WCS
from helpers import assert_refused, cli, held, tiny, with_points, write_fits
from scipy import ndimage, stats

import radiocnn
from radiocnn import Beam, Catalogue, RadioMap, Refusal
from radiocnn.histogram.screening import screened
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Setup
from radiocnn.preparation.dirty_beam import covered_cycles, estimated_psf
from radiocnn.preparation.field import open_field
from radiocnn.preparation.fields import Fields
from radiocnn.simulation.interferometer import Observation

QUICK = {"live_points": 100}
RECIPE = tiny(sky={"counts": "fixed"}, nuisances={"noise": 0}, maps={"test_pixels": 1024})


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(RECIPE)


def rounded(image, step_ujy):
    return replace(image.with_pixels(step_ujy * np.rint(image.read() / step_ujy)), zeros_are_blank=True)


@pytest.mark.parametrize("step_ujy", [0.3, 5, 18])
def test_rounded_values_keep_their_zeros_and_lose_their_comb(mock, step_ujy):
    image = rounded(mock.noise_map, step_ujy)
    image.pixels[:40, :300] = 0
    assert image.stored_step == pytest.approx(step_ujy, rel=0.01) and not mock.noise_map.stored_step
    values = open_field(image).image.read()
    assert np.isnan(values[:40, :300]).all() and np.isnan(values).sum() < 1.1 * 40 * 300
    sigma = np.sqrt(23**2 + step_ujy**2 / 3)
    assert stats.kstest(values[50::5, ::5].ravel(), "norm", (0, sigma)).pvalue > 1e-3
    assert step_ujy < 1 or stats.kstest(image.pixels[50::5, ::5].ravel(), "norm", (0, sigma)).pvalue < 1e-9


def test_steps_show_under_added_sources_and_too_coarse_ones_are_refused(mock):
    image = with_points(rounded(mock.restored, 5), np.full(2000, 50.0), np.random.default_rng(0))[0]
    assert image.stored_step == pytest.approx(5, rel=0.01)
    with pytest.raises(Refusal, match="rounded to steps of 4"):
        open_field(rounded(mock.restored, 45))


def test_rounding_changes_no_count(mock):
    plain, stepped = (radiocnn.pofd(image, **QUICK) for image in (mock.restored, rounded(mock.restored, 5)))
    assert (np.abs(np.log(stepped.n / plain.n)) < 0.4 * plain.ln_sigma).all() and stepped.meta["misfit_p"] > 1e-3


def test_heavy_tails_are_measured_and_not_taken_for_sources():
    recipe = radiocnn.load_recipe(RECIPE | {"survey": RECIPE["survey"] | {"noise_ujy": 80}, "sky": {"counts": "fixed"}})
    simulator = recipe.simulator_of("test")
    made = simulator.simulate("test", 0, fixed={"noise_tails": 0.15, "steady_noise": 0.3})
    image = RadioMap.from_array(made.images.restored, 4, simulator.survey.beam, 940e6)
    counts = radiocnn.pofd(image, **QUICK)
    assert np.median(counts.parameters["noise_tails"]) == pytest.approx(0.15, abs=0.04)
    assert (np.abs(np.log(counts.n / made.truth.curve.integrate(counts.bins.edges_ujy))) < 2 * counts.ln_sigma).all()
    with pytest.raises(Refusal, match=r"pixels (below|from) -2.5"):
        radiocnn.pofd(image, nuisances=radiocnn.Nuisances(noise=0.1), **QUICK)


def test_tails_are_simulated_only_for_a_map_that_needs_them(monkeypatch):
    def screen(tails):
        made = simulator.simulate("test", 0, fixed={"noise_tails": tails, "steady_noise": 0.3})
        fields = Fields.of(open_field(RadioMap.from_array(made.images.restored, 4, simulator.survey.beam, 940e6)))
        return screened(Setup.of(fields, None, FitSettings()), FitSettings())[2]

    simulator = radiocnn.load_recipe(RECIPE | {"survey": RECIPE["survey"] | {"noise_ujy": 80}}).simulator_of("test")
    assert screen(0.15).noise_tails > 0.15
    plain = screen(0.0)
    assert plain.noise_tails == plain.fine_tails == 0
    monkeypatch.setattr("radiocnn.histogram.screening._TAILS_MISFIT", 1000)  # so having some in the fit is not enough
    assert screen(0.15).noise_tails == 0


@pytest.mark.parametrize("count", [radiocnn.pofd, radiocnn.measure])
def test_a_map_of_the_wrong_sign_is_refused_for_that_before_any_training(mock, count, monkeypatch):
    monkeypatch.setattr("radiocnn.workflows.measuring.train_for", None)
    with pytest.raises(Refusal, match="check its sign"):
        count(mock.restored.with_pixels(-mock.restored.read().clip(max=130)))


def test_the_noise_of_a_snapshot_gives_its_dirty_beam():
    radii = 25 + 600 * (np.arange(1, 10) / 9) ** 1.716
    arms = np.array([[r * np.sin(angle), r * np.cos(angle), 0] for angle in np.radians([-5, 115, 236]) for r in radii])
    true = Observation(arms, 34, 40, (-0.02, 0.02), 1.4e9, 5e7, 0.7).survey(13, 450, None)
    blind = replace(true, psf=None)
    learnt = replace(blind, psf=estimated_psf(blind, 1.0, from_noise=True))
    wrong_by = [np.linalg.norm(survey.dirty_beam - true.dirty_beam) for survey in (learnt, blind)]
    assert wrong_by[0] < 0.5 * wrong_by[1] and covered_cycles(learnt) < 1
    round_noise = replace(radiocnn.load_recipe("emu-paper").simulator.survey, psf=None)
    assert estimated_psf(round_noise, 1.0, from_noise=True) is None


def test_counts_and_stacks_are_right_far_above_the_noise(mock):
    wide, rng = {"flux_range": ("35uJy", "3500uJy"), **QUICK}, np.random.default_rng(0)
    recipe = radiocnn.load_recipe(RECIPE | {"sky": {"counts": "fixed"}, "maps": {"pixels": 2048}})
    counts = radiocnn.pofd(radiocnn.mock_field(recipe).restored, **wide)
    assert held(counts, recipe.simulator.sky.centre.integrate(counts.bins.edges_ujy)).all()
    assert counts.ln_sigma[-1] < 0.2
    image, x, y = with_points(mock.restored, 1400 * 2.5 ** rng.random(150), rng)
    stacked = radiocnn.stack(image, Catalogue.from_pixels(x, y, image.wcs), **wide)
    assert stacked.meta["n_positions"] >= 145
    assert stacked.n[-3:].sum() * stacked.meta["area_deg2"] == pytest.approx(150, rel=0.2)


def projected(code, dec, reference_dec, side=200, pixel_arcsec=4):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = [f"RA---{code}", f"DEC--{code}"], [0, reference_dec]
    wcs.wcs.cdelt = [-pixel_arcsec / 3600, pixel_arcsec / 3600]
    wcs.wcs.crpix = side / 2 - np.array(wcs.all_world2pix(20 * (code == "HPX"), dec, 0)) - 1
    return wcs


@pytest.mark.parametrize(
    ("code", "dec", "reference_dec", "ratio"),
    [
        ("CAR", -55, 0, np.cos(np.radians(55))),
        ("HPX", -55, 0, 8 / 3 / np.pi),
        ("SIN", 18, 0, 1 / np.cos(np.radians(18))),
    ],
)
def test_area_and_beam_come_from_the_projection_where_the_data_lie(code, dec, reference_dec, ratio):
    wcs, beam = projected(code, dec, reference_dec), Beam(30, 20, 40)
    image = RadioMap("map", np.random.default_rng(0).normal(size=(200, 200)), wcs, beam, 1e9)
    assert image.summary()["area_deg2"] == pytest.approx(ratio * (800 / 3600) ** 2, rel=1e-3)
    assert image.pixel_arcsec == pytest.approx(4 * ratio**0.5, rel=1e-3)
    dy, dx = np.mgrid[-8:9, -8:9]
    east, north = wcs.pixel_to_world(99.5, 99.5).spherical_offsets_to(wcs.pixel_to_world(99.5 + dx, 99.5 + dy))
    on_sky = beam.response(-east.arcsec, north.arcsec)
    np.testing.assert_allclose(image.pixel_beam.stamp(image.pixel_arcsec, 8), on_sky, atol=2e-3)
    assert np.abs(beam.stamp(4, 8) - on_sky).max() > 0.02


def test_counts_do_not_depend_on_the_projection(mock):
    wcs = projected("CAR", -55, 0, 900)
    x, y = np.meshgrid((np.arange(1500) - 750) * np.cos(np.radians(55)) + 512, np.arange(900) + 62.0)
    pixels = ndimage.map_coordinates(mock.restored.read(), [y, x], order=5)
    oblong = radiocnn.pofd(RadioMap("car", pixels, wcs, mock.restored.beam, 940e6), **QUICK)
    assert held(oblong, mock.expected).all() and oblong.n[-1] == pytest.approx(mock.realised[-1], rel=0.12)
    assert oblong.meta["area_deg2"] == pytest.approx(900 * 1500 * np.cos(np.radians(55)) * (4 / 3600) ** 2, rel=0.01)


def test_inspect_draws_any_map_even_without_a_beam(tmp_path):
    path = write_fits(tmp_path / "<b>.fits", without=("BMAJ", "BMIN", "RESTFRQ"))
    assert cli("inspect", path, "--out", tmp_path / "page").returncode == 0
    page = (tmp_path / "page" / "report.html").read_text("utf-8")
    assert page.count("<img") == 4 and "takes one of four pixels" in page and "<b>" not in page
    assert_refused(cli("inspect", path, "--out", tmp_path / "page"), "--overwrite")


def test_allowing_for_skewed_noise_takes_a_third_or_more_off_its_bias(monkeypatch):
    """Its zero level follows its level, at 1.5 sigma of what is allowed. One fit's pull varies by 0.3 with its seed."""
    survey = RECIPE["survey"] | {"noise_ujy": 80}
    simulator, maps = radiocnn.load_recipe(RECIPE | {"survey": survey}).resized(pixels=2048).simulator, []
    for k in range(3):
        made = simulator.simulate("test", k, fixed={"noise": 0.0})
        patches = ndimage.gaussian_filter(np.random.default_rng(k).standard_normal((2048, 2048), "f4"), 4, mode="wrap")
        pixels = made.images.restored + np.expm1(0.17 * patches / patches.std()) * (made.images.noise + 0.5 * 80)
        maps.append((RadioMap.from_array(pixels, 4, simulator.survey.beam, 940e6), made.truth.curve))

    def pulls(image, curve):
        counts = radiocnn.pofd(image, **QUICK)
        return np.log(counts.n / curve.integrate(counts.bins.edges_ujy)) / counts.ln_sigma

    def worst_bias():
        return np.abs(np.mean([pulls(*one) for one in maps], axis=0)).max()

    allowed = worst_bias()
    monkeypatch.setattr("radiocnn.calibration.discrepancy._ZERO_FOLLOWS_LEVEL", 0)
    assert max(1.5 * allowed, 3.5) < worst_bias(), allowed
