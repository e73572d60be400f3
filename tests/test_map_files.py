import bz2
import gzip
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import psutil
import pytest
from astropy.io import fits
from helpers import write_fits
from hypothesis import given
from hypothesis import strategies as st

import radiocnn
from radiocnn import Refusal
from radiocnn.preparation.field import MapOptions, open_field
from radiocnn.sky.radiomap import Window

DATA = np.random.default_rng(0).normal(0, 20e-6, (160, 200)).astype("f4")
BEAM_KEYS = ("BMAJ", "BMIN", "BPA")


@pytest.fixture
def plain(tmp_path):
    return write_fits(tmp_path / "plain.fits")


def assert_same(path, plain):
    found, expected = radiocnn.inspect(path), radiocnn.inspect(plain)
    assert found.pop("shape") == expected.pop("shape")
    assert found == pytest.approx(expected, rel=2e-3)


def test_inspect_reports_the_header_and_the_pixels(plain):
    found = radiocnn.inspect(plain)
    assert found.pop("shape") == [160, 200]
    expected = {
        "pixel_arcsec": 2,
        "bmaj_arcsec": 12,
        "bmin_arcsec": 9,
        "bpa_deg": 30,
        "frequency_hz": 9.4e8,
        "rms_ujy": 20,
    }
    assert found == pytest.approx(expected | {"valid_fraction": 1, "area_deg2": 32000 / 1800**2}, rel=0.02)


@pytest.mark.parametrize(
    ("data", "without", "cards"),
    [
        (DATA, (), {"BUNIT": "beam-1 Jy"}),
        (DATA, (), {"BUNIT": "JY/BEAM "}),
        (DATA * 1e3, (), {"BUNIT": "mJy beam^-1"}),
        (DATA, (), {"BPA": -150.0}),
        (DATA, (), {"CUNIT1": "DEGREE", "CUNIT2": "DEGREE"}),
        (DATA, (), {"CUNIT1": "arcsec", "CUNIT2": "arcsec", "CDELT1": -2.0, "CDELT2": 2.0}),
        (DATA, (), {"CTYPE1": "RA---NCP", "CTYPE2": "DEC--NCP", "CRVAL2": 50.0}),
        (DATA, ("CDELT1", "CDELT2"), {"CD1_1": -2 / 3600, "CD2_2": 2 / 3600}),
        (DATA, ("RESTFRQ",), {"FREQ": 9.4e8}),
        (
            DATA[None, None],
            (),
            {"CTYPE3": "STOKES", "CTYPE4": "FREQ", "CRVAL4": 940.0, "CUNIT4": "MHz", "RESTFRQ": 1.42e9},
        ),
        (DATA, BEAM_KEYS, {"CLEANBMJ": 12 / 3600, "CLEANBMN": 9 / 3600, "CLEANBPA": 30.0}),
        (DATA[None], (), {"CTYPE3": "SPECLNMF", "CRVAL3": 9.4e8, "CRPIX3": 1.0, "RESTFRQ": 1.42e9}),
        (DATA[None], ("RESTFRQ",), {"CTYPE3": "SPECLOGF", "CRVAL3": 9.4e8}),
        (DATA[None], ("RESTFRQ",), {"CTYPE3": "SPECLNMF", "CRVAL3": 1e9, "CRPIX3": -1, "NTERM": 2, "FREQ0001": 9.4e8}),
        (np.stack([DATA, 0 * DATA]), (), {"CTYPE3": "STOKES", "CRVAL3": 1.0}),
    ],
)
def test_header_forms(tmp_path, plain, data, without, cards):
    assert_same(write_fits(tmp_path / "form.fits", data, without, **cards), plain)


def test_a_beam_in_arcseconds(tmp_path, plain):
    path = write_fits(tmp_path / "arcsec.fits", BMIN=9.0)
    fits.setval(path, "BMAJ", value=12.0, comment="[arcsec] major axis")
    assert_same(path, plain)


def with_history(tmp_path, *lines):
    path = write_fits(tmp_path / "history.fits", without=BEAM_KEYS)
    with fits.open(path, "update") as (hdu,):
        for line in ("AIPS   CLEAN BMAJ=  1.0000E-02 BMIN=  1.0000E-02 BPA=   0.00", *lines):
            hdu.header.add_history(line)
    return path


@pytest.mark.parametrize(
    "line",
    [
        "AIPS   CLEAN BMAJ=  3.3333E-03 BMIN=  2.5000E-03 BPA=  30.00",
        "CONVL BMAJ= 12.0000 BMIN=  9.0000 BPA=  30.0/Output beam",
        "RESTOR: Beam =  1.200E+01 x  9.000E+00 arcsec, pa =  3.000E+01 degrees",
        "restoration: 12 by 9 (arcsec) at pa 30 (deg)",
    ],
)
def test_the_last_beam_in_the_history_holds(tmp_path, plain, line):
    assert_same(with_history(tmp_path, line, "IMAGR BMAJ= 0.0 BMIN= 0.0"), plain)


def test_a_beam_from_before_miriad_smoothed_the_map_is_not_used(tmp_path):
    assert radiocnn.read_map(with_history(tmp_path, "CONVOL: Miriad convol")).beam is None


def test_a_beams_table_and_a_missing_angle(tmp_path, plain):
    path = write_fits(tmp_path / "casa.fits", without=BEAM_KEYS)
    columns = [
        fits.Column(key, "E", unit, array=[value])
        for key, unit, value in zip(BEAM_KEYS, ("arcsec", "arcsec", "deg"), (12, 9, 30), strict=True)
    ]
    with fits.open(path, "append") as hdus:
        hdus.append(fits.BinTableHDU.from_columns(columns, name="BEAMS"))
    assert_same(path, plain)
    assert radiocnn.inspect(write_fits(tmp_path / "round.fits", without=["BPA"]))["bpa_deg"] == 0


def test_compressed_files(tmp_path, plain):
    (tmp_path / "map.fits.gz").write_bytes(gzip.compress(plain.read_bytes()))
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(DATA, fits.getheader(plain), quantize_level=1000)]).writeto(
        tmp_path / "map.fz"
    )
    assert_same(tmp_path / "map.fits.gz", plain)
    assert_same(tmp_path / "map.fz", plain)


def test_a_gzipped_map_is_not_held_in_memory(tmp_path):
    plain = write_fits(tmp_path / "map.fits", np.ones((4000, 4000), "f4"))
    (tmp_path / "map.fits.gz").write_bytes(gzip.compress(plain.read_bytes(), 1))
    tracemalloc.start()
    corner = radiocnn.read_map(tmp_path / "map.fits.gz").read(Window(3990, 3990, 10, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (corner == 1e6).all() and peak < plain.stat().st_size / 4


def test_padding_after_a_gzipped_map_is_not_unpacked(tmp_path):
    content = write_fits(tmp_path / "map.fits", without=BEAM_KEYS).read_bytes()
    (tmp_path / "map.fits.gz").write_bytes(gzip.compress(content) + gzip.compress(bytes(2**24), 1) * 4)
    tracemalloc.start()
    pixels = radiocnn.read_map(tmp_path / "map.fits.gz").read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(pixels, DATA * 1e6, rtol=1e-6)
    assert peak < 2**24


@pytest.mark.parametrize("codec", [gzip, bz2])
def test_a_process_that_is_killed_while_it_unpacks_leaves_nothing(tmp_path, plain, codec):
    (tmp_path / "packed").write_bytes(codec.compress(plain.read_bytes()))
    (tmp_path / "tmp").mkdir()
    script = (
        "import os, radiocnn; from astropy.io import fits; "
        "fits.open = lambda *_, **__: os.kill(os.getpid(), 9); radiocnn.read_map('packed')"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment).returncode == -9
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(("side", "most_open"), [(50, 0), (1100, 64)])
def test_many_open_maps_hold_few_files(tmp_path, side, most_open):
    content = write_fits(tmp_path / "map.fits", np.ones((side, side), "u1")).read_bytes()
    (tmp_path / "map.fits.gz").write_bytes(gzip.compress(content, 1))
    before = psutil.Process().num_fds()
    maps = [radiocnn.read_map(tmp_path / "map.fits.gz") for _ in range(80)]
    assert all((image.read(Window(5, 5, 3, 3)) == 1e6).all() for image in maps)
    assert psutil.Process().num_fds() - before <= most_open
    del maps
    assert psutil.Process().num_fds() <= before


def test_small_maps_stay_in_memory_within_a_budget_and_pickle_small(plain, monkeypatch):
    monkeypatch.setattr("radiocnn.sky.fitsplane._SMALL_PLANES.budget", 2 * DATA.nbytes)
    oldest, _, newest = (radiocnn.read_map(plain) for _ in range(3))
    packed = pickle.dumps(newest.pixels)
    assert len(packed) < 1000
    np.testing.assert_array_equal(pickle.loads(packed)[0:160:1, 0:200:1], DATA)
    plain.unlink()
    assert np.isfinite(newest.read()).all()
    with pytest.raises(Refusal, match="does not exist"):
        oldest.read()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_truncated_map(tmp_path, plain, pack):
    (tmp_path / "short").write_bytes(pack(plain.read_bytes()[:-9000]))
    with pytest.raises(Refusal, match="truncated"):
        radiocnn.read_map(tmp_path / "short")


def test_patches_of_zeros_are_blank_and_lone_zeros_are_not(tmp_path):
    data = DATA.copy()
    data[:40], data[100, 100] = 0, 0
    assert radiocnn.inspect(write_fits(tmp_path / "zeros.fits", data))["valid_fraction"] == 0.75


def test_options_supply_what_the_header_lacks(tmp_path, plain):
    path = write_fits(tmp_path / "bare.fits", without=("BUNIT", "RESTFRQ", *BEAM_KEYS))
    for options, missing in (
        ({}, "--unit"),
        ({"unit": "Jy/beam"}, "--beam"),
        ({"unit": "Jy/beam", "beam": "12arcsec"}, "--frequency"),
    ):
        with pytest.raises(Refusal, match=missing):
            radiocnn.pofd(path, **options)
    found = radiocnn.inspect(path, unit="Jy/beam", beam="12arcsec,9arcsec,30deg", frequency="940MHz")
    assert found == radiocnn.inspect(plain) | {"bmaj_arcsec": pytest.approx(12), "bmin_arcsec": pytest.approx(9)}


@pytest.mark.parametrize(
    ("data", "cards", "message"),
    [
        (np.zeros((3, 8, 8), "f4"), {"CTYPE3": "FREQ"}, "cube of 3 FREQ planes"),
        (DATA, {"CTYPE1": "x"}, "no pixel size"),
        (DATA, {"BUNIT": "K"}, "no flux density per beam"),
        (DATA, {"BUNIT": "MJy/sr"}, "no flux density per beam"),
        (DATA, {"BUNIT": "Jy/pixel"}, "no flux density per beam"),
        (DATA, {"BMIN": 3 / 3600}, "smaller pixels"),
        (DATA * np.nan, {}, "blank or constant"),
        (
            np.where(
                np.abs(signal := np.sin(np.arange(200) / 3) * np.sin(np.arange(160) / 3)[:, None]) > 0.3, signal, np.nan
            ),
            {},
            "faint pixels blanked",
        ),
    ],
)
def test_maps_that_cannot_be_counted(tmp_path, data, cards, message):
    with pytest.raises(Refusal, match=message):
        open_field(write_fits(tmp_path / "bad.fits", data, **cards))


def test_absurd_dimensions_are_refused(tmp_path, plain):
    (tmp_path / "huge.fits").write_bytes(
        plain.read_bytes().replace(b"NAXIS1  =                  200", b"NAXIS1  =          20000000000")
    )
    with pytest.raises(Refusal, match="past the limit"):
        radiocnn.inspect(tmp_path / "huge.fits")


@given(st.integers(-20, 150), st.integers(-20, 190), st.integers(1, 60), st.integers(1, 60), st.integers(1, 3))
@pytest.mark.parametrize("spare", [0, 1000])  # a large map is read from its file, and a small one from memory
def test_windows_equal_slices(tmp_path_factory, spare, y0, x0, ny, nx, step):
    data = np.pad(DATA, (0, spare), constant_values=np.nan)
    image = radiocnn.read_map(write_fits(tmp_path_factory.mktemp("window") / "map.fits", data, BUNIT="uJy/beam"))
    expected = np.pad(DATA, 200, constant_values=np.nan)[200 + y0 :: step, 200 + x0 :: step][:ny, :nx]
    np.testing.assert_array_equal(image.read(Window(y0, x0, ny, nx, step)), expected)


def test_a_rotated_grid_turns_the_beam(tmp_path):
    turned = write_fits(
        tmp_path / "turned.fits", without=("CDELT1", "CDELT2"), CD1_1=0.0, CD2_2=0.0, CD1_2=2 / 3600, CD2_1=2 / 3600
    )
    assert radiocnn.read_map(turned).pixel_beam.bpa_deg == pytest.approx(120)


def test_an_rms_map_on_another_grid_with_negative_edges(tmp_path, plain):
    rms = np.tile(np.linspace(1, 2, 50, dtype="f4"), (40, 1))
    rms[:, :5] = -1
    coarse = write_fits(tmp_path / "rms.fits", rms, CDELT1=-8 / 3600, CDELT2=8 / 3600, CRPIX1=25.375, CRPIX2=20.375)
    image = open_field(plain, MapOptions(rms_map=coarse)).image
    np.testing.assert_array_equal(np.isnan(image.read()[0]), np.arange(200) < 20)
    np.testing.assert_allclose(image.read_rms(Window(0, 20, 160, 180)), rms.repeat(4, 0).repeat(4, 1)[:, 20:])


def test_masks_as_images_and_regions_agree(tmp_path, plain):
    y, x = np.mgrid[:160, :200]
    disc = np.hypot(x - 99, y - 79) < 20.3
    (tmp_path / "mask.reg").write_text(
        '# Region file format: DS9\nfk5\ncircle(150.0,-0.2,40.6")\ncircle(330,9,1)\n'
    )  # the second is on the far side of the sky
    for mask in (write_fits(tmp_path / "mask.fits", disc.astype("i2"), ["BUNIT"]), tmp_path / "mask.reg"):
        np.testing.assert_array_equal(np.isnan(open_field(plain, MapOptions(mask=mask)).image.read()), disc)


def test_effective_frequencies_rescale_the_fluxes(tmp_path, plain):
    options = MapOptions(
        frequency_map=write_fits(tmp_path / "mhz.fits", np.full((160, 200), 800, "f4")), spectral_index=-0.8
    )
    np.testing.assert_allclose(open_field(plain, options).image.read(), DATA * 1e6 * (940 / 800) ** -0.8, rtol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 1700), st.sampled_from(b"0123456789-.E' XT\0\xff")), min_size=1, max_size=4))
def test_fuzzed_headers_are_read_or_refused(tmp_path_factory, changes):
    path = write_fits(tmp_path_factory.mktemp("fuzz") / "map.fits")
    content = bytearray(path.read_bytes())
    for place, byte in changes:
        content[place - place % 80 + place % 31] = byte
    path.write_bytes(content)
    try:
        assert radiocnn.inspect(path)["pixel_arcsec"] > 0
    except Refusal as refusal:
        assert "\n" not in str(refusal)
