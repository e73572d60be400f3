from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from helpers import tiny
from scipy import fft, ndimage

import radiocnn
from radiocnn import Refusal
from radiocnn.calibration.stripes import require_no_stripes
from radiocnn.data.power import as_tapered, tile_spectra
from radiocnn.preparation import prepare
from radiocnn.preparation.confusion import expected_power
from radiocnn.preparation.field import Field, MapOptions, open_field
from radiocnn.preparation.levels import measure_levels
from radiocnn.preparation.masks import Thresholds, automatic_mask
from radiocnn.preparation.matching import match_survey
from radiocnn.simulation.skies import Family
from radiocnn.simulation.spectra import gaussian_field
from radiocnn.simulation.survey import Clean
from radiocnn.sky.radiomap import RadioMap, Window

FIXED = {"counts": "fixed"}


@pytest.fixture(scope="module")
def askap():
    return radiocnn.load_recipe({"base": "emu-paper", "sky": FIXED, "nuisances": {"preset": "none"}}).resized(
        pixels=512
    )


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(tiny(sky=FIXED, nuisances={"noise": 0}, maps={"test_pixels": 768}))


def cleaned_to(recipe, clean):
    return (
        replace(recipe.simulator, survey=replace(recipe.simulator.survey, clean=clean, true_zero_level=True))
        .simulate("test", 0)
        .images
    )


def test_redoing_clean_forgets_the_other_programs(askap):
    survey = replace(askap.simulator.survey, psf=replace(askap.simulator.survey.psf, far_power=np.zeros((96, 96))))
    recipe = replace(askap, simulator=replace(askap.simulator, survey=survey))
    ours, theirs = cleaned_to(recipe, Clean(800, (0.0,))), cleaned_to(recipe, Clean(450))
    redone = prepare.redo_clean(theirs.restored, theirs.residual, replace(survey, clean=Clean(800, (0.0,))))
    assert np.abs(redone.restored - ours.restored).mean() < 0.2 * np.abs(theirs.restored - ours.restored).mean()
    assert np.abs(redone.residual - ours.residual).mean() < 0.2 * np.abs(theirs.residual - ours.residual).mean()


def test_a_source_that_a_window_cuts_is_not_spread_by_the_wings(askap):
    """The control takes the window for a periodic map."""
    survey, rng = askap.simulator.survey, np.random.default_rng(0)
    survey = replace(survey, psf=replace(survey.psf, wings=rng.normal(0, 1e-3, (301, 301))), clean=Clean(300, (0.0,)))
    residual, lobe = rng.normal(0, 1, (256, 256)).astype("f4"), survey.main_lobe
    restored = residual.copy()
    restored[: len(lobe) // 2, 100 : 100 + len(lobe)] += 5000 * lobe[-(len(lobe) // 2) :]
    tapered, periodic = (
        (prepare.redo_clean(restored, residual, survey, blank).restored - residual)[80:160, 60:160].std()
        for blank in (np.zeros(residual.shape, bool), None)
    )
    assert tapered < 0.5 < 5 < periodic, (tapered, periodic)


def test_a_tiles_taper_fills_the_holes_of_a_spectrum():
    power, rng = np.ones((128, 65)), np.random.default_rng(0)
    power[::3, 1::3] = 0.01
    tiles = fft.irfft2([gaussian_field(power, (128, 128), rng) for _ in range(300)])
    found = tile_spectra(tiles, np.ones(tiles.shape, bool)).mean(axis=0)[3:-3, 3:-3] / 128**2
    assert np.log(found / as_tapered(power)[3:-3, 3:-3]).std() < 0.07 < 1 < np.log(found / power[3:-3, 3:-3]).std()


def test_stripes_must_be_strong_and_on_scales_that_count(askap):
    def refused(cycles_per_beam, factor, **changes):
        survey = replace(askap.simulator.survey, **changes)
        limits = Thresholds.of(survey, askap.simulator.bins)
        spectrum = as_tapered(np.add(*expected_power(survey, (128, 128), limits.peel_ujy)))
        spectrum[0, round(128 * cycles_per_beam / survey.fwhm_px)] *= factor
        try:
            require_no_stripes(spectrum, 100, survey, radiocnn.Nuisances(), limits, "the map")
        except Refusal:
            return True
        return False

    assert refused(0.6, 3) and not refused(0.6, 3, noise_fitted=True) and refused(0.6, 6, noise_fitted=True)
    assert refused(0.88, 20) and not refused(0.88, 20, noise_fitted=True) and not refused(1.05, 20)


def test_real_and_simulated_maps_take_one_path_whatever_the_windows(mock, monkeypatch):
    survey = radiocnn.load_recipe(tiny()).simulator.survey
    preparer, field = prepare.Preparer(survey, Thresholds.of(survey, mock.bins), 8, 8), Field(mock.restored)
    direct = preparer.simulated(mock.restored.read(), mock.residual.read(), 1.0)
    monkeypatch.setattr(prepare, "WINDOW_SIDE", 384)
    pieced = np.zeros((768, 768))
    for window, part in preparer.windows(field, measure_levels(field, 1), 1):
        pieced[window.y0 : window.y0 + 384, window.x0 : window.x0 + 384] = np.where(
            part.inner(part.valid), part.inner(part.peeled), np.nan
        )
    assert np.isnan(pieced[:8]).all()
    assert np.isfinite(pieced[8:-8, 8:-8]).mean() > 0.99
    assert np.nanquantile(np.abs(pieced - direct.inner(direct.peeled)), 0.98) < 2


@pytest.mark.parametrize("with_noise_map", [True, False])
def test_matching_recovers_the_noise(mock, with_noise_map):
    match = match_survey(Field(mock.restored, noise_map=mock.noise_map if with_noise_map else None))
    assert match.survey.noise_ujy == pytest.approx(23, rel=0.01 if with_noise_map else match.nuisances.noise)
    assert match.rms_ujy > 26
    assert match.level_range == (1, 1)


def test_bright_clustered_sources_do_not_pass_for_noise():
    recipe = radiocnn.load_recipe({"base": "emu-paper", "sky": FIXED, "nuisances": {"clustering": 0.003}})
    sky = Family(recipe.simulator.sky.centre.times(2.5))
    recipe = replace(recipe, simulator=replace(recipe.simulator, sky=sky)).resized(pixels=768)
    for k in range(3):
        match = match_survey(Field(radiocnn.mock_field(recipe, k).restored))
        assert match.rms_ujy > 60 and match.survey.noise_ujy == pytest.approx(23, rel=0.4)


@pytest.mark.parametrize("pixel_arcsec", [4, 2, 3])
def test_a_psf_on_any_grid(mock, pixel_arcsec):
    beam = mock.restored.beam
    psf = RadioMap.from_array(5 * beam.stamp(pixel_arcsec, 90)[:-1, :-1], pixel_arcsec, beam, 1e9)
    core = match_survey(Field(mock.restored, psf=replace(psf, zeros_are_blank=False))).survey.psf.core
    np.testing.assert_allclose(core, beam.stamp(4, len(core) // 2), atol=2e-3)


def test_a_psf_shows_its_far_sidelobes_and_a_cut_out_is_given_the_usual_ones(askap):
    survey, field = askap.simulator.survey, radiocnn.mock_field(askap.resized(pixels=1024))
    middle = field.psf.read()[402:530, 402:530]
    cut_out = replace(RadioMap.from_array(middle, 7, survey.beam, 1e9), zeros_are_blank=False)
    whole, guessed = (match_survey(Field(field.restored, psf=psf)).survey.far_power for psf in (field.psf, cut_out))
    assert whole.mean() == pytest.approx(survey.far_power.mean(), rel=0.3)
    assert guessed.mean() == pytest.approx(survey.usual_far_power.mean(), rel=0.15)
    assert guessed.mean() > 5 * whole.mean()


def test_companions_that_do_not_belong_are_refused(mock):
    convolved = mock.restored.with_pixels(ndimage.gaussian_filter(mock.restored.read(), 1) * 1.4)
    with pytest.raises(Refusal, match="not the residual"):
        open_field(convolved, MapOptions(residual=mock.residual))
    with pytest.raises(Refusal, match="not the residual"):
        open_field(mock.residual, MapOptions(residual=mock.restored))
    narrow = RadioMap.from_array(radiocnn.Beam(10, 10).stamp(4, 40), 4, mock.restored.beam, 1e9)
    with pytest.raises(Refusal, match="main lobe"):
        match_survey(Field(mock.restored, psf=replace(narrow, zeros_are_blank=False)))


def test_uneven_noise_is_found_with_or_without_an_rms_map():
    mock = radiocnn.mock_field(tiny(survey={"noise_contrast": 2}, sky=FIXED, maps={"test_pixels": 1024}))
    rms = mock.rms_map.read()
    for options, tolerance in (
        ({}, 0.04),
        ({"rms_map": mock.rms_map}, 0.01),
        ({"weight_map": mock.rms_map.with_pixels(rms**-2)}, 0.01),
    ):
        level = measure_levels(open_field(mock.restored, MapOptions(**options)), 1).at(Window(0, 0, 1024, 1024))[0]
        assert np.log(level / rms).std() < tolerance < np.log(rms).std() / 4


def test_the_automatic_mask_takes_bright_extended_and_noisy_parts_only(mock):
    image, valid = mock.residual.read(), np.ones((768, 768), bool)
    survey, limits = radiocnn.load_recipe(tiny()).simulator.survey, Thresholds(200, 5000)
    assert automatic_mask(image, image, valid, survey, limits).mean() < 0.005
    image[100, 100] = 2e4
    image[300:330, 300:330] += 100
    image[500:600, 500:600] *= 1.8
    mask = automatic_mask(image, image, valid, survey, limits)
    assert mask[92:108, 92:108].all() and mask[300:330, 300:330].all() and mask[520:580, 520:580].all()
    assert mask.mean() < 0.07


def test_the_automatic_mask_leaves_points_alone_whatever_the_flux_range(mock):
    survey = radiocnn.load_recipe(tiny()).simulator.survey
    image, centres = mock.restored.read(), np.arange(40, 740, 70)
    for y, x in product(centres, repeat=2):
        image[y - 9 : y + 10, x - 9 : x + 10] += 3000 * survey.beam.stamp(4, 9)
    limits = Thresholds.of(survey, radiocnn.FluxBins(35, 3500))
    kept, unless_peeled = (
        prepare.Preparer(survey, one).simulated(image, image, 1.0).valid[np.ix_(centres, centres)].mean()
        for one in (limits, replace(limits, point_rms=None))
    )
    assert kept == 1 and unless_peeled < 0.1


def test_diffuse_emission_is_refused(mock):
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(768, 768)), 8)
    with pytest.raises(Refusal, match="diffuse emission"):
        match_survey(Field(mock.restored.with_pixels(mock.restored.read() + 40 * clouds / clouds.std())))
