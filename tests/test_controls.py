"""Controls that our own simulator images, with faults that the map's own files do not show."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from helpers import assert_refused, cli, held, part, tiny
from scipy import ndimage
from test_docs import blocks

import radiocnn
from radiocnn import Refusal
from radiocnn.preparation.field import MapOptions
from radiocnn.preparation.fields import open_fields
from radiocnn.preparation.matching import match_survey
from radiocnn.simulation.skies import SourceList
from radiocnn.simulation.survey import FluxGain

RANGE = ("1uJy", "100uJy")
LOSS = FluxGain(np.array([150.0, 400.0]), np.array([0.75, 1.0]))


def lossy(sky=None, **survey):
    """An imager that loses a quarter of the faint sources' flux."""
    recipe = radiocnn.load_recipe(tiny(sky={"counts": "fixed"}, nuisances={"noise": 0}, maps={"test_pixels": 1024}))
    simulator = recipe.simulator
    simulator = replace(simulator, survey=replace(simulator.survey, gain=LOSS, **survey), sky=sky or simulator.sky)
    return replace(recipe, simulator=simulator)


def sky_in(folder, mock):
    table = Table.read(folder / "sources.fits", hdu="SOURCES")
    x, y = mock.restored.wcs.world_to_pixel(SkyCoord(table["ra"].data, table["dec"].data, unit="deg"))
    return SourceList(radiocnn.load_recipe(tiny()).simulator.sky.centre, np.array(table["flux"], "f4"), x, y)


def image_into(folder, mock, of=None, **survey):
    image = radiocnn.mock_field(lossy(sky_in(of or folder, mock), **survey), 1).restored
    image = image if "pixel_arcsec" in survey else replace(image, wcs=mock.restored.wcs)
    radiocnn.write_map(image, folder / "image.fits", overwrite=True)
    return folder


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(lossy(), 0)


@pytest.fixture(scope="module")
def folder(mock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("controls") / "<b>one"
    radiocnn.control(mock.restored, flux_range=RANGE, out=folder)
    return image_into(folder, mock)


def test_the_sky_its_list_and_its_truth_agree_and_lie_on_the_map(mock, folder):
    (sky, header), table = fits.getdata(folder / "sky.fits", header=True), Table.read(folder / "sources.fits", hdu=1)
    assert header["BUNIT"] == "Jy/pixel" and sky.shape == (1, 1, 4096, 4096) and header["CRPIX1"] == 2049
    top = table[np.argmax(table["flux"])]
    x, y = WCS(header).celestial.world_to_pixel(SkyCoord(top["ra"], top["dec"], unit="deg"))
    assert sky[0, 0, round(float(y)), round(float(x))] * 1e6 == pytest.approx(top["flux"], rel=0.01)
    assert WCS(header).celestial.pixel_to_world(0, 0).separation(mock.restored.wcs.pixel_to_world(0, 0)).arcsec < 1e-3
    truth = Table.read(folder / "truth.ecsv")
    assert truth["n"][-1] == pytest.approx(((table["flux"] > 63.1) & (table["flux"] < 100)).sum() / 1.2945, rel=0.01)


def test_a_control_measures_the_flux_that_is_lost_and_the_noise(mock, folder):
    match = match_survey(open_fields([(mock.restored, MapOptions())], False, folder))
    np.testing.assert_allclose(match.survey.gain.at(np.array([30, 80, 1000])), [0.75, 0.75, 1], atol=0.035)
    assert match.survey.noise_ujy == pytest.approx(23, rel=0.03)
    assert match.nuisances.noise < 0.02 < match_survey(open_fields([(mock.restored, MapOptions())])).nuisances.noise


def test_a_controls_own_noise_parts_the_sidelobes_from_it_and_sharpens_the_beam(mock, folder, tmp_path):
    noise = lossy(sky_in(folder, mock)).simulator_of("test").simulate("test", 1).images.noise
    sidelobes = 0.4 * noise[::-1]  # of another pattern, and in the map too
    image = mock.restored.with_pixels(mock.restored.read() + sidelobes)
    shutil.copy(folder / "sources.fits", tmp_path)
    imaged = radiocnn.read_map(folder / "image.fits").read() + sidelobes
    radiocnn.write_map(image.with_pixels(imaged), tmp_path / "image.fits")

    def survey(pixels=None):
        if pixels is not None:
            radiocnn.write_map(image.with_pixels(pixels), tmp_path / "noise.fits", overwrite=True)
        return match_survey(open_fields([(image, MapOptions())], False, tmp_path)).survey

    bare, whole = survey(), survey(noise)
    assert whole.noise_ujy == pytest.approx(23, rel=0.01) and bare.noise_ujy > 1.04 * 23
    bare_error, error = (np.std(one.dirty_beam - replace(one, psf=None).dirty_beam) for one in (bare, whole))
    assert error < 0.7 * bare_error
    np.testing.assert_allclose(whole.gain.at(np.array([30, 80, 1000])), [0.75, 0.75, 1], atol=0.015)
    for wrong in (noise[:, ::-1], 0.7 * noise, 0 * noise):
        with pytest.raises(Refusal, match=r"noise\.fits"):
            survey(wrong)


def test_a_control_under_a_primary_beam_shows_no_loss(mock, tmp_path):
    """The sky's mean then has the beam's shape. Taken for the sources' wings, it would bias the gain."""
    small = part(mock.restored, slice(640), slice(640))
    profile = np.exp(-(np.linspace(-0.8, 0.8, 640) ** 2))
    options = {"primary_beam": small.with_pixels(np.outer(profile, profile).astype("f4"))}
    sky = radiocnn.control(small, flux_range=RANGE, out=tmp_path / "control", **options).sky.data[0, 0]
    sigma_px, noise = 15 / 2.3548, np.random.default_rng(0).standard_normal(small.shape)
    noise = ndimage.gaussian_filter(noise, sigma_px / 4 / 2**0.5)
    pixels = ndimage.gaussian_filter(sky, sigma_px)[::4, ::4] * 2e6 * np.pi * sigma_px**2 + 23 * noise / noise.std()
    radiocnn.write_map(image := small.with_pixels(pixels.astype("f4")), tmp_path / "control" / "image.fits")
    match = match_survey(open_fields([(image, MapOptions(**options))], False, tmp_path / "control"))
    np.testing.assert_allclose(match.survey.gain.at(np.array([30, 80, 1000])), 1, atol=0.05)
    assert match.nuisances.clean_depth > 0.5  # bright and faint sources have one beam here, so no depth shows


def test_a_control_corrects_the_counts_and_shows_in_the_report(mock, folder, tmp_path):
    options = {"flux_range": RANGE, "live_points": 100}
    plain = radiocnn.pofd(mock.restored, **options)
    counts = radiocnn.pofd(mock.restored, control=[folder, folder], out=tmp_path / "out", **options)
    assert held(counts, mock.expected)[-5:].all() and not held(plain, mock.expected)[-1]
    assert len(counts.meta["control_pulls"]) == 1
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "Controls, counted blind" in page and "<b>one" not in page and str(folder.parent) not in page


def test_a_control_corrects_a_stacks_mean_flux(mock, folder):
    recipe = radiocnn.load_recipe(tiny(sky={"counts": "fixed"}, nuisances={"noise": 0}, maps={"test_pixels": 1024}))
    sources = recipe.simulator_of("test").simulate("test", 0).sources
    some = sources[np.flatnonzero((sources.flux_ujy > 20) & (sources.flux_ujy < 100))]
    catalogue = radiocnn.Catalogue.from_pixels(some.x, some.y, mock.restored.wcs)
    plain, corrected = (
        radiocnn.stack(mock.restored, catalogue, flux_range=RANGE, control=one).slices["mean_flux"][0]
        for one in (None, folder)
    )
    np.testing.assert_allclose(np.array([plain, corrected]) / some.flux_ujy.mean(), [0.75, 1], atol=0.06)


def test_a_control_that_is_not_the_maps_or_its_skys_is_refused(mock, folder, tmp_path):
    def refused(message, control):
        with pytest.raises(Refusal, match=message):
            match_survey(open_fields([(mock.restored, MapOptions())], False, control))

    other = tmp_path / "other"
    radiocnn.control(mock.restored, flux_range=RANGE, out=other, seed=1)
    refused("no image.fits yet", other)
    refused("of the flux of the sources in its folder", image_into(other, mock, of=folder))
    refused("times the noise", image_into(other, mock, noise_ujy=30.0))
    refused("has a beam of", image_into(other, mock, beam=radiocnn.Beam(16, 16)))
    refused("not on the pixel grid", image_into(other, mock, pixel_arcsec=4.2))
    refused("no sources.fits", tmp_path)
    with pytest.raises(Refusal, match=r"image\.fits"):  # the user's own image is never replaced
        radiocnn.control(mock.restored, out=other, overwrite=True)
    radiocnn.write_map(mock.restored, tmp_path / "map.fits")
    assert_refused(cli("control", tmp_path / "map.fits", "--out", other), "other")


@pytest.mark.skipif(not shutil.which("wsclean"), reason="WSClean is not installed")
def test_the_tutorial_goes_from_a_measurement_set_to_counts(tmp_path, monkeypatch):
    fields = pytest.importorskip("wsclean_fields")
    # Integrations come in pairs ten seconds apart, as real ones do, or flipping signs would not cancel the sky.
    monkeypatch.setattr(fields, "HOUR_ANGLES", (fields.HOUR_ANGLES[::2, None] + np.radians([0, 1 / 24])).ravel())
    rng, setup, path = np.random.default_rng(0), fields.SETUPS["tapered"], tmp_path / "field.ms"
    model, expected, _ = fields.draw_sky(setup, 384, rng)
    sky = fields.visibilities_of(model, setup)
    fields.write_measurement_set(path, *fields.baselines())
    fields.put_data(path, sky + 5e-3 * (rng.standard_normal(sky.shape) + 1j * rng.standard_normal(sky.shape)))
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": programs, "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(
        ["bash", "-e", "-c", "\n".join(blocks("control.md", "sh"))], cwd=tmp_path, env=environment, check=True
    )
    counts = radiocnn.Counts.read(tmp_path / "counts")
    assert held(counts, expected).sum() >= 9 and not held(counts, 2 * expected)[-1]
    assert np.abs(counts.meta["control_pulls"]).max() < 3
