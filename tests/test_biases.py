"""Primary beams, the sizes of sources, and other programs' restoring beams."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import held, tiny

import radiocnn
from radiocnn import Beam, Nuisances, RadioMap, Refusal
from radiocnn.calibration.discrepancy import REAL_MAPS
from radiocnn.histogram.beams import Beams, typical_values
from radiocnn.model.prediction import observe
from radiocnn.preparation.field import Field, MapOptions, open_field
from radiocnn.preparation.matching import match_survey
from radiocnn.preparation.primary_beam import _line
from radiocnn.simulation.sizes import PEAKS, Sizes, kind_shares
from radiocnn.simulation.skies import SourceList
from radiocnn.simulation.survey import Clean, split_psf
from radiocnn.summaries.filters import FINE_FILTERS
from radiocnn.summaries.spacings import Spacings

QUICK = {"live_points": 100, "flux_range": ("1uJy", "100uJy")}
SIMULATOR = radiocnn.load_recipe(
    tiny(sky={"counts": "fixed", "limits_ujy": [1, 3e4]}, nuisances={"noise": 0}, maps={"pixels": 1024})
).simulator
TRUTH = SIMULATOR.sky.centre.integrate(SIMULATOR.bins.edges_ujy)


def as_map(pixels, beam=SIMULATOR.survey.beam):
    return replace(RadioMap.from_array(pixels, 4, beam, 940e6), zeros_are_blank=False)


def pointing(k):
    """An uncorrected image that reaches half power at its sides, and its primary beam on a coarser grid."""
    quiet = replace(SIMULATOR, survey=replace(SIMULATOR.survey, noise_ujy=1e-3, clean=None))
    made = SIMULATOR.simulate("test", k)
    gain = 0.5 ** (np.add.outer(*[np.arange(-520, 520) ** 2] * 2) / 512**2)
    image = quiet.simulate("test", k).images.restored * gain[8:-8, 8:-8] + SIMULATOR.noise_map("test", k, made)
    return as_map(image), RadioMap.from_array(gain[::8, ::8], 32, None, 940e6, "beam"), gain[8:-8, 8:-8]


def test_an_uncorrected_image_is_refused_alone_and_right_with_its_primary_beam(tmp_path):
    image, beam, _ = pointing(0)
    for count in (radiocnn.pofd, radiocnn.measure, lambda image: radiocnn.infer(image, "emu")):
        with pytest.raises(Refusal, match="primary beam"):
            count(image)
    counts = radiocnn.pofd(image, primary_beam=beam, out=tmp_path / "out", **QUICK)
    assert held(counts, TRUTH).all() and not held(counts, 0.7 * TRUTH)[-1]
    assert "given, and allowed for" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_a_corrected_image_passes_alone_and_is_not_corrected_twice():
    image, beam, gain = pointing(1)
    corrected = image.with_pixels(image.read() / gain)
    assert radiocnn.pofd(corrected, **QUICK).meta["primary_beam"] == "taken to be corrected already"
    with pytest.raises(Refusal, match="corrected for its primary beam already"):
        radiocnn.pofd(corrected, primary_beam=beam)
    with pytest.raises(Refusal, match="whose peak is 1"):
        open_field(image, MapOptions(primary_beam=beam.with_pixels(100 * beam.read())))


def test_a_recipe_takes_a_primary_beam(tmp_path):
    for name, image in zip(("image", "beam"), pointing(0), strict=False):
        radiocnn.write_map(image, tmp_path / f"{name}.fits", "uJy/beam")
    (tmp_path / "r.toml").write_text('[survey.map]\nimage = "image.fits"\nprimary_beam = "beam.fits"\n')
    assert radiocnn.load_recipe(tmp_path / "r.toml").simulator.levels == pytest.approx((1, 3.3), rel=0.1)


def test_the_kinds_keep_the_mean_peak_of_any_sizes():
    sizes = Sizes().quantiles_arcsec(np.geomspace(1, 1e4, 9), 1.4e9) / 6
    shares = kind_shares(sizes, 0.0, np.zeros(9))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares[:, :-1] @ PEAKS, (1 / (1 + sizes**2)).clip(0.1).mean(axis=1))


def test_the_simulator_and_pofd_give_sources_the_same_shapes():
    nuisances = Nuisances(size_scale=0.1, doubles=0.8, sizes=Sizes(12.0, 100.0))
    survey, values = replace(SIMULATOR.survey, noise_ujy=1e-3, clean=None), typical_values(nuisances)
    sky = SourceList(SIMULATOR.sky.centre, np.full(4000, 100, "f4"))
    image = replace(SIMULATOR, survey=survey, sky=sky, nuisances=nuisances).simulate("test", 0, fixed=values)
    rates = 1e-4 * np.array([0, 1j])

    def variance(response):
        return -2 * response.kernel(np.array([100.0]), rates, np.inf)[0][0, 1].real / 1e-8 * 4000 / SIMULATOR.area_deg2

    response = Beams(survey, nuisances, SIMULATOR.bins).response(values)
    assert image.images.restored.var() == pytest.approx(variance(response), rel=0.04)
    assert variance(replace(response, others=())) > 1.4 * variance(response)


def test_bright_sources_give_the_sizes_and_the_prior_does_not_depend_on_the_bins():
    true = Nuisances(size_scale=1e-6, sizes=Sizes(10.0, 500.0))
    image = as_map(replace(SIMULATOR, nuisances=true).simulate("test", 0).images.restored)
    for one, wanted in ((image, 10.0), (as_map(SIMULATOR.simulate("test", 0).images.restored), 0.0)):
        sizes = match_survey(Field(one)).nuisances.sizes
        assert np.median(sizes.quantiles_arcsec(np.array([500.0]), 1.4e9)) == pytest.approx(wanted, abs=2.5)
    low, high = radiocnn.pofd(image, **QUICK), radiocnn.pofd(image, **QUICK | {"flux_range": ("10uJy", "1000uJy")})
    assert held(low, TRUTH).all()
    assert held(high, SIMULATOR.sky.centre.integrate(high.bins.edges_ujy)).all()
    np.testing.assert_allclose(low.prior_ln_mean[5:], high.prior_ln_mean[:5], atol=0.05)
    np.testing.assert_allclose(low.prior_ln_variance[5:], high.prior_ln_variance[:5], rtol=0.15)


@pytest.mark.parametrize("given", [(), ("psf",), ("psf", "residual")])
def test_a_restoring_beam_unlike_the_main_lobe(given):
    lobe = Beam(11.5, 11.5).stamp(4, 60)
    spectrum = SIMULATOR.survey.gaussian(940e6, 4, Beam(11.5, 11.5), 23).noise_spectrum
    psf = split_psf(lobe, SIMULATOR.survey.beam, 4)
    survey = replace(SIMULATOR.survey, psf=psf, noise_spectrum=spectrum, clean=Clean(170, (0.0,)))
    images = replace(SIMULATOR, survey=survey).simulate("test", 0).images
    files = {"psf": as_map(np.pad(lobe, 340)), "residual": as_map(images.residual)}
    counts = radiocnn.pofd(as_map(images.restored), **{name: files[name] for name in given}, **QUICK)
    assert held(counts, TRUTH).all() and not held(counts, TRUTH / 0.6)[-1]


def test_the_default_nuisances_give_the_default_answer():
    image = as_map(replace(SIMULATOR, pixels=384).simulate("test", 0).images.restored)
    given = radiocnn.pofd(image, nuisances=Nuisances.real_sky(940e6, False, False), **QUICK)
    np.testing.assert_array_equal(given.draws, radiocnn.pofd(image, **QUICK).draws)


def test_the_response_is_what_a_change_of_the_true_counts_does():
    """Both maps of a pair share their noise and their other sources. Sampling alone moves one pair's result by 0.2."""
    simulator, edges = replace(SIMULATOR, pixels=1536), SIMULATOR.bins.edges_ujy
    options, found = {"nuisances": Nuisances(noise=0.1), **QUICK}, {1: [], 8: []}
    for k in range(5):
        plain = radiocnn.pofd(as_map(simulator.simulate("test", k).images.restored), **options)
        for i in (1, 8) if k == 0 else (1,):
            more = simulator.simulate("test", k, simulator.sky.centre.between(1, edges[i + 1]).times(0.5))
            found[i].append(np.log(radiocnn.pofd(as_map(more.images.restored), **options).n[i] / plain.n[i]))
    for i, changes in found.items():
        assert np.mean(changes) / np.log(1.5) == pytest.approx(plain.response[i], abs=0.25)
    assert plain.response[1] < 0.2 < 0.5 < plain.response[8]
    assert plain.table["mostly_prior"][1] and not plain.table["mostly_prior"][8]


def test_training_on_uneven_maps_sees_every_level():
    from radiocnn.model.training import suited

    recipe = radiocnn.load_recipe(tiny(survey={"noise_contrast": 4}))
    simulator = suited(recipe, "pooled").recipe.simulator
    assert (simulator.levels, simulator.noise_contrast) == ((0.5, 2.0), 1.0)


def test_features_that_the_simulations_cannot_predict_do_not_count():
    model = radiocnn.load_model("emu")
    tiles = observe(model, open_field(radiocnn.mock_field(model.recipe.resized(pixels=768), 3).restored)).tiles
    summaries, rng, plain = model.network.summaries, np.random.default_rng(0), replace(model.zoning, free_filters=())
    spacings, emulator = summaries.block(Spacings), model.network.emulator

    def added_misfit(zoning, filters=(), outermost=False):
        """When the fixed features are spoiled, and the learned ones follow."""
        zones, rows = zoning.zones(tiles), summaries.among_fixed(spacings, spacings.free(filters, outermost))
        fit = model.fit(zones, False, 0, rng)
        moves = [0.1 * (-1) ** np.arange(len(rows)) @ rows @ carrier for carrier in fit.likelihood.carriers]
        spoiled = [
            replace(zone, features=zone.features + np.linalg.solve(emulator.whitening.T, move))
            for zone, move in zip(zones, moves, strict=True)
        ]
        return model.fit(spoiled, False, 0, rng).misfit - fit.misfit

    finest = REAL_MAPS.free_filters
    assert added_misfit(replace(plain, free_filters=finest), finest) < 1 < 100 < added_misfit(plain, finest)
    fitted = replace(plain, survey=replace(model.survey, noise_fitted=True))
    assert added_misfit(fitted, FINE_FILTERS) < 1 < 100 < added_misfit(plain, FINE_FILTERS)
    resolved = replace(plain, nuisances=replace(plain.nuisances, size_scale=0.6, sizes=Sizes(median_arcsec=15)))
    assert added_misfit(resolved, outermost=True) < 1 < 100 < added_misfit(plain, outermost=True)


def test_chance_fades_a_map_of_like_patches_as_seldom_as_three_sigma_means():
    rng, (y, x) = np.random.default_rng(0), np.indices((12, 12)).reshape(2, -1)
    outward, patches = np.hypot(x - 5.5, y - 5.5) ** 2, y // 2 * 6 + x // 2
    skies = rng.normal(size=(5000, 36))[:, patches]
    for groups, (least, most) in ((patches, (0, 0.004)), (None, (0.03, 1))):
        lines = np.array([_line(outward, sky, groups) for sky in skies])
        assert least <= np.mean(lines[:, 1] < -3 * lines[:, 2]) < most
