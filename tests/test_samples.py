"""Files that other programs made."""

import json

import numpy as np
import pytest
from helpers import held
from real_surveys import deep_counts

import radiocnn
from radiocnn import Catalogue, Refusal
from radiocnn.preparation.field import MapOptions, open_field

MAPS = {
    "askap_SB9602_stokesI": {"bmaj_arcsec": 12.35, "bmin_arcsec": 10.0, "rms_ujy": 29.9},
    "askap_SB9602_stokesI_naxis4": {"bmaj_arcsec": 12.35, "rms_ujy": 29.9},
    "askap_SB9602_stokesV": {"rms_ujy": 21.7},
    "lotss_P205_400px": {"bmaj_arcsec": 6, "frequency_hz": 143.65e6, "rms_ujy": 62.7},
    "lotss_P205_600px": {"rms_ujy": 69.1},
    "askap_vast_Jy": {"rms_ujy": 370},
    "askap_vast_mJy": {"rms_ujy": 370},
    "first_1423+0220": {"bmaj_arcsec": 6.4, "bmin_arcsec": 5.4, "rms_ujy": 196},
    "ami_casa_swift554620": {"bmaj_arcsec": 61.5, "bmin_arcsec": 23.75},
    "racs_mid_casa": {"frequency_hz": 1367.49e6},
    "lofar_wsclean_cutout": {"rms_ujy": 6200},
    "sim_vast_epoch01": {"frequency_hz": 888e6},
    "sim_vast_epoch01.noiseMap": {"valid_fraction": 0.371},
}
REFUSED = {
    "pybdsf_ch0_I": "--unit",
    "askap_emu_cube_beamstable": "one plane",
    "meerkat_obit_elgordo_blanked": "faint pixels blanked",
    "lofar_wsclean_undersampled": "smaller pixels",
    "no_wcs_stamp": "no pixel size",
    "racs_mid_casa": "diffuse emission|does not describe",
}


@pytest.mark.parametrize("name", MAPS)
def test_maps_are_read(samples, name):
    found = radiocnn.inspect(samples / "maps" / f"{name}.fits")
    assert {key: found[key] for key in MAPS[name]} == pytest.approx(MAPS[name], rel=3e-3)


@pytest.mark.parametrize("count", [radiocnn.pofd, radiocnn.measure])
@pytest.mark.parametrize("name", REFUSED)
def test_maps_are_refused(samples, name, count):
    with pytest.raises(Refusal, match=REFUSED[name]):
        count(samples / "maps" / f"{name}.fits")


def test_a_blanked_rms_map(samples):
    options = MapOptions(rms_map=samples / "maps" / "sim_vast_epoch01.noiseMap.fits")
    assert np.isfinite(
        open_field(samples / "maps" / "sim_vast_epoch01.fits", options).image.read()
    ).mean() == pytest.approx(0.371, abs=0.002)


def test_the_forms_of_each_catalogue_agree(samples):
    def read(name):
        found = radiocnn.read_catalogue(samples / "catalogues" / name)
        return np.column_stack([found.ra_deg, found.dec_deg])

    np.testing.assert_allclose(read("pybdsf.srl"), read("pybdsf.srl.FITS"), atol=1e-4)
    text = read("sim_vast_epoch01.selavy.components.txt")
    for ending in ("csv", "xml"):
        others = read(f"sim_vast_epoch01.selavy.components.{ending}")
        assert np.abs(text[:, None] - others).sum(axis=2).min(axis=1).max() < 1e-4
    lotss = radiocnn.read_catalogue(samples / "catalogues" / "lotss_dr1_pybdsf.srl.fits")
    x, y = lotss.pixels(radiocnn.read_map(samples / "maps" / "lotss_P205_400px.fits").wcs)
    assert (len(x), ((np.abs(x - 199.5) < 200) & (np.abs(y - 199.5) < 200)).sum()) == (12093, 27)


def test_pofd_on_a_field_from_wsclean(samples):
    folder = samples / "wsclean_field"
    counts = radiocnn.pofd(
        folder / "image.fits",
        residual=folder / "residual.fits",
        psf=folder / "psf.fits",
        noise_map=folder / "stokes_v.fits",
    )
    assert held(counts, np.array(json.loads((folder / "truth.json").read_text())["n_per_deg2"])).sum() >= 8


def test_pofd_on_real_askap(samples):
    stokes_i, stokes_v = (samples / "maps" / f"askap_SB9602_stokes{name}.fits" for name in "IV")
    table = radiocnn.pofd(stokes_i, noise_map=stokes_v, frequency="944MHz").table
    assert table["mostly_prior"][:3].all() and not table["upper_limit"][-1]
    assert radiocnn.pofd(stokes_v, frequency="944MHz").table["upper_limit"].all()


def test_a_stack_of_sources_injected_into_lotss(samples):
    image, rng = radiocnn.read_map(samples / "maps" / "lotss_P205_600px.fits"), np.random.default_rng(0)
    pixels, (x, y), flux = image.read(), rng.uniform(0, 599, (2, 2000)), 30 * 4 ** rng.random(2000)
    offsets = np.arange(600) * image.pixel_arcsec
    pixels += (flux * image.beam.response(0, offsets[:, None] - y * 1.5)) @ image.beam.response(
        offsets - x[:, None] * 1.5, 0
    )
    injected = image.with_pixels(pixels)
    counts = radiocnn.stack(injected, Catalogue.from_pixels(x, y, image.wcs), widen=1.5, flux_range=("3uJy", "300uJy"))
    assert counts.meta["mean_faint_flux_ujy"] == pytest.approx(flux.mean(), rel=0.1)
    assert counts.n[5:8].sum() == pytest.approx(2000 / 0.0625, rel=0.2)
    null = radiocnn.stack(injected, Catalogue.from_pixels(*rng.uniform(0, 599, (2, 2000)), image.wcs))
    assert null.meta["mean_faint_flux_ujy"] < 3 * max(null.meta["mean_faint_flux_error_ujy"], 1.5)


def test_pofd_on_nvss_meets_the_deep_counts(samples):
    folder = samples / "nvss"
    counts = radiocnn.pofd(
        field_list=folder / "fields.csv", mask=folder / "centres.reg", beam="45arcsec", frequency="1.4GHz"
    )
    table, deep = counts.table, deep_counts(counts.bins.edges_ujy)
    meets = (table["n_lo95"] <= 1.15 * deep) & (table["n_hi95"] >= 0.85 * deep)
    assert (~table["mostly_prior"]).sum() >= 2 and meets[~table["mostly_prior"]].all()
    assert counts.ln_sigma[-1] <= 0.15 and not counts.meta["refused"]


def test_pofd_on_sdc1_with_its_primary_beam(samples):
    folder = samples / "sdc1"
    counts = radiocnn.pofd(
        folder / "image.fits", primary_beam=folder / "primary_beam.fits", flux_range=("0.1uJy", "10uJy")
    )
    image, truth = radiocnn.read_map(folder / "image.fits"), np.loadtxt(folder / "truth.txt.gz")
    x, y = image.wcs.all_world2pix(truth[:, 3], truth[:, 4], 0)
    inside = (np.minimum(x, y) > -0.5) & (x < image.shape[1] - 0.5) & (y < image.shape[0] - 0.5)
    true = np.histogram(1e6 * truth[inside, 5], counts.bins.edges_ujy)[0] / image.summary()["area_deg2"]
    assert held(counts, true)[3:].sum() >= 6 and counts.n[-1] == pytest.approx(true[-1], rel=0.15)
    fainter = radiocnn.pofd(image, primary_beam=folder / "primary_beam.fits", flux_range=("0.01uJy", "1uJy"))
    moved = np.abs(np.log(fainter.n[5:] / counts.n[:5])) / counts.ln_sigma[:5]
    assert (moved[1:] < 0.5).all() and moved[0] < 0.6  # the faintest bin, which is mostly prior, moves by 0.51
