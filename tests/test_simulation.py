from dataclasses import replace

import numpy as np
import pytest
from helpers import TINY, tiny
from scipy import fft, ndimage, optimize, signal

import radiocnn
from bayes.curve import trecs_like
from radiocnn.data.tiles import cut, join, label
from radiocnn.simulation.clean import clean
from radiocnn.simulation.gridding import source_transform
from radiocnn.simulation.imaging import Emission, imager
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.skies import Family, Sources, density_field, draw_fluxes, scatter
from radiocnn.simulation.spectra import coarsen, convolved, stamp_transform, tukey, wave_vectors
from radiocnn.simulation.survey import Clean, Survey, split_psf
from radiocnn.sky.beam import Beam

NOMINAL = Nuisances().values(np.empty(0))


@pytest.fixture(scope="module")
def askap():
    return radiocnn.load_recipe("emu-paper").simulator.survey


def one_source(survey, x, y, flux):
    sky = Emission(Sources(np.array([x]), np.array([y]), np.array([flux], "f4")))
    quiet = replace(
        survey,
        noise_ujy=1e-6,
        true_zero_level=True,
        psf=survey.psf and replace(survey.psf, far_power=0 * survey.psf.far_power),
    )
    return imager(quiet, (128, 128)).image(sky, NOMINAL, 1.0, np.random.default_rng(0))


@pytest.mark.parametrize("beam", [Beam(18, 18), Beam(24, 14, 30), Beam(10, 10)])
def test_a_point_source_keeps_its_flux_and_position(beam):
    image = one_source(Survey.gaussian(1e9, 4, beam, 1), 40.3, 70.8, 1000).restored
    y, x = np.mgrid[:128, :128]
    np.testing.assert_allclose(image, 1000 * beam.response((x - 40.3) * 4, (y - 70.8) * 4), atol=3)


def test_a_cleaned_source_keeps_its_flux_and_position(askap):
    images = one_source(askap, 40.3, 70.8, 8000)
    y, x = np.mgrid[:128, :128]
    fit = optimize.least_squares(
        lambda p: (p[0] * askap.beam.response((x - p[1]) * 7, (y - p[2]) * 7) - images.restored).ravel(), [5000, 40, 70]
    )
    assert fit.x[0] == pytest.approx(8000, rel=0.01)
    np.testing.assert_allclose(fit.x[1:], [40.3, 70.8], atol=0.02)
    assert np.abs(images.residual).max() < 1.05 * 300


def test_gridding_matches_the_direct_transform():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-0.5, 63.5, (2, 50))
    kx, ky = wave_vectors((64, 64))
    direct = np.exp(-2j * np.pi * (kx[..., None] * x + ky[..., None] * y)).sum(axis=-1)
    passed = Beam(4.5, 4.5).transform(kx, ky, 1) / Beam(4.5, 4.5).area_arcsec2
    for position, close in (((x, y), True), ((x.round(), y.round()), False)):
        error = np.abs(source_transform(*position, np.ones(50, "f4"), (64, 64), 4.5) - direct) * passed
        assert (error.max() < 5e-3) == close


def test_noise_has_the_asked_rms_and_spectrum(askap):
    noise = imager(askap, (1536, 1536)).noise(NOMINAL, 1.0, np.random.default_rng(0))
    assert noise.std() == pytest.approx(23, rel=0.005)
    measured, band = coarsen(np.abs(fft.fft2(noise)) ** 2 / noise.size) / 23**2, askap.noise_spectrum > 0.05
    assert np.abs(np.log(measured[band] / askap.noise_spectrum[band])).mean() < 0.1
    beam_shaped = Survey.gaussian(1e9, 7, askap.beam, 23).noise_spectrum
    assert np.abs(np.log(measured / beam_shaped)[band]).mean() > 0.2


def test_the_papers_array_gives_a_beam_wider_than_its_taper(askap):
    assert askap.beam.fwhm_arcsec == pytest.approx(32, abs=0.5)


def test_a_mosaics_noise_is_the_arrays_convolved_to_its_beam(askap):
    mosaic = askap.convolved_to(Beam(45, 45))
    noise = imager(askap, (1024, 1024)).noise(NOMINAL, 1.0, np.random.default_rng(0))
    noise = ndimage.gaussian_filter(noise, (45**2 - askap.beam.fwhm_arcsec**2) ** 0.5 / 7 / 2.355, mode="wrap")
    measured, band = coarsen(np.abs(fft.fft2(noise)) ** 2 / noise.size) / noise.var(), mosaic.noise_spectrum > 0.05
    errors = [np.abs(np.log(measured[band] / survey.noise_spectrum[band])).mean() for survey in (mosaic, askap)]
    assert errors[0] < 0.15 < 0.5 < errors[1] and mosaic.psf is None
    with pytest.raises(radiocnn.Refusal, match="wider than"):
        askap.convolved_to(Beam(20, 20))


def test_far_sidelobes_keep_their_spectrum_where_the_psf_image_is_cut(askap):
    far = imager(askap, (512, 512)).noise(NOMINAL, 1e-3 / 23, np.random.default_rng(0))[:400, :400]
    image = far + np.pad(askap.beam.stamp(7, 20), (180, 179))
    power = split_psf(image, askap.beam, 7).far_power / (far**2).sum()
    q2 = askap.beam.frequency_squared(*wave_vectors((96, 96), half=False), 7)
    for lo, hi in ((0.9, 1.1), (1.3, 1.5)):
        band = (q2 > lo**2) & (q2 < hi**2)
        assert np.median(power[band] / askap.noise_spectrum[band]) == pytest.approx(1, abs=0.3)


def test_restored_is_model_times_beam_plus_residual(askap):
    made = replace(radiocnn.load_recipe("emu-paper").simulator, pixels=256).simulate("train", 0).images
    model = fft.irfft2(made.model_k, (256, 256))
    assert model.max() > 500
    convolved = signal.convolve2d(model, askap.beam.stamp(7, 12), "same", "wrap")
    np.testing.assert_allclose(made.restored, convolved + made.residual, atol=0.2)


def test_clean_conserves_the_dirty_map_and_uses_its_scales(askap):
    y, x = np.mgrid[:128, :128]
    blob = 30 * np.exp(-((x - 64) ** 2 + (y - 64) ** 2) / 50)
    psf_k = stamp_transform(askap.psf.core, (128, 128))
    dirty = fft.irfft2(fft.rfft2(blob) * psf_k).astype("f4")
    errors = []
    for scales in ((0.0, 3.0, 10.0), (0.0,)):
        model_k, residual = clean(dirty, askap.psf.core, Clean(20, scales))
        np.testing.assert_allclose(fft.irfft2(model_k * psf_k) + residual, dirty, atol=0.01)
        errors.append(np.abs(fft.irfft2(model_k) - blob).sum())
    assert errors[0] < 0.5 * errors[1]


def test_a_map_gives_away_neither_its_zero_level_nor_its_total_flux():
    simulator = radiocnn.load_recipe(TINY).simulator
    for factor in (0.3, 3):
        residual = (
            replace(simulator, sky=Family(simulator.sky.centre.times(factor))).simulate("train", 0).images.residual
        )
        assert residual.mean() == pytest.approx(0, abs=1e-3)


def test_labels_sum_to_the_catalogue():
    simulator = radiocnn.load_recipe(TINY).simulator
    sources = simulator.simulate("train", 3).sources
    labels = label(sources, 256, simulator.bins)
    np.testing.assert_array_equal(labels.sum(axis=0), np.histogram(sources.flux_ujy, simulator.bins.edges_ujy)[0])
    top_right = sources[(sources.x >= 127.5) & (sources.y < 127.5)]
    np.testing.assert_array_equal(labels[1], np.histogram(top_right.flux_ujy, simulator.bins.edges_ujy)[0])


def test_tiles_join_into_their_map():
    image = np.arange(256 * 256 * 2).reshape(256, 256, 2)
    np.testing.assert_array_equal(cut(image)[1], image[:128, 128:])
    np.testing.assert_array_equal(join(cut(image)), image)


def test_fluxes_follow_the_counts():
    curve, edges = trecs_like(940e6, 1, 1e4), np.geomspace(1, 1e4, 14)
    expected = curve.integrate(edges) * 5
    found = np.histogram(draw_fluxes(curve, 1, 5, np.random.default_rng(0)), edges)[0]
    assert (np.abs(found - expected) < 4 * np.sqrt(expected)).all()


def test_clustered_sources_have_the_asked_correlation():
    rng = np.random.default_rng(0)
    for w_1deg in (0, 1e-3):
        sources = scatter(np.ones(3_000_000, "f4"), density_field((2048, 2048), 7, w_1deg, rng), rng)
        assert np.std(sources.x % 1) == pytest.approx(12**-0.5, rel=0.01)
        cells = np.histogram2d(sources.x, sources.y, 512, [[-0.5, 2047.5]] * 2)[0]
        contrast = cells / cells.mean() - 1
        w = [(contrast * np.roll(contrast, lag, axis=0)).mean() for lag in (3, 30)]
        theta_deg = np.array([3, 30]) * 28 / 3600
        assert w[0] - w[1] == pytest.approx(-np.diff(w_1deg * theta_deg**-0.8)[0], rel=0.15, abs=1e-3)


def test_the_family_is_equation_3_1():
    sky = radiocnn.load_recipe(tiny(sky={"counts": "family", "alpha": [0.2, 0.2], "s0_ujy": [5]})).simulator.sky
    assert np.exp(sky.draw(np.random.default_rng(0)).ln_n[0] - sky.centre.ln_n[0]) == pytest.approx(6**0.2)


@pytest.mark.parametrize("kernel_shape", [(5, 5), (4, 7), (39, 61)])
def test_our_window_and_convolution_are_scipys(kernel_shape):
    rng = np.random.default_rng(0)
    image, kernel = rng.random((20, 31)), rng.random(kernel_shape)
    np.testing.assert_allclose(convolved(image, kernel), signal.fftconvolve(image, kernel, "same"))
    for tapered in (0.3, 1.0):
        np.testing.assert_allclose(tukey(len(kernel), tapered), signal.windows.tukey(len(kernel), tapered), atol=1e-12)
