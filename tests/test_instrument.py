"""What is measured from a control, each on data whose answer is known."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import held, part
from scipy import fft

import radiocnn
from radiocnn.preparation.flux_gain import fitted_gain
from radiocnn.preparation.shape_posterior import ShapePosterior
from radiocnn.preparation.shapes import Shapes
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.sidelobes import Residual, SidelobeShare
from radiocnn.simulation.spectra import gaussian_field, periodogram, refine, stamp_transform, wave_vectors
from radiocnn.simulation.survey import Survey

SURVEY = Survey.gaussian(940e6, 4.0, radiocnn.Beam(15, 15), 23.0)
SHAPE = (1024, 1024)


def gain_from(true_gain, seed):
    rng = np.random.default_rng(seed)
    flux_ujy = 8 / rng.random(200_000)
    return fitted_gain(flux_ujy, flux_ujy * true_gain(flux_ujy) + rng.normal(0, 30, len(flux_ujy)), 30, 50)


@pytest.mark.parametrize("step_ujy", [60, 300, 1000])
def test_a_step_in_the_gain_stays_where_it_is(step_ujy):
    gain = gain_from(lambda flux: np.where(flux < step_ujy, 0.9, 1), 0)
    np.testing.assert_allclose(gain.at(step_ujy * np.array([0.5, 0.8, 1.25, 2])), [0.9, 0.9, 1, 1], atol=0.015)


def test_a_smooth_gain_gets_no_step():
    for seed in range(10):
        gain = gain_from(lambda flux: 1 - 0.06 / (1 + flux / 200), seed)
        flux_ujy = np.geomspace(30, 3000, 60)
        np.testing.assert_allclose(gain.at(flux_ujy), 1 - 0.06 / (1 + flux_ujy / 200), atol=0.012)
        assert np.abs(np.diff(gain.at(flux_ujy))).max() < 0.003


def band_powers(image):
    power, n_pixels = periodogram(image, SURVEY.fwhm_px)
    return Residual(SURVEY.band_powers(power), n_pixels / SURVEY.beam_px)


def imaged(sky_power, seed):
    """A residual and its sidelobes' power, for a PSF that has sampled a random part of the uv plane."""
    rng, beam_k = np.random.default_rng(seed), stamp_transform(SURVEY.dirty_beam, SHAPE)
    filled = np.exp(-25 * sum(k**2 for k in wave_vectors(SHAPE))) * 0.9
    psf_k = beam_k * (np.random.default_rng(0).random(filled.shape) < filled) / filled
    sky_k = gaussian_field(sky_power + np.zeros(filled.shape), SHAPE, rng)
    noise_k = gaussian_field(refine(SURVEY.noise_spectrum, SHAPE) * SURVEY.noise_ujy**2, SHAPE, rng)
    residual, sidelobes = (fft.irfft2(one, SHAPE) for one in (sky_k * psf_k + noise_k, sky_k * (psf_k - beam_k)))
    return band_powers(residual), band_powers(sidelobes).powers


def test_a_residual_shows_its_sidelobes_whatever_clean_left_of_the_sky():
    share = SidelobeShare(*imaged(400.0, 1))
    residual, sidelobes = imaged(600 * (1 + 15 * sum(k**2 for k in wave_vectors(SHAPE))), 2)
    assert share.bands.sum() >= 7
    assert np.abs(share.misfits(residual, np.ones(9), sidelobes)).max() < 2.5
    assert np.abs(share.misfits(residual, np.ones(9), 1.5 * share.sidelobes)).max() > 10  # scaled by the shot noise


def test_the_fit_takes_its_sidelobes_from_the_residual_alone_and_in_a_union():
    model = radiocnn.load_model("emu-paper")
    recipe, survey = model.recipe.resized(test_pixels=768), model.survey
    mock, made = radiocnn.mock_field(recipe, 1), recipe.simulator_of("test").simulate("test", 1)
    images = made.images.residual, fft.irfft2(made.images.sidelobes_k)
    residual, sidelobes = (survey.band_powers(periodogram(one, survey.fwhm_px)[0]) for one in images)

    def far_sidelobes(factor, maps, residuals):
        share = SidelobeShare(Residual(residual, 1e5), factor * sidelobes)
        simulator = replace(recipe.simulator, survey=replace(survey, sidelobe_share=share))
        counts = radiocnn.infer(maps, replace(model, recipe=replace(recipe, simulator=simulator)), residual=residuals)
        return counts, counts.meta["misfit_bins"], counts.parameters["far_sidelobes"].mean()

    (_, n_plain, _), (told, n_told, usual), (_, _, lower) = (
        far_sidelobes(factor, mock.restored, one)
        for factor, one in ((1, None), (1, mock.residual), (0.8, mock.residual))
    )
    assert n_told == n_plain + 8 and held(told, mock.expected).all() and lower < usual - 0.05
    halves = [[part(one, rows, slice(None)) for rows in np.s_[:384, 384:]] for one in (mock.restored, mock.residual)]
    united, n_united, _ = far_sidelobes(1, *halves)
    assert n_united == n_told and held(united, mock.expected).all()


def test_what_the_imaging_adds_to_a_controls_points_is_not_taken_for_sizes():
    def loss(shapes):
        nuisances = ShapePosterior(shapes, SURVEY, Nuisances.real_sky(940e6, True, True)).constrained
        sizes = nuisances.sizes.quantiles_arcsec(np.array([100.0]), 940e6)
        return ((sizes**2).mean() + nuisances.source_size_arcsec**2 / 3) / 15**2

    peaks_ujy = np.array([100.0, 400, 1500, 1500, 1500])
    broadened = Shapes(np.array([0, 0.06, 0.06, 0.06, 0.06]), np.full(5, 0.005), peaks_ujy, 1.0, 1.0, 30.0)
    points = replace(broadened, ln_areas=np.zeros(5))
    assert loss(broadened.against(broadened)) < 0.01 < 0.03 < loss(broadened)
    assert loss(broadened.against(points)) > 0.015
