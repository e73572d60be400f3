"""Masks and footprints: DS9's and CASA's regions, and MOCs."""

import gzip
import pickle

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from helpers import write_fits
from hypothesis import given
from hypothesis import strategies as st
from mocpy import MOC
from regions import CircleSkyRegion, PixCoord, Regions

from radiocnn import Refusal, read_map
from radiocnn.sky.radiomap import Window
from radiocnn.sky.region import read_region

WINDOW = Window(0, 0, 160, 200)
Y, X = np.mgrid[:160, :200] - np.array([79, 99])[:, None, None]
RADIUS = np.hypot(X, Y)


@pytest.fixture
def wcs(tmp_path):
    """2" pixels about RA 150, Dec -60."""
    return read_map(write_fits(tmp_path / "map.fits", CRVAL2=-60.0)).wcs


def region(tmp_path, text, name="region.txt"):
    (tmp_path / name).write_text(text)
    return read_region(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("image\ncircle(100,80,20.3)\n-circle(100,80,10.3)", (RADIUS < 20.3) & (RADIUS > 10.3)),
        ('icrs\n-circle(150,-60,20.6")\ncircle(150,-60,40.6")', (RADIUS < 20.3) & (RADIUS > 10.3)),
        ('icrs;-box(150,-60,42",22",0)', (abs(X) > 10) | (abs(Y) > 5)),
        ("image\n-annulus(100,80,10.3,20.3)\npoint(3,3)", (RADIUS > 20.3) | (RADIUS < 10.3)),
    ],
)
def test_ds9_exclusions(tmp_path, wcs, text, expected):
    np.testing.assert_array_equal(region(tmp_path, text, "a.reg").covers(wcs, WINDOW), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("circle [[10:00:00.0, -060.00.00.0], 40.6arcsec] coord=J2000", RADIUS < 20.3),
        ("circle[ [150deg, -60deg], 40.6arcsec ]\nann circle[[150deg, -60deg], 90arcsec]", RADIUS < 20.3),
        ("global coord=J2000\ncircle[[99pix, 79pix], 20.3pix]", RADIUS < 20.3),
        ("box[[149.98833deg, -60.00306deg], [150.01167deg, -59.99694deg]]", (abs(X) <= 10) & (abs(Y) <= 5)),
        ("ellipse[[150deg, -60deg], [41arcsec, 21arcsec], 0deg] coord=ICRS", np.hypot(X / 10.5, Y / 20.5) < 1),
        (
            "circle[[99pix,79pix],30.3pix]\n-circle[[99pix,79pix],20.3pix]\ncircle[[99pix,79pix],10.3pix]",
            (RADIUS < 10.3) | ((RADIUS > 20.3) & (RADIUS < 30.3)),
        ),
    ],
)
def test_casa_regions(tmp_path, wcs, text, expected):
    np.testing.assert_array_equal(region(tmp_path, f"#CRTFv0\n{text}\n").covers(wcs, WINDOW), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#CRTFv0\ncircle[[150deg, -60deg], 5pix]", "line 2: the shape mixes pixels and angles"),
        ("fk5\npoint(150,-60)", "no regions with an area"),
        ("physical\ncircle(1,2,3)", "physical"),
    ],
)
def test_regions_that_would_mask_the_wrong_pixels(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        region(tmp_path, text, "a.reg")


def test_a_circle_stays_round_on_oblong_pixels(tmp_path):
    wcs = read_map(write_fits(tmp_path / "map.fits", CDELT2=3 / 3600)).wcs
    covered = region(tmp_path, 'fk5;circle(150,-0.2,40.6")').covers(wcs, WINDOW)
    np.testing.assert_array_equal(covered, np.hypot(2 * X, 3 * Y) < 40.6)


@pytest.mark.parametrize("cards", [{}, {"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"}, {"EQUINOX": 1950.0}])
def test_culling_loses_no_shape(tmp_path, cards):
    wcs, rng = read_map(write_fits(tmp_path / "map.fits", **cards)).wcs, np.random.default_rng(0)
    lines = []
    for frame in ("fk5", "galactic", "fk4") * 4:
        at = wcs.pixel_to_world(*rng.uniform(-60, 260, (2, 3))).transform_to(frame).spherical
        lon, lat = at.lon.deg, at.lat.deg
        lines += [f'{frame};circle({lon[0]},{lat[0]},50")', f'box({lon[1]},{lat[1]},200",9",40)']
    text = "\n".join([*lines, f"polygon({','.join(map(str, np.ravel([lon, lat], 'F')))})"])
    shapes, grid = Regions.parse(text, format="ds9"), PixCoord(X + 99, Y + 79)
    expected = np.any([shape.to_pixel(wcs).contains(grid) for shape in shapes], axis=0)
    mask = pickle.loads(pickle.dumps(region(tmp_path, text)))
    found = [[mask.covers(wcs, Window(y, x, 10, 10, 2)) for x in range(0, 200, 20)] for y in range(0, 160, 20)]
    np.testing.assert_array_equal(np.block(found), expected[::2, ::2])
    assert 0.1 < expected.mean() < 0.9


def test_each_of_many_maps_projects_only_its_own_shape_and_only_once(tmp_path, wcs, monkeypatch):
    mask = region(tmp_path, "fk5\n" + "".join(f'circle({ra},-60,40.6")\n' for ra in range(40)), "a.reg")
    grids, calls, to_pixel = [wcs.deepcopy() for _ in range(20)], [], CircleSkyRegion.to_pixel
    for ra, grid in enumerate(grids):
        grid.wcs.crval = [ra, -60]
    monkeypatch.setattr(CircleSkyRegion, "to_pixel", lambda *given: calls.append(1) or to_pixel(*given))
    for grid in grids * 2:
        np.testing.assert_array_equal(mask.covers(grid, WINDOW), RADIUS < 20.3)
    assert len(calls) == len(grids)


@pytest.mark.parametrize("form", ["fits", "old fits", "gzip", "json", "ascii"])
def test_mocs(tmp_path, wcs, form):
    centre, path = SkyCoord(150, -60, unit="deg"), tmp_path / "moc"
    moc = MOC.from_cone(lon=centre.ra, lat=centre.dec, radius=1200 * u.arcsec, max_depth=16)
    moc.save(path, format=form if form in ("json", "ascii") else "fits", pre_v2=form == "old fits")
    if form == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    window = Window(-300, -300, 300, 600, 2)  # with blocks inside, outside and across the edge
    covered = pickle.loads(pickle.dumps(read_region(path))).covers(wcs, window)
    radius_arcsec = 2 * np.hypot(window.rows[:, None] - 79, window.columns - 99)
    assert covered[radius_arcsec < 1199].all() and not covered[radius_arcsec > 1208].any()


@given(st.floats(0, 0.999), st.integers(1, 255), st.sampled_from(["fits", "ascii", "json"]))
def test_damaged_mocs_are_read_or_refused(tmp_path_factory, place, flip, form):
    path = tmp_path_factory.mktemp("moc") / "moc"
    MOC.from_string("3/1 5 7-9 6/3000-3005").save(path, format=form)
    content = bytearray(path.read_bytes())
    content[int(place * len(content.rstrip(b"\0")))] ^= flip
    path.write_bytes(content)
    wcs = read_map(write_fits(path.with_name("map.fits"))).wcs
    try:
        assert read_region(path).covers(wcs, WINDOW).shape == (160, 200)
    except Refusal as refusal:
        assert "\n" not in str(refusal)
